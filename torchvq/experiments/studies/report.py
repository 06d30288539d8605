"""A study's results, and the files made of them: Markdown, LaTeX, CSV, a plot and TensorBoard runs."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.ticker import LogLocator

from torchvq.core.threads import thread_count
from torchvq.corpora import DataSettings
from torchvq.evaluation.significance import holm, mcnemar
from torchvq.experiments import board
from torchvq.experiments.runs import Run, sweep_label
from torchvq.experiments.schema import Config
from torchvq.kernels import Compute
from torchvq.output import plots
from torchvq.output.escaping import for_markdown, for_terminal
from torchvq.output.tables import as_latex, as_markdown, as_text, save_csv

LINE_WIDTH = 100


@dataclass(frozen=True)
class Result:
    line: str  # The curve that it lies on.
    feature: str
    width: int
    sample_rate: int
    model: str
    codebook: int
    speakers: int
    unusable_trials: int
    leaked_trials: int
    training_seconds: float
    testing_seconds: float
    seconds_per_trial: float
    right: list[bool]  # For each trial.
    feature_seconds_per_trial: float | None = None  # Where a study compares systems whose features differ in cost.

    @property
    def correct(self) -> int:
        return sum(self.right)

    @property
    def accuracy(self) -> float:
        return self.correct / len(self.right)

    def as_row(self) -> dict[str, Any]:
        counts = {"correct": self.correct, "trials": len(self.right), "accuracy": self.accuracy}
        return {key: value for key, value in vars(self).items() if key != "right"} | counts


def compare(pairs: Sequence[tuple[Result, Result]]) -> tuple[list[str], str]:
    """The first of each pair against the second: a table cell for each, and their tally in words."""
    gains = [first.correct - second.correct for first, second in pairs]
    p_values = [mcnemar(first.right, second.right) for first, second in pairs]
    clear = [gain for gain, significant in zip(gains, holm(p_values)) if significant]
    tally = (
        f"more accurate in {sum(gain > 0 for gain in gains)} of {len(pairs)} cases, equal in {gains.count(0)} and less"
        f" accurate in {sum(gain < 0 for gain in gains)}; significantly more in {sum(gain > 0 for gain in clear)} and"
        f" significantly less in {sum(gain < 0 for gain in clear)}"
    )
    return [f"{gain:+}, p = {p:.2g}" for gain, p in zip(gains, p_values)], tally


METHOD = "Each p is from McNemar's exact test, and significant means at 5% after Holm's correction within a claim."


class Section(NamedTuple):
    heading: str
    paragraphs: list[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


@dataclass(frozen=True)
class Report:
    title: str
    data: DataSettings
    compute: Compute
    parts: dict[str, list[Result]]  # "sizes" and "today" are plotted.
    sections: list[Section]

    @property
    def hardware(self) -> str:
        device = self.compute.device
        if device.type == "cuda":
            return torch.cuda.get_device_name(device)
        return "1 CPU thread" if thread_count() == 1 else f"{thread_count()} CPU threads"

    @property
    def setting(self) -> str:
        first = self.parts["sizes"][0]
        return (
            f"{first.speakers} speakers and {len(first.right)} trials, with data.join={self.data.join}."
            f" Unusable trials, counted as wrong: {first.unusable_trials}. Trials left out for holding an enrolled"
            f" recording: {first.leaked_trials}. Times are of the {self.compute.kernels.name} back end on"
            f" {self.hardware}, and leave out decoding, and features unless they say so."
        )

    def as_text(self) -> str:
        blocks = [for_terminal(f"{self.title}, on {self.data.description}"), textwrap.fill(self.setting, LINE_WIDTH)]
        for heading, paragraphs, header, rows in self.sections:
            blocks += [f"{heading}\n{'=' * len(heading)}", *(textwrap.fill(text, LINE_WIDTH) for text in paragraphs)]
            blocks += [as_text(header, rows)] if rows else []
        return "\n\n".join(blocks)

    def write(self, folder: Path, config: Config) -> None:
        Run(folder).write_config(config)
        self._write_markdown(folder / "report.md")
        self._write_table(folder / "results.csv")
        self._write_latex(folder / "tables.tex")
        self._plot(folder / "accuracy_against_time.png")
        self._write_curves(folder / "curves")

    def _write_markdown(self, path: Path) -> None:
        blocks = [f"# {self.title}, on {for_markdown(self.data.description)}", self.setting]
        blocks.append("![Accuracy against time](accuracy_against_time.png)")
        for heading, paragraphs, header, rows in self.sections:
            blocks += [f"## {heading}", *paragraphs, *([as_markdown(header, rows)] if rows else [])]
        path.write_text("\n\n".join(blocks) + "\n", "utf-8")

    def _write_table(self, path: Path) -> None:
        rows = [
            {"data": self.data.description, "part": part} | result.as_row()
            for part, results in self.parts.items()
            for result in results
        ]
        save_csv(path, list(rows[0]), (list(row.values()) for row in rows))

    def _write_latex(self, path: Path) -> None:
        tables = [f"% {heading}\n{as_latex(header, rows)}" for heading, _, header, rows in self.sections if rows]
        path.write_text("\n".join(tables), "utf-8")

    def _plot(self, path: Path) -> None:
        results = self.parts["sizes"]
        title = f"{self.title}, on {self.data.description}: {results[0].speakers} speakers"
        best = max(results, key=lambda result: result.correct).line
        features = ", features included," if "today" in self.parts else ""
        x_label = f"ms per identification{features} on {self.hardware} (numbers: the sizes of {best})"
        axes = plots.new_axes(title, x_label, f"% correct, of {len(results[0].right)} trials")
        colours: dict[str, str] = {}
        widest = max(result.width for result in results)
        for label, line in _lines(results).items():
            # Lines that differ only in width share a colour.
            colour = colours.setdefault(label.partition(",")[0], f"C{len(colours)}")
            points = [(self._milliseconds(result), 100 * result.accuracy) for result in line]
            style = "o-" if line[0].width == widest else ".:"
            axes.semilogx(*zip(*points), style, color=colour, label=label, markersize=4)
        for number, result in enumerate(self.parts.get("today", []), len(colours)):
            place = self._milliseconds(result), 100 * result.accuracy
            axes.plot(*place, "*", color=f"C{number}", label=result.line, markersize=12)
        for result in _lines(results)[best]:
            place = self._milliseconds(result), 100 * result.accuracy
            axes.annotate(str(result.codebook), place, (-3, 3), textcoords="offset points", ha="right", fontsize=8)
        axes.margins(y=0.07)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        plots.save_with_pdf(axes, path)

    def _milliseconds(self, result: Result) -> float:
        """An encoder does its work in the features, so beside today's recipes those count too."""
        features = result.feature_seconds_per_trial if "today" in self.parts else None
        return 1000 * (result.seconds_per_trial + (features or 0))

    def _write_curves(self, folder: Path) -> None:
        """A run for each line, whose step is the sampling rate or the size."""
        prefix = board.tag_prefix(self.data.description)
        for part, results in self.parts.items():
            for label, line in _lines(results).items():
                with board.writing(folder / sweep_label({part: label.replace(", ", ",")}), "study") as writer:
                    for result in line:
                        step = result.sample_rate if part == "rates" else result.codebook
                        for key in ("accuracy", "training_seconds", "seconds_per_trial"):
                            writer.add_scalar(f"{prefix}study_{part}/{key}", getattr(result, key), step)


def _lines(results: Sequence[Result]) -> dict[str, list[Result]]:
    lines = defaultdict(list)
    for result in results:
        lines[result.line].append(result)
    return lines
