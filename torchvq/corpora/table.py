"""Tables with named columns, as spreadsheets and scripts save them: CSV and its relatives, or JSON lines."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchvq.core.errors import TorchVQError
from torchvq.corpora.text import COMMENT, numbered_lines, read_text

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 100
LONGEST_HEADER = 100_000
JSON_START = re.compile(r'(\[\s*)?\{\s*"|\[\s*\{?$')
TOTALS = ("total", "totals", "grandtotal", "sum")
RULE = "-=_"  # A row of nothing else is as good as blank.
# In a heading, as in `Start (s)`.
REMARK = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")

# Each column's other headings, as `heading_key` gives them. Those after a `None` serve only if no earlier one is there.
Columns = Mapping[str, Sequence[str | None]]
# A row's first line, and all its cells.
Cells = tuple[int, list[str]]


class Row(NamedTuple):
    line: int
    place: str  # The file and line, to start a message.
    cells: dict[str, str]  # By column.
    others: dict[str, str]  # By heading.


class Table(NamedTuple):
    headings: dict[str, str]  # Of each column that was found, as typed.
    others: list[str]  # The remaining headings.
    rows: list[Row]


class MissingColumns(TorchVQError):
    """No row names all the columns, so the file may be of another kind."""

    def __init__(self, message: str, found_some: bool = True) -> None:
        super().__init__(message)
        self.found_some = found_some


def heading_key(heading: str) -> str:
    """Without case, spaces, punctuation or a remark in brackets."""
    return re.sub(r"[\W_]", "", REMARK.sub("", unicodedata.normalize("NFKC", heading).casefold()))


def read_table(path: Path, columns: Columns, required: Collection[str], chosen: Mapping[str, str] = {}) -> Table:
    """`chosen` gives the heading of some columns. Titles, blank rows, comments and repeated headers are passed over."""
    return parse_table(path, read_text(path), columns, required, chosen)


def parse_table(
    path: Path, text: str, columns: Columns, required: Collection[str], chosen: Mapping[str, str] = {}
) -> Table:
    names = {column: (column, None, *synonyms) for column, synonyms in columns.items()}
    names |= {column: (heading_key(heading),) for column, heading in chosen.items()}
    needed = {chosen.get(column, column): set(names[column]) for column in (*required, *chosen)}
    is_json = JSON_START.match(next((line for _, line in numbered_lines(text)), ""))
    (line, header), *body = _json_rows(path, text, needed) if is_json else _separated_rows(path, text, needed)
    places = _place_columns(f"{path}, line {line}", header, names, chosen)
    body = _without_total(body)
    others = {heading: index for index, heading in enumerate(header) if heading and index not in places.values()}

    def pick(cells: list[str], indices: Mapping[str, int]) -> dict[str, str]:
        return {name: cells[index] for name, index in indices.items()}

    rows = [Row(line, f"{path}, line {line}", pick(cells, places), pick(cells, others)) for line, cells in body]
    return Table(pick(header, places), list(others), rows)


def _without_total(body: list[Cells]) -> list[Cells]:
    """A spreadsheet's last row may add up the others."""
    cells = body[-1][1] if body else []
    is_total = heading_key(next(filter(None, cells), "")) in TOTALS
    says_no_more = sum(any(map(str.isalpha, cell)) for cell in cells) == 1
    return body[:-1] if is_total and says_no_more else body


def _missing(header: list[str], needed: Mapping[str, set]) -> list[str]:
    keys = set(map(heading_key, header))
    return [column for column, names in needed.items() if keys.isdisjoint(names)]


def _lacks(place: str, column: str, header: list[str]) -> MissingColumns:
    found = ", ".join(heading[:30] for heading in header[:12] if heading)
    return MissingColumns(f"{place}: has no column {column}, only {found}; add it, or rename the one that holds it")


def _place_columns(place: str, header: list[str], names: Columns, chosen: Mapping[str, str]) -> dict[str, int]:
    """Where each column is. One that was chosen serves as nothing else."""
    free = dict(enumerate(map(heading_key, header)))
    places = {}
    for column in sorted(names, key=lambda column: column not in chosen):
        found: list[int] = []
        for name in names[column]:
            if name is None and found:
                break
            found += [index for index, key in free.items() if key == name]
        if len(found) > 1:
            rivals = " and ".join(str(index + 1) for index in sorted(found))
            raise TorchVQError(f"{place}: columns {rivals} could each be the {column}; call exactly one {column}")
        if found:
            places[column] = found[0]
            del free[found[0]]
        elif column in chosen:
            raise TorchVQError(f"{place}: {chosen[column]} is chosen for two columns; choose another for the {column}")
    return places


