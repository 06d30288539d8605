"""Multi-condition training: noise added to enrolled log mel spectra, and telling which probes sound like that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged, Speech
from torchvq.features.mfcc import cepstral_basis
from torchvq.features.wideband import Spectra
from torchvq.kernels import Kernels
from torchvq.kernels.precision import Origin
from torchvq.models.vq.lloyd import Lloyd

# The noise takes another level and colour after each run of frames.
RUNS = 64
RUN_FRAMES = 40
# Multiples of these irrational steps cover the levels and the colours evenly, in any few runs in a row.
LEVEL_STEP = 0.7548777
COLOUR_STEP = 0.5698403
FLAT_UNDER_HERTZ = 150
# Under a Hann window, a filter of B bins averages about 0.7 B + 0.6 independent ones.
INDEPENDENT_SHARE = 0.7
INDEPENDENT_EXTRA = 0.6
WORKSPACE_VALUES_PER_FRAME = 64

DETECTOR_CEPSTRA = 20
DETECTOR_CODEWORDS = 256
DETECTOR_FRAMES = 20_000
DETECTOR_LLOYD_STEPS = 4
DETECTOR_STRIDE = 2


@dataclass(frozen=True)
class NoiseSettings:
    least_snr: float = 10  # Decibels.
    most_snr: float = 34
    steepest_slope: float = -1.8  # The power of the frequency in its spectrum: 0 is white, -1 pink and -2 brown.
    misfit: float = 1.1  # A probe is noisy if clean speech fits it this many times worse than noisy speech does.


class Noise:
    """`filters` are those that the detector looks at."""

    def __init__(self, settings: NoiseSettings, spectra: Spectra, filters: Tensor) -> None:
        self.settings = settings
        self.spectra = spectra
        broad = cepstral_basis(min(DETECTOR_CEPSTRA, len(filters) - 1), len(filters))[:, 1:]
        self.outline = broad.new_zeros(len(spectra.centres), broad.shape[1]).index_copy_(0, filters, broad)

    def added_to(self, speech: Speech) -> Speech:
        """The noise depends only on a frame's place in its speaker's speech, so it repeats."""
        frames = speech.recordings
        powers = frames.rows.exp()
        frame_powers = powers @ (self.spectra.bins / self.spectra.emphasis).to(powers)
        levels = frames.with_rows(frame_powers).reduce("mean")[frames.owners, None]
        noise = self._powers.to(powers)
        places = speech.joined.positions % len(noise)
        at_once = workspace(noise.device) // WORKSPACE_VALUES_PER_FRAME
        for part, place, level in zip(powers.split(at_once), places.split(at_once), levels.split(at_once)):
            part.addcmul_(noise.index_select(0, place), level).log_()
        return speech.with_rows(powers)

    def fit_detector(self, speech: Speech, device: torch.device, kernels: Kernels) -> Tensor:
        """Two codebooks of spectral outlines: of the enrolled speech as it is, and with noise added."""
        stride = math.ceil(len(speech.recordings.rows) / DETECTOR_FRAMES)
        frames = speech.recordings.every(stride)
        clean = Speech(frames.with_rows(frames.rows.to(device).float()), speech.groups)
        both = torch.stack([clean.joined.rows, self.added_to(clean).joined.rows])
        lloyd = Lloyd(Ragged.pack(both @ self.outline.to(device)), kernels, DETECTOR_LLOYD_STEPS, 0)
        return [*lloyd.lbg(DETECTOR_CODEWORDS)][-1]

    def is_in(self, probes: Speech, detector: Tensor, kernels: Kernels) -> Tensor:
        """(U,) on the CPU."""
        frames = probes.joined.every(DETECTOR_STRIDE)
        outlines = frames.rows @ self.outline.to(frames.rows)
        clean, noisy = kernels.distances(outlines, frames.offsets, detector, Origin.of(detector)).cpu().T
        return clean > self.settings.misfit * noisy

    @cached_property
    def _powers(self) -> Tensor:
        """(RUNS * RUN_FRAMES, filters), for speech of unit power."""
        settings = self.settings
        spectra = self.spectra
        runs = torch.arange(RUNS)[:, None, None]
        decibels = settings.least_snr + (settings.most_snr - settings.least_snr) * (runs * LEVEL_STEP % 1)
        slopes = settings.steepest_slope * (runs * COLOUR_STEP % 1)
        colours = spectra.centres.clamp(min=FLAT_UNDER_HERTZ) ** slopes
        unit_powers = colours / (colours * spectra.bins).sum(2, keepdim=True)
        means = unit_powers * 10 ** (-decibels / 10) * spectra.emphasis

        freedom = (INDEPENDENT_SHARE * spectra.bins + INDEPENDENT_EXTRA).numpy()
        flutter = np.random.default_rng(0).gamma(freedom, 1 / freedom, (RUNS, RUN_FRAMES, len(freedom)))
        return (means * torch.from_numpy(flutter).float()).flatten(0, 1)
