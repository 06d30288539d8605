"""Seeded source-filter voices, in any number. They need no download, and are no stand-in for real speech.

A voice is a pitch, a vocal tract length, a spectral tilt and its own way of saying each vowel. Every
recording has other vowels, another loudness and a slightly different microphone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvq.audio import Source
from torchvq.audio.blocks import Block
from torchvq.core.jit import compiled

RATE = 16_000
STEP = 80  # Samples between updates of the filters.
SECONDS = 3.0
RECORDINGS_TO_ENROLL = 7
RECORDINGS_TO_TEST = 3
# The first three formants of ten vowels, in Hz, for an average adult.
VOWELS = np.array([
    [290, 2300, 3000], [400, 2000, 2600], [540, 1850, 2500], [680, 1700, 2450], [730, 1100, 2450],
    [570, 850, 2400], [440, 1030, 2250], [310, 880, 2250], [640, 1200, 2400], [490, 1350, 1700],
])  # fmt: skip
HIGHER_FORMANTS = np.array([3500, 4500, 5500])
BANDWIDTHS = np.array([80, 100, 140, 220, 300, 400])
FORMANTS = len(BANDWIDTHS)
HIGHEST_FORMANT = 0.48 * RATE

# How voices differ. A spread is the standard deviation of a logarithm, and a pair is a uniform range.
TRACT_SPREAD = 0.04
FORMANT_SPREAD = 0.02
VOWEL_SPREAD = 0.035
BANDWIDTH_SPREAD = 0.12
LOWEST_PITCH = 90
PITCH_RANGE = 2.8  # The highest over the lowest.
TILT = (0.86, 0.96)
BREATH = (0.01, 0.05)

# How recordings and their sounds differ.
SOUND_SECONDS = (0.06, 0.16)
MOST_SOUNDS_PER_SECOND = 12
HELD_STEPS = 4  # Each sound is held for these on either side of its centre, and then glides to the next.
ARTICULATION_SPREAD = 0.05
MOOD_SPREAD = 0.06
INTONATION_SPREAD = 0.1
LOUDNESS = (0.5, 1)
PAUSE_SHARE = 0.15
MICROPHONE_SLOPE = 0.1
ROOM_NOISE = 0.004
LEVEL = (0.2, 0.8)
TINY = 1e-9


class Voice(NamedTuple):
    formants: NDArray  # (vowels, FORMANTS), in Hz
    bandwidths: NDArray
    pitch: float
    tilt: float
    breath: float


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
    """Mono float32 at RATE, by cascade formant synthesis (Klatt, 1980)."""
    speaker = _voice(np.random.default_rng([seed, voice]))
    chance = np.random.default_rng([seed, voice, take + 1])
    formants, pitch, loudness = _tracks(speaker, seconds, chance)
    radii = np.exp(-np.pi * speaker.bandwidths / RATE)
    feedback = 2 * radii * np.cos(2 * np.pi * np.minimum(formants, HIGHEST_FORMANT) / RATE)
    breath_noise, room_noise = chance.random((2, len(pitch) * STEP), np.float32) - 0.5

    voiced = np.empty(len(breath_noise), np.float32)
    _excite_and_filter(feedback, radii**2, pitch / RATE, loudness, speaker.tilt, speaker.breath * breath_noise, voiced)
    voiced[1:] += np.float32(chance.normal(0, MICROPHONE_SLOPE)) * voiced[:-1]
    voiced /= max(np.abs(voiced).max(), TINY)

    high_noise = np.diff(breath_noise, 2, prepend=[0, 0]).astype(np.float32)
    hiss = high_noise * np.float32(speaker.breath) * loudness.repeat(STEP).astype(np.float32)
    return (voiced + hiss + ROOM_NOISE * room_noise) * np.float32(chance.uniform(*LEVEL))


def _voice(chance: np.random.Generator) -> Voice:
    average = np.hstack([VOWELS, np.tile(HIGHER_FORMANTS, (len(VOWELS), 1))])
    tract = chance.normal(0, TRACT_SPREAD)
    by_formant = chance.normal(0, FORMANT_SPREAD, FORMANTS)
    by_vowel = chance.normal(0, VOWEL_SPREAD, average.shape)
    return Voice(
        formants=average * np.exp(tract + by_formant + by_vowel),
        bandwidths=BANDWIDTHS * np.exp(chance.normal(0, BANDWIDTH_SPREAD, FORMANTS)),
        pitch=LOWEST_PITCH * PITCH_RANGE ** chance.random(),
        tilt=chance.uniform(*TILT),
        breath=chance.uniform(*BREATH),
    )


def _tracks(voice: Voice, seconds: float, chance: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """The (steps, FORMANTS) formants, and the (steps,) pitch and loudness, of a string of random vowels."""
    sounds = int(seconds * MOST_SOUNDS_PER_SECOND) + 2
    centres = np.cumsum(chance.uniform(*SOUND_SECONDS, sounds)) * RATE / STEP
    vowels = voice.formants[chance.integers(len(VOWELS), size=sounds)]
    formants = vowels * np.exp(chance.normal(0, ARTICULATION_SPREAD, vowels.shape))
    pitch = voice.pitch * np.exp(chance.normal(0, MOOD_SPREAD) + chance.normal(0, INTONATION_SPREAD, sounds))
    loudness = chance.uniform(*LOUDNESS, sounds) * (chance.random(sounds) > PAUSE_SHARE)
    steps = np.arange(int(seconds * RATE / STEP))
    holds = (centres[:, None] + [-HELD_STEPS, HELD_STEPS]).ravel()

    def glide(targets: NDArray) -> NDArray:
        return np.interp(steps, holds, targets.repeat(2))

    return np.column_stack([glide(formant) for formant in formants.T]), glide(pitch), glide(loudness)


@compiled
def _excite_and_filter(
    feedback: NDArray, damping: NDArray, pitch: NDArray, loudness: NDArray, tilt: float, breath: NDArray, out: NDArray
) -> None:
    """Glottal pulses and breath, through a low-pass tilt and a cascade of resonators."""
    last = np.zeros(FORMANTS)
    before_last = np.zeros(FORMANTS)
    phase = 0.0
    flow = 0.0
    for n in range(len(out)):
        step = n // STEP
        phase += pitch[step]
        pulse = np.floor(phase)
        phase -= pulse
        flow = tilt * flow + loudness[step] * (pulse - pitch[step] + breath[n]) + TINY  # Subnormals would be slow.
        sample = flow
        for k in range(FORMANTS):
            gain = 1 - feedback[step, k] + damping[k]
            sample = gain * sample + (feedback[step, k] * last[k] - damping[k] * before_last[k])
            before_last[k] = last[k]
            last[k] = sample
        out[n] = sample
