"""What several test files need to make their inputs and read their results."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import soundfile
import torch

from torchvq.corpora.synthetic import RATE, speak

ROOT = Path(__file__).parents[1]


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        """One clear line, and the status of an error."""
        assert self.status == 2 and len(self.err.splitlines()) == 1, self
        assert all(str(word) in self.err for word in words), self.err


def random(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def record(path, voice, take, seconds=3.0, **options):
    """Write a synthetic voice to a file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, speak(0, voice, take, seconds), RATE, **options)
    return path


def record_speakers(folder, names, takes, first_voice=0):
    """`<folder>/<name>/<take>.wav`."""
    for voice, name in enumerate(names, first_voice):
        for take in takes:
            record(Path(folder, name, f"{take}.wav"), voice, take)
    return Path(folder)


def predictions_of(run):
    with Path(run, "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def metrics_of(run):
    return json.loads(Path(run, "metrics.json").read_text())
