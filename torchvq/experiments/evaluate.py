"""Test a run, or every run of a sweep, on its own test files or on other data."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.files import replacing
from torchvq.core.timing import Stopwatch
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Recording, join_trials
from torchvq.evaluation.identification import Evaluation
from torchvq.experiments import board
from torchvq.experiments.config import Config, cache_of, compose_jobs, data_of, number_of, team_compute_of
from torchvq.experiments.runs import Run, find_runs, write_json
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FrontEnd
from torchvq.gallery import storage
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute
from torchvq.output.escaping import for_terminal
from torchvq.output.tables import as_text, write_csv
from torchvq.output.terminal import duration, note, progress
from torchvq.systems.calibration import threshold


def main(arguments: Sequence[str]) -> None:
    results = []
    for job in compose_jobs("evaluate", arguments, __doc__):
        compute = team_compute_of(job.config)
        folder, runs = compute.team.from_leader(partial(find_runs, job.config["run"]))
        own = [evaluate(run, job.config, compute) for run in runs]
        if not compute.team.leads:
            continue
        if len(runs) > 1:
            board.write_sweep(folder, own)
        results += [result | {"swept": result["swept"] | job.swept} for result in own]
    compute.team.leave()
    if results:
        _print_table(folder, results)


def _test_data(run: Run, trained: Config, config: Config) -> tuple[DataSettings, list[Recording]]:
    """The run's own test files, unless the command names other data. Then all that it does not mark for enrollment."""
    given = {key: value for key, value in config["data"].items() if value is not None}
    if "name" not in given and "root" not in given:
        data = data_of({"data": trained["data"] | {key: given[key] for key in ("join", "channel") if key in given}})
        return data, run.read_test_split()
    layout = trained["data"]["name"] if trained["data"]["root"] else "folder"
    data = data_of({"data": {"name": layout} | given})
    corpus = data.read()
    return data, corpus.test + corpus.unassigned


def _without_strangers(roster: Roster, tested: set[str], config: Config, compute: Compute) -> Roster:
    """Less some of the speakers who have test files, evenly spread, and refitted without them."""
    count, candidates = number_of(config, "strangers", int), [name for name in roster.names if name in tested]
    require_range("strangers", count, 0, max(0, len(candidates) - 1))
    names = {candidates[number * len(candidates) // count] for number in range(count)}
    return roster.without(names, compute) if names else roster


def evaluate(run: Run, config: Config, compute: Compute) -> dict[str, Any]:
    trained, stopwatch = run.read_config(), Stopwatch(compute.device)
    data, recordings = compute.team.from_leader(lambda: _test_data(run, trained, config))
    roster = storage.load(run.gallery, compute.device)
    if not roster.names:
        raise TorchVQError(f"{run.gallery}: has no speakers left; train again")
    false_accept = roster.false_accept if config["false_accept"] is None else number_of(config, "false_accept", float)
    limit = threshold(false_accept)
    roster = _without_strangers(roster, {recording.speaker for recording in recordings}, config, compute)
    evaluation, trials = Evaluation(roster, compute, stopwatch), join_trials(recordings, data.join)
    with progress("testing", compute.team.share(len(recordings)).stop, "files") as bar:
        frontend = FrontEnd(roster.recipe.feature, compute)
        extractor = Extractor(frontend, data.channel, cache_of(config), stopwatch, bar.update)
        for span, batch in extractor.batches([trial.sources for trial in trials]):
            evaluation.add(trials[span], batch)
    evaluation.gather()
    if not compute.team.leads:
        return {}
    _report_problems(evaluation)
    feature, model = roster.recipe.feature, roster.recipe.model
    result = (
        evaluation.summary()
        | evaluation.open_set(limit)
        | {
            "false_accept": false_accept,
            "data": data.description,
            "join": data.join,
            "feature": feature.name,
            "width": feature.width,
            "model": model.name,
            "codebook": model.size,
            "device": str(compute.device),
            "backend": compute.kernels.name,
            "processes": compute.team.size,
            "swept": trained.get("swept", {}),
            "seconds": dict(stopwatch.seconds),
        }
    )
    _write_predictions(run, evaluation)
    write_json(run.folder / "metrics.json", result)
    board.write_evaluation(run.folder, result, evaluation)
    return result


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
            None if outcome.score is None else round(outcome.score, 5),
            "; ".join(error.cause for error in outcome.errors),
        ]
        for outcome in evaluation.outcomes
    )
    with replacing(run.folder / "predictions.csv") as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _print_table(folder: Path, results: list[dict[str, Any]]) -> None:
    """One row for each run. Settings that all runs share stand above it, and an empty column is left out."""
    swept = [key for key in results[0]["swept"] if key not in ("feature", "model", "codebook", "feature.width")]
    rows = [
        {
            "feature": result["feature"],
            "model": result["model"],
            "size": f"{result['width']} x {result['codebook']}",
            **{key: result["swept"].get(key, "") for key in swept},
            "correct": f"{result['correct']} of {result['trials']}",
            "unusable (wrong)": result["unusable_trials"],
            "also enrolled (left out)": result["leaked_trials"],
            "accuracy": _share(result["accuracy"]),
            "95% interval": "{:.1%} to {:.1%}".format(*result["accuracy_interval"]),
            "top-5": _share(result["top5"]),
            "per trial": duration(result["seconds_per_trial"]),
            "EER": _share(result["eer"]),
            "minDCF": "-" if result["min_dcf"] is None else f"{result['min_dcf']:.3f}",
            "named right": result["stranger_trials"] and _share(result["named_right"]),
            "strangers named": result["stranger_trials"] and _share(result["strangers_named"]),
        }
        for result in results
    ]
    common = [key for key in ("feature", "model", "size") if len({row[key] for row in rows}) == 1]
    header = [key for key in rows[0] if key not in common and any(row[key] for row in rows)]
    data = " and ".join(dict.fromkeys(result["data"] for result in results))
    title = ", ".join([str(folder), *(rows[0][key] for key in common), f"tested on {data}"])
    print(for_terminal(title), as_text(header, [[row[key] for key in header] for row in rows]), sep="\n\n")
