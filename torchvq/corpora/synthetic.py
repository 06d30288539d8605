"""Seeded source-filter voices, in any number. They need no download, and are no stand-in for real speech.

A voice is a pitch, a vocal tract length, a spectral tilt and its own way of saying each vowel. Every
recording has other vowels, another loudness and a slightly different microphone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchvq.audio import Source
from torchvq.audio.blocks import Block
from torchvq.core.jit import compiled

RATE = 16_000
STEP = 80  # Samples between updates of the filters.
SECONDS = 3.0
RECORDINGS_TO_ENROLL, RECORDINGS_TO_TEST = 7, 3
# The first three formants of ten vowels, in Hz, for an average adult.
VOWELS = np.array([
    [290, 2300, 3000], [400, 2000, 2600], [540, 1850, 2500], [680, 1700, 2450], [730, 1100, 2450],
    [570, 850, 2400], [440, 1030, 2250], [310, 880, 2250], [640, 1200, 2400], [490, 1350, 1700],
])  # fmt: skip
HIGHER_FORMANTS = np.array([3500, 4500, 5500])
BANDWIDTHS = np.array([80, 100, 140, 220, 300, 400])


@dataclass(frozen=True)
class SyntheticRecording(Source):
    seed: int
    voice: int
    take: int

    def __str__(self) -> str:
        return f"synthetic:{self.seed}/{self.voice}/{self.take}"

    def blocks(self) -> Iterator[Block]:
        yield speak(self.seed, self.voice, self.take)[:, None], RATE

    def fingerprint(self) -> bytes:
        return f"{self};".encode()

    def stored_bytes(self) -> int:
        return int(SECONDS * RATE)


def speak(seed: int, voice: int, take: int, seconds: float = SECONDS) -> NDArray:
    """Mono float32 at RATE."""
    own, now = np.random.default_rng([seed, voice]), np.random.default_rng([seed, voice, take + 1])
    formants = np.hstack([VOWELS, np.tile(HIGHER_FORMANTS, (len(VOWELS), 1))])
    formants = formants * np.exp(own.normal(0, 0.04) + own.normal(0, 0.02, 6) + own.normal(0, 0.035, formants.shape))
    bandwidths, pitch = BANDWIDTHS * np.exp(own.normal(0, 0.12, 6)), 90 * 2.8 ** own.random()
    tilt, breath = own.uniform(0.86, 0.96), own.uniform(0.01, 0.05)

    steps, sounds = int(seconds * RATE / STEP), int(seconds * 12) + 2
    centres = np.cumsum(now.uniform(0.06, 0.16, sounds)) * RATE / STEP
    targets = np.column_stack([
        formants[now.integers(len(VOWELS), size=sounds)] * np.exp(now.normal(0, 0.05, (sounds, 6))),
        pitch * np.exp(now.normal(0, 0.06) + now.normal(0, 0.1, sounds)),
        now.uniform(0.5, 1, sounds) * (now.random(sounds) > 0.15),
    ])  # fmt: skip
    # Each sound is held for a moment, then glides to the next.
    times = (centres[:, None] + [-4, 4]).ravel()
    tracks = np.column_stack([np.interp(np.arange(steps), times, column.repeat(2)) for column in targets.T])
    radii = np.exp(-np.pi * bandwidths / RATE)
    feedback = 2 * radii * np.cos(2 * np.pi * np.minimum(tracks[:, :6], 0.48 * RATE) / RATE)
    noise, out = now.random((2, steps * STEP), np.float32) - 0.5, np.empty(steps * STEP, np.float32)
    _excite_and_filter(feedback, radii**2, tracks[:, 6] / RATE, tracks[:, 7].copy(), tilt, breath * noise[0], out)
    out[1:] += np.float32(now.normal(0, 0.1)) * out[:-1]
    hiss = (
        np.diff(noise[0], 2, prepend=[0, 0]).astype(np.float32)
        * np.float32(breath)
        * tracks[:, 7].repeat(STEP).astype(np.float32)
    )
    return (out / max(np.abs(out).max(), 1e-9) + hiss + 0.004 * noise[1]) * np.float32(now.uniform(0.2, 0.8))


@compiled
def _excite_and_filter(
    feedback: NDArray, damping: NDArray, pitch: NDArray, loudness: NDArray, tilt: float, breath: NDArray, out: NDArray
) -> None:
    """Glottal pulses and breath, through a low-pass tilt and a cascade of resonators."""
    last, before_last = np.zeros(6), np.zeros(6)
    phase = flow = 0.0
    for n in range(len(out)):
        step = n // STEP
        phase += pitch[step]
        pulse = np.floor(phase)
        phase -= pulse
        flow = tilt * flow + loudness[step] * (pulse - pitch[step] + breath[n]) + 1e-9
        x = flow
        for k in range(6):
            gain = 1 - feedback[step, k] + damping[k]
            x = gain * x + (feedback[step, k] * last[k] - damping[k] * before_last[k])
            before_last[k], last[k] = last[k], x
        out[n] = x
