"""What callers pass as audio, to sources."""

import glob
import inspect
import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvq.audio import AudioFile, Samples, Source, Upload, headers, live
from torchvq.audio.blocks import Block, check_track
from torchvq.core import limits
from torchvq.core.errors import TorchVQError, UnusableAudio, require_count, require_range
from torchvq.corpora.corpus import Recording, on_track, speaker_name
from torchvq.corpora.folders import MEDIA_SUFFIXES, audio_files, sides, speaker_folders, subfolders
from torchvq.corpora.labels import read_labels

Bytes = bytes | bytearray | memoryview
Chunk = np.ndarray | Tensor | Bytes
# A path or `-`; samples; the contents of a file; or Hugging Face's audio column.
Audio = str | os.PathLike | Chunk | IO[bytes] | Mapping[str, Any] | Source

STANDARD_INPUT = "-"
LIVE_LABEL = "the stream"
LIVE_READ_BYTES = 1 << 16
# From a file that waits until it has them all: a quarter of a second of telephone audio.
BLOCKING_READ_BYTES = 4096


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


def _as_track(track: int | None) -> int | None:
    if track is not None:
        require_count("track", track, limits.TRACKS)
    return track


def _as_rate(rate: float | None, label: str) -> int:
    if rate is None:
        raise TorchVQError(f"{label} needs its sample rate: add rate=16000, or whatever it is")
    require_range("rate", float(rate), limits.LOWEST_RATE, limits.HIGHEST_RATE)
    return round(float(rate))


def _as_array(values: np.ndarray | Tensor) -> NDArray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values


def _is_standard_input(audio: object) -> bool:
    return isinstance(audio, str) and audio == STANDARD_INPUT


def _is_stream(audio: object) -> bool:
    return _is_standard_input(audio) or (hasattr(audio, "read") and not isinstance(audio, os.PathLike))


def _stream(audio: Any) -> tuple[IO[bytes], str, bool]:
    """A file object, what messages call it, and whether that is a file's name."""
    if _is_standard_input(audio):
        if sys.stdin is None or sys.stdin.isatty():
            raise TorchVQError("- reads standard input, but nothing is piped to it: pipe audio in, or name a file")
        return sys.stdin.buffer, "standard input", False
    names = (getattr(audio, attribute, None) for attribute in ("filename", "name"))  # Web frameworks use the first.
    name = next((os.fspath(name) for name in names if name and isinstance(name, str | os.PathLike)), "")
    label = name or "the file object"
    if isinstance(audio, io.TextIOBase) or getattr(audio, "closed", False):
        raise TorchVQError(f"{label} is closed, or open as text: open it with mode 'rb'")
    # An upload of FastAPI's reads asynchronously, from an ordinary file.
    file = audio.file if inspect.iscoroutinefunction(audio.read) and hasattr(audio, "file") else audio
    return file, label, bool(name) and not name.startswith("<")


def _upload(audio: Any, track: int | None) -> Upload:
    """A file object that can seek is read from its start, since one that was just written stands at its end."""
    file, label, named = _stream(audio)
    if not _is_standard_input(audio) and hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return Upload.copy_of(file, label, named, track)


def _is_column(audio: object) -> bool:
    """Hugging Face's audio: a dict, or since `datasets` 4 a decoder that is indexed like one."""
    return isinstance(audio, Mapping) or (hasattr(audio, "get_all_samples") and hasattr(audio, "__getitem__"))


def _of_column(audio: Any, rate: float | None, track: int | None, label: str) -> Source:
    column = audio if isinstance(audio, Mapping) else {key: audio[key] for key in ("array", "sampling_rate")}
    name = column.get("path")
    if column.get("array") is not None:
        values = column["array"]
        values = values if isinstance(values, Tensor) else np.asarray(values)
        return one_source(values, column.get("sampling_rate") or rate, track, str(name or label))
    if column.get("bytes") is not None:
        return Upload(io.BytesIO(column["bytes"]), str(name or "the bytes"), bool(name), track)
    if name:
        return AudioFile(as_path(name), track=track)
    keys = ", ".join(map(str, itertools.islice(column, 8)))
    raise TorchVQError(f"a dict of audio needs the keys array and sampling_rate, not {keys}: give the audio column")


