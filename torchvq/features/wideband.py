"""The front end of the best recipe: log mel spectra of speech and of the quiet moments next to it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.features.mfcc import LogMel

# A recording's level is the energy that it reaches for this long in all, which no click or bump does.
LEVEL_SECONDS = 0.3
# Speech is within 25 dB of the level and 6 dB over the noise.
SPEECH, OVER_NOISE = 3e-3, 4
# A moment this far above the level is a click.
CLICK, CLICK_SECONDS = 50, 0.01
# Breaths and weak sounds this near to speech tell voices apart. Longer pauses only tell rooms apart.
REACH_SECONDS = 0.3


class Spectra(LogMel):
    """Pre-emphasised, and under a Hann window, whose low leakage shows where a recording's band ends."""

    def __init__(self, sample_rate: int, filters: int, frame_ms: float, hop_ms: float, backend: str = "auto") -> None:
        super().__init__(sample_rate, filters, frame_ms, hop_ms, backend)
        self.framing.window = torch.hann_window(self.framing.length)
        emphasis = 1 + 0.97**2 - 2 * 0.97 * torch.cos(2 * math.pi * self.frequencies / sample_rate)
        self.bins = self.filterbank.sum(1)
        means = self.filterbank / self.bins[:, None]
        self.centres, self.emphasis, self.filterbank = means @ self.frequencies, means @ emphasis, means * emphasis


def without_clicks(waveform: Tensor, sample_rate: int) -> Tensor:
    """Clicks and bumps become digital silence, and the rest loses the offset that they gave it."""
    length = round(CLICK_SECONDS * sample_rate)
    blocks = waveform.numpy()[: len(waveform) // length * length].reshape(-1, length)
    energy = np.einsum("bn,bn->b", blocks, blocks)
    clicks = energy > CLICK * _level(np.sort(energy[energy > 0]), 1 / CLICK_SECONDS)
    if not clicks.any():
        return waveform
    # Faded, as a hard edge would be a new click.
    gain = np.interp(np.arange(blocks.size) / length - 0.5, np.arange(len(blocks)), ~_widen(clicks, 2) & (energy > 0))
    samples = blocks.ravel() * gain
    return torch.from_numpy(samples - gain * samples.sum() / max(1, gain.sum())).float()


def _level(ascending: NDArray, per_second: float) -> float:
    return ascending[-1 - min(round(LEVEL_SECONDS * per_second), len(ascending) // 4)] if len(ascending) else 0.0


def near_speech(rows: Ragged, energy: Tensor, share: float, frames_per_second: float) -> Ragged:
    """The rows near speech whose energy is at least `share` of their recording's level."""
    recordings = np.split(energy.cpu().numpy(), rows.offsets[1:-1].tolist())
    parts = [_near_speech(own, share, frames_per_second) for own in recordings]
    return rows.filter(torch.from_numpy(np.concatenate(parts)).to(energy.device))


def _near_speech(energy: NDArray, share: float, frames_per_second: float) -> NDArray:
    heard = np.sort(energy[energy > 1e-20])
    if not len(heard):
        return np.zeros(len(energy), bool)
    level, noise = _level(heard, frames_per_second), heard[len(heard) // 20]
    # A steady sound, with nothing over its own noise, is kept whole and judged later.
    speech = energy >= min(level / 2, max(SPEECH * level, OVER_NOISE * noise))
    return _widen(speech, round(REACH_SECONDS * frames_per_second)) & (energy >= max(share * level, 1e-20))


def _widen(mask: NDArray, reach: int) -> NDArray:
    return np.convolve(mask, np.ones(2 * reach + 1, bool))[reach : reach + len(mask)]
