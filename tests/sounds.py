"""Seeded sounds that are not speech, as float32 at 16 kHz with a peak of 1."""

import numpy as np
from scipy import signal

RATE = 16_000
SCALE = np.array([0, 2, 4, 5, 7, 9, 11, 12])


def peak_normalised(samples):
    return (samples / np.abs(samples).max()).astype(np.float32)


def tone(hertz, seconds=5):
    return peak_normalised(np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE))


def rumble(seed, seconds=5, pole=0.95):
    return peak_normalised(signal.lfilter([1], [1, -pole], np.random.default_rng(seed).normal(size=seconds * RATE)))


def music(seed, seconds=10):
    """A melody over chords and drums. The seed chooses the key, the tempo and the instrument."""
    draw = np.random.default_rng(seed)
    beat = int(draw.uniform(0.2, 0.6) * RATE)
    key = draw.uniform(110, 330)
    rolloff = draw.uniform(0.8, 2)
    time = np.arange(beat) / RATE
    envelope = np.minimum(time / 0.01, 1) * np.exp(-draw.uniform(0, 8) * time)
    wavering = time + draw.choice([0, 2e-4]) * np.sin(2 * np.pi * 5.5 * time)
    chord_level, drum_level = draw.choice([0, 0.6], 2)

    def note(semitones):
        hertz = key * 2 ** (semitones / 12)
        return envelope * sum(np.sin(2 * np.pi * k * hertz * wavering) / k**rolloff for k in range(1, 9))

    def one_beat():
        chord = sum(note(step - 12) for step in draw.choice([0, 5, 7]) + np.array([0, 4, 7]))
        drum = draw.normal(size=beat) * np.exp(-30 * time)
        return note(draw.choice(SCALE)) + chord_level * chord + drum_level * drum

    return peak_normalised(np.concatenate([one_beat() for _ in range(seconds * RATE // beat + 1)])[: seconds * RATE])
