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
from torchvq.experiments.schema import Config, trainer_of
from torchvq.experiments.studies.base import Sides, Split, Study, whole_numbers
from torchvq.experiments.studies.report import METHOD, Report, Result, Section, compare
from torchvq.gallery.contents import Contents
from torchvq.models.encoder.weights import is_installed
from torchvq.models.gmm.likelihood import MOST_COMPONENTS
from torchvq.output.terminal import duration, progress
from torchvq.systems.base import System
from torchvq.systems.enrollment import EnrollmentFeatures, train
from torchvq.systems.recipe import RECIPES, Recipe

# The paper's protocol.
SPEAKERS = 20
TO_TRAIN = 5
TO_TEST = 2
# A measurement shorter than this is noisy, so it is taken up to MOST_TAKES times and the least is kept.
STEADY_SECONDS = 0.3
MOST_TAKES = 3
FILES_FOR_OWN_RATE = 51
SHORTEST_SECONDS = 1e-9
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
        self.system = self.recipe.build(self.compute)
        features = [replace(self.recipe.feature, sample_rate=rate) for rate in rates]
        self.at_rates = [replace(self.recipe, feature=feature).build(self.compute) for feature in features]
        recipes = ["classic", "neural"] if is_installed() else ["classic"]
        self.today = [RECIPES[name] for name in recipes] if config["today"] else []
        discrete = {"hmm": config["hmm"] | {"emissions": "discrete"}}
        self.trainers = {
            "k-means": trainer_of(config, "kmeans", self.recipe),
            "GMM": trainer_of(config, "gmm", self.recipe),
            "mixture HMM": trainer_of(config, "hmm", self.recipe),
            "discrete HMM": trainer_of(config | discrete, "hmm", self.recipe),
        }

    def run(self) -> Report:
        corpus, split = self.read()
        size = self.recipe.model.size
        parts = {"sizes": list(self._measure(split, self.system, self.sizes))}
        sections = [_table("The whole corpus", "Every model at every size.", parts["sizes"]), _claim(parts["sizes"])]
        if self.today:
            parts["today"] = [self._measure_recipe(split, recipe) for recipe in self.today]
            sections.append(_then_and_now(parts["sizes"], parts["today"]))
        if self.at_rates:
            parts["rates"] = [result for system in self.at_rates for result in self._measure(split, system, [size])]
            own = _own_rate(corpus.enroll)
            text = f"At size {size}. The corpus's own rate is {own:,} Hz, and upsampling adds no information."
            sections.append(_table("Sampling rates", text, parts["rates"], own))
        text = f"{SPEAKERS} speakers, each with {TO_TRAIN} recordings to train and {TO_TEST} to test, one at a time."
        if small := _protocol(corpus):
            parts["protocol"] = list(self._measure(small, self.system, [size]))
            text += " In the paper, k-means takes 0.3388 s per recognition and the GMM 0.4345 s."
        else:
            text += " The corpus has too few such speakers, so this part is left out."
        sections.append(_table("The paper's protocol", text, parts.get("protocol", [])))
        return Report("Classifiers", self.data, self.compute, parts, sections)

    def _measure(self, split: Split, extracting: System, sizes: Sequence[int]) -> Iterator[Result]:
        """Every model at every size, on the features of `extracting`."""
        (sides,) = self.extract(split, [extracting])
        speakers = self.speakers(split, sides, extracting)
        cases = list(product(sizes, self.trainers.items()))
        with progress("models", len(cases), "results") as bar:
            for size, (title, trainer) in cases:
                recipe = replace(extracting.recipe, model=replace(trainer, size=size))
                yield self._fastest(recipe.build(self.compute), speakers, split, sides, title)
                bar.update()

    def _measure_recipe(self, split: Split, recipe: Recipe) -> Result:
        """At its own defaults, and calibrated, as a gallery is."""
        system = recipe.build(self.compute)
        (sides,) = self.extract(split, [system])
        return self._fastest(system, self.speakers(split, sides, system), split, sides, recipe.name, calibrated=True)

    def _fastest(
        self,
        system: System,
        speakers: EnrollmentFeatures,
        split: Split,
        sides: Sides,
        title: str,
        calibrated: bool = False,
    ) -> Result:
        train(system, speakers.select(torch.arange(1)), calibrated=False)  # Loads or compiles the kernels.
        takes: list[Result] = []
        spent = 0.0
        while len(takes) < MOST_TAKES and spent < STEADY_SECONDS:
            stopwatch = Stopwatch(self.compute.device)
            with stopwatch.stage("training"):
                enrolled = train(system, speakers, calibrated=calibrated)
            take = self.test(Contents(system, speakers, enrolled), split, sides, title, stopwatch.seconds["training"])
            takes.append(take)
            spent += take.training_seconds + take.testing_seconds
        least = {key: min(getattr(take, key) for take in takes) for key in TIMES}
        return replace(takes[0], **least, feature_seconds_per_trial=sides.test_seconds / len(split.trials))


