"""What callers pass as audio, to sources."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchvq.audio import AudioFile, Samples, Source
from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_count, require_range
from torchvq.corpora.corpus import Recording, speaker_name
from torchvq.corpora.folders import audio_files, sides, speaker_folders, subfolders

Audio = str | os.PathLike | np.ndarray | Tensor


def as_path(typed: str | os.PathLike) -> Path:
    """An empty path, as from an unset variable, would otherwise mean the current folder."""
    if not (text := os.fsdecode(typed)) or "\0" in text:
        raise TorchVQError(f"{text!r} is not a path: name a file or folder")
    return Path(os.path.expanduser(text))


def as_name(speaker: str) -> str:
    if not isinstance(speaker, str) or not speaker.strip():
        given = repr(speaker) if isinstance(speaker, str) else type(speaker).__name__
        raise TorchVQError(f"a speaker's name must be text, not {given}: check the arguments and their order")
    return speaker_name(speaker)


def as_channel(channel: int | None) -> int | None:
    if channel is not None:
        require_count("channel", channel, limits.CHANNELS)
    return channel


def _items(audio: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Patterns are expanded here too, as some shells do not."""
    for item in [audio] if isinstance(audio, Audio | bytes) or not isinstance(audio, Iterable) else audio:
        if isinstance(item, str | os.PathLike):
            path = as_path(item)
            matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))
            yield from map(Path, matches) if matches else [path]
        else:
            yield item


def one_source(audio: Audio, rate: float | None, label: str = "the array") -> Source:
    if isinstance(audio, str | os.PathLike):
        return AudioFile(as_path(audio))
    if not isinstance(audio, np.ndarray | Tensor):
        raise TorchVQError(f"a recording must be a path, an array or a tensor, not {type(audio).__name__}")
    if rate is None:
        raise TorchVQError(f"{label} needs its sample rate: add rate=16000, or whatever it is")
    require_range("rate", rate := float(rate), limits.LOWEST_RATE, limits.HIGHEST_RATE)
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.dtype == torch.bfloat16 else audio).numpy(force=True)
    return Samples(audio, round(rate), label)


def all_sources(audio: Audio | Iterable[Audio], rate: int | None) -> list[Source]:
    """A folder stands for all the audio below it. One with none stays, to be reported like any unusable file."""
    sources: list[Source] = []
    for index, item in enumerate(_items(audio)):
        below = list(audio_files(item)) if isinstance(item, Path) and os.path.isdir(item) else []
        sources += [AudioFile(path) for path in below] or [one_source(item, rate, f"array {index}")]
    return sources


def _speakers_in(folder: Audio) -> list[Recording]:
    unnamed = "whose voice is it? Name the speaker (--speaker NAME), or give a folder with a folder for each speaker"
    if not isinstance(folder, Path):
        raise TorchVQError(f"the array: {unnamed}")
    if not os.path.exists(folder):
        raise TorchVQError(f"{folder}: there is no such file or folder; check the path")
    if not folder.is_dir() or (not subfolders(folder) and any(audio_files(folder))):
        raise TorchVQError(f"{folder}: {unnamed}")
    if len(split := sides(folder)) == 2:
        raise TorchVQError(f"{folder}: holds the two sides of a split, not speakers; give {split['enroll']}")
    return speaker_folders(folder)


def labelled(audio: Audio | Iterable[Audio], speaker: str | None, rate: int | None) -> list[Recording]:
    """All of `audio` as one speaker's, or else folders that hold a folder for each speaker."""
    if speaker is None:
        recordings = [recording for folder in _items(audio) for recording in _speakers_in(folder)]
    else:
        name = as_name(speaker)
        recordings = [Recording(name, source) for source in all_sources(audio, rate)]
    if not recordings:
        raise TorchVQError("there is nothing to enroll: give at least one recording")
    return recordings
