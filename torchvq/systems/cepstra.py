"""Log mel spectra to one condition's cepstra and deltas."""

import torch
from torch import Tensor

from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged, Speech
from torchvq.features.mfcc import cepstral_basis
from torchvq.features.wideband import Spectra
from torchvq.systems.conditions import Condition

# The share of the cepstra, the broad ones, that also get deltas.
DELTA_SHARE = 0.8
# A delta is the slope of the least squares line through the frames at these distances.
LAGS = (-2, -1, 0, 1, 2)
LAG_SQUARES = sum(lag**2 for lag in LAGS)
WORKSPACE_VALUES_PER_FRAME = 128


class Cepstra:
    """Broad cepstra, then their deltas, then fine cepstra: a voiceprint takes its columns from broad to fine.

    `width` is the feature's.
    """

    def __init__(self, condition: Condition, spectra: Spectra, width: int) -> None:
        filters = condition.filters(spectra)
        self.width = min(len(filters) - 1, max(1, round(condition.width_share * width)))
        self.broad = round(DELTA_SHARE * self.width)
        transform = cepstral_basis(self.width, len(filters))
        self.basis = transform.new_zeros(len(spectra.centres), self.width + 1).index_copy_(0, filters, transform)

    def __call__(self, speech: Speech, stride: int = 1) -> Speech:
        """(T, filters) -> (T / stride, width + broad) for each recording."""
        frames = speech.recordings
        device = frames.rows.device
        places = frames.with_rows(torch.arange(len(frames.rows), device=device)).every(stride)
        firsts = frames.device_offsets[places.owners]
        lasts = frames.device_offsets[places.owners + 1] - 1
        out = frames.rows.new_empty(len(places.rows), self.width + self.broad)
        at_once = workspace(device) // WORKSPACE_VALUES_PER_FRAME
        for start in range(0, len(out), at_once):
            span = slice(start, start + at_once)
            self._fill(out[span], frames, places.rows[span], firsts[span], lasts[span])
        return Speech(places.with_rows(out), speech.groups)

    def _fill(self, out: Tensor, frames: Ragged, places: Tensor, firsts: Tensor, lasts: Tensor) -> None:
        """Rows for the frames at `places`, whose recordings run from `firsts` to `lasts`."""
        start = max(0, int(places[0]) + LAGS[0])
        stop = int(places[-1]) + LAGS[-1] + 1
        cepstra = frames.rows[start:stop] @ self.basis.to(out)
        early, before, now, after, late = (
            cepstra.index_select(0, (places + lag).clamp_(firsts, lasts) - start) for lag in LAGS
        )
        deltas = after.sub_(before).add_(late.sub_(early), alpha=LAGS[-1]).div_(LAG_SQUARES)
        # Coefficient 0 is the loudness. Only its changes are kept.
        broad = self.broad
        out[:, :broad] = now[:, 1 : broad + 1]
        out[:, broad : 2 * broad] = deltas[:, :broad]
        out[:, 2 * broad :] = now[:, broad + 1 :]
