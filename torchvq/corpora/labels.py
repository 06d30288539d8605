"""Label files, which say who speaks when: RTTM (NIST Rich Transcription), Audacity's labels, or a table of spans."""

import logging
import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeVar

from torchvq.audio import Excerpts, Source, Span
from torchvq.audio.sources import NAMELESS
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import Recording, speaker_name
from torchvq.corpora.folders import MEDIA_SUFFIXES
from torchvq.corpora.manifest import PATH_HEADINGS, SPEAKER_HEADINGS
from torchvq.corpora.spans import SPAN_COLUMNS, parse_time, read_spans, with_units_row
from torchvq.corpora.table import MissingColumns, Table, heading_key, parse_table
from torchvq.corpora.text import numbered_lines, read_text, split_fields

COLUMNS = {
    "speaker": (*SPEAKER_HEADINGS, "name", "who"),
    "recording": (*PATH_HEADINGS, "path", None, "recordingid", "fileid", "uri"),
    **SPAN_COLUMNS,
}
# Some writers leave spaces in the recording's name, and people type them in the speaker's. A confidence may follow it.
RTTM_TURN = re.compile(
    r"SPEAKER\s+(\S.{0,255}?)\s+\S+\s+(\S+)\s+(\S+)\s+<NA>\s+\S+\s+([^<\s][^<]{0,255}?)(?:\s+[01]\.\d+)?(?:\s+<NA>)*",
    re.IGNORECASE,
)
_RTTM_OTHER_TYPES = "SPKR-INFO SEGMENT NOSCORE NO_RT_METADATA LEXEME NON-LEX NON-SPEECH FILLER EDIT IP CB A/P SU"
RTTM_OTHER_TYPES = set(_RTTM_OTHER_TYPES.split())
RTTM_EMPTY = "<na>"
TIME_LIKE = re.compile(r"[-+]?[.,]?\d[-+\d.,:eE]*")
TIME_HEADINGS = {heading for headings in SPAN_COLUMNS.values() for heading in headings} - {"from", "to"}
# Audacity starts the line of a label's range of frequencies with it.
FREQUENCY_MARK = "\\"
# What `timeline` calls every stranger.
STRANGER = "unknown"
# What tools write for a recording that had no name.
NAMELESS_IDS = {"", NAMELESS, RTTM_EMPTY, "waveform"}
# What an overlap leaves of a turn is of no use below this.
SHORTEST_SPAN_SECONDS = 0.05
MOST_NAMED = 8

Entry = TypeVar("Entry")


class Label(NamedTuple):
    speaker: str
    start: float
    end: float


def read_labels(path: Path, sources: Sequence[Source], speaker: str | None = None) -> list[Recording]:
    """One recording for each label of each source: all that it says alone. `speaker` picks one label."""
    labels = _parse(path, read_text(path), sources)
    names = {label.speaker for own in labels.values() for label in own}
    wanted = names - {STRANGER} if speaker is None else {speaker}
    if not wanted or not wanted <= names:
        problem = "names no speaker" if speaker is None else f"has no label {speaker}"
        raise TorchVQError(f"{path}: {problem}; choose one of {_some(names)} with --speaker")
    recordings = [
        Recording(name, Excerpts(source, tuple(spans)))
        for source, own in labels.items()
        for name, spans in _spoken_alone(own).items()
        if name in wanted
    ]
    if overlapped := wanted - {recording.speaker for recording in recordings}:
        problem = f"{path}: {_some(overlapped)} never speaks alone"
        if not recordings:
            raise TorchVQError(f"{problem}; label some speech that no other label overlaps")
        logging.getLogger(__name__).warning("%s, and is left out", problem)
    return recordings


