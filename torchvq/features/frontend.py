"""The feature sets, and the front end that turns a batch of waveforms into frames of one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_choice, require_range
from torchvq.core.ragged import Ragged
from torchvq.features.framing import Framing, drop_silence
from torchvq.features.lpc import LPC
from torchvq.features.mfcc import MFCC, cepstral_basis
from torchvq.features.wideband import Spectra, near_speech, without_clicks
from torchvq.kernels import Compute

# Log mel spectra, which `views` turns into cepstra and their deltas on the band that a recording has.
WIDEBAND = "wideband"
# Every other feature set is a signed sum of the transforms in `FrontEnd`.
FEATURES: dict[str, dict[str, int]] = {
    "mfcc": {"mfcc": 1},
    "lpc": {"lpc": 1},
    "mfcc_plus_lpc": {"mfcc": 1, "lpc": 1},
    "mfcc_minus_lpc": {"mfcc": 1, "lpc": -1},
}


@dataclass(frozen=True)
class FeatureSettings:
    """The defaults are the first paper's."""

    name: str = "mfcc_minus_lpc"
    width: int = 12
    sample_rate: int = 8000
    frame_ms: float = 30
    hop_ms: float = 20
    filters: int = 19
    silence: float = 0.12  # Frames under this share of their recording's energy are dropped.

    def __post_init__(self) -> None:
        require_choice("feature", self.name, [*FEATURES, WIDEBAND])
        require_range("feature.width", self.width, 1, limits.FEATURE_WIDTH)
        require_range("feature.silence", self.silence, 0, 1)

    @property
    def frames_per_second(self) -> float:
        return 1000 / self.hop_ms


class FrontEnd:
    def __init__(self, settings: FeatureSettings, compute: Compute) -> None:
        self.settings, self.compute, device = settings, compute, compute.device
        rate, width, frame = settings.sample_rate, settings.width, (settings.frame_ms, settings.hop_ms)
        makers: dict[str, Callable[[], MFCC | LPC]] = {
            "mfcc": lambda: MFCC(rate, width, settings.filters, *frame, compute.backend),
            "lpc": lambda: LPC(rate, width, *frame, compute.backend),
        }
        self.framing = Framing(rate, *frame).to(device)
        self.terms = [(sign, makers[name]().to(device)) for name, sign in FEATURES.get(settings.name, {}).items()]
        self.spectra = None
        if settings.name == WIDEBAND:
            cepstral_basis(width, settings.filters)  # Refuses a wrong width before any audio is read.
            self.spectra = Spectra(rate, settings.filters, *frame, compute.backend).to(device)

    def __call__(self, waveforms: Sequence[Tensor]) -> Ragged:
        """Mono waveforms on the CPU, at the settings' rate -> the (T, d) frames of each that are not silent."""
        return self.placed(waveforms)[0]

    def placed(self, waveforms: Sequence[Tensor]) -> tuple[Ragged, Tensor]:
        """The same, and where each frame starts, in hops from the start of the first waveform."""
        settings, spectra = self.settings, self.spectra
        if spectra is None:
            joined, rows, energy = self.framing.join(waveforms)
            rows = drop_silence(rows, energy, settings.silence)
            transform, window, width = self._combine, self.framing.window, settings.width
        else:
            joined, rows, energy = self.framing.join([without_clicks(w, settings.sample_rate) for w in waveforms])
            rows = near_speech(rows, energy, settings.silence, settings.frames_per_second)
            transform, window, width = spectra.of_frames, spectra.framing.window, spectra.width
        frames = self.compute.kernels.map_frames(transform, joined, rows.rows * self.framing.hop, window, width)
        return rows.with_rows(frames), rows.rows

    def _combine(self, frames: Tensor) -> Tensor:
        return reduce(torch.add, (sign * transform.of_frames(frames) for sign, transform in self.terms))


@lru_cache(maxsize=16)
def frontend_of(settings: FeatureSettings, compute: Compute) -> FrontEnd:
    return FrontEnd(settings, compute)
