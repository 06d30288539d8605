"""Test a run, or every run of a sweep, on its own test files or on other data."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.files import replacing
from torchvq.core.timing import Stopwatch
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Recording, join_trials
from torchvq.evaluation.identification import Evaluation, evaluate
from torchvq.experiments import board
from torchvq.experiments.jobs import Job, Jobs, Objective, scratch_folder
from torchvq.experiments.progress import progress_of_share
from torchvq.experiments.runs import Run, find_runs, write_json
from torchvq.experiments.schema import settings_of
from torchvq.experiments.settings import CommonSettings
from torchvq.experiments.table import Result, print_table
from torchvq.features.extraction import Extractor
from torchvq.gallery import store
from torchvq.gallery.contents import Contents
from torchvq.output.tables import write_csv
from torchvq.output.terminal import note
from torchvq.systems.calibration import LEAST_FALSE_ACCEPT

SCORE_DECIMALS = 5


@dataclass(frozen=True)
class DataChoices(DataSettings):
    """What a command says of the data. What it leaves at None is the run's own."""

    name: str | None = None  # type: ignore[assignment]
    join: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        """They are checked once they are complete."""


@dataclass(frozen=True)
class EvaluateSettings(CommonSettings):
    data: DataChoices = DataChoices()
    strangers: int = 0  # Speakers to hold out of the gallery as impostors, for the open-set rates.
    false_accept: float | None = None  # By default the gallery's own.

    def __post_init__(self) -> None:
        if self.false_accept is not None:
            require_range("false_accept", self.false_accept, LEAST_FALSE_ACCEPT, 1)


def main(overrides: Sequence[str], multirun: bool, print_only: bool) -> None:
    jobs = Jobs("evaluate", EvaluateSettings(), overrides, multirun)
    if print_only:
        jobs.print_configs()
        return
    group = ProcessGroup.from_environment()
    every_settings = [settings_of(EvaluateSettings(), config) for config in jobs.configs]
    for settings in every_settings:
        settings.join(group)
    folder, runs = group.once(partial(find_runs, every_settings[0].run))
    # A launcher may run jobs on other machines, so they leave their results beside the runs.
    with scratch_folder(folder if group.rank == 0 else None) as scratch:
        jobs.run(partial(_run_job, folder, runs, scratch), scratch)
        reports = sorted(scratch.glob("*.json"), key=lambda path: int(path.stem))
        results = [result for path in reports for result in json.loads(path.read_text())]
    group.leave()
    if group.rank == 0:
        print_table(folder, results)


def _run_job(folder: Path, runs: Sequence[Run], scratch: Path, job: Job) -> Objective:
    settings = settings_of(EvaluateSettings(), job.config)
    group = ProcessGroup.from_environment()
    results = [evaluate_run(run, settings, group) for run in runs]
    if len(runs) > 1 and group.rank == 0:
        board.write_sweep(folder, results)
    labelled = [result | {"swept": result["swept"] | job.swept} for result in results]
    write_json(scratch / f"{job.number}.json", labelled)
    return mean(result["accuracy"] for result in results)


def evaluate_run(run: Run, settings: EvaluateSettings, group: ProcessGroup) -> Result:
    """Every process of the group gets the result, and rank 0 writes it."""
    compute = settings.join(group)
    data, recordings = group.once(partial(_test_data, run, settings.data))
    contents = store.read_all(run.gallery, compute)
    if not contents.names:
        raise TorchVQError(f"{run.gallery}: has no speakers left; train again")
    false_accept = contents.false_accept if settings.false_accept is None else settings.false_accept
    threshold = contents.system.threshold(false_accept)
    contents = _without_impostors(contents, recordings, settings.strangers)

    stopwatch = Stopwatch(compute.device)
    with progress_of_share("testing", len(recordings), "files", group) as bar:
        extractor = Extractor(contents.system, data.channel, settings.cache.open(), stopwatch, bar.update)
        evaluation = evaluate(contents, join_trials(recordings, data.join), extractor, group)
    if group.rank == 0:
        _report_problems(evaluation)
    result = {
        **evaluation.summary(),
        **evaluation.open_set(threshold),
        "false_accept": false_accept,
        "data": data.description,
        "join": data.join,
        **contents.system.recipe.summary(),
        "device": str(compute.device),
        "backend": compute.kernels.name,
        "processes": group.count,
        "swept": run.read_swept(),
        "seconds": dict(stopwatch.seconds),
    }
    if group.rank == 0:
        _write_predictions(run, evaluation)
        write_json(run.folder / "metrics.json", result)
        board.write_evaluation(run.folder, result, evaluation)
    return result


def _test_data(run: Run, choices: DataChoices) -> tuple[DataSettings, list[Recording]]:
    """The run's own test files, unless the command names other data. Then all that it does not mark for enrollment."""
    trained = run.read_data()
    given = {key: value for key, value in asdict(choices).items() if value is not None}
    if choices.name is None and choices.root is None:
        changes = {key: given[key] for key in ("join", "channel") if key in given}
        return replace(trained, **changes), run.read_test_split()
    layout = trained.name if trained.root else "folder"
    given.setdefault("name", layout)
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


def _report_problems(evaluation: Evaluation) -> None:
    for outcome in evaluation.outcomes:
        for error in outcome.errors:
            note(f"unusable {error}")
    for trial in evaluation.leaked:
        note(f"left out {' + '.join(map(str, trial.sources))}: the same recording was enrolled; keep it on one side")


def _write_predictions(run: Run, evaluation: Evaluation) -> None:
    header = ["file", "speaker", "predicted", "correct", "rank", "score", "error"]
    rows = (
        [
            " + ".join(map(str, outcome.trial.sources)),
            outcome.trial.speaker,
            outcome.predicted,
            int(outcome.rank == 1) if outcome.enrolled else None,
            outcome.rank,
            None if outcome.score is None else round(outcome.score, SCORE_DECIMALS),
            "; ".join(error.cause for error in outcome.errors),
        ]
        for outcome in evaluation.outcomes
    )
    with replacing(run.folder / "predictions.csv") as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)
