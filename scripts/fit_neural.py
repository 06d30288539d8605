"""Fit what `recipe=neural` ships: python scripts/fit_neural.py DATA

DATA holds the four corpora of docs/results.md. This rewrites the band covariance, and prints the fitted
fields of `ScoringSettings`. Before that it fits on three corpora and judges on the fourth, in turn.
"""

import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from channels import CHANNELS, RATE
from torchvq import audio
from torchvq.core import tensor_file
from torchvq.core.ragged import offsets_of
from torchvq.features.streams import Features
from torchvq.kernels import Compute
from torchvq.systems.calibration import threshold
from torchvq.systems.neural.calibration import BAR_FALSE_ACCEPT, bars, cohort_means
from torchvq.systems.neural.settings import BAND_COVARIANCE
from torchvq.systems.neural.similarity import Similarity, SpeakerIndex
from torchvq.systems.neural.voices import Voices
from torchvq.systems.recipe import RECIPES

CORPORA = ("speechocean", "librispeech", "commands", "studio")
FITTED = ("bar", "bar_when_long", "bar_per_cohort")
FIRST_GUESS = (0.5, 0.2, 0.2)
GALLERIES = 30
TRIALS = 4000  # The most of each case that are fitted on.
CHANGED_FILES = 240
STRICT_FALSE_ACCEPT = 0.01
# The loss: impostors named beyond this share, and members missed, on a step this soft.
TOLERATED = 0.06
SOFTNESS = 0.008
SYSTEM = RECIPES["neural"].build(Compute.choose("cpu")).for_pairs()


class Probes(NamedTuple):
    features: Features
    speakers: list[str]


class Corpus(NamedTuple):
    enrolled: dict[str, Features]
    probes: dict[str, Probes]
    moves: torch.Tensor  # How embeddings move when the treble is cut.


def extract(waveforms):
    scaled = [torch.from_numpy(np.float32(samples / np.abs(samples).max())) for samples in waveforms]
    return Features.concatenate([SYSTEM.extract(scaled[first : first + 30]) for first in range(0, len(scaled), 30)])


def probes_of(clips):
    features = extract([samples for _, samples in clips])
    usable = features.seconds.nonzero()[:, 0]
    return Probes(features.select(usable), [clips[index][0] for index in usable])


