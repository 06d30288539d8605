"""Lists of pairs of recordings, in VoxCeleb's form (`1 a.wav b.wav`) or Kaldi's (`a b target`)."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import torch
from torch import Tensor

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.folders import audio_files
from torchvq.corpora.kaldi import utterances
from torchvq.corpora.listing import locate
from torchvq.corpora.text import read_fields

IS_TARGET = {
    **dict.fromkeys(("1", "1.0", "target", "tgt", "true", "same", "yes"), True),
    **dict.fromkeys(
        ("0", "0.0", "-1", "nontarget", "non-target", "imp", "impostor", "false", "different", "no"), False
    ),
}
FORMS = "write '1 a.wav b.wav' or 'a b target' on each line"
# The form of a list is told from this many lines.
OPENING_LINES = 1000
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
        opening = _without_heading(path, list(islice(rows, OPENING_LINES)), recordings)
        if not opening:
            raise TorchVQError(f"{path}: lists no trials; {FORMS}")
        labelled = len(opening[0][1]) != 2
        label_column = _label_column(opening) if labelled else None
        first_column = 1 if label_column == 0 else 0
        places: dict[str, int] = {}
        sources: list[AudioFile] = []
        members = []
        labels = []
        for line, fields in chain(opening, rows):
            if len(fields) != 2 + labelled:
                raise TorchVQError(f"{path}, line {line}: has {len(fields)} fields; {FORMS}, and quote any spaces")
            if label_column is not None:
                label = IS_TARGET.get(fields[label_column].lower())
                if label is None:
                    raise TorchVQError(f"{path}, line {line}: {fields[label_column]} is not a label; {FORMS}")
                labels.append(label)
            for name in fields[first_column : first_column + 2]:
                if name not in places:
                    places[name] = len(sources)
                    sources.append(recordings.find(name, f"{path}, line {line}"))
                members.append(places[name])
        first, second = torch.from_numpy(np.array(members)).view(-1, 2).T.contiguous()
        is_target = torch.from_numpy(np.array(labels)) if labelled else None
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
            found = self._by_stem.get(name) or self._by_stem.get(os.path.splitext(name)[0])
            if not found:
                raise
        if len(found) > 1:
            raise TorchVQError(f"{place}: {name} may be {found[0].name} or {found[1].name}; write its suffix")
        return found[0]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem: dict[str, list[Path]] = {}
        for path in audio_files(self.root):
            by_stem.setdefault(path.relative_to(self.root).with_suffix("").as_posix(), []).append(path)
        return by_stem


def _without_heading(path: Path, rows: list[Row], recordings: _Recordings) -> list[Row]:
    """Less the lines before the first that holds a label or a recording."""
    for number, (_, fields) in enumerate(rows[: MOST_HEADING_LINES + 1]):
        has_label = len(fields) == 3 and any(field.lower() in IS_TARGET for field in fields)
        is_header = has_label and "target" in map(str.lower, fields)  # A column may be called that.
        if (has_label and not is_header) or any(map(recordings.holds, fields)):
            for line, _ in rows[:number]:
                logging.getLogger(__name__).warning("%s, line %d: names no recording, so it is a heading", path, line)
            return rows[number:]
    return rows


def _label_column(rows: Sequence[Row]) -> int:
    """The first or the last, whichever holds more labels. Kaldi's ids may be numbers too."""
    return max((-1, 0), key=lambda column: sum(fields[column].lower() in IS_TARGET for _, fields in rows))