def _separated_rows(path: Path, text: str, needed: Mapping[str, set]) -> Iterator[Cells]:
    """The header, and then the rows, each at least as wide."""
    lines = [line + "\n" for line in text.split("\n")]
    at, separator, header = _find_header(path, lines, needed)
    yield at, header
    first_key = heading_key(header[0])
    while at < len(lines):
        line = at + 1
        try:
            cells, line_count = _split_row(lines, at, separator, len(header))
        except csv.Error:
            raise TorchVQError(f"{path}, line {line}: a quote is not closed at the end of its cell; mend it") from None
        at += line_count
        cells = [cell.strip() for cell in cells] + [""] * len(header)
        if not any(cell.strip(RULE) for cell in cells) or (COMMENT.match(cells[0]) and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise TorchVQError(f"{path}, line {line}: has more cells than the header; quote any with {separator!r}")
        if heading_key(cells[0]) != first_key or _missing(cells, needed):
            yield line, cells


def _find_header(path: Path, lines: list[str], needed: Mapping[str, set]) -> tuple[int, str, list[str]]:
    """The line, separator and headings of the first row that names all needed columns."""
    remedy = f"add one that names the columns {' and '.join(needed)}"
    problem = MissingColumns(f"{path}: has no header row; {remedy}", found_some=False)
    fewest_missing = len(needed)
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:LONGEST_HEADER]], delimiter=separator, skipinitialspace=True))
            header = [cell.strip() for cell in cells]
            if not (missing := _missing(header, needed)):
                return number, separator, header
            if len(missing) < fewest_missing:
                fewest_missing = len(missing)
                problem = _lacks(f"{path}, line {number}", missing[0], header)
    raise problem


def _split_row(lines: list[str], at: int, separator: str, width: int) -> tuple[list[str], int]:
    """The cells of the row that starts at `lines[at]`, and the number of its lines.

    Between tabs, a spreadsheet quotes cells while Common Voice has quotes as plain text. They are taken as text
    wherever they would otherwise be malformed, or swallow cells or rows.
    """
    plain = lines[at].split(separator)
    if '"' not in lines[at]:
        return plain, 1
    try:
        cells, line_count = _split_quoted(lines, at, separator)
    except csv.Error:
        if separator == "\t":
            return plain, 1
        # Space after a closing quote is typed often enough.
        return _split_quoted([re.sub(rf'" +(?=[{separator}\n])', '"', lines[at])], 0, separator)
    swallows_rows = any("\t" in cell and "\n" in cell for cell in cells)
    swallows_cells = len(cells) < width == len(plain) and line_count == 1
    return (plain, 1) if separator == "\t" and (swallows_rows or swallows_cells) else (cells, line_count)


def _split_quoted(lines: list[str], at: int, separator: str) -> tuple[list[str], int]:
    """Strictly, or a quote that is never closed would swallow the rows below it."""
    following = (lines[index] for index in range(at, len(lines)))
    reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
    return next(reader), reader.line_num


def _json_rows(path: Path, text: str, needed: Mapping[str, set]) -> list[Cells]:
    """All keys as a header, and then the rows. In one JSON list, an object's place stands for its line."""
    lines = list(numbered_lines(text))
    if lines[0][1].startswith("["):
        objects = list(enumerate(_parse_json(path, lines[0][0], "\n".join(entry for _, entry in lines)), 1))
    else:
        objects = [(line, _parse_json(path, line, entry.removesuffix(","))) for line, entry in lines]
    for line, entry in objects:
        if not isinstance(entry, dict):
            raise TorchVQError(f"{path}, line {line}: is not a JSON object; write one for each row")
    header = list(dict.fromkeys(key for _, entry in objects for key in entry))
    first_line = lines[0][0]
    if missing := _missing(header, needed):
        raise _lacks(f"{path}, line {first_line}", missing[0], header)
    return [(first_line, header), *((line, [_as_cell(entry.get(key)) for key in header]) for line, entry in objects)]


def _parse_json(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str, strict=False)
    except (json.JSONDecodeError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise TorchVQError(f"{path}, line {line}: is not valid JSON; write one whole object on each line") from None


def _as_cell(value: object) -> str:
    if isinstance(value, dict):  # Hugging Face's audio column.
        value = value.get("path")
    return "" if value is None else str(value).strip()
