"""One table, as aligned text, Markdown or CSV."""

import csv
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

from torchvq.output.escaping import for_markdown, for_spreadsheet, for_terminal

Rows = Iterable[Sequence[object]]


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


def write_csv(file: TextIO, header: Sequence[str], rows: Rows) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([for_spreadsheet(cell) for cell in row] for row in rows)
