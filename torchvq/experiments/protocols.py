"""One evaluation of one run: identification among its speakers, or verification of a list of pairs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from torchvq.core import limits, targets
from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import TorchVQError, UnusableAudio, require_range
from torchvq.core.files import replacing
from torchvq.core.timing import Stopwatch
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Recording, join_trials, on_track
from torchvq.evaluation.detection import Detection
from torchvq.evaluation.identification import evaluate
from torchvq.evaluation.trial_list import TrialList
from torchvq.evaluation.verification import verify
from torchvq.experiments import board, curves, table
from torchvq.experiments.evaluate_settings import DataChoices, EvaluateSettings
from torchvq.experiments.evaluations import Evaluated, Result, digest_of, evaluation_folder
from torchvq.experiments.progress import progress_of_share
from torchvq.experiments.runs import Run, write_json
from torchvq.features.extraction import NO_SPEECH, Extractor
from torchvq.gallery import store
from torchvq.gallery.contents import Contents
from torchvq.gallery.runs import remember_cache
from torchvq.output.tables import save_csv
from torchvq.output.terminal import note
from torchvq.systems.base import System

SCORE_DECIMALS = 5
DATA_OF_A_SPLIT = ("join", "channel", "track")


def evaluate_run(run: Run, settings: EvaluateSettings, group: ProcessGroup) -> Evaluated:
    """Every process of the group gets the result, and rank 0 writes it."""
    compute = settings.join(group)
    for module in settings.modules:
        targets.import_named(module)
    contents = store.read_all(run.gallery, compute)
    if not contents.names:
        raise TorchVQError(f"{run.gallery}: has no speakers left; train again")
    if group.rank == 0:
        remember_cache(run.folder, settings.cache.open())
    protocol = (Verifying if settings.trials else Identifying)(run, contents, settings, group)
    metrics = {
        **protocol.measures(),
        **contents.system.recipe.summary(),
        "device": str(compute.device),
        "backend": compute.kernels.name,
        "processes": group.count,
        "swept": run.read_swept(),
        "conditions": settings.conditions,
        "seconds": dict(protocol.stopwatch.seconds),
    }
    det = curves.det_points(protocol.detection.curve()).tolist() if protocol.detection.has_both else []
    right = "".join("1" if answer else "0" for answer in protocol.right())
    evaluated = Evaluated(str(run.folder), metrics, protocol.trials_digest(), right, det)
    if group.rank == 0:
        _write(evaluated, protocol)
    return evaluated


class Protocol(ABC):
    """Making one runs its trials."""

    detection: Detection

    def __init__(self, contents: Contents, settings: EvaluateSettings, group: ProcessGroup) -> None:
        self.settings = settings
        self.group = group
        self.stopwatch = Stopwatch(contents.system.compute.device)

    @contextmanager
    def extracting(self, system: System, files: int, channel: int | None) -> Iterator[Extractor]:
        hearing = self.settings.degrade.around(system)
        with progress_of_share("testing", files, "files", self.group) as bar:
            yield Extractor(hearing, channel, self.settings.cache.open(), self.stopwatch, bar.update)

    def note_unusable(self, errors: Sequence[UnusableAudio]) -> None:
        """Speech that a degradation hides is no fault of its file."""
        in_use = self.settings.degrade.in_use
        degradation = " ".join(f"{key}={value}" for key, value in in_use.items() if value is not None)
        hidden = 0
        for error in errors:
            if degradation and error.cause == NO_SPEECH:
                hidden += 1
            else:
                note(f"unusable {error}")
        if hidden:
            note(f"With {degradation}, no speech is found in {hidden} of the recordings, so they are refused.")

    @abstractmethod
    def measures(self) -> Result: ...

    @abstractmethod
    def right(self) -> list[bool]:
        """For each trial, or empty if no answer could be wrong."""

    @abstractmethod
    def trials_digest(self) -> str: ...

    @abstractmethod
    def report(self, folder: Path, metrics: Result) -> None:
        """Notes any problems, and writes the protocol's own files and TensorBoard's."""


class Identifying(Protocol):
    def __init__(self, run: Run, contents: Contents, settings: EvaluateSettings, group: ProcessGroup) -> None:
        super().__init__(contents, settings, group)
        self.data, recordings = group.once(partial(_test_data, run, settings.data))
        self.false_accept = contents.false_accept if settings.false_accept is None else settings.false_accept
        self.threshold = contents.system.threshold(self.false_accept)
        contents = _without_impostors(contents, recordings, settings.strangers)
        trials = join_trials(recordings, self.data.join)
        with self.extracting(contents.system, len(recordings), self.data.channel) as extractor:
            self.evaluation = evaluate(contents, trials, extractor, group, settings.save_scores)
        self.detection = self.evaluation.detection

    def measures(self) -> Result:
        if not self.evaluation.closed_set and self.group.rank == 0:
            self._note_problems()  # They are why there is no summary.
        return {
            **self.evaluation.summary(),
            **self.evaluation.open_set(self.threshold),
            "false_accept": self.false_accept,
            "data": self.data.description,
            "join": self.data.join,
        }

    def right(self) -> list[bool]:
        return [outcome.rank == 1 for outcome in self.evaluation.closed_set if len(self.evaluation.places) > 1]

    def trials_digest(self) -> str:
        return digest_of(repr([outcome.trial for outcome in self.evaluation.closed_set]))

    def report(self, folder: Path, metrics: Result) -> None:
        self._note_problems()
        if metrics["accuracy"] is None:
            (name,) = self.evaluation.places
            note(f"{name} is the only speaker, so there is no accuracy to measure; check data.root, or add speakers.")
        self._write_predictions(folder / "predictions.csv")
        if self.settings.save_scores:
            with replacing(folder / "scores.npz") as scratch, scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, **self.evaluation.score_matrix())
        board.write_evaluation(folder, metrics, self.evaluation)

    def _note_problems(self) -> None:
        self.note_unusable([error for outcome in self.evaluation.outcomes for error in outcome.errors])
        for trial in self.evaluation.leaked:
            sources = " + ".join(map(str, trial.sources))
            note(f"left out {sources}: the same recording was enrolled; keep it on one side")

    def _write_predictions(self, path: Path) -> None:
        header = ["file", "speaker", "predicted", "correct", "rank", "score", "error"]
        rows = (
            [
                outcome.probe,
                outcome.trial.speaker,
                outcome.predicted,
                int(outcome.rank == 1) if outcome.enrolled else None,
                outcome.rank,
                None if outcome.score is None else round(outcome.score, SCORE_DECIMALS),
                "; ".join(error.cause for error in outcome.errors),
            ]
            for outcome in self.evaluation.outcomes
        )
        save_csv(path, header, rows)


class Verifying(Protocol):
    def __init__(self, run: Run, contents: Contents, settings: EvaluateSettings, group: ProcessGroup) -> None:
        super().__init__(contents, settings, group)
        with self.stopwatch.stage("listing"):
            self.trials = _trial_list(settings)
        channel = settings.data.channel
        require_range("data.channel", 1 if channel is None else channel, 1, limits.CHANNELS)
        with self.extracting(contents.system.for_pairs(), len(self.trials.sources), channel) as extractor:
            self.verification = verify(contents, self.trials, extractor, group)
        self.detection = self.verification.detection

    def measures(self) -> Result:
        seconds_per_trial = self.stopwatch.seconds["scoring"] / len(self.trials.first)
        return {**self.verification.summary(), "seconds_per_trial": seconds_per_trial, "data": self.settings.trials}

    def right(self) -> list[bool]:
        return self.verification.right()

    def trials_digest(self) -> str:
        return digest_of(self.settings.conditions["trials"])

    def report(self, folder: Path, metrics: Result) -> None:
        self.note_unusable(self.verification.errors)
        if count := metrics["enrolled_recordings"]:
            note(f"The run was trained on {count} of the list's recordings, which may flatter it; train on others.")
        with replacing(folder / "scores.txt") as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            self.trials.write_scores(file, self.verification.scores)
        board.write_evaluation(folder, metrics)


def _write(evaluated: Evaluated, protocol: Protocol) -> None:
    metrics = evaluated.metrics
    folder = evaluation_folder(Path(evaluated.run), evaluated.conditions)
    folder.mkdir(parents=True, exist_ok=True)
    if evaluated.det:
        title = f"{table.system_of(metrics)}: EER {table.figure('eer', metrics['eer'])}, {table.tested_on([metrics])}"
        curves.draw_det(folder / "det.png", title, {"": np.array(evaluated.det)})
    protocol.report(folder, metrics)
    write_json(folder / "metrics.json", metrics)


def _trial_list(settings: EvaluateSettings) -> TrialList:
    """Its recordings are under data.root, or else beside it."""
    path = Path(os.path.expanduser(settings.trials or ""))
    root = Path(os.path.expanduser(settings.data.root or path.parent)).absolute()
    if not root.is_dir():
        raise TorchVQError(f"data.root={root} is not a folder: name the one that the list's paths start from")
    return TrialList.read(path, root, settings.data.track)


def _test_data(run: Run, choices: DataChoices) -> tuple[DataSettings, list[Recording]]:
    """The run's own test files, unless the command names other data. Then all that it does not mark for enrollment."""
    trained = run.read_data()
    if choices.name is None and choices.root is None:
        changes = {key: value for key, value in choices.typed.items() if key in DATA_OF_A_SPLIT}
        return replace(trained, **changes), on_track(run.read_test_split(), choices.track)
    given = choices.typed
    given.setdefault("name", trained.name if trained.root else "folder")
    data = DataSettings(**given)
    corpus = data.read()
    return data, corpus.test + corpus.unassigned


def _without_impostors(contents: Contents, tests: Sequence[Recording], count: int) -> Contents:
    """Less `count` of the speakers who have test files, evenly spread, and refitted without them."""
    tested = {recording.speaker for recording in tests}
    candidates = [name for name in contents.names if name in tested]
    require_range("strangers", count, 0, max(0, len(candidates) - 1))
    impostors = {candidates[number * len(candidates) // count] for number in range(count)}
    return contents.without(impostors) if impostors else contents
