"""Lists of pairs of recordings, in VoxCeleb's form (`1 a.wav b.wav`) or Kaldi's (`a b target`)."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import torch
from torch import Tensor

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.folders import MEDIA_SUFFIXES, entries
from torchvq.corpora.kaldi import utterances
from torchvq.corpora.listing import locate
from torchvq.corpora.text import read_fields

TARGET_WORDS = ("1", "target", "tgt", "true", "same", "yes")
IMPOSTOR_WORDS = ("0", "-1", "nontarget", "non-target", "imp", "impostor", "false", "different", "no")
IS_TARGET = dict.fromkeys(TARGET_WORDS, True) | dict.fromkeys(IMPOSTOR_WORDS, False)
LABEL_TITLES = ("label", "target", "is_target", "key")
FORMS = "write '1 a.wav b.wav' or 'a b target' on each line"
# The form of a list is told from this many lines.
OPENING_LINES = 1000
RECORDINGS_TRIED = 10
# A title and a header may take this many lines.
MOST_HEADING_LINES = 5
# Enough for any float32 to be read back exactly.
SCORE_FORMAT = ".9g"

Row = tuple[int, list[str]]  # A line's number, and its fields.


@dataclass(frozen=True, eq=False)
class TrialList:
    """P pairs of R recordings."""

    names: list[str]  # (R,), as the list writes them
    sources: list[AudioFile]  # (R,)
    first: Tensor  # (P,), the recording that is enrolled
    second: Tensor  # (P,), the probe
    is_target: Tensor | None  # (P,). None for a list without labels.

    @staticmethod
    def read(path: Path, root: Path, track: int | None = None) -> TrialList:
        recordings = _Recordings(root, track)
        rows = read_fields(path)
        heading, opening = _split_heading(list(islice(rows, OPENING_LINES)), recordings)
        if not opening:
            raise TorchVQError(f"{path}: lists no trials; {FORMS}")
        for line, _ in heading:
            logging.getLogger(__name__).warning("%s, line %d: names no recording, so it is a heading", path, line)
        columns = _Columns.of(path, heading[-1][1] if heading else [], opening, recordings)
        places: dict[str, int] = {}
        sources: list[AudioFile] = []
        members = []
        labels = []
        for line, fields in chain(opening, rows):
            if len(fields) != columns.width:
                cause = f"has {len(fields)} fields, and line {opening[0][0]} has {columns.width}"
                raise TorchVQError(f"{path}, line {line}: {cause}; {FORMS}, and quote any spaces")
            if columns.label is not None:
                labels.append(label := _as_label(fields[columns.label]))
                if label is None:
                    raise TorchVQError(f"{path}, line {line}: {fields[columns.label]} is not a label; {FORMS}")
            for name in (fields[columns.first], fields[columns.second]):
                if name not in places:
                    places[name] = len(sources)
                    sources.append(recordings.find(name, f"{path}, line {line}"))
                members.append(places[name])
        first, second = torch.from_numpy(np.array(members)).view(-1, 2).T.contiguous()
        is_target = torch.from_numpy(np.array(labels)) if labels else None
        return TrialList(list(places), sources, first, second, is_target)

    def write_scores(self, file: TextIO, scores: Tensor) -> None:
        """`a b score`, in the list's order."""
        names = list(map(_quoted, self.names))
        pairs = zip(self.first.tolist(), self.second.tolist(), scores.tolist())
        file.writelines(f"{names[first]} {names[second]} {score:{SCORE_FORMAT}}\n" for first, second, score in pairs)


def _quoted(name: str) -> str:
    """As in CSV, if it holds white space or a quote."""
    return '"' + name.replace('"', '""') + '"' if re.search(r'[\s"]', name) else name