def one_source(audio: Audio, rate: float | None, track: int | None = None, label: str = "the array") -> Source:
    """`rate` is that of an array. `track` counts from 1."""
    track = _as_track(track)
    if isinstance(audio, Source):
        return audio
    if _is_stream(audio):
        return _upload(audio, track)
    if isinstance(audio, str | os.PathLike):
        return AudioFile(as_path(audio), track=track)
    if isinstance(audio, Bytes):
        return Upload(io.BytesIO(audio), "the bytes", track=track)
    if _is_column(audio):
        return _of_column(audio, rate, track, label)
    if not isinstance(audio, np.ndarray | Tensor):
        kinds = "a path, an array, a tensor, bytes or a file object"
        raise TorchVQError(f"a recording must be {kinds}, not {type(audio).__name__}")
    check_track(label, track, 1)
    return Samples(_as_array(audio), _as_rate(rate, label), label)


def _items(audio: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Patterns are expanded here too, as some shells do not."""
    is_one = isinstance(audio, str | Chunk) or _is_stream(audio) or _is_column(audio)
    items: Any = audio if isinstance(audio, Iterable) and not is_one else [audio]
    for item in items:
        if isinstance(item, str | os.PathLike) and not _is_stream(item):
            path = as_path(item)
            matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))
            yield from map(Path, matches) if matches else [path]
        else:
            yield item


def all_sources(audio: Audio | Iterable[Audio], rate: int | None, track: int | None = None) -> list[Source]:
    """A folder stands for all the audio below it. One with none stays, to be reported like any unusable file."""
    sources: list[Source] = []
    for index, item in enumerate(_items(audio)):
        below: list[Audio] = list(audio_files(item)) if isinstance(item, Path) and os.path.isdir(item) else []
        sources += [one_source(each, rate, track, f"array {index}") for each in below or [item]]
    return sources


def _speakers_in(folder: Audio) -> list[Recording]:
    unnamed = "whose voice is it? Name the speaker (--speaker NAME), or give a folder with a folder for each speaker"
    if not isinstance(folder, Path):
        raise TorchVQError(f"{'standard input' if _is_standard_input(folder) else 'the recording'}: {unnamed}")
    if not os.path.exists(folder):
        raise TorchVQError(f"{folder}: there is no such file or folder; check the path")
    if not folder.is_dir() or (not subfolders(folder) and any(audio_files(folder))):
        raise TorchVQError(f"{folder}: {unnamed}")
    if len(split := sides(folder)) == 2:
        raise TorchVQError(f"{folder}: holds the two sides of a split, not speakers; give {split['enroll']}")
    return speaker_folders(folder)


def labelled(
    audio: Audio | Iterable[Audio],
    speaker: str | None,
    rate: int | None,
    track: int | None = None,
    labels: str | os.PathLike | None = None,
) -> list[Recording]:
    """All of `audio` as one speaker's, or else folders that hold a folder for each speaker.

    With a file of `labels`, what each label says alone in each recording; `speaker` then picks one label.
    """
    name = None if speaker is None else as_name(speaker)
    if name is None and labels is None:
        found = [recording for folder in _items(audio) for recording in _speakers_in(folder)]
        recordings = on_track(found, _as_track(track))
    elif (sources := all_sources(audio, rate, track)) and labels is not None:
        recordings = read_labels(as_path(labels), sources, name)
    else:
        recordings = [Recording(name or "", source) for source in sources]
    if not recordings:
        raise TorchVQError("there is nothing to enroll: give at least one recording")
    return recordings


class LiveInput:
    """Chunks at `rate` to mono float32 at `target_rate`. Bytes are raw 16-bit mono samples."""

    def __init__(self, rate: float | None, target_rate: int, channel: int | None = None) -> None:
        self._rate = _as_rate(rate, LIVE_LABEL)
        self._reader = live.ChunkReader(LIVE_LABEL)
        self._conditioner = live.Conditioner(LIVE_LABEL, target_rate, as_channel(channel))

    def push(self, chunk: Chunk) -> NDArray:
        """The samples that are ready, which may be none."""
        return self._conditioner.push(_as_block(self._reader, chunk), self._rate)

    def finish(self) -> NDArray:
        return self._conditioner.finish()


def live_blocks(
    audio: Audio | Iterable[Chunk],
    target_rate: int,
    rate: float | None = None,
    channel: int | None = None,
    track: int | None = None,
) -> Iterator[NDArray]:
    """Mono float32 blocks at `target_rate`, as soon as they arrive. Silence is no error.

    `audio` is a recording, a pipe, or chunks. With `rate`, bytes that have no header are raw 16-bit mono samples.
    """
    label, blocks = _live_source(audio, None if rate is None else _as_rate(rate, LIVE_LABEL), _as_track(track))
    return live.conditioned(label, blocks, target_rate, as_channel(channel))


def _live_source(audio: Any, rate: int | None, track: int | None) -> tuple[str, Iterator[Block]]:
    if _is_stream(audio):
        file, label, _ = _stream(audio)
        return label, live.decode_stream(label, _arriving(file), rate, track)
    if isinstance(audio, Bytes) and rate is not None:
        audio = [audio]
    if isinstance(audio, str | os.PathLike):
        path = as_path(audio)
        if not os.path.isfile(path) or (rate is not None and _lacks_header(path)):
            return str(path), live.decode_stream(str(path), _arriving_at(path), rate, track)
    if isinstance(audio, str | os.PathLike | Chunk) or _is_column(audio) or not isinstance(audio, Iterable):
        source = one_source(audio, rate, track)
        return str(source), source.blocks()
    return LIVE_LABEL, _of_chunks(iter(audio), rate, track)


def _lacks_header(path: Path) -> bool:
    head = next(_arriving_at(path), b"")
    return not (headers.SIGNATURE.match(head) or path.suffix.lower() in MEDIA_SUFFIXES.difference(headers.UNSTATED))


def _arriving(file: Any) -> Iterator[bytes]:
    """A buffered file's `read` would wait until it has all that is asked for."""
    if hasattr(file, "read1"):
        return iter(lambda: file.read1(LIVE_READ_BYTES), b"")
    return iter(lambda: file.read(BLOCKING_READ_BYTES) or b"", b"")


def _arriving_at(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from _arriving(file)
    except OSError as error:
        raise UnusableAudio(str(path), f"cannot be read ({error.strerror}); check the path and access") from None


def _of_chunks(chunks: Iterator[Chunk], rate: int | None, track: int | None) -> Iterator[Block]:
    if (first := next(chunks, None)) is None:
        return
    chunks = itertools.chain([first], chunks)
    if isinstance(first, Bytes):
        yield from live.decode_stream(LIVE_LABEL, map(bytes, chunks), rate, track)
    else:
        source_rate = _as_rate(rate, LIVE_LABEL)
        reader = live.ChunkReader(LIVE_LABEL)
        yield from ((_as_block(reader, chunk), source_rate) for chunk in chunks)


def _as_block(reader: live.ChunkReader, chunk: Chunk) -> NDArray:
    if isinstance(chunk, Bytes):
        return reader.of_bytes(bytes(chunk))
    if not isinstance(chunk, np.ndarray | Tensor):
        raise TorchVQError(f"a chunk must be an array, a tensor or bytes, not {type(chunk).__name__}")
    return reader.of_array(_as_array(chunk))
