"""Noise, a room or a narrow band, applied to recordings before a system hears them."""

from __future__ import annotations

import math
import os
import random
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import soxr
import torch
from torch import Tensor

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError, UnusableAudio, require_choice, require_range
from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged
from torchvq.corpora.folders import audio_files
from torchvq.features.extraction import Extracts, decode_all
from torchvq.features.streams import Features

# The settings that each kind reads.
KINDS = {"none": (), "noise": ("snr", "folder", "seed"), "room": ("rt60", "seed"), "band": ("low", "high")}
# Systems at this rate or under all hear the same degraded audio.
RATE = 16_000
LARGEST_SNR = 100
SHORTEST_RT60 = 0.01
LONGEST_RT60 = 10
LARGEST_SEED = 2**31 - 1
# Reverberation grows with its time, and at this one holds as much energy as the direct sound.
BALANCED_RT60 = 0.25
RT60_DECAY_DB = 60
# The band filter's length and window: its edges are about 100 Hz wide, and it stops 80 dB.
FILTER_SECONDS = 0.05
KAISER_BETA = 8.0
NARROWEST_BAND_HZ = 100
# Of a folder of noise, this much is held, from at most this many files.
NOISE_SECONDS = 3600
NOISE_FILES = 240


@dataclass(frozen=True)
class DegradeSettings:
    name: str = "none"
    snr: float = 10  # In dB, of power over the whole recording.
    folder: str | None = None  # Recordings of noise. By default it is white.
    rt60: float = 0.5  # The seconds in which reverberation falls by 60 dB.
    low: float = 300  # The band's edges, in Hz.
    high: float = 3400
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("degrade", self.name, KINDS)
        require_range("degrade.snr", self.snr, -LARGEST_SNR, LARGEST_SNR)
        require_range("degrade.rt60", self.rt60, SHORTEST_RT60, LONGEST_RT60)
        require_range("degrade.low", self.low, 0, RATE // 2 - NARROWEST_BAND_HZ)
        if not self.high >= self.low + NARROWEST_BAND_HZ:
            remedy = f"put it at least {NARROWEST_BAND_HZ} Hz above degrade.low={self.low:g}"
            raise TorchVQError(f"degrade.high={self.high:g} is too low: {remedy}")
        require_range("degrade.seed", self.seed, 0, LARGEST_SEED)

    @property
    def in_use(self) -> dict[str, Any]:
        """Its name and the settings that it reads, as a user types them."""
        if self.name == "none":
            return {}
        return {"degrade": self.name} | {f"degrade.{key}": getattr(self, key) for key in KINDS[self.name]}

    def around(self, system: Extracts) -> Extracts:
        return system if self.name == "none" else Degraded(system, self)


def kind_that_reads(setting: str) -> str:
    return " or ".join(kind for kind, keys in KINDS.items() if setting.removeprefix("degrade.") in keys)


class Degraded:
    """A system that hears every recording degraded.

    A recording's draws come from the seed and its own samples, so neither its batch nor the device changes them.
    """

    def __init__(self, system: Extracts, settings: DegradeSettings) -> None:
        self.system = system
        self.settings = settings
        self.compute = system.compute
        self.sample_rate = max(RATE, system.sample_rate)
        self._noise_files = _noise_files(settings) if settings.name == "noise" else []

    @cached_property
    def extraction_settings(self) -> tuple[object, ...]:
        noise = [source.fingerprint() for source in self._noise_files]
        return *self.system.extraction_settings, Degraded, self.settings.in_use, noise

    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        return self.system.extract([self._as_system_takes(waveform) for waveform in self.degrade(waveforms)])

    def degrade(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Mono waveforms on the CPU, at `sample_rate` -> the same, each of the length that it had."""
        apply = {"noise": self._add_noise, "room": self._reverberate, "band": self._limit_band}[self.settings.name]
        packed = Ragged.pack(waveforms)
        degraded = list(waveforms)
        for group in packed.similar_lengths(workspace(self.compute.device)):
            members = [index for index in group.tolist() if len(waveforms[index])]
            if members:
                own = [waveforms[index] for index in members]
                for index, padded in zip(members, apply(own).cpu()):
                    degraded[index] = padded[: len(waveforms[index])]
        return degraded

    def _add_noise(self, waveforms: list[Tensor]) -> Tensor:
        speech = self._padded(waveforms)
        noise = self._padded([self._draw_noise(len(waveform), self._generator(waveform)) for waveform in waveforms])
        wanted_norms = speech.norm(dim=1, keepdim=True) / _amplitude_ratio(self.settings.snr)
        return speech + noise * (wanted_norms / noise.norm(dim=1, keepdim=True))

    def _draw_noise(self, length: int, generator: torch.Generator) -> Tensor:
        """White, or one of the folder's recordings, looped from a random place."""
        if not self._noise_files:
            return torch.randn(length, generator=generator)
        recording = self._noise[int(torch.randint(len(self._noise), (), generator=generator))]
        start = int(torch.randint(len(recording), (), generator=generator))
        return recording[torch.arange(start, start + length) % len(recording)]

    @cached_property
    def _noise(self) -> list[Tensor]:
        recordings = []
        for source, sound in zip(self._noise_files, decode_all(self._noise_files, self.sample_rate)):
            if isinstance(sound, str):
                raise UnusableAudio(f"degrade.folder: {source.path}", sound)
            audible = sound.samples[sound.samples != 0]  # Digital silence cannot be scaled to an SNR.
            recordings.append(torch.from_numpy(audible))
        return recordings

    def _reverberate(self, waveforms: list[Tensor]) -> Tensor:
        """Each in a room of its own: the direct sound, then Gaussian noise that decays exponentially."""
        rt60 = self.settings.rt60
        length = round(rt60 * self.sample_rate)
        decay = 1 / _amplitude_ratio(torch.linspace(0, RT60_DECAY_DB, length))
        tails = decay * torch.stack([torch.randn(length, generator=self._generator(own)) for own in waveforms])
        tails *= math.sqrt(rt60 / BALANCED_RT60) / tails.norm(dim=1, keepdim=True)
        responses = torch.cat([torch.ones(len(tails), 1), tails], 1)
        return _convolve(self._padded(waveforms), responses.to(self.compute.device))

    def _limit_band(self, waveforms: list[Tensor]) -> Tensor:
        """By a windowed-sinc filter, less its delay."""
        delay = round(FILTER_SECONDS * self.sample_rate / 2)
        offsets = torch.arange(-delay, delay + 1)

        def low_pass(edge_hz: float) -> Tensor:
            share_of_nyquist = min(1, 2 * edge_hz / self.sample_rate)
            return share_of_nyquist * torch.sinc(share_of_nyquist * offsets)

        window = torch.kaiser_window(len(offsets), periodic=False, beta=KAISER_BETA)
        taps = window * (low_pass(self.settings.high) - low_pass(self.settings.low))
        return _convolve(self._padded(waveforms), taps.to(self.compute.device))[:, delay:]

    def _generator(self, waveform: Tensor) -> torch.Generator:
        return torch.Generator().manual_seed(zlib.crc32(waveform.contiguous().numpy().data, self.settings.seed))

    def _padded(self, waveforms: list[Tensor]) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(waveforms, batch_first=True).to(self.compute.device)

    def _as_system_takes(self, waveform: Tensor) -> Tensor:
        """At its rate, with a peak of 1."""
        if self.system.sample_rate != self.sample_rate:
            waveform = torch.from_numpy(soxr.resample(waveform.numpy(), self.sample_rate, self.system.sample_rate))
        return waveform / waveform.abs().max() if waveform.any() else waveform


def _amplitude_ratio(decibels: Any) -> Any:
    return 10 ** (decibels / 20)


def _convolve(signals: Tensor, responses: Tensor) -> Tensor:
    """(B, T) with (B, K) or (K,) -> (B, T + K - 1 or more)."""
    from scipy.fft import next_fast_len  # Slow to import, and most evaluations do without.

    size = next_fast_len(signals.shape[-1] + responses.shape[-1], real=True)
    return torch.fft.irfft(torch.fft.rfft(signals, size) * torch.fft.rfft(responses, size), size)


def _noise_files(settings: DegradeSettings) -> list[AudioFile]:
    """The start of each file of the folder, or of a seeded choice of them."""
    if settings.folder is None:
        return []
    folder = Path(os.path.expanduser(settings.folder))
    paths = [folder] if folder.is_file() else list(audio_files(folder))
    if not paths:
        raise TorchVQError(f"degrade.folder={settings.folder} holds no audio: name a folder of noise recordings")
    chosen = random.Random(settings.seed).sample(paths, min(len(paths), NOISE_FILES))
    return [AudioFile(path, end=NOISE_SECONDS / len(chosen)) for path in chosen]
