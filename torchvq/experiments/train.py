"""Train a model of every speaker in a corpus, and store it as a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import TorchVQError, UnusableAudio, require_choice
from torchvq.core.timing import Stopwatch
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Corpus, Recording
from torchvq.experiments import board
from torchvq.experiments.evaluate_settings import EvaluateSettings
from torchvq.experiments.jobs import Job, Jobs, Objective
from torchvq.experiments.progress import progress_of_share
from torchvq.experiments.protocols import evaluate_run
from torchvq.experiments.runs import Run, write_json
from torchvq.experiments.schema import Config, recipe_of, settings_of
from torchvq.experiments.settings import CommonSettings
from torchvq.experiments.table import system_of
from torchvq.features.extraction import Extractor
from torchvq.gallery import store
from torchvq.gallery.contents import Contents
from torchvq.gallery.runs import remember_cache
from torchvq.output.escaping import for_terminal
from torchvq.output.terminal import duration, note
from torchvq.systems.base import Enrolled
from torchvq.systems.calibration import FALSE_ACCEPT
from torchvq.systems.enrollment import EnrollmentFeatures, read_speakers, train

OBJECTIVES = ("accuracy", "top5", "eer", "min_dcf")


@dataclass(frozen=True)
class TrainSettings(CommonSettings):
    data: DataSettings = DataSettings()  # noqa: RUF009
    codebook: int | None = None  # Codewords or components for each speaker. By default the model's own.
    seed: int = 0
    false_accept: float = FALSE_ACCEPT
    objective: str | None = None  # The metric that each run is tested for at once, for a sweeper plugin.

    def __post_init__(self) -> None:
        if self.objective is not None:
            require_choice("objective", self.objective, OBJECTIVES)


def main(overrides: Sequence[str], multirun: bool, print_only: bool) -> None:
    jobs = Jobs("train", TrainSettings(), overrides, multirun)
    if print_only:
        jobs.print_configs()
        return
    for config in jobs.configs:
        Training(config)  # Refuses a wrong setting.
    jobs.run_in_folders(_run_job)
    ProcessGroup.from_environment().leave()


def _run_job(job: Job, folder: Path) -> Objective:
    training = Training(job.config)
    training.run(Run(folder), job.swept)
    return training.objective(folder)


class Training:
    """Every process of the group trains, and rank 0 reports and writes."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.settings = settings_of(TrainSettings(), config)
        self.group = ProcessGroup.from_environment()
        self.system = recipe_of(config).build(self.settings.join(self.group))
        self.system.threshold(self.settings.false_accept)  # Refuses a share out of range.
        self.stopwatch = Stopwatch(self.system.compute.device)

    def run(self, run: Run, swept: dict[str, str]) -> None:
        corpus = self.group.once(self._read_corpus)
        speakers, skipped = self._read_speakers(corpus.enroll)
        enrolled, curves = self._train(speakers)
        if self.group.rank != 0:
            return
        for first, second in sorted(speakers.shared_recordings()):
            note(f"Speakers {first} and {second} were given the same recording; keep it under one name.")
        recipe = self.system.recipe
        settled = {"codebook": recipe.model.size, "ubm": recipe.ubm, "data": asdict(self.settings.data)}
        run.write_config(self.config | settled | {"swept": swept})
        run.write_split(corpus)
        remember_cache(run.folder, self.settings.cache.open())
        seconds = self.stopwatch.seconds
        write_json(run.folder / "training.json", {"seconds": seconds, "skipped": [str(error) for error in skipped]})
        board.write_training(run.folder, recipe, curves, seconds)
        contents = Contents(self.system, speakers, enrolled, self.settings.false_accept)
        store.write_new(run.gallery, contents)  # Last, as it marks the run finished.
        print(for_terminal(f"{self._summary(len(speakers.names))}: {run.folder}"), flush=True)

    def objective(self, folder: Path) -> Objective:
        settings = self.settings
        if settings.objective is None:
            return None
        run = self.group.once(lambda: Run(folder))  # Rank 0's folder.
        testing = EvaluateSettings(device=settings.device, backend=settings.backend, cache=settings.cache)
        evaluated = evaluate_run(run, testing, self.group)
        if self.group.rank == 0:
            evaluated.make_latest()
        value = evaluated.metrics[settings.objective]
        if value is None:
            raise TorchVQError(f"objective={settings.objective} needs impostor trials: train on more speakers")
        return float(value)

    def _read_corpus(self) -> Corpus:
        data = self.settings.data
        corpus = data.read().split(data.test_share, data.seed)
        if not corpus.enroll:
            raise TorchVQError(f"data.root={data.root} has test recordings only: add some to enroll")
        return corpus

    def _read_speakers(self, recordings: Sequence[Recording]) -> tuple[EnrollmentFeatures, list[UnusableAudio]]:
        settings = self.settings
        with progress_of_share("features", len(recordings), "files", self.group) as bar:
            extractor = Extractor(self.system, settings.data.channel, settings.cache.open(), self.stopwatch, bar.update)
            speakers, skipped = read_speakers(recordings, extractor, self.group)
        if self.group.rank == 0:
            _report_skipped(recordings, speakers, skipped)
        if not speakers.names:
            raise TorchVQError("no enrollment file is usable: see the causes above")
        return speakers, skipped

    def _train(self, speakers: EnrollmentFeatures) -> tuple[Enrolled, list[board.LossCurve]]:
        curves: list[board.LossCurve] = []
        with progress_of_share("training", len(speakers.names), "speakers", self.group) as bar:

            def observe(count: int, losses: list[Tensor]) -> None:
                curves.append(board.LossCurve(count, [float(loss.mean()) for loss in losses]))
                bar.update(count)

            with self.stopwatch.stage("training"):
                enrolled = train(self.system, speakers, self.group, observe)
        return enrolled, [curve for own in self.group.gather(curves) for curve in own]

    def _summary(self, speakers: int) -> str:
        compute = self.system.compute
        details = [
            system_of(self.system.recipe.summary()),
            f"{compute.kernels.name} on {compute.device}",
        ]
        if self.group.count > 1:
            details.append(f"{self.group.count} processes")
        spent = duration(sum(self.stopwatch.seconds.values()))
        return f"Trained {speakers} speakers of {self.settings.data.description} in {spent} ({', '.join(details)})"


def _report_skipped(
    recordings: Sequence[Recording], speakers: EnrollmentFeatures, skipped: Sequence[UnusableAudio]
) -> None:
    for error in skipped:
        note(f"skipped {error}")
    if skipped:
        note(f"Skipped {len(skipped)} of {len(recordings)} files.")
    for name in sorted({recording.speaker for recording in recordings} - set(speakers.names)):
        note(f"Speaker {name} has no usable recording, and is not enrolled.")
