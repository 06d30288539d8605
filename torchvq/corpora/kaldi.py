"""Kaldi data folders: `wav.scp`, `utt2spk` and, optionally, `segments`. A pipe entry is never run."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.core.errors import TorchVQError
from torchvq.corpora.corpus import Corpus, Recording, speaker_name
from torchvq.corpora.folders import sides
from torchvq.corpora.listing import Claims, locate
from torchvq.corpora.text import read_text


def read_kaldi(root: Path) -> Corpus:
    """One data folder, or `enroll/` and `test/` data folders."""
    if (found := sides(root)) and not (root / "wav.scp").exists():
        return Corpus.of_sides({side: _recordings(folder) for side, folder in found.items()})
    return Corpus(unassigned=_recordings(root))


def _table(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, key and the rest of it."""
    seen: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(read_text(path).split("\n"), 1):
        fields = text.strip().split(maxsplit=1)
        if len(fields) == 1:
            raise TorchVQError(f"{path}, line {line}: {fields[0]} has no value; write a key, a space and a value")
        if fields:
            earlier, value = seen.setdefault(fields[0], (line, fields[1]))
            if value != fields[1]:
                raise TorchVQError(f"{path}, line {line}: {fields[0]} has another value on line {earlier}; keep one")
            yield line, fields[0], value


def _recordings(folder: Path) -> list[Recording]:
    scp, segments, owners = folder / "wav.scp", folder / "segments", folder / "utt2spk"
    files = {key: _file(f"{scp}, line {line}", entry, folder) for line, key, entry in _table(scp)}
    utterances = {key: (AudioFile(path), "") for key, path in files.items()}
    if segmented := os.path.lexists(segments):
        utterances = {key: _segment(f"{segments}, line {line}", entry, files) for line, key, entry in _table(segments)}
    speakers, claims, unowned = {}, Claims(), set(utterances)
    for line, key, speaker in _table(owners):
        if key not in utterances:
            table = segments if segmented else scp
            raise TorchVQError(f"{owners}, line {line}: {key} is not in {table.name}; add or remove it")
        unowned.discard(key)
        if claims.add(owners, line, utterances[key][0], speaker_name(speaker)):
            speakers[key] = speaker_name(speaker)
    if unowned:
        raise TorchVQError(f"{owners}: {min(unowned)} has no speaker; add a line for it")
    # The segments of one recording stay together, so that a compressed one is not decoded again for each.
    order = sorted(speakers, key=lambda key: (utterances[key][1], key))
    return [Recording(speakers[key], *utterances[key]) for key in order]


def _file(place: str, entry: str, folder: Path) -> Path:
    if entry.endswith("|"):
        raise TorchVQError(f"{place}: this is a command, which torchvq never runs; put the audio file's path there")
    # Kaldi's paths start at the recipe's folder, which is usually two above `data/<name>`.
    return locate(place, entry.strip('"'), [folder, Path.cwd(), *folder.parents[:2]])


def _segment(place: str, entry: str, files: dict[str, Path]) -> tuple[AudioFile, str]:
    """The audio, and its recording's key. An end of -1 is the end of the recording."""
    key, *times = entry.split()
    if key not in files:
        raise TorchVQError(f"{place}: the recording {key} is not in wav.scp; add it, or remove this line")
    if len(times) == 3:
        raise TorchVQError(f"{place}: has a fifth field; remove it, and choose a channel with data.channel")
    try:
        start, end = map(float, times)
    except ValueError:
        start = end = math.nan
    if not (0 <= start < end < math.inf or (0 <= start < math.inf and end == -1)):
        raise TorchVQError(f"{place}: the times are '{' '.join(times)}'; give a start and a later end, as in 0.5 2.25")
    return AudioFile(files[key], start, None if end == -1 else end), key
