"""Adeosun and Folowosele, "Performance evaluation of voice classifier algorithms for voice recognition"."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from random import Random
from statistics import median_low
from types import MappingProxyType

import torch

from torchvq.core import limits
from torchvq.core.errors import UnusableAudio
from torchvq.core.timing import Stopwatch
from torchvq.corpora.corpus import Corpus, Recording, group, join_trials
from torchvq.experiments.config import Config, recipe_of
from torchvq.experiments.studies.base import Split, Study, whole_numbers
from torchvq.experiments.studies.report import METHOD, Report, Result, Section, compare
from torchvq.features.frontend import FrontEnd
from torchvq.gallery.roster import Roster
from torchvq.models.gmm.likelihood import MOST_COMPONENTS
from torchvq.output.terminal import duration, progress

# The paper's protocol.
SPEAKERS, TO_TRAIN, TO_TEST = 20, 5, 2
# A measurement shorter than this is noisy, so it is taken up to three times and the least is kept.
STEADY_SECONDS = 0.3
TIMES = {"training_seconds": "training", "testing_seconds": "testing", "seconds_per_trial": "per recognition"}


class Classifiers(Study):
    """The second paper's comparison: k-means codebooks against GMMs and both HMMs, in time and in accuracy."""

    fixed = MappingProxyType(
        dict.fromkeys(("model", "model.*"), "use kmeans.KEY, gmm.KEY or hmm.KEY, as in hmm.states=8")
        | dict.fromkeys(("recipe", "hmm.emissions"), "leave it out, or sweep it with torchvq train")
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.sizes = whole_numbers(config, "sizes", 1, MOST_COMPONENTS)
        rates = whole_numbers(config, "rates", limits.LOWEST_RATE, limits.HIGHEST_RATE, least=0)
        self.frontend = FrontEnd(self.recipe.feature, self.compute)
        self.at_rates = [FrontEnd(replace(self.recipe.feature, sample_rate=rate), self.compute) for rate in rates]
        models = {"k-means": config["kmeans"], "GMM": config["gmm"], "mixture HMM": config["hmm"]}
        models["discrete HMM"] = config["hmm"] | {"emissions": "discrete"}
        self.trainers = {title: recipe_of(config | {"model": model}).model for title, model in models.items()}

    def run(self) -> Report:
        (corpus, split), size = self.read(), self.recipe.model.size
        parts = {"sizes": list(self._measure(split, self.frontend, self.sizes))}
        sections = [_table("The whole corpus", "Every model at every size.", parts["sizes"]), _claim(parts["sizes"])]
        if self.at_rates:
            parts["rates"] = [result for frontend in self.at_rates for result in self._measure(split, frontend, [size])]
            own = _own_rate(corpus.enroll)
            text = f"At size {size}. The corpus's own rate is {own:,} Hz, and upsampling adds no information."
            sections.append(_table("Sampling rates", text, parts["rates"], own))
        text = f"{SPEAKERS} speakers, each with {TO_TRAIN} recordings to train and {TO_TEST} to test, one at a time."
        if small := _protocol(corpus):
            parts["protocol"] = list(self._measure(small, self.frontend, [size]))
            text += " In the paper, k-means takes 0.3388 s per recognition and the GMM 0.4345 s."
        else:
            text += " The corpus has too few such speakers, so this part is left out."
        sections.append(_table("The paper's protocol", text, parts.get("protocol", [])))
        return Report("Classifiers", self.data, self.compute, parts, sections)

    def _measure(self, split: Split, frontend: FrontEnd, sizes: Sequence[int]) -> Iterator[Result]:
        (sides,) = self.extract(split, [frontend])
        kept, cases = self.keep(split, sides), list(product(sizes, self.trainers.items()))
        with progress("models", len(cases), "results") as bar:
            for size, (title, trainer) in cases:
                recipe = replace(self.recipe, feature=frontend.settings, model=replace(trainer, size=size))
                takes: list[Result] = []
                Roster.fit(recipe, kept.select(torch.arange(1)), self.compute)  # Loads or compiles the kernels.
                while len(takes) < 3 and sum(t.training_seconds + t.testing_seconds for t in takes) < STEADY_SECONDS:
                    with (stopwatch := Stopwatch(self.compute.device)).stage("training"):
                        roster = Roster.fit(recipe, kept, self.compute)
                    takes.append(self.test(roster, split, sides, title, stopwatch.seconds["training"]))
                yield replace(takes[0], **{key: min(getattr(take, key) for take in takes) for key in TIMES})
                bar.update()


def _protocol(corpus: Corpus) -> Split | None:
    """The first speakers, by name, who have enough recordings on both sides."""
    enroll, test = (group(side, lambda recording: recording.speaker) for side in (corpus.enroll, corpus.test))
    names = [name for name in enroll if len(enroll[name]) >= TO_TRAIN and len(test.get(name, [])) >= TO_TEST][:SPEAKERS]
    trials = join_trials([recording for name in names for recording in test[name][:TO_TEST]], 1)
    return Split([r for name in names for r in enroll[name][:TO_TRAIN]], trials) if len(names) == SPEAKERS else None


def _own_rate(recordings: Sequence[Recording]) -> int:
    """The median, over a sample of the files."""
    rates: list[int] = []
    for recording in Random(0).sample(recordings, len(recordings)):
        with suppress(UnusableAudio, StopIteration):
            rates.append(next(recording.source.blocks())[1])
        if len(rates) == 51:
            break
    return median_low(rates)


def _table(heading: str, text: str, results: Sequence[Result], own_rate: int | None = None) -> Section:
    def case(result: Result) -> object:
        if own_rate is None:
            return result.codebook
        return f"{result.sample_rate:,} Hz" + ", upsampled" * (result.sample_rate > own_rate)

    header = ["size" if own_rate is None else "rate", "model", "correct", "accuracy", *TIMES.values()]
    rows = [
        [
            case(r),
            r.line,
            f"{r.correct} of {len(r.right)}",
            f"{r.accuracy:.1%}",
            *(duration(getattr(r, t)) for t in TIMES),
        ]
        for r in results
    ]
    return Section(heading, [text], header, rows)


def _claim(results: Sequence[Result]) -> Section:
    pairs = list(zip(*([result for result in results if result.line == line] for line in ("k-means", "GMM"))))
    cells, tally = compare(pairs)
    ratios = [[getattr(gmm, key) / max(1e-9, getattr(kmeans, key)) for key in list(TIMES)[:2]] for kmeans, gmm in pairs]
    trains, tests = (sum(ratio > 1 for ratio in column) for column in zip(*ratios))
    paragraphs = [
        "The paper finds k-means faster than a GMM to train, to test and per recognition, and so the better classifier."
        f" Here k-means trains faster at {trains} of {len(pairs)} sizes, and tests and recognises faster at {tests}.",
        f"The paper gives no accuracy. Here k-means is {tally}. {METHOD}",
    ]
    header = ["size", "GMM training, in k-means times", "GMM testing, in k-means times", "trials gained by k-means"]
    rows = [[pair[0].codebook, *(f"{r:.1f}x" for r in own), cell] for pair, own, cell in zip(pairs, ratios, cells)]
    return Section("The paper's claim", paragraphs, header, rows)