def read(folder):
    def side(name):
        paths = sorted((folder / name).glob("*/*"))
        return [(path.parent.name, audio.load(audio.AudioFile(path), RATE).samples / 2) for path in paths]

    def by_speaker(clips):
        return {name: [samples for own, samples in clips if own == name] for name in dict(clips)}

    tests = side("test")
    some = tests[:: -(-len(tests) // CHANGED_FILES)]
    own = by_speaker(tests)
    kinds = {
        "as recorded": tests,
        "1 s": [(name, samples[len(samples) // 2 - RATE // 2 :][:RATE]) for name, samples in some],
        "four joined": [(name, np.concatenate(clips[k::2][:4])) for name, clips in own.items() for k in range(2)],
        "all joined": [(name, np.concatenate(clips)) for name, clips in own.items()],
    }
    changed = {kind: [(name, change(samples)) for name, samples in some] for kind, change in CHANNELS.items()}
    before = Voices.of(extract([samples for _, samples in some])).means
    probes = {kind: probes_of(clips) for kind, clips in kinds.items()}
    moves = []
    for kind, clips in changed.items():
        features = extract([samples for _, samples in clips])
        usable = features.seconds.nonzero()[:, 0]
        probes[kind] = Probes(features.select(usable), [clips[index][0] for index in usable])
        moves.append(Voices.of(probes[kind].features).means - before[usable])
    enrolled = {name: extract(clips) for name, clips in by_speaker(side("enroll")).items() if name in own}
    return Corpus({n: f.grouped(offsets_of([len(f)])) for n, f in enrolled.items()}, probes, torch.cat(moves))


def band_covariance(corpora):
    moves = torch.cat([corpus.moves for corpus in corpora])
    scatter = moves.T @ moves
    return scatter / scatter.diagonal().mean()


class Trials(NamedTuple):
    """One row for each probe of each gallery."""

    best: torch.Tensor
    cohort: torch.Tensor
    seconds: torch.Tensor
    member: torch.Tensor
    right: torch.Tensor

    def margins(self, speakers, settings):
        return self.best - bars(self.cohort, self.seconds, speakers, settings)


def some_of(rows):
    return torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:TRIALS]


def trials_of(corpus, foreign, covariance):
    """By the kind of probe, and the speakers enrolled of this corpus and of another."""
    draw = random.Random(0)
    settings = SYSTEM.recipe.scoring
    voices = {kind: Voices.of(probes.features) for kind, probes in corpus.probes.items()}
    rows = defaultdict(list)
    for own, others in ((1, 0), (3, 0), (len(corpus.enrolled) // 2, 0), (1, 9)):
        for _ in range(GALLERIES):
            names = draw.sample(sorted(corpus.enrolled), own)
            rest = draw.sample(list(foreign.enrolled.values()), others)
            speakers = Features.concatenate([corpus.enrolled[name] for name in names] + rest)
            similarity = Similarity(SYSTEM.fit_shared(speakers), covariance, settings, torch.device("cpu"))
            index = SpeakerIndex(Voices.of(speakers), similarity)
            for kind, probes in corpus.probes.items():
                similarities, _ = index(voices[kind])
                best, nearest = similarities.max(1)
                truth = torch.tensor([names.index(name) if name in names else -1 for name in probes.speakers])
                cohort = cohort_means(similarities, settings.cohort)
                rows[kind, own, others].append((best, cohort, probes.features.seconds, truth >= 0, truth == nearest))
    columns = {case: [torch.cat(column) for column in zip(*parts)] for case, parts in rows.items()}
    return {case: Trials(*(column[some_of(own[0])] for column in own)) for case, own in columns.items()}


def rates(case, trials, settings, step):
    """The shares of members named right, and of impostors named."""
    named = step(trials.margins(case[1] + case[2], settings))
    return float((named * trials.right)[trials.member].mean()), float(named[~trials.member].mean())


def fit(cases):
    start = replace(SYSTEM.recipe.scoring, least_cohort=0)  # That is a margin of safety, which a fit would spend.

    def loss(values):
        settings = replace(start, **dict(zip(FITTED, values)))
        total = 0.0
        for case, trials in cases:
            members, impostors = rates(case, trials, settings, lambda margins: torch.sigmoid(margins / SOFTNESS))
            weight = 1 if case[0] == "as recorded" else 1 / 4
            total += weight * (max(0, impostors - TOLERATED) + (1 - members) / 4)
        return total

    found = scipy.optimize.minimize(loss, FIRST_GUESS, method="Nelder-Mead", options={"xatol": 2e-3, "fatol": 1e-3})
    settings = replace(start, **{name: round(float(value), 3) for name, value in zip(FITTED, found.x)})
    # The deviation takes a stricter rate's threshold as far as impostors need, in the median case.
    shares = torch.tensor([1 - BAR_FALSE_ACCEPT, 1 - STRICT_FALSE_ACCEPT])
    steps = [t.margins(case[1] + case[2], settings)[~t.member].quantile(shares).diff() for case, t in cases]
    deviation = torch.cat(steps).median() / (threshold(STRICT_FALSE_ACCEPT) - threshold(BAR_FALSE_ACCEPT))
    return replace(settings, least_cohort=SYSTEM.recipe.scoring.least_cohort, deviation=round(float(deviation), 3))


def report(title, cases, settings):
    print(title, {name: getattr(settings, name) for name in (*FITTED, "deviation")})
    lines = defaultdict(list)
    for case, trials in cases.items():
        members, impostors = rates(case, trials, settings, lambda margins: (margins >= 0).float())
        lines[case[0]].append(f"{case[1]}+{case[2]}: {members:4.0%} / {impostors:5.1%}")
    for kind, cells in lines.items():
        print(f"  {kind:12}", *cells, sep="   ")


def main(corpora):
    def all_trials(covariance):
        foreign = {name: corpora[CORPORA[name == CORPORA[0]]] for name in corpora}
        return {name: trials_of(corpus, foreign[name], covariance(name)) for name, corpus in corpora.items()}

    unseen = all_trials(lambda name: band_covariance([corpora[other] for other in corpora if other != name]))
    print("Members named right / impostors named, by speakers enrolled of this corpus + of another")
    for name in corpora:
        others = [case for other in corpora if other != name for case in unseen[other].items()]
        report(f"{name}, fitted without it:", unseen[name], fit(others))
    settings = fit([case for cases in unseen.values() for case in cases.items()])
    for name in corpora:
        report(f"{name}, fitted on all:", unseen[name], settings)
    tensor_file.write(BAND_COVARIANCE, {"covariance": band_covariance(corpora.values()).half()}, {"data": CORPORA})
    BAND_COVARIANCE.chmod(0o644)


if __name__ == "__main__":
    main({name: read(Path(sys.argv[1], name)) for name in CORPORA})
