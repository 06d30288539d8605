"""Evaluations side by side: one table, means over seeds, McNemar's test, and their curves."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple, TypeVar

import numpy as np

from torchvq.evaluation.significance import holm, mcnemar_of_counts
from torchvq.experiments import board, curves, table
from torchvq.experiments.evaluations import OF_A_COMPARISON, Evaluated, Result, make_latest
from torchvq.experiments.table import Table
from torchvq.output.escaping import for_terminal
from torchvq.output.terminal import note

Key = TypeVar("Key", bound=Hashable)

SEEDS = ("seed", "data.seed", "degrade.seed")
THRESHOLD = "false_accept"
OVER_SEEDS = ("accuracy", "top5", "eer", "min_dcf")
MOST_PRINTED_PAIRS = 6


class Entry(NamedTuple):
    evaluated: Evaluated
    settings: dict[str, str]  # The overrides that tell it from the others.

    @property
    def metrics(self) -> Result:
        return self.evaluated.metrics

    @property
    def label(self) -> str:
        return _label(self.settings.items()) or "defaults"


def _label(settings: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{key}={value}" for key, value in settings)


def entries_of(evaluations: Iterable[Evaluated], name_runs: bool) -> list[Entry]:
    """Each with the settings that differ between them. One that a sweep repeats counts once."""
    distinct = {}
    for evaluated in evaluations:
        run = {"run": evaluated.run} if name_runs else {}
        settings = run | evaluated.conditions | evaluated.metrics["swept"]
        distinct[evaluated.run, *settings.items()] = Entry(evaluated, settings)
    entries = list(distinct.values())
    shared = set.intersection(*(set(entry.settings.items()) for entry in entries))
    return [Entry(evaluated, dict(item for item in own.items() if item not in shared)) for evaluated, own in entries]


def compare(entries: Sequence[Entry], folder: Path, pairs_expected: bool) -> None:
    """Prints the comparison, and writes it in `folder`, an evaluation's folder of the run or sweep."""
    parent = folder.parents[1]
    folder.mkdir(parents=True, exist_ok=True)
    for name in OF_A_COMPARISON:
        (folder / name).unlink(missing_ok=True)
    title, results = table.of_results(parent, [(entry.metrics, entry.settings) for entry in entries])
    seeds = _over_seeds(entries)
    pairs = _pairs(entries)
    for name, own in (("results", results), ("seeds", seeds), ("mcnemar", pairs)):
        own.save(folder / name)
    if len(entries) > 1:
        _draw(entries, folder)
    make_latest(folder, OF_A_COMPARISON)

    blocks = [for_terminal(title), results.as_text()]
    if seeds.shown:
        blocks += ["Mean ± standard deviation over seeds", seeds.as_text()]
    if len(pairs.shown) > MOST_PRINTED_PAIRS:
        blocks.append(for_terminal(f"McNemar's test of {len(pairs.shown)} pairs is in {parent / 'mcnemar.csv'}"))
    elif pairs.shown:
        blocks += ["McNemar's exact test, significant at 5% after Holm's correction", pairs.as_text()]
    elif pairs_expected:
        note("There is no McNemar's test, as the runs answer other trials: test both on one data.root or trials list.")
    print(*blocks, sep="\n\n")


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Key]) -> dict[Key, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _without(settings: dict[str, str], *keys: str) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in settings.items() if key not in keys)


def _over_seeds(entries: Sequence[Entry]) -> Table:
    """The mean and the sample's standard deviation, for entries that differ only in their seeds."""
    groups = _grouped(entries, lambda entry: _without(entry.settings, *SEEDS))
    seeds = Table([], [])
    for settings, group in groups.items():
        if len(group) == 1:
            continue
        shown: Result = {**dict(settings), "seeds": len(group)}
        exact = dict(shown)
        for key in OVER_SEEDS:
            values = [entry.metrics.get(key) for entry in group]
            if None not in values:
                middle = mean(values)  # type: ignore[type-var]
                deviation = stdev(values)  # type: ignore[type-var]
                shown[table.TITLES[key]] = f"{table.figure(key, middle)} ± {table.figure(key, deviation)}"
                exact |= {f"{key}_mean": middle, f"{key}_deviation": deviation}
        seeds.shown.append(shown)
        seeds.exact.append(exact)
    return seeds


def _pairs(entries: Sequence[Entry]) -> Table:
    """McNemar's test of every two entries that answer the same trials."""
    rows = []
    answered = (entry for entry in entries if entry.evaluated.right)
    for group in _grouped(answered, lambda entry: entry.evaluated.trials_digest).values():
        bits = [int(entry.evaluated.right, 2) for entry in group]
        for (first, first_right), (second, second_right) in combinations(zip(group, bits), 2):
            if _without(first.settings, THRESHOLD) == _without(second.settings, THRESHOLD):
                continue  # Their answers are the same, and they would only tighten Holm's correction.
            wins = (first_right & ~second_right).bit_count()
            losses = (second_right & ~first_right).bit_count()
            counts = {"only first right": wins, "only second right": losses}
            rows.append({"first": first.label, "second": second.label, **counts, "p": mcnemar_of_counts(wins, losses)})
    verdicts = holm([row["p"] for row in rows])  # type: ignore[misc]
    exact = [row | {"significant": "yes" if verdict else "no"} for row, verdict in zip(rows, verdicts)]
    return Table([row | {"p": f"{row['p']:.2g}"} for row in exact], exact)


def _draw(entries: Sequence[Entry], folder: Path) -> None:
    results = [entry.metrics for entry in entries]
    tested_on = table.tested_on(results)
    title = tested_on[0].upper() + tested_on[1:]
    pictures = {}
    if det := {entry.label: np.array(entry.evaluated.det) for entry in entries if entry.evaluated.det}:
        curves.draw_det(folder / "det_curves.png", title, det)
        pictures["detection/det_curves"] = folder / "det_curves.png"
    for axis in curves.AXES:
        if lines := _lines(entries, axis, folder.parents[1]):
            for path in curves.draw_against(folder, title, axis, lines):
                make_latest(folder, (path.name, path.with_suffix(".pdf").name))
                pictures[f"{axis.tag}/{path.stem.removesuffix('_' + axis.tag)}"] = path
    board.write_pictures(folder, results[0]["data"], pictures)


def _lines(entries: Sequence[Entry], axis: curves.Axis, parent: Path) -> dict[str, list[Result]]:
    """One along `axis` for each combination of the other settings, which TensorBoard is given too."""
    first = entries[0]
    shared = {key: value for key, value in first.evaluated.conditions.items() if key not in first.settings}
    on_axis = (entry for entry in entries if axis.setting in entry.settings)
    lines = {}
    for others, group in _grouped(on_axis, lambda entry: _without(entry.settings, axis.setting)).items():
        if len(group) > 1:
            line = sorted((entry.metrics for entry in group), key=axis.value)
            board.write_line(parent, shared | dict(others), axis, line)
            lines[_label(others)] = line
    return lines