def _some(names: set[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(sorted(names)[:MOST_NAMED]) + more


def _parse(path: Path, text: str, sources: Sequence[Source]) -> dict[Source, list[Label]]:
    """The labels of each source that has some. The content decides the format."""
    if any(RTTM_TURN.fullmatch(line) for _, line in numbered_lines(text)):
        return _assign(path, list(_rttm(path, text)), sources)
    try:
        table = parse_table(path, text, COLUMNS, required=("speaker", "start"))
    except MissingColumns as error:
        if audacity := list(_audacity(path, text)):
            return _assign(path, [("", label) for label in audacity], sources)
        if error.found_some:
            raise
        kinds = "RTTM, Audacity's labels, or a table headed speaker, start and end"
        raise TorchVQError(f"{path}: holds no labels; give {kinds}") from None
    return _of_table(path, with_units_row(table), sources)


def _rttm(path: Path, text: str) -> Iterator[tuple[str, Label]]:
    """`SPEAKER recording channel start duration <NA> <NA> name <NA> <NA>`, among titles and other types of line."""
    for number, line in numbered_lines(text):
        place = f"{path}, line {number}"
        kind = line.split()[0].upper()
        if kind.startswith(";;") or kind in RTTM_OTHER_TYPES or (kind != "SPEAKER" and RTTM_EMPTY not in line.lower()):
            continue
        if not (fields := RTTM_TURN.fullmatch(line)):
            raise TorchVQError(f"{place}: is not RTTM; write SPEAKER RECORDING 1 START DURATION <NA> <NA> NAME")
        recording, start, duration, name = fields.groups()
        onset = parse_time(place, start).value
        yield recording, Label(speaker_name(name), onset, onset + parse_time(place, duration).value)


def _audacity(path: Path, text: str) -> Iterator[Label]:
    """`start end name`. Titles may stand above."""
    started = False
    for number, fields in split_fields(path, text):
        place = f"{path}, line {number}"
        if len(fields) < 3 or " " in fields[0]:  # Typed with spaces among the tabs.
            fields = " ".join(fields).split(maxsplit=2)
        if not started and _is_title(fields):
            if not TIME_HEADINGS.isdisjoint(map(heading_key, fields)):
                return  # The header of a table.
            continue
        started = True
        if fields[0] == FREQUENCY_MARK:
            continue
        if len(fields) < 2:
            raise TorchVQError(f"{place}: is not a label; write its start, its end and the speaker")
        start, end = (parse_time(place, typed).value for typed in fields[:2])
        if end < start:
            raise TorchVQError(f"{place}: ends before it starts; correct the times")
        if end > start and len(fields) < 3:
            raise TorchVQError(f"{place}: the label is empty; write the speaker's name in it")
        if end > start:  # Otherwise it marks a point.
            yield Label(speaker_name(" ".join(fields[2:])), start, end)


def _is_title(fields: list[str]) -> bool:
    """As in `Episode 1`. A line whose start is spoilt is not one, so that it is reported."""
    first, second, *_ = (unicodedata.normalize("NFKC", field) for field in (*fields, ""))
    has_end = TIME_LIKE.fullmatch(second) and not second.isdigit() and len(fields) > 2
    return not (TIME_LIKE.fullmatch(first) or has_end)


def _of_table(path: Path, table: Table, sources: Sequence[Source]) -> dict[Source, list[Label]]:
    if "end" not in table.headings and "duration" not in table.headings:
        raise TorchVQError(f"{path}: has no column end or duration; add one")
    labels = {}
    for source, rows in _assign(path, [(row.cells.get("recording", ""), row) for row in table.rows], sources).items():
        for row in rows:
            for column in ("speaker", "start"):
                if not row.cells[column]:
                    raise TorchVQError(f"{row.place}: the {column} is empty; fill it in or delete the row")
        spans = read_spans(table._replace(rows=rows), [source] * len(rows))
        names = [speaker_name(row.cells["speaker"]) for row in rows]
        labels[source] = [Label(name, span.start, span.end or math.inf) for name, span in zip(names, spans)]
    return labels


def _recording_key(typed: str) -> str:
    """The same for a file's path, its name, and its name as RTTM can hold it."""
    file = PureWindowsPath(unicodedata.normalize("NFC", typed).casefold())
    return re.sub(r"\s", "_", file.stem if file.suffix in MEDIA_SUFFIXES else file.name)


def _assign(path: Path, entries: list[tuple[str, Entry]], sources: Sequence[Source]) -> dict[Source, list[Entry]]:
    """Each source's entries, by the recording that they name."""
    by_recording = defaultdict(list)
    for recording, entry in entries:
        by_recording[recording].append(entry)
    if not by_recording:
        raise TorchVQError(f"{path}: holds no labels; add some")
    unnamed = len(by_recording) == 1 and entries[0][0].casefold() in NAMELESS_IDS
    if unnamed and len(sources) > 1:
        raise TorchVQError(f"{path}: does not say which recording it describes; give it with that one alone")
    if len(by_recording) == len(sources) == 1 and (unnamed or sources[0].stem == NAMELESS):
        return {sources[0]: by_recording[entries[0][0]]}
    if blank := by_recording.get(""):
        raise TorchVQError(f"{path}: {len(blank)} of its rows name no recording; fill them in")
    ids = defaultdict(list)
    for recording in by_recording:
        ids[_recording_key(recording)].append(recording)
    stems = Counter(_recording_key(source.stem) for source in sources)
    assigned = {}
    for source in sources:
        key = _recording_key(source.stem)
        own = ids[key]
        if len(own) > 1 or (own and stems[key] > 1):
            own = _by_folder(path, own, source)
        if own:
            assigned[source] = [entry for recording in own for entry in by_recording[recording]]
    if not assigned:
        described = _some(set(by_recording))
        raise TorchVQError(f"{path}: describes {described}, not {sources[0]}; give that recording, under that name")
    for source in sources:
        if source not in assigned:
            logging.getLogger(__name__).warning("%s: has no labels in %s, and is left out", source, path)
    return assigned


def _by_folder(path: Path, recordings: list[str], source: Source) -> list[str]:
    """Those of several recordings with the source's name whose path, from the label file, leads to it."""
    file = os.path.realpath(str(source))
    own = [typed for typed in recordings if os.path.realpath(path.parent / typed.replace("\\", "/")) == file]
    if not own:
        raise TorchVQError(f"{path}: cannot tell {source} from another recording of that name; rename one")
    return own


def _spoken_alone(labels: Sequence[Label]) -> dict[str, list[Span]]:
    """Where each speaker is the only one, in order of time."""
    changes = defaultdict[float, Counter[str]](Counter)
    for label in labels:
        changes[label.start][label.speaker] += 1
        changes[label.end][label.speaker] -= 1
    speaking = Counter[str]()
    stretches: list[Label] = []
    for start, end in pairwise(sorted(changes)):
        speaking += changes[start]  # This drops those who stop.
        if len(speaking) == 1:
            (speaker,) = speaking
            goes_on = bool(stretches) and stretches[-1].speaker == speaker and stretches[-1].end == start
            stretches.append(Label(speaker, stretches.pop().start if goes_on else start, end))
    spans = defaultdict(list)
    for speaker, start, end in stretches:
        if end - start >= SHORTEST_SPAN_SECONDS:
            spans[speaker].append(Span(start, end))
    return spans
