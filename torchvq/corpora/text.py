"""The one place where a text file that users wrote or saved becomes lines."""

import csv
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from torchvq.core import limits
from torchvq.core.errors import TorchVQError

BYTE_ORDER_MARK = "\ufeff"
# A comment, but no spreadsheet error such as `#N/A`; or the fence of a list that was copied out of Markdown.
COMMENT = re.compile(r"#(?!N/A|NAME\?|[A-Z/0]+!)|// |```")
LINES_TO_JUDGE = 1000
QUOTED = re.compile(r'"[^"]*"')
DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d+(\s|$))")


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with every line end as `\\n`."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(_contents(path), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise TorchVQError(f"{path}: is not plain text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)")
    # Files that were joined end to end have a mark at each joint.
    return re.sub(r"\r+\n|\r", "\n", text).replace(BYTE_ORDER_MARK, "")


def _contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if status.st_size > limits.TEXT_BYTES or stat.S_ISCHR(status.st_mode):
            raise TorchVQError(f"{path}: is not a text file of at most {limits.TEXT_BYTES >> 30} GiB; check the path")
        return path.read_bytes()
    except OSError as error:
        raise TorchVQError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its number, without the space around it. Blank lines and comments are passed over."""
    for number, line in enumerate(text.split("\n"), 1):
        if (stripped := line.strip()) and not COMMENT.match(stripped):
            yield number, stripped


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return numbered_lines(read_text(path))


def read_fields(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The lines of a list that has no header, split at tabs, or else semicolons, commas or spaces.

    A separator counts if most lines have it. Quotes keep a field whole, and empty fields are dropped.
    """
    return split_fields(path, read_text(path))


def split_fields(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    lines = list(numbered_lines(text))
    separator = _separator([line for _, line in lines[:LINES_TO_JUDGE]])
    for number, line in lines:
        if '"' not in line:
            cells = line.split(None if separator == " " else separator)
        else:
            cells = _quoted_fields(f"{path}, line {number}", line, separator)
        if fields := list(filter(None, map(str.strip, cells))):
            yield number, fields


def _separator(lines: list[str]) -> str:
    """In lines that have spaces too, a comma between digits is a decimal one."""
    unquoted = [QUOTED.sub("", line) for line in lines]
    bare = [DECIMAL_COMMA.sub("", line) if " " in line else line for line in unquoted]
    return next((mark for mark in "\t;," if 2 * sum(mark in line for line in bare) > len(lines)), " ")


def _quoted_fields(place: str, line: str, separator: str) -> list[str]:
    spaced = re.sub(r"\s", " ", line) if separator == " " else line
    try:
        return next(csv.reader([spaced], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise TorchVQError(f"{place}: is too long for a list; check the path") from None
