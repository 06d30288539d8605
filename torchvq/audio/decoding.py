"""Files to blocks of samples, by content and never by extension: libsndfile for plain formats, else FFmpeg."""

import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from torchvq.audio import headers
from torchvq.audio.blocks import Block, block_length, check_format
from torchvq.audio.headers import Kind
from torchvq.core.errors import UnusableAudio

_unpacking = threading.Lock()


def decode(path: Path, start: float = 0.0, end: float | None = None) -> Iterator[Block]:
    """The file's audio from `start` to `end` seconds."""
    label = str(path)
    try:
        version = version_of(path)
        with path.open("rb", buffering=0) as file:
            kind = headers.inspect(label, file)
            if kind is Kind.PLAIN and (sound := _open_plain(file)) is not None:
                with sound:
                    yield from _plain_blocks(label, sound, start, end)
            elif start or end is not None:
                yield from _unpacked_blocks(path, version, kind, start, end)
            else:
                yield from _ffmpeg_blocks(label, file, kind)
    except OSError as error:
        remedy = "mend the link" if os.path.islink(path) and not os.path.exists(path) else "check the path and access"
        raise UnusableAudio(label, f"cannot be read ({error.strerror}); {remedy}") from None


def version_of(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is written or replaced."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe could wait for ever.
        raise UnusableAudio(str(path), "is not a regular file; give an audio file")
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _spans(label: str, shape: tuple[int, ...], rate: int, start: float, end: float | None) -> Iterator[slice]:
    """The blocks from `start` to `end` seconds, in audio of shape (samples, channels)."""
    samples, step = shape[0], block_length(shape[1])
    first, last = (round(min(at, samples)) for at in (start * rate, samples if end is None else end * rate))
    if start and first == samples:
        raise UnusableAudio(label, f"starts after its recording ends, at {samples / rate:g} s; correct the times")
    return (slice(at, min(at + step, last)) for at in range(first, last, step))


def _open_plain(file: BinaryIO) -> soundfile.SoundFile | None:
    file.seek(0)
    with suppress(soundfile.LibsndfileError):
        sound = soundfile.SoundFile(file.fileno(), closefd=False)
        if 0 < sound.frames < 1 << 62 and sound.seekable():  # A pipe leaves the length at zero or unknown.
            return sound
        sound.close()
    return None


def _plain_blocks(label: str, sound: soundfile.SoundFile, start: float, end: float | None) -> Iterator[Block]:
    check_format(label, sound.samplerate, sound.channels, sound.frames)
    damaged = UnusableAudio(label, "is cut short or damaged: it holds less audio than its header states; copy it again")
    try:
        for span in _spans(label, (sound.frames, sound.channels), sound.samplerate, start, end):
            if sound.tell() != span.start:
                sound.seek(span.start)
            block = sound.read(span.stop - span.start, "float32", always_2d=True)
            if len(block) < span.stop - span.start:
                raise damaged
            yield block, sound.samplerate
    except soundfile.LibsndfileError:
        raise damaged from None


def _ffmpeg_blocks(label: str, file: BinaryIO, kind: Kind) -> Iterator[Block]:
    from torchvq.audio import ffmpeg

    file.seek(0)
    return ffmpeg.read_blocks(label, file.fileno(), ignore_length=kind is Kind.UNFINISHED)


def _unpacked_blocks(path: Path, version: object, kind: Kind, start: float, end: float | None) -> Iterator[Block]:
    with _unpacking:
        unpacked = _unpack(path, version, kind)
    if isinstance(unpacked, str):
        raise UnusableAudio(str(path), unpacked)
    samples, rate = unpacked
    return ((np.array(samples[span]), rate) for span in _spans(str(path), samples.shape, rate, start, end))


@lru_cache(maxsize=4)
def _unpack(path: Path, version: object, kind: Kind) -> tuple[NDArray, int] | str:
    """A whole recording in a nameless scratch file, or why it cannot be read.

    Few compressed formats can seek both exactly and quickly, so a recording is decoded once for all its parts.
    """
    with path.open("rb", buffering=0) as file, tempfile.TemporaryFile() as scratch:
        channels = rate = 0
        try:
            for block, block_rate in _ffmpeg_blocks(str(path), file, kind):
                scratch.write(block.data)
                channels, rate = block.shape[1], block_rate
        except UnusableAudio as error:
            return error.cause
        scratch.flush()
        return (np.memmap(scratch, np.float32, "r").reshape(-1, channels), rate) if rate else (np.zeros((0, 1)), 1)
