"""Kaldi data folders: `wav.scp`, `utt2spk` and, optionally, `segments`. A pipe entry is never run."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import Corpus, Recording, speaker_name
from torchvq.corpora.folders import sides
from torchvq.corpora.listing import Claims, locate
from torchvq.corpora.text import read_lines

# A segment's end that stands for the end of its recording.
OPEN_END = -1


class _Utterance(NamedTuple):
    source: AudioFile
    session: str  # The key of a segment's recording.


def read_kaldi(root: Path) -> Corpus:
    """One data folder, or `enroll/` and `test/` data folders."""
    if (found := sides(root)) and not (root / "wav.scp").exists():
        return Corpus.of_sides({side: _recordings(folder) for side, folder in found.items()})
    return Corpus(unassigned=_recordings(root))


def utterances(folder: Path) -> dict[str, AudioFile]:
    """The audio of each utterance of a data folder, by its key."""
    return {key: utterance.source for key, utterance in _utterances(folder).items()}


def _table(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, key and the rest of it."""
    seen: dict[str, tuple[int, str]] = {}
    for line, text in read_lines(path):
        key, *rest = text.split(maxsplit=1)
        if not rest:
            raise TorchVQError(f"{path}, line {line}: {key} has no value; write a key, a space and a value")
        earlier, value = seen.setdefault(key, (line, rest[0]))
        if value != rest[0]:
            raise TorchVQError(f"{path}, line {line}: {key} has another value on line {earlier}; keep one")
        yield line, key, value


def _utterances(folder: Path) -> dict[str, _Utterance]:
    scp = folder / "wav.scp"
    files = {key: _file(f"{scp}, line {line}", entry, folder) for line, key, entry in _table(scp)}
    if not os.path.lexists(segments := folder / "segments"):
        return {key: _Utterance(AudioFile(path), "") for key, path in files.items()}
    return {key: _segment(f"{segments}, line {line}", entry, files) for line, key, entry in _table(segments)}


def _recordings(folder: Path) -> list[Recording]:
    found = _utterances(folder)
    owners = folder / "utt2spk"
    speakers = {}
    claims = Claims()
    unowned = set(found)
    for line, key, typed in _table(owners):
        if key not in found:
            table = "segments" if os.path.lexists(folder / "segments") else "wav.scp"
            raise TorchVQError(f"{owners}, line {line}: {key} is not in {table}; add or remove it")
        unowned.discard(key)
        speaker = speaker_name(typed)
        if claims.add(owners, line, found[key].source, speaker):
            speakers[key] = speaker
    if unowned:
        raise TorchVQError(f"{owners}: {min(unowned)} has no speaker; add a line for it")
    # The segments of one recording stay together, so that a compressed one is not decoded again for each.
    order = sorted(speakers, key=lambda key: (found[key].session, key))
    return [Recording(speakers[key], *found[key]) for key in order]


def _file(place: str, entry: str, folder: Path) -> Path:
    if entry.endswith("|"):
        raise TorchVQError(f"{place}: this is a command, which torchvq never runs; put the audio file's path there")
    # Kaldi's paths start at the recipe's folder, which is usually two above `data/<name>`.
    return locate(place, entry.strip('"'), [folder, Path.cwd(), *folder.parents[:2]])


def _segment(place: str, entry: str, files: dict[str, Path]) -> _Utterance:
    key, *times = entry.split()
    if key not in files:
        raise TorchVQError(f"{place}: the recording {key} is not in wav.scp; add it, or remove this line")
    if len(times) == 3:
        raise TorchVQError(f"{place}: has a fifth field; remove it, and choose a channel with data.channel")
    with suppress(ValueError):
        start, end = (float(typed.replace(",", ".")) for typed in times)
        if 0 <= start < math.inf and (end == OPEN_END or start < end < math.inf):
            return _Utterance(AudioFile(files[key], start, None if end == OPEN_END else end), key)
    raise TorchVQError(f"{place}: the times are '{' '.join(times)}'; give a start and a later end, as in 0.5 2.25")