class _Recordings:
    """What a list may call the recordings under a folder: a Kaldi id, or a path with any suffix or none."""

    def __init__(self, root: Path, track: int | None) -> None:
        self.root = root
        self.track = track
        self.by_id = utterances(root) if (root / "wav.scp").exists() else None
        self._listed: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: str, place: str) -> AudioFile:
        if self.by_id is None:
            return AudioFile(self._path(name, place), track=self.track)
        if name not in self.by_id:
            raise TorchVQError(f"{place}: {name} is not an utterance of {self.root}; name two utterances on each line")
        return replace(self.by_id[name], track=self.track)

    def holds(self, name: str) -> bool:
        try:
            self.find(name, "")
        except TorchVQError:
            return False
        return True

    def _path(self, name: str, place: str) -> Path:
        try:
            return locate(place, name, [self.root])
        except TorchVQError:
            wanted = self.root / name.replace("\\", "/")
            by_stem = self._by_stem(wanted.parent)
            found = by_stem.get(wanted.name) or by_stem.get(wanted.stem)
            if not found:
                remedy = "set data.root to the folder that the list's paths start from"
                raise TorchVQError(f"{place}: there is no file {name} in {self.root}; {remedy}") from None
        if len(found) > 1:
            raise TorchVQError(f"{place}: {name} may be {found[0].name} or {found[1].name}; write its suffix")
        return found[0]

    def _by_stem(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listed:
            by_stem = self._listed[folder] = defaultdict(list)
            for path in map(Path, entries(folder) if os.path.isdir(folder) else []):
                if path.suffix.lower() in MEDIA_SUFFIXES:
                    by_stem[path.stem].append(path)
        return self._listed[folder]


class _Columns(NamedTuple):
    width: int
    first: int
    second: int
    label: int | None

    @staticmethod
    def of(path: Path, header: list[str], opening: Sequence[Row], recordings: _Recordings) -> _Columns:
        """From what the columns hold. A header settles only what that leaves open."""
        line, example = opening[0]
        count = len(example)
        names = [field for field in example if _as_label(field) is None or recordings.holds(field)]
        if len(names) < 2:
            raise TorchVQError(f"{path}, line {line}: does not name two recordings; {FORMS}")
        cells = list(zip(*(fields for _, fields in opening if len(fields) == count)))
        titles = [title.lower() for title in header] if len(header) == count else [""] * count
        labels = [sum(_as_label(cell) is not None for cell in column) for column in cells]
        named = [sum(map(recordings.holds, column[:RECORDINGS_TRIED])) for column in cells]
        likeliest = sorted(range(count), key=lambda column: (-named[column], labels[column]))
        first, second = sorted(likeliest[:2], key=lambda column: ("enrol" not in titles[column], column))
        most_labels = max((labels[column] for column in likeliest[2:]), default=0)
        others = [column for column in likeliest[2:] if labels[column] == most_labels]
        others = [column for column in others if titles[column] in LABEL_TITLES] or others
        if len(others) > 1:
            cause = f"has {count} fields, and it is unclear which is the label"
            raise TorchVQError(f"{path}, line {line}: {cause}; {FORMS}, and quote any spaces")
        return _Columns(count, first, second, others[0] if others else None)


def _as_label(field: str) -> bool | None:
    """Whether it says "target", if it is a label."""
    if field in IS_TARGET:
        return IS_TARGET[field]
    with suppress(ValueError):
        field = f"{float(field):g}"
    return IS_TARGET.get(field.lower())


def _split_heading(rows: list[Row], recordings: _Recordings) -> tuple[list[Row], list[Row]]:
    """The lines before the first that holds a label or a recording, and the rest."""
    for number, (_, fields) in enumerate(rows[: MOST_HEADING_LINES + 1]):
        has_label = len(fields) > 2 and any(_as_label(field) is not None for field in fields)
        looks_like_names = any(re.search(r"[./]|\d\d", field) for field in fields)
        is_header = any(field.lower() in LABEL_TITLES for field in fields) and not looks_like_names
        if (has_label and not is_header) or any(map(recordings.holds, fields)):
            return rows[:number], rows[number:]
    return [], rows