def _protocol(corpus: Corpus) -> Split | None:
    """The first speakers, by name, who have enough recordings on both sides."""
    enroll = group(corpus.enroll, lambda recording: recording.speaker)
    test = group(corpus.test, lambda recording: recording.speaker)
    names = [name for name in enroll if len(enroll[name]) >= TO_TRAIN and len(test.get(name, [])) >= TO_TEST][:SPEAKERS]
    if len(names) < SPEAKERS:
        return None
    to_train = [recording for name in names for recording in enroll[name][:TO_TRAIN]]
    to_test = [recording for name in names for recording in test[name][:TO_TEST]]
    return Split(to_train, join_trials(to_test, 1))


def _own_rate(recordings: Sequence[Recording]) -> int:
    """The median, over a sample of the files."""
    rates: list[int] = []
    for recording in Random(0).sample(recordings, len(recordings)):
        with suppress(UnusableAudio, StopIteration):
            rates.append(next(recording.source.blocks())[1])
        if len(rates) == FILES_FOR_OWN_RATE:
            break
    return median_low(rates)


def _table(heading: str, text: str, results: Sequence[Result], own_rate: int | None = None) -> Section:
    def case(result: Result) -> object:
        if own_rate is None:
            return result.codebook
        return f"{result.sample_rate:,} Hz" + ", upsampled" * (result.sample_rate > own_rate)

    header = ["size" if own_rate is None else "rate", "model", "correct", "accuracy", *TIMES.values()]
    rows = []
    for result in results:
        counts = f"{result.correct} of {len(result.right)}"
        times = [duration(getattr(result, key)) for key in TIMES]
        rows.append([case(result), result.line, counts, f"{result.accuracy:.1%}", *times])
    return Section(heading, [text], header, rows)


def _then_and_now(papers: Sequence[Result], today: Sequence[Result]) -> Section:
    best = max(papers, key=lambda result: result.correct)
    text = "The most accurate of the paper's classifiers, beside today's recipes at their defaults."
    if len(today) == 1:
        text += " After torchvq download, neural is here too."
    # A speaker whom only one of two systems could enroll leaves them with other trials.
    cells = [compare([(result, best)])[0][0] if len(result.right) == len(best.right) else "" for result in today]
    header = ["system", "correct", "accuracy", "trials gained", "training", "features per trial", "scoring per trial"]
    rows = []
    for result, cell in zip([best, *today], ["", *cells]):
        system = f"{best.line} {best.codebook}" if result is best else result.line
        times = map(
            duration, (result.training_seconds, result.feature_seconds_per_trial or 0, result.seconds_per_trial)
        )
        rows.append([system, f"{result.correct} of {len(result.right)}", f"{result.accuracy:.1%}", cell, *times])
    return Section("Then and now", [text], header, rows)


def _claim(results: Sequence[Result]) -> Section:
    codebooks = [result for result in results if result.line == "k-means"]
    mixtures = [result for result in results if result.line == "GMM"]
    pairs = list(zip(codebooks, mixtures))
    cells, tally = compare(pairs)
    training = [gmm.training_seconds / max(SHORTEST_SECONDS, kmeans.training_seconds) for kmeans, gmm in pairs]
    testing = [gmm.testing_seconds / max(SHORTEST_SECONDS, kmeans.testing_seconds) for kmeans, gmm in pairs]
    trains = sum(ratio > 1 for ratio in training)
    tests = sum(ratio > 1 for ratio in testing)
    paragraphs = [
        "The paper finds k-means faster than a GMM to train, to test and per recognition, and so the better classifier."
        f" Here k-means trains faster at {trains} of {len(pairs)} sizes, and tests and recognises faster at {tests}.",
        f"The paper gives no accuracy. Here k-means is {tally}. {METHOD}",
    ]
    header = ["size", "GMM training, in k-means times", "GMM testing, in k-means times", "trials gained by k-means"]
    rows = [
        [kmeans.codebook, f"{to_train:.1f}x", f"{to_test:.1f}x", cell]
        for kmeans, to_train, to_test, cell in zip(codebooks, training, testing, cells)
    ]
    return Section("The paper's claim", paragraphs, header, rows)
