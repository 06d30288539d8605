"""Kaldi data folders: `wav.scp`, `utt2spk` and, optionally, `segments`. A pipe entry is never run."""

import math
from collections.abc import Iterator
from pathlib import Path

from torchvq.audio import AudioFile
from torchvq.corpora.corpus import Corpus, Recording, speaker_name
from torchvq.corpora.folders import sides
from torchvq.corpora.manifest import read_text
from torchvq.errors import TorchVQError


def read_kaldi(root: Path) -> Corpus:
    """One data folder, or `enroll/` and `test/` data folders."""
    enroll, test = sides(root)
    if enroll and test and not (root / "wav.scp").exists():
        return Corpus(_recordings(enroll), _recordings(test))
    return Corpus(unassigned=_recordings(root))


def _table(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each line's place, key and the rest of it."""
    seen: dict[str, str] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        place, fields = f"{path}, line {number}", line.strip().split(maxsplit=1)
        if len(fields) == 1:
            raise TorchVQError(f"{place}: expected a key, a space and a value")
        if fields and seen.setdefault(*fields) != fields[1]:
            raise TorchVQError(f"{place}: {fields[0]} already has another value; remove one of the lines")
        if fields:
            yield place, fields[0], fields[1]


def _recordings(folder: Path) -> list[Recording]:
    files = {key: _file(place, entry, folder) for place, key, entry in _table(folder / "wav.scp")}
    utterances = {key: (AudioFile(path), "") for key, path in files.items()}
    segmented = (folder / "segments").exists()
    if segmented:
        utterances = {key: _segment(place, entry, files) for place, key, entry in _table(folder / "segments")}
    recordings = {}
    for place, key, speaker in _table(folder / "utt2spk"):
        if key not in utterances:
            raise TorchVQError(f"{place}: {key} is not in {'segments' if segmented else 'wav.scp'}; add or remove it")
        recordings[key] = Recording(speaker_name(speaker), *utterances[key])
    if unowned := utterances.keys() - recordings.keys():
        raise TorchVQError(f"{folder / 'utt2spk'}: {min(unowned)} has no speaker; add a line for it")
    return [recording for _, recording in sorted(recordings.items())]


def _file(place: str, entry: str, folder: Path) -> Path:
    if entry.endswith("|"):
        raise TorchVQError(f"{place}: this is a command, which torchvq never runs; put the audio file's path there")
    # Kaldi's paths start at the recipe's folder, which is usually two above `data/<name>`.
    for base in (folder, Path.cwd(), *folder.parents[:2]):
        if (base / entry).is_file():
            return base / entry
    raise TorchVQError(f"{place}: there is no file {entry}; correct the path")


def _segment(place: str, entry: str, files: dict[str, Path]) -> tuple[AudioFile, str]:
    try:
        key, start, end = entry.split()[:3]
        first, last = float(start), float(end)
        if math.isfinite(first + last) and first >= 0 and (last > first or last == -1):
            return AudioFile(files[key], first, None if last == -1 else last), key
    except (ValueError, KeyError):
        pass
    raise TorchVQError(f"{place}: expected an utterance, a recording of wav.scp, and rising start and end seconds")
