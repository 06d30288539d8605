"""Log mel spectra of speech and of the quiet moments next to it.

`torchvq.systems.cepstra` turns them into `width` cepstra and their deltas, on the band that a recording has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.features.base import FEATURES, FeatureSettings, FrontEnd
from torchvq.features.mfcc import LogMel, cepstral_basis
from torchvq.kernels import Compute

PRE_EMPHASIS = 0.97
DIGITAL_SILENCE = 1e-20
CLICK_SECONDS = 0.01
# Blocks on each side of a click that are faded with it.
CLICK_MARGIN = 2
# The noise floor is the energy that one frame in this many stays under.
QUIETEST_OF = 20


@dataclass(frozen=True)
class WidebandSettings(FeatureSettings):
    """Ratios are of energies."""

    name: str = "wideband"
    width: int = 30
    sample_rate: int = 16_000
    frame_ms: float = 32
    hop_ms: float = 10
    filters: int = 48
    silence: float = 1e-6
    level_seconds: float = 0.3  # A recording's level is what it reaches for this long in all, as no click does.
    speech_to_level: float = 3e-3
    speech_to_noise: float = 4
    click_to_level: float = 50
    hangover_seconds: float = 0.3  # Breaths this near to speech tell voices apart. Longer pauses tell rooms apart.

    def build(self, compute: Compute) -> WidebandFrontEnd:
        return WidebandFrontEnd(self, compute)


FEATURES.add("wideband", WidebandSettings())


class Spectra(LogMel):
    """Pre-emphasised, and under a Hann window, whose low leakage shows where a recording's band ends."""

    def __init__(self, settings: FeatureSettings, backend: str = "auto") -> None:
        super().__init__(settings.sample_rate, settings.filters, settings.frame_ms, settings.hop_ms, backend)
        self.framing.window = torch.hann_window(self.framing.length)
        angles = 2 * math.pi * self.frequencies / settings.sample_rate
        emphasis = 1 + PRE_EMPHASIS**2 - 2 * PRE_EMPHASIS * torch.cos(angles)
        self.bins = self.filterbank.sum(1)
        averages = self.filterbank / self.bins[:, None]
        self.centres = averages @ self.frequencies
        self.emphasis = averages @ emphasis
        self.filterbank = averages * emphasis


class WidebandFrontEnd(FrontEnd):
    settings: WidebandSettings

    def __init__(self, settings: WidebandSettings, compute: Compute) -> None:
        super().__init__(settings, compute)
        cepstral_basis(settings.width, settings.filters)  # Refuses a wrong width before any audio is read.
        self.spectra = Spectra(settings, compute.backend).to(compute.device)
        self.framing = self.spectra.framing
        self.width = settings.filters

    def of_frames(self, frames: Tensor) -> Tensor:
        return self.spectra.of_frames(frames)

    def speech_frames(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, Ragged]:
        joined, places, energy = self.framing.join([self._without_clicks(waveform) for waveform in waveforms])
        recordings = np.split(energy.cpu().numpy(), places.offsets[1:-1].tolist())
        wanted = np.concatenate([self._near_speech(own) for own in recordings])
        return joined, places.filter(torch.from_numpy(wanted).to(energy.device))

    def _without_clicks(self, waveform: Tensor) -> Tensor:
        """Clicks and bumps become digital silence, and the rest loses the offset that they gave it."""
        length = round(CLICK_SECONDS * self.settings.sample_rate)
        blocks = waveform.numpy()[: len(waveform) // length * length].reshape(-1, length)
        energy = np.einsum("bn,bn->b", blocks, blocks)
        level = self._level(np.sort(energy[energy > 0]), 1 / CLICK_SECONDS)
        clicks = energy > self.settings.click_to_level * level
        if not clicks.any():
            return waveform
        wanted = ~_widen(clicks, CLICK_MARGIN) & (energy > 0)
        # Faded, as a hard edge would be a new click.
        gain = np.interp(np.arange(blocks.size) / length - 0.5, np.arange(len(blocks)), wanted)
        samples = blocks.ravel() * gain
        offset = samples.sum() / max(1, gain.sum())
        return torch.from_numpy(samples - gain * offset).float()

    def _level(self, ascending: NDArray, per_second: float) -> float:
        louder = min(round(self.settings.level_seconds * per_second), len(ascending) // 4)
        return ascending[-1 - louder] if len(ascending) else 0.0

    def _near_speech(self, energy: NDArray) -> NDArray:
        """Energy-based voice activity detection (VAD), with a hangover on both sides."""
        settings = self.settings
        heard = np.sort(energy[energy > DIGITAL_SILENCE])
        if not len(heard):
            return np.zeros(len(energy), bool)
        level = self._level(heard, settings.frames_per_second)
        noise = heard[len(heard) // QUIETEST_OF]
        least = max(settings.speech_to_level * level, settings.speech_to_noise * noise)
        # A steady sound, with nothing over its own noise, is kept whole and judged later.
        speech = energy >= min(level / 2, least)
        hangover = round(settings.hangover_seconds * settings.frames_per_second)
        return _widen(speech, hangover) & (energy >= max(settings.silence * level, DIGITAL_SILENCE))


def _widen(mask: NDArray, reach: int) -> NDArray:
    return np.convolve(mask, np.ones(2 * reach + 1, bool))[reach : reach + len(mask)]
