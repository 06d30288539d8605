"""Test a run, or every run of a sweep, on its own test files or on other data."""

from collections.abc import Sequence
from typing import Any

from torchvq.app import board
from torchvq.app.config import Config, cache_of, compose_jobs, compute_of, data_of
from torchvq.app.escaping import for_terminal
from torchvq.app.runs import Run, find_runs, write_json
from torchvq.app.tables import as_text, write_csv
from torchvq.app.terminal import duration, note, progress
from torchvq.corpora import DataSettings
from torchvq.corpora.corpus import Recording, join_trials
from torchvq.evaluation import Evaluation
from torchvq.features.extraction import Extractor
from torchvq.features.frontend import FrontEnd
from torchvq.files import replacing
from torchvq.gallery import storage
from torchvq.timing import Stopwatch


def main(arguments: Sequence[str]) -> None:
    results = []
    for job in compose_jobs("evaluate", arguments, __doc__):
        folder, runs = find_runs(job.config["run"])
        own = [evaluate(run, job.config) for run in runs]
        if len(runs) > 1:
            board.write_sweep(folder, own)
        results += [result | {"swept": result["swept"] | job.swept} for result in own]
    data = " and ".join(dict.fromkeys(result["data"] for result in results))
    print(for_terminal(f"{folder}, tested on {data}"), _table(results), sep="\n\n")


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


def evaluate(run: Run, config: Config) -> dict[str, Any]:
    compute, trained = compute_of(config), run.read_config()
    data, recordings = _test_data(run, trained, config)
    roster, stopwatch = storage.load(run.gallery, compute.device), Stopwatch(compute.device)
    evaluation, trials = Evaluation(roster, compute, stopwatch), join_trials(recordings, data.join)
    with progress("testing", len(recordings), "files") as bar:
        frontend = FrontEnd(roster.recipe.feature, compute)
        extractor = Extractor(frontend, data.channel, cache_of(config), stopwatch, bar.update)
        for span, batch in extractor.batches([trial.sources for trial in trials]):
            evaluation.add(trials[span], batch)
    _report_problems(evaluation)
    feature, model = roster.recipe.feature, roster.recipe.model
    result = evaluation.summary() | {
        "data": data.description,
        "join": data.join,
        "feature": feature.name,
        "width": feature.width,
        "model": model.name,
        "codebook": model.size,
        "device": str(compute.device),
        "backend": compute.kernels.name,
        "swept": trained.get("swept", {}),
        "seconds": dict(stopwatch.seconds),
    }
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


def _table(results: list[dict[str, Any]]) -> str:
    swept = [key for key in results[0]["swept"] if key not in ("feature", "model", "codebook", "feature.width")]
    counts = {"unusable_trials": "unusable (wrong)", "leaked_trials": "also enrolled (left out)"}
    counts = {key: title for key, title in counts.items() if any(result[key] for result in results)}
    header = ["feature", "model", "size", *swept, "correct", "accuracy", "95% interval", "top-5", "per trial"]
    rows = [
        [
            result["feature"],
            result["model"],
            f"{result['width']} x {result['codebook']}",
            *(result["swept"].get(key, "") for key in swept),
            f"{result['correct']} of {result['trials']}",
            f"{result['accuracy']:.1%}",
            "{:.1%} to {:.1%}".format(*result["accuracy_interval"]),
            f"{result['top5']:.1%}",
            duration(result["seconds_per_trial"]),
            *(result[key] for key in counts),
        ]
        for result in results
    ]
    return as_text([*header, *counts.values()], rows)
