"""One table, as aligned text, Markdown, LaTeX or CSV."""

import csv
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from torchvq.core.files import replacing
from torchvq.output.escaping import for_markdown, for_spreadsheet, for_terminal

Rows = Iterable[Sequence[object]]

# A row that starts with [ or * would be read as an argument of the line break before it.
_IN_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _columns(text: str) -> int:
    """How wide a terminal shows it."""
    spacing = [character for character in text if not unicodedata.combining(character)]
    double_width = sum(unicodedata.east_asian_width(character) in "WF" for character in spacing)
    return len(spacing) + double_width


def as_text(header: Sequence[str], rows: Rows) -> str:
    lines = [[for_terminal(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_columns, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    padded = ([cell + " " * (width - _columns(cell)) for cell, width in zip(line, widths)] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def as_markdown(header: Sequence[str], rows: Rows) -> str:
    rule = ["---"] * len(header)
    body = [[for_markdown(cell) for cell in row] for row in rows]
    lines = [header, rule, *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_latex(header: Sequence[str], rows: Rows) -> str:
    """A `tabular` for the booktabs package."""

    def line(cells: Sequence[object]) -> str:
        return " & ".join(for_terminal(cell).translate(_IN_LATEX) for cell in cells) + r" \\"

    opening = [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\toprule", line(header), r"\midrule"]
    return "\n".join([*opening, *map(line, rows), r"\bottomrule", r"\end{tabular}", ""])


def write_csv(file: TextIO, header: Sequence[str], rows: Rows) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([for_spreadsheet(cell) for cell in row] for row in rows)


def save_csv(path: Path, header: Sequence[str], rows: Rows) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, header, rows)
