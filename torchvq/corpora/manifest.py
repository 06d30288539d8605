"""CSV manifests, as spreadsheets save them: columns `path`, `speaker` and, optionally, `split`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import SIDES, Corpus, Recording, speaker_name
from torchvq.corpora.listing import Claims, locate, read_text

# Other headings of each column, without case, spaces or punctuation.
SYNONYMS = {
    "path": ("file", "filepath", "filename", "audio", "audiofile", "audiopath", "audiofilepath", "wav", "wavpath"),
    "speaker": ("speakerid", "speakername", "spk", "spkid", "clientid", "label"),
    "split": ("set", "subset", "partition"),
}


def read_manifest(path: Path) -> Corpus:
    corpus, claims = Corpus(), Claims()
    for line, row in _rows(path):
        place, split = f"{path}, line {line}", row.get("split", "")
        for column in ("path", "speaker"):
            if not row[column]:
                raise TorchVQError(f"{place}: the {column} is empty; fill it in or delete the row")
            if "\n" in row[column]:
                raise TorchVQError(f"{place}: the {column} runs over several lines; remove the line break or quote")
        if not (side := SIDES.get(split.lower()) if split else "unassigned"):
            raise TorchVQError(f"{place}: the split is {split}; use enroll or test")
        speaker, source = speaker_name(row["speaker"]), AudioFile(locate(place, row["path"], [path.parent]))
        if claims.add(path, line, source, speaker, side):
            getattr(corpus, side).append(Recording(speaker, source))
    return corpus


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line, and its cells in our columns."""
    lines = [line.lstrip("\ufeff") + "\n" for line in read_text(path).split("\n")]  # Joined files have several marks.
    above, separator, header = _find_header(path, lines)
    columns, line = _columns(f"{path}, line {above}", header), above + 1
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * len(header)
            if any(cells[len(header) :]):
                raise TorchVQError(f"{path}, line {line}: has more cells than the header; quote any with {separator!r}")
            comment = cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not comment and _headings(cells[: len(header)]) != header:
                yield line, {column: cells[index] for column, index in columns.items()}
            line = above + reader.line_num + 1
    except csv.Error:
        raise TorchVQError(f"{path}, line {line}: a quote is not closed at the end of its cell; mend it") from None


def _headings(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line, separator and headings of the first row that names both needed columns. Titles may stand above."""
    problem = f"{path}: has no header row; add one that names the columns path and speaker"
    for number, line in enumerate(lines[:100], 1):
        for separator in ",;\t|":
            header = _headings(next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)))
            missing = [column for column in ("path", "speaker") if not {column, *SYNONYMS[column]} & set(header)]
            if not missing:
                return number, separator, header
            if len(missing) == 1 and "has no header" in problem:
                problem = f"{path}, line {number}: has no column {missing[0]}; add it, or rename the one that holds it"
    raise TorchVQError(problem)


def _columns(place: str, header: list[str]) -> dict[str, int]:
    """Where each of our columns is. Its own name wins over a synonym."""
    columns = {}
    for column, synonyms in SYNONYMS.items():
        found = [index for index, name in enumerate(header) if name in ([column] if column in header else synonyms)]
        if len(found) > 1:
            rivals = " and ".join(str(index + 1) for index in found)
            raise TorchVQError(f"{place}: columns {rivals} could each be the {column}; call exactly one {column}")
        if found:
            columns[column] = found[0]
    return columns
