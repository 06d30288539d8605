"""Conversations joined from a corpus's test files, with the moments at which each speaker is loud."""

import random
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from pyannote.core import Annotation, Segment

RATE = 16_000
FRAME = 160
FILES_EACH = 8
GAP_FRAMES = (5, 80)
SPEECH_LEVEL = 0.05
NOISE_LEVEL = 0.0028  # 25 dB under the speech.
# A frame is loud if it has this share of the energy that one in twenty of its file's frames reach.
LOUD_SHARE = 0.01


class Conversation(NamedTuple):
    samples: np.ndarray
    reference: Annotation


def read(file):
    return soxr.resample(*soundfile.read(file), RATE)


def loud_runs(samples):
    """(K, 2) samples."""
    energies = np.square(samples[: len(samples) // FRAME * FRAME]).reshape(-1, FRAME).mean(1)
    loud = energies > LOUD_SHARE * np.quantile(energies, 0.95)
    return FRAME * np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2)


def conversation(corpus, speakers, cast=""):
    """Each value of `cast` draws other speakers, in another order."""
    draw = random.Random(f"{corpus.name}{cast}{speakers}")
    folders = draw.sample(sorted((corpus / "test").iterdir()), speakers)
    files = [file for folder in folders for file in sorted(folder.iterdir())[:FILES_EACH]]
    parts = []
    reference = Annotation()
    position = 0
    for file in draw.sample(files, len(files)):
        samples = read(file)
        runs = loud_runs(samples)
        trimmed = samples[runs[0, 0] : runs[-1, 1]]
        for start, end in (position + loud_runs(trimmed)) / RATE:
            reference[Segment(start, end)] = file.parent.name
        gap = np.zeros(FRAME * draw.randint(*GAP_FRAMES))
        parts += [SPEECH_LEVEL / trimmed.std() * trimmed, gap]
        position += len(trimmed) + len(gap)
    noise = read(corpus.parent / "noise/boiler.flac")
    background = NOISE_LEVEL / noise.std() * np.resize(noise, position)
    return Conversation((np.concatenate(parts) + background).clip(-1, 1).astype(np.float32), reference)
