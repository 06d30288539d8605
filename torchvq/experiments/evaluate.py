"""Test a run, or every run of a sweep, on its own test files, on other data or on a list of pairs."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import mean

from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import TorchVQError
from torchvq.evaluation.degradation import kind_that_reads
from torchvq.experiments import comparison
from torchvq.experiments.evaluate_settings import EvaluateSettings
from torchvq.experiments.evaluations import Conditions, Evaluated, evaluation_folder
from torchvq.experiments.jobs import Job, Jobs, Objective, scratch_folder
from torchvq.experiments.protocols import evaluate_run
from torchvq.experiments.runs import Run, find_runs, write_json
from torchvq.experiments.schema import settings_of


def main(overrides: Sequence[str], multirun: bool, print_only: bool) -> None:
    jobs = Jobs("evaluate", EvaluateSettings(), overrides, multirun)
    if print_only:
        jobs.print_configs()
        return
    group = ProcessGroup.from_environment()
    every_settings = [settings_of(EvaluateSettings(), config) for config in jobs.configs]
    _refuse_unread(jobs.typed_keys, every_settings)
    for settings in every_settings:
        settings.join(group)
    against = every_settings[0].against
    folder, runs = group.once(partial(_find_runs, every_settings[0].run, against))
    # A launcher may run jobs on other machines, so they leave their results beside the runs.
    with scratch_folder(folder if group.rank == 0 else None) as scratch:
        jobs.run(partial(_run_job, runs, scratch), scratch)
        reports = sorted(scratch.glob("*.json"), key=lambda path: int(path.stem))
        evaluations = [Evaluated(**values) for path in reports for values in json.loads(path.read_text())]
    group.leave()
    if group.rank != 0:
        return
    for latest in {evaluated.run: evaluated for evaluated in evaluations}.values():
        latest.make_latest()
    conditions = _joined(evaluations) | ({"against": str(Path(against).absolute())} if against else {})
    entries = comparison.entries_of(evaluations, name_runs=bool(against))
    comparison.compare(entries, evaluation_folder(folder, conditions), pairs_expected=bool(against))


def _refuse_unread(typed_keys: Sequence[str], every_settings: Sequence[EvaluateSettings]) -> None:
    """An SNR with no noise would give the clean result under another name."""
    for key in typed_keys:
        if all(_is_unread(key, settings) for settings in every_settings):
            raise TorchVQError(f"{key} would change nothing: add degrade={kind_that_reads(key)}")


def _is_unread(key: str, settings: EvaluateSettings) -> bool:
    return key.startswith("degrade.") and key not in (*settings.degrade.in_use, "degrade.name")


def _find_runs(typed: str | None, against: str | None) -> tuple[Path, list[Run]]:
    folder, runs = find_runs(typed)
    others = find_runs(against, "against")[1] if against else []
    own = {run.folder.resolve() for run in runs}
    if others and all(run.folder.resolve() in own for run in others):
        raise TorchVQError(f"against={against} is being tested already: name the other run with run=FOLDER")
    return folder, runs + [run for run in others if run.folder.resolve() not in own]


def _run_job(runs: Sequence[Run], scratch: Path, job: Job) -> Objective:
    settings = settings_of(EvaluateSettings(), job.config)
    group = ProcessGroup.from_environment()
    swept = {key: value for key, value in job.swept.items() if not _is_unread(key, settings)}
    evaluations = [evaluate_run(run, settings, group) for run in runs]
    labelled = [replace(own, metrics=own.metrics | {"swept": own.metrics["swept"] | swept}) for own in evaluations]
    write_json(scratch / f"{job.number}.json", list(map(asdict, labelled)))
    figures = [own.metrics["eer" if settings.trials else "accuracy"] for own in evaluations]
    return None if None in figures else mean(figures)


def _joined(evaluations: Sequence[Evaluated]) -> Conditions:
    """The conditions of a sweep, with each one's values joined by +."""
    keys = dict.fromkeys(key for evaluated in evaluations for key in evaluated.conditions)
    return {key: "+".join(dict.fromkeys(own.conditions.get(key, "none") for own in evaluations)) for key in keys}
