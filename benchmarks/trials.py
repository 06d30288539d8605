"""A list the size of VoxCeleb1-E under recipe=neural: all but extraction, for which made-up embeddings stand in.

python benchmarks/trials.py
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_curve
from torch.nn.functional import normalize

from torchvq.core.ragged import Ragged
from torchvq.core.timing import Stopwatch
from torchvq.evaluation.trial_list import TrialList
from torchvq.evaluation.verification import verify
from torchvq.experiments import curves
from torchvq.features.extraction import Extracted
from torchvq.features.streams import Features
from torchvq.gallery.contents import Contents
from torchvq.kernels import Compute
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.neural.voices import CUT, EMBEDDINGS
from torchvq.systems.recipe import RECIPES

TAKES = 120  # Of each speaker.
TRAINING_SPEAKERS = 100
DIMENSIONS = 192
SESSION_DEVIATION = 2  # Against 1 between speakers.
SECONDS = 8
TARGET_SECONDS = 10


def made_up(system, speakers):
    """TAKES recordings of each speaker, one after another."""
    voices = torch.randn(speakers, 1, DIMENSIONS)
    embeddings = normalize((voices + SESSION_DEVIATION * torch.randn(speakers, TAKES, DIMENSIONS)).flatten(0, 1))
    streams = {EMBEDDINGS: Ragged.pack(embeddings[:, None]), CUT: Ragged.pack(torch.zeros(len(embeddings), 1))}
    return Features.of(streams, torch.full((len(embeddings),), SECONDS))


def write_list(root, speakers, pairs):
    """Every recording is in it, half the pairs are targets, and the files exist, though they are empty."""
    names = [f"id{speaker:05}/a-video-id1/{take:05}.wav" for speaker in range(speakers) for take in range(TAKES)]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    random = np.random.default_rng(0)
    first = np.arange(pairs) * len(names) // pairs
    is_target = np.arange(pairs) % 2
    other_speaker = (first // TAKES + (1 - is_target) * random.integers(1, speakers, pairs)) % speakers
    second = other_speaker * TAKES + (first + random.integers(1, TAKES, pairs)) % TAKES
    lines = (f"{label} {names[a]} {names[b]}\n" for label, a, b in zip(is_target, first, second))
    (root / "list.txt").write_text("".join(lines))
    return {root / name: place for place, name in enumerate(names)}


class ReadyExtractor:
    def __init__(self, features, places, stopwatch):
        self.features = features
        self.places = places
        self.stopwatch = stopwatch

    def __call__(self, sources):
        with self.stopwatch.stage("extraction"):
            which = torch.tensor([self.places[source.path] for source in sources])
            return Extracted(self.features.recordings(which), which, [None] * len(sources))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=150_000)
    parser.add_argument("--pairs", type=int, default=600_000)
    options = parser.parse_args()
    torch.manual_seed(0)
    system = RECIPES["neural"].build(Compute.choose("cpu"))
    owners = [str(speaker) for speaker in range(TRAINING_SPEAKERS) for _ in range(TAKES)]
    speakers = EnrollmentFeatures.arrange(owners, made_up(system, TRAINING_SPEAKERS), -1 - torch.arange(len(owners)))
    contents = Contents(system, speakers, train(system, speakers))

    stopwatch = Stopwatch(system.compute.device)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        places = write_list(root, options.recordings // TAKES, options.pairs)
        extractor = ReadyExtractor(made_up(system, options.recordings // TAKES), places, stopwatch)
        with stopwatch.stage("reading the list"):
            trials = TrialList.read(root / "list.txt", root)
        with stopwatch.stage("batching and scoring"):
            verification = verify(contents, trials, extractor)
        with stopwatch.stage("measures and the DET plot"):
            summary = verification.summary()
            verification.right()
            curves.draw_det(root / "det.png", "", {"": curves.det_points(verification.detection.curve())})
        with stopwatch.stage("scores.txt"), (root / "scores.txt").open("w") as file:
            trials.write_scores(file, verification.scores)

    seconds = dict(stopwatch.seconds)
    seconds["batching and scoring"] -= seconds.pop("extraction")
    del seconds["scoring"]
    for stage, spent in seconds.items():
        print(f"{spent:6.2f} s  {stage}")
    print(f"{sum(seconds.values()):6.2f} s  for {summary['trials']:,} pairs of {summary['recordings']:,} recordings")
    accepts, hits, _ = roc_curve(trials.is_target, verification.scores)
    print(f"The target is {TARGET_SECONDS} s for the default sizes.")
    print(f"EER {summary['eer']:.6%}, and by scikit-learn {np.interp(0, accepts + hits - 1, accepts):.6%}")


if __name__ == "__main__":
    main()
