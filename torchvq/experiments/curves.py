"""The pictures that evaluation draws."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.special import ndtri

from torchvq.evaluation.detection import Detection
from torchvq.output import plots
from torchvq.output.escaping import for_plot

Result = dict[str, Any]

DET_TICKS = (0.01, 0.1, 1, 5, 20, 50)  # In percent.
DET_MARGIN = 0.05  # In standard deviations.
DET_INCHES = (5.5, 5.5)


def draw_det(folder: Path, result: Result, detection: Detection) -> Path:
    """The detection error trade-off, on normal-deviate axes."""
    title = f"{result['feature']}, {result['model']} {result['codebook']}: EER {result['eer']:.1%} on {result['data']}"
    axes = plots.new_axes(title, "false claims accepted (%)", "true claims missed (%)", DET_INCHES)
    tick_rates = torch.tensor(DET_TICKS, dtype=torch.float64) / 100
    places = ndtri(tick_rates).tolist()
    labels = [f"{tick:g}" for tick in DET_TICKS]
    labels[0] = f"≤{labels[0]}"  # A rate of zero has no place on these axes, and is drawn there.
    lowest_rate = float(tick_rates[0])
    deviates = [ndtri(torch.from_numpy(rates).clamp(lowest_rate, 1 - lowest_rate)) for rates in detection.curve()]
    axes.plot(*deviates)
    limits = (places[0] - DET_MARGIN, places[-1])
    axes.plot(limits, limits, color="0.7", linewidth=0.8, linestyle=":")
    axes.set(xlim=limits, ylim=limits, xticks=places, yticks=places, xticklabels=labels, yticklabels=labels)
    plots.save(axes, folder / "det.png")
    return folder / "det.png"


def draw_against_size(folder: Path, lines: dict[str, list[Result]]) -> Iterator[Path]:
    results = [result for line in lines.values() for result in line]
    for key, title, scale in (("accuracy", "accuracy (%)", 100), ("seconds_per_trial", "ms per identification", 1000)):
        axes = plots.new_axes(f"On {results[0]['data']}", "codebook size", title)
        for label, line in lines.items():
            own_sizes = [result["codebook"] for result in line]
            values = [scale * result[key] for result in line]
            axes.plot(own_sizes, values, "o-", label=for_plot(label))
        sizes = sorted({result["codebook"] for result in results})
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, map(str, sizes))
        plots.save(axes, folder / f"{key}.png")
        yield folder / f"{key}.png"
