"""What callers pass as audio, to sources."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.audio import AudioFile, Samples, Source
from torchvq.corpora.corpus import Recording, speaker_name
from torchvq.corpora.folders import audio_files, speaker_folders
from torchvq.errors import TorchVQError

Audio = str | os.PathLike | NDArray | Tensor


def _items(audio: Audio | Sequence[Audio]) -> Iterator[Audio]:
    """Patterns are expanded here too, as some shells do not."""
    for item in [audio] if isinstance(audio, str | os.PathLike | np.ndarray | Tensor) else audio:
        if isinstance(item, str | os.PathLike):
            path = os.path.expanduser(item)
            yield from map(Path, [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path])
        else:
            yield item


def one_source(audio: Audio, rate: int | None, label: str = "the array") -> Source:
    if isinstance(audio, str | os.PathLike):
        return AudioFile(Path(os.path.expanduser(audio)))
    if not isinstance(audio, np.ndarray | Tensor):
        raise TorchVQError(f"a {type(audio).__name__} is not one recording: give a path, an array or a tensor")
    if rate is None:
        raise TorchVQError(f"{label} needs its sample rate: add rate=16000, or whatever it is")
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.dtype == torch.bfloat16 else audio).numpy(force=True)
    return Samples(audio, round(rate), label)


def all_sources(audio: Audio | Sequence[Audio], rate: int | None) -> list[Source]:
    """A folder stands for all the audio below it. One with none stays, to be reported like any unusable file."""
    sources: list[Source] = []
    for index, item in enumerate(_items(audio)):
        below = list(audio_files(item)) if isinstance(item, Path) and os.path.isdir(item) else []
        sources += [AudioFile(path) for path in below] or [one_source(item, rate, f"array {index}")]
    return sources


def labelled(audio: Audio | Sequence[Audio], speaker: str | None, rate: int | None) -> list[Recording]:
    """All of `audio` as one speaker's, or else folders that hold a folder for each speaker."""
    if speaker is not None:
        if not isinstance(speaker, str) or not speaker.strip():
            raise TorchVQError(f"speaker={speaker!r} is not a name: give some text")
        recordings = [Recording(speaker_name(speaker), source) for source in all_sources(audio, rate)]
    else:
        recordings = []
        for item in _items(audio):
            if isinstance(item, Path) and not os.path.exists(item):
                raise TorchVQError(f"{item}: there is no such file or folder; check the path")
            if not (isinstance(item, Path) and item.is_dir()):
                label = item if isinstance(item, Path) else "the array"
                raise TorchVQError(f"{label}: whose voice is it? Name the speaker (--speaker NAME)")
            recordings += speaker_folders(item)
    if not recordings:
        raise TorchVQError("there is nothing to enroll: give at least one recording")
    return recordings
