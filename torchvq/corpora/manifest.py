"""Manifests: a table with a row for each recording, or each span of one, and its speaker."""

import logging
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import SIDES, VALIDATION, Corpus, Recording, speaker_name
from torchvq.corpora.listing import Claims, locate
from torchvq.corpora.spans import SPAN_COLUMNS, is_span, read_spans, with_units_row
from torchvq.corpora.table import Row, Table, heading_key, read_table

PATH_HEADINGS = (
    *("file", "filepath", "filename", "audio", "audiofile", "audiopath", "audiofilepath", "wav", "wavpath"),
    *(None, "audiofilename", "wavfile", "wavfilename"),
)
# A `label` is the speaker in NeMo's manifests, and an emotion or a word in others, so it comes last.
SPEAKER_HEADINGS = (
    *("speakerid", "speakername", "spk", "spkid", "clientid"),
    *(None, "speakerlabel", "spkr", "actor", "actorid", "talker", "talkerid", "reader", "readerid"),
    *(None, "person", "personid", "participant", "participantid", "subjectid"),
    *(None, "label"),
)
COLUMNS = {"path": PATH_HEADINGS, "speaker": SPEAKER_HEADINGS, "split": ("set", "subset", "partition"), **SPAN_COLUMNS}
_NOT_NAMES = """ang anger angry bored boredom calm disgust disgusted excited fear fearful hap happiness happy neu
neutral sad sadness surprise surprised negative positive female male bonafide spoof fake real"""
NOT_NAMES = set(_NOT_NAMES.split())
# Where Common Voice keeps the files that its tables name.
CLIPS = "clips"

_warn = logging.getLogger(__name__).warning


def read_manifest(path: Path, chosen: Mapping[str, str] = {}, track: int | None = None) -> Corpus:
    """`chosen` gives the heading of some of the `COLUMNS`."""
    table = with_units_row(read_table(path, COLUMNS, ("path", "speaker"), chosen))
    if "split" not in table.headings:
        table = _with_split_by_content(path, table)
    if "speaker" not in chosen:
        _check_label_column(path, table)
    if not table.headings.keys() & {"start", "end"}:
        _check_for_spans(path, table)
    files = [AudioFile(_file(row, path.parent), track=track) for row in table.rows]
    corpus = Corpus()
    claims = Claims()
    for row, file, span, side in zip(table.rows, files, read_spans(table, files), _sides(path, table.rows)):
        speaker = speaker_name(_filled(row, "speaker"))
        source = file.part(span)
        if side and claims.add(path, row.line, source, speaker, side):
            session = "" if source == file else str(file.path)
            getattr(corpus, side).append(Recording(speaker, source, session))
    _note_columns(path, table)
    return corpus


def _filled(row: Row, column: str) -> str:
    if not (cell := row.cells[column]):
        raise TorchVQError(f"{row.place}: the {column} is empty; fill it in or delete the row")
    if "\n" in cell:
        raise TorchVQError(f"{row.place}: the {column} runs over several lines; remove the line break or quote")
    return cell


def _file(row: Row, folder: Path) -> Path:
    return locate(row.place, _filled(row, "path"), [folder, folder / CLIPS])


def _with_split_by_content(path: Path, table: Table) -> Table:
    """A column that holds only the names of splits is the split, whatever its heading."""

    def holds_splits(heading: str) -> bool:
        values = {row.others[heading] for row in table.rows} - {""}
        return len(values) > 1 and all(heading_key(value) in (*SIDES, *VALIDATION) for value in values)

    found = list(filter(holds_splits, table.others))
    if len(found) > 1:
        raise TorchVQError(f"{path}: {' and '.join(found)} could each be the split; choose with data.split_column")
    if not found:
        return table
    rows = [row._replace(cells=row.cells | {"split": row.others[found[0]]}) for row in table.rows]
    return Table(table.headings | {"split": found[0]}, table.others, rows)


def _check_label_column(path: Path, table: Table) -> None:
    if heading_key(heading := table.headings["speaker"]) == "label":
        values = {row.cells["speaker"].lower() for row in table.rows}
        if 2 * len(classes := values & NOT_NAMES) > len(values):
            raise TorchVQError(
                f"{path}: its column {heading} holds classes such as {min(classes)}, not speakers; "
                "which column is the speaker? Add data.speaker_column=HEADING"
            )


def _check_for_spans(path: Path, table: Table) -> None:
    """Under headings that we do not know, they would be ignored, and whole conversations enrolled."""
    file_count = len({row.cells["path"] for row in table.rows})
    if file_count == len(table.rows):
        return
    for start, end in pairwise(table.others):
        parts = {(row.cells["path"], row.others[start], row.others[end]) for row in table.rows}
        if len(parts) > file_count and all(is_span(*times) for _, *times in parts):
            raise TorchVQError(
                f"{path}: repeats files with other values of {start} and {end}; if those are times, add "
                f"data.start_column={start} data.end_column={end}, or else keep one row for each file"
            )


def _sides(path: Path, rows: list[Row]) -> list[str | None]:
    """The side of each row. Validation rows are the test side if there is no other, and else have none."""
    splits = [row.cells.get("split", "") for row in rows]
    splits = [heading_key(split) or split for split in splits]
    tested = any(SIDES.get(split) == "test" for split in splits)
    sides = {"": "unassigned", **SIDES, **dict.fromkeys(VALIDATION, None if tested else "test")}
    for row, split in zip(rows, splits):
        if split not in sides:
            raise TorchVQError(f"{row.place}: the split is {row.cells['split']}; use enroll, test or validation")
    if left_out := sum(sides[split] is None for split in splits):
        _warn("%s: its %d validation rows are left out, as it has test rows", path, left_out)
    return [sides[split] for split in splits]


def _note_columns(path: Path, table: Table) -> None:
    """Only where a heading was interpreted."""
    used = dict(table.headings)
    if "start" not in used or "end" in used:
        used.pop("duration", None)
    if renamed := {column: heading for column, heading in used.items() if heading_key(heading) != column}:
        columns = ", ".join(f"{heading} as the {column}" for column, heading in renamed.items())
        _warn("%s: reads %s; data.speaker_column and the like choose others", path, columns)
