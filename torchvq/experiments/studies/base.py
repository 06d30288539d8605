"""What the studies share: their settings, decoding a corpus once, and testing a system on it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torchvq.audio import Sound, Source
from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.timing import Stopwatch
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Corpus, Recording, Trial, join_trials
from torchvq.evaluation.identification import Evaluation
from torchvq.experiments.schema import Config, recipe_of, settings_of
from torchvq.experiments.settings import CommonSettings
from torchvq.experiments.studies.report import Report, Result
from torchvq.features.extraction import Extracted, decode_all, extract_all, plan_batches
from torchvq.gallery.contents import Contents
from torchvq.kernels import Compute
from torchvq.output.terminal import note, progress
from torchvq.systems.base import System
from torchvq.systems.enrollment import EnrollmentFeatures

LONGEST_LIST = 32


@dataclass(frozen=True)
class StudySettings(CommonSettings):
    data: DataSettings = DataSettings()  # noqa: RUF009
    codebook: int | None = None
    seed: int = 0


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
    """One system's features of every recording of a split."""

    enroll: Extracted
    test: Extracted
    test_seconds: float = 0  # That the features of `test` took.


class Study(ABC):
    fixed: ClassVar[Mapping[str, str]]  # Patterns of the settings that the study chooses itself, each with a remedy.

    def __init__(self, config: Config) -> None:
        settings = settings_of(StudySettings(), config)
        self.recipe = recipe_of(config)
        self.data = settings.data
        self.compute = Compute.choose(settings.device, settings.backend)
        self._noted: set[str] = set()

    @abstractmethod
    def run(self) -> Report: ...

    def read(self) -> tuple[Corpus, Split]:
        corpus = self.data.read().split(self.data.test_share, self.data.seed)
        if not corpus.enroll or not corpus.test:
            raise TorchVQError(f"data.root={self.data.root} lacks recordings to enroll or to test: add more of them")
        return corpus, Split(corpus.enroll, join_trials(corpus.test, self.data.join))

    def extract(self, split: Split, systems: Sequence[System]) -> list[Sides]:
        """Each file is decoded once for all `systems`, which have one rate."""
        enroll, _ = self._extract_side([recording.source for recording in split.enroll], systems)
        test, seconds = self._extract_side([source for trial in split.trials for source in trial.sources], systems)
        return list(map(Sides, enroll, test, seconds))

    def _extract_side(
        self, sources: Sequence[Source], systems: Sequence[System]
    ) -> tuple[list[Extracted], list[float]]:
        """Each system's features, and the seconds that they took."""
        stopwatches = [Stopwatch(self.compute.device) for _ in systems]

        def timed(sounds: Sequence[Sound | str], system: System, stopwatch: Stopwatch) -> Extracted:
            with stopwatch.stage("features"):
                return extract_all(sounds, system)

        rate = systems[0].sample_rate
        batches = []
        with progress(f"features at {rate} Hz", len(sources), "files") as bar:
            for span in plan_batches([[source] for source in sources]):
                sounds = decode_all(sources[span], rate, self.data.channel)
                batches.append([timed(sounds, *own) for own in zip(systems, stopwatches)])
                bar.update(len(sounds))
        by_system = [Extracted.concatenate(own) for own in zip(*batches)]
        for error in by_system[0].errors(sources):
            if error.source not in self._noted:
                self._noted.add(error.source)
                note(f"unusable {error}")
        return by_system, [stopwatch.seconds["features"] for stopwatch in stopwatches]

    def speakers(self, split: Split, sides: Sides, system: System) -> EnrollmentFeatures:
        if all(sides.enroll.causes):
            raise TorchVQError("no enrollment file is usable: see the causes above")
        heard = EnrollmentFeatures.of([recording.speaker for recording in split.enroll], sides.enroll)
        if len(heard.names) == 1:
            raise TorchVQError(f"{heard.names[0]} is the only speaker, and a study needs two: check data.root")
        return EnrollmentFeatures.merge([heard.apart(system)], system)

    def test(self, contents: Contents, split: Split, sides: Sides, line: str, training_seconds: float) -> Result:
        stopwatch = Stopwatch(self.compute.device)
        evaluation = Evaluation(contents, stopwatch)
        evaluation.add(split.trials, sides.test)
        summary = evaluation.summary()
        recipe = contents.system.recipe
        return Result(
            line=line,
            feature=recipe.summary()["feature"],
            width=recipe.feature.width,
            sample_rate=recipe.feature.sample_rate,
            model=recipe.model.name,
            codebook=recipe.model.size,
            speakers=summary["speakers"],
            unusable_trials=summary["unusable_trials"],
            leaked_trials=summary["leaked_trials"],
            training_seconds=training_seconds,
            testing_seconds=stopwatch.seconds["scoring"],
            seconds_per_trial=summary["seconds_per_trial"],
            right=[outcome.rank == 1 for outcome in evaluation.closed_set],
        )
