"""A timeline as a table, an RTTM file and a picture."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from torchvq.cli.shared.printing import STRANGER
from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing
from torchvq.gallery.inputs import as_path
from torchvq.gallery.results import Turn
from torchvq.output.escaping import for_plot, for_terminal

RTTM_UNKNOWN = "unknown"
RTTM_START = b"SPEAKER "
LONGEST_PLOT_IN_SECONDS = 600  # A longer one is labelled in minutes.
LONGEST_LABEL = 40
BAR_HEIGHT = 0.7  # Of a row.
ROW_INCHES = 0.35
MARGIN_INCHES = 1.3
WIDTH_INCHES = 10


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{seconds:04.1f}"


def as_row(turn: Turn) -> dict[str, str]:
    times = {"start": _clock(turn.start), "end": _clock(turn.end)}
    return times | {"speaker": turn.speaker or STRANGER, "score": f"{turn.score:.1f}"}


def check_outputs(rttm: str | None, plot: str | None) -> None:
    """Before the work, and so that a slip of the keys cannot overwrite a recording or a gallery."""
    if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise TorchVQError(f"--plot {plot}: end the name with .png, .svg or .pdf")
    if plot and plot == rttm:
        raise TorchVQError(f"--rttm and --plot are both {plot}: give each a name of its own")
    for path in (as_path(name) for name in (rttm, plot) if name is not None):
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)) or (path.exists() and not path.is_file()):
            raise TorchVQError(f"{path}: cannot be written; name a file in a folder that you can write to")
    if rttm and (path := as_path(rttm)).exists() and path.suffix.lower() != ".rttm":
        with path.open("rb") as file:
            if file.read(len(RTTM_START)) not in (b"", RTTM_START):
                raise TorchVQError(f"--rttm {rttm}: that file exists and is not RTTM; choose another name")


def _field(text: str) -> str:
    return re.sub(r"\s", "_", for_terminal(text))


def write_rttm(path: str, recording: str, turns: Sequence[Turn]) -> None:
    """Spaces would split a field, so they become underscores. Names that then clash get more of them."""
    labels: dict[str | None, str] = {None: RTTM_UNKNOWN}
    for name in sorted({turn.speaker for turn in turns if turn.speaker}, key=lambda name: (_field(name) != name, name)):
        label = _field(name)
        while label in labels.values():
            label += "_"
        labels[name] = label
    prefix = f"SPEAKER {_field(Path(recording).stem)} 1"
    lines = [f"{prefix} {t.start:.3f} {t.end - t.start:.3f} <NA> <NA> {labels[t.speaker]} <NA> <NA>\n" for t in turns]
    with replacing(as_path(path)) as scratch:
        scratch.write_text("".join(lines), "utf-8")


def draw(path: str, recording: str, turns: Sequence[Turn]) -> None:
    """One row for each speaker, in the order that they first speak."""
    from torchvq.output import plots

    speakers = list(dict.fromkeys(turn.speaker for turn in turns))
    unit, scale = ("minutes", 60) if turns[-1].end > LONGEST_PLOT_IN_SECONDS else ("seconds", 1)
    inches = (WIDTH_INCHES, MARGIN_INCHES + ROW_INCHES * len(speakers))
    axes = plots.new_axes(f"Who speaks in {Path(recording).name}", unit, "", inches)
    for row, speaker in enumerate(speakers):
        spans = [(turn.start / scale, (turn.end - turn.start) / scale) for turn in turns if turn.speaker == speaker]
        colour = "0.6" if speaker is None else f"C{row}"
        axes.broken_barh(spans, (row - BAR_HEIGHT / 2, BAR_HEIGHT), color=colour, linewidth=0)
    axes.set_yticks(range(len(speakers)), [for_plot((speaker or STRANGER)[:LONGEST_LABEL]) for speaker in speakers])
    axes.set_xlim(0, turns[-1].end / scale)
    axes.invert_yaxis()
    plots.save(axes, as_path(path))
