"""The look of every plot. Figures are made without pyplot, so they need no display and share no state."""

import textwrap
import warnings
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchvq.output.escaping import for_plot

TITLE_CHARACTERS_PER_INCH = 9
DOTS_PER_INCH = 130
TRUETYPE = 42  # Publishers refuse the Type 3 fonts that matplotlib embeds by default.


def new_axes(title: str, x_label: str, y_label: str, inches: tuple[float, float] = (8.5, 4.5)) -> Axes:
    """The title and labels may hold users' text."""
    axes = Figure(inches, layout="constrained").add_subplot()
    title_lines = textwrap.wrap(title, int(TITLE_CHARACTERS_PER_INCH * inches[0]))
    axes.set_title("\n".join(map(for_plot, title_lines)), loc="left", fontsize=11)
    axes.set(xlabel=for_plot(x_label), ylabel=for_plot(y_label), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9")
    return axes


def save(axes: Axes, path: Path) -> None:
    """Adds a legend, if anything drawn has a label."""
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    assert isinstance(axes.figure, Figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A path in another script still gives a plot.
        axes.figure.savefig(path, dpi=DOTS_PER_INCH)


def save_with_pdf(axes: Axes, path: Path) -> None:
    """And the same beside it, for print."""
    save(axes, path)
    with rc_context({"pdf.fonttype": TRUETYPE}):
        save(axes, path.with_suffix(".pdf"))
