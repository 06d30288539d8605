"""The front end of the best recipe: log mel spectra of speech and of the quiet moments next to it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.features.mfcc import LogMel
from torchvq.ragged import Ragged

# A recording's level is the energy that it reaches for this long in all, which no click or bump does.
LEVEL_SECONDS = 0.3
# Speech is within 25 dB of the level and 6 dB over the noise. Far above the level is a click.
SPEECH, OVER_NOISE, CLICK = 3e-3, 4, 100
# Breaths and weak sounds this near to speech tell voices apart. Longer pauses only tell rooms apart.
REACH_SECONDS = 0.3


class Spectra(LogMel):
    """Pre-emphasised, and under a Hann window, whose low leakage shows where a recording's band ends."""

    def __init__(self, sample_rate: int, filters: int, frame_ms: float, hop_ms: float) -> None:
        super().__init__(sample_rate, filters, frame_ms, hop_ms)
        self.framing.window = torch.hann_window(self.framing.length, periodic=False)
        self.bins = self.filterbank.sum(0)
        self.centres = self.frequencies @ self.filterbank / self.bins
        self.emphasis = 1 + 0.97**2 - 2 * 0.97 * torch.cos(2 * math.pi * self.frequencies / sample_rate)
        self.filterbank = self.filterbank / self.bins * self.emphasis[:, None]
        self.emphasis = self.filterbank.sum(0)


def near_speech(grid: Tensor, rows: Ragged, share: float, frames_per_second: float) -> Ragged:
    """The rows near speech whose energy is at least `share` of their recording's level."""
    energy = torch.linalg.vector_norm(grid, dim=1).square_()[rows.rows].cpu().numpy()
    parts = [_near_speech(own, share, frames_per_second) for own in np.split(energy, rows.offsets[1:-1].tolist())]
    return rows.filter(torch.from_numpy(np.concatenate(parts)).to(grid.device))


def _near_speech(energy: NDArray, share: float, frames_per_second: float) -> NDArray:
    heard = np.sort(energy[energy > 1e-20])
    if not len(heard):
        return np.zeros(len(energy), bool)
    level, noise = heard[-1 - min(round(LEVEL_SECONDS * frames_per_second), len(heard) // 4)], heard[len(heard) // 20]
    # A steady sound, with nothing over its own noise, is kept whole and judged later.
    speech = energy >= min(level / 2, max(SPEECH * level, OVER_NOISE * noise))
    reach, count = round(REACH_SECONDS * frames_per_second), len(energy)
    near = np.convolve(speech, np.ones(2 * reach + 1, bool))[reach : reach + count]
    return near & (energy >= max(share * level, 1e-20)) & (energy <= CLICK * level)
