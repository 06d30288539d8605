"""What the studies share: their settings, decoding a corpus once, and testing a roster on it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch

from torchvq.core.errors import TorchVQError, UnusableAudio, require_range
from torchvq.core.ragged import Ragged
from torchvq.core.timing import Stopwatch
from torchvq.corpora.corpus import Corpus, Recording, Trial, join_trials
from torchvq.evaluation.identification import Evaluation
from torchvq.experiments.config import Config, compute_of, data_of, recipe_of
from torchvq.experiments.studies.report import Report, Result
from torchvq.features.extraction import Extracted, decode_all, plan_batches, transform_all
from torchvq.features.frontend import FrontEnd
from torchvq.gallery.kept import KeptSpeech
from torchvq.gallery.roster import Roster
from torchvq.output.terminal import note, progress

LONGEST_LIST = 32


def whole_numbers(config: Config, key: str, low: int, high: int, least: int = 1) -> list[int]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not least <= len(values) <= LONGEST_LIST or any(type(value) is not int for value in values):
        raise TorchVQError(f"{key} is not valid: list {least} to {LONGEST_LIST} whole numbers, as in {key}=[A,B]")
    for value in values:
        require_range(key, value, low, high)
    return sorted(set(values))


class Split(NamedTuple):
    enroll: list[Recording]
    trials: list[Trial]


class Sides(NamedTuple):
    """One front end's frames of every recording of a split."""

    enroll: Extracted
    test: Extracted


class Study(ABC):
    fixed: ClassVar[Mapping[str, str]]  # Patterns of the settings that the study chooses itself, each with a remedy.

    def __init__(self, config: Config) -> None:
        self.recipe, self.data = recipe_of({"codebook": None} | config), data_of(config)
        self.compute, self.noted = compute_of(config), set[str]()

    @abstractmethod
    def run(self) -> Report: ...

    def read(self) -> tuple[Corpus, Split]:
        corpus = self.data.read().split(self.data.test_share, self.data.seed)
        if not corpus.enroll or not corpus.test:
            raise TorchVQError(f"data.root={self.data.root} lacks recordings to enroll or to test: add more of them")
        return corpus, Split(corpus.enroll, join_trials(corpus.test, self.data.join))

    def extract(self, split: Split, frontends: Sequence[FrontEnd]) -> list[Sides]:
        """Each file is decoded once for all `frontends`, which have one rate."""
        sides = [[recording.source for recording in split.enroll], [s for trial in split.trials for s in trial.sources]]
        rate, made = frontends[0].settings.sample_rate, []
        with progress(f"features at {rate} Hz", sum(map(len, sides)), "files") as bar:
            for sources in sides:
                batches = []
                for span in plan_batches([[source] for source in sources]):
                    sounds = decode_all(sources[span], rate, self.data.channel)
                    batches.append([transform_all(sounds, frontend) for frontend in frontends])
                    bar.update(len(sounds))
                made.append([_joined(own) for own in zip(*batches)])
                for source, cause in zip(sources, made[-1][0].causes):
                    if cause and str(source) not in self.noted:
                        self.noted.add(str(source))
                        note(f"unusable {UnusableAudio(str(source), cause)}")
        return [Sides(*pair) for pair in zip(*made)]

    def keep(self, split: Split, sides: Sides) -> KeptSpeech:
        if all(sides.enroll.causes):
            raise TorchVQError("no enrollment file is usable: see the causes above")
        heard = KeptSpeech.of([recording.speaker for recording in split.enroll], sides.enroll)
        return KeptSpeech.merge([heard], self.recipe.kept_frames)

    def test(self, roster: Roster, split: Split, sides: Sides, line: str, training_seconds: float) -> Result:
        stopwatch, feature = Stopwatch(self.compute.device), roster.recipe.feature
        evaluation = Evaluation(roster, self.compute, stopwatch)
        evaluation.add(split.trials, sides.test)
        summary = evaluation.summary()
        return Result(
            line=line,
            feature=feature.name,
            width=feature.width,
            sample_rate=feature.sample_rate,
            model=roster.recipe.model.name,
            codebook=roster.recipe.model.size,
            **{key: summary[key] for key in ("speakers", "unusable_trials", "leaked_trials", "seconds_per_trial")},
            training_seconds=training_seconds,
            testing_seconds=stopwatch.seconds["scoring"],
            right=[outcome.rank == 1 for outcome in evaluation.closed_set],
        )


def _joined(batches: Sequence[Extracted]) -> Extracted:
    frames, digests = Ragged.concatenate([b.frames for b in batches]), torch.cat([b.digests for b in batches])
    return Extracted(frames, digests, [cause for batch in batches for cause in batch.causes])
