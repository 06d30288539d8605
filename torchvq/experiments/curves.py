"""The pictures that evaluation draws."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchvq.evaluation.detection import Curve
from torchvq.experiments.evaluations import Result
from torchvq.output.escaping import for_plot

DET_TICKS = (0.01, 0.1, 1, 5, 20, 50)  # In percent.
DET_MARGIN = 0.05  # In standard deviations.
DET_RESOLUTION = 0.005
DET_INCHES = 5.5
LEGEND_INCHES_PER_CHARACTER = 0.08
LONGEST_LABEL = 60
COLOURS = 10
DASHES = ("-", "--", "-.", ":")


class Measure(NamedTuple):
    key: str
    title: str
    scale: float


ACCURACY = Measure("accuracy", "accuracy (%)", 100)
EER = Measure("eer", "EER (%)", 100)
TIME = Measure("seconds_per_trial", "ms per identification", 1000)


class Axis(NamedTuple):
    """A setting that has a curve when it is swept."""

    setting: str
    tag: str
    title: str
    steps_per_unit: int = 1  # TensorBoard's steps are whole numbers.

    def value(self, result: Result) -> float:
        return result["codebook"] if self is SIZE else float(result["conditions"][self.setting])


SIZE = Axis("codebook", "by_codebook_size", "codebook size")
AXES = (
    SIZE,
    Axis("degrade.snr", "by_snr", "SNR (dB)"),
    Axis("degrade.rt60", "by_rt60", "reverberation time (s)", 1000),
    Axis("degrade.low", "by_low_edge", "lower edge of the band (Hz)"),
    Axis("degrade.high", "by_high_edge", "upper edge of the band (Hz)"),
)


def det_points(curve: Curve) -> NDArray:
    """The points of a curve that a plot tells apart: (2, K)."""
    rates = np.stack(curve)
    cells = np.round(_deviates(rates) / DET_RESOLUTION)
    moved = np.diff(cells, prepend=np.inf).any(0)
    return rates[:, moved]


def _deviates(rates: NDArray) -> NDArray:
    """A rate of zero has no place on these axes, and is drawn at the lowest tick."""
    lowest = DET_TICKS[0] / 100
    return torch.special.ndtri(torch.from_numpy(rates.clip(lowest, 1 - lowest))).numpy()


def draw_det(path: Path, title: str, points: Mapping[str, NDArray]) -> None:
    """The detection error trade-off, on normal-deviate axes. A curve whose label is empty is not in the legend."""
    from torchvq.output import plots  # Training has no use for matplotlib.

    inches = (DET_INCHES + _legend_inches(list(points)), DET_INCHES)
    axes = plots.new_axes(title, "false claims accepted (%)", "true claims missed (%)", inches)
    for number, (label, rates) in enumerate(points.items()):
        axes.plot(*_deviates(rates), _dashes(number), label=_legend_entry(label))
    places = _deviates(np.array(DET_TICKS) / 100).tolist()
    labels = [f"{tick:g}" for tick in DET_TICKS]
    labels[0] = f"≤{labels[0]}"
    limits = (places[0] - DET_MARGIN, places[-1])
    axes.plot(limits, limits, color="0.7", linewidth=0.8, linestyle=":")
    axes.set(xlim=limits, ylim=limits, xticks=places, yticks=places, xticklabels=labels, yticklabels=labels)
    plots.save_with_pdf(axes, path)


def draw_against(folder: Path, title: str, axis: Axis, lines: Mapping[str, list[Result]]) -> Iterator[Path]:
    """A picture for each measure that every result has."""
    from torchvq.output import plots

    results = [result for line in lines.values() for result in line]
    for measure in (ACCURACY, EER, TIME) if axis is SIZE else (ACCURACY, EER):
        if any(result.get(measure.key) is None for result in results):
            continue
        axes = plots.new_axes(title, axis.title, measure.title)
        for number, (label, line) in enumerate(lines.items()):
            values = [measure.scale * result[measure.key] for result in line]
            axes.plot(list(map(axis.value, line)), values, "o" + _dashes(number), label=_legend_entry(label))
        if axis is SIZE:
            sizes = sorted(set(map(axis.value, results)))
            axes.set_xscale("log", base=2)
            axes.set_xticks(sizes, map(str, sizes))
        path = folder / (f"{measure.key}.png" if axis is SIZE else f"{measure.key}_{axis.tag}.png")
        plots.save_with_pdf(axes, path)
        yield path


def _dashes(number: int) -> str:
    """Another pattern each time that the colours repeat."""
    return DASHES[number // COLOURS % len(DASHES)]


def _legend_entry(label: str) -> str:
    return for_plot(label if len(label) <= LONGEST_LABEL else "…" + label[-LONGEST_LABEL:])


def _legend_inches(labels: Sequence[str]) -> float:
    return LEGEND_INCHES_PER_CHARACTER * min(LONGEST_LABEL, max(map(len, labels)))
