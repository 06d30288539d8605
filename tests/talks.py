"""Conversations with a known script, and who a list of turns says is speaking."""

import numpy as np
import soundfile

from sounds import RATE
from torchvq.corpora.synthetic import speak

GAP_SECONDS = 0.4


class Talk:
    """From pairs of a label and its samples. The label of a sound that is no speech is the empty string."""

    def __init__(self, parts):
        gap = np.zeros(int(GAP_SECONDS * RATE), np.float32)
        self.samples = np.concatenate([piece for _, samples in parts for piece in (samples, gap)]).astype(np.float32)
        ends = np.cumsum([len(samples) + len(gap) for _, samples in parts]) / RATE - GAP_SECONDS
        self.script = [(end - len(samples) / RATE, end, label) for end, (label, samples) in zip(ends, parts)]

    def write(self, path):
        soundfile.write(path, self.samples, RATE)
        return path

    def heard(self, turns):
        """For each part of the script, the speaker of most of it: None if unknown, and empty if there is no turn."""
        return [main_speaker(turns, start, end) for start, end, _ in self.script]

    @property
    def labels(self):
        return [label for _, _, label in self.script]


def main_speaker(turns, start, end):
    seconds = {"": end - start}
    for turn in turns:
        shared = max(0, min(end, turn.end) - max(start, turn.start))
        seconds[turn.speaker] = seconds.get(turn.speaker, 0) + shared
        seconds[""] -= shared
    return max(seconds, key=seconds.get)


def synthetic(voice, take, seconds=5.0):
    return speak(0, voice, take, seconds)


def real(data, speaker, take):
    """A test file of speechocean's so-manyth speaker, without the silence at its ends."""
    folder = sorted((data / "speechocean/test").iterdir())[speaker]
    samples = soundfile.read(sorted(folder.iterdir())[take], dtype="float32")[0]
    loud = np.flatnonzero(np.abs(samples) > 0.1 * np.abs(samples).max())
    return samples[loud[0] : loud[-1]]


def assert_in_order(turns, duration):
    edges = [0, *(edge for turn in turns for edge in (turn.start, turn.end)), duration + 1e-3]
    assert edges == sorted(edges)
