"""Where audio can come from. A source's `str` is how messages name it."""

from __future__ import annotations

import hashlib
import io
import os
import stat
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from torchvq.audio import decoding
from torchvq.audio.blocks import Block, Span, block_length, cut
from torchvq.audio.window import Window
from torchvq.core import limits
from torchvq.core.errors import UnusableAudio

# The stem of a source that has no name.
NAMELESS = "-"
# Of 16-bit audio at 16 kHz, to guess what a span holds.
BYTES_PER_SECOND = 32_000
# A larger upload waits in the temporary folder.
MOST_BYTES_IN_MEMORY = 64 << 20
COPY_BYTES = 1 << 20

_unpacking = threading.Lock()


class Source(ABC):
    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def fingerprint(self) -> bytes:
        """Changes whenever the audio does, and is found without decoding it."""

    @abstractmethod
    def stored_bytes(self) -> int:
        """Roughly how large it is, to plan batches."""

    @property
    def stem(self) -> str:
        """What a label file calls it."""
        return NAMELESS

    def other_tracks(self) -> int:
        """How many more sound tracks it has."""
        return 0

    def measure(self) -> tuple[float, int]:
        """Its length in seconds, and its rate."""
        sizes = [(len(block), rate) for block, rate in self.blocks()]
        if not sizes:
            raise UnusableAudio(str(self), "holds no samples; record it again")
        return sum(samples / rate for samples, rate in sizes), sizes[0][1]


@dataclass(frozen=True)
class AudioFile(Source):
    """A file, or its part from `start` to `end` seconds. `track` counts from 1."""

    path: Path
    start: float = 0.0
    end: float | None = None
    track: int | None = None

    def __str__(self) -> str:
        return f"{self.path}@{self.start:g}-{self.end or ''}" if self._is_part else str(self.path)

    @property
    def _is_part(self) -> bool:
        return bool(self.start) or self.end is not None

    @property
    def stem(self) -> str:
        return self.path.stem

    def part(self, span: Span) -> AudioFile:
        return replace(self, start=span.start, end=span.end)

    def blocks(self) -> Iterator[Block]:
        with self._opened() as file:
            span = Span(self.start, self.end)
            if not self._is_part:
                yield from decoding.decode(file)
            elif (sound := decoding.open_seekable(file)) is not None:
                with sound:
                    yield from decoding.read_span(file.label, sound, span)
            else:
                yield from self._unpacked_blocks(span)

    def measure(self) -> tuple[float, int]:
        with self._opened() as file:
            if not self._is_part and (sound := decoding.open_seekable(file)) is not None:
                with sound:
                    return sound.frames / sound.samplerate, sound.samplerate
        return super().measure()

    def other_tracks(self) -> int:
        with self._opened() as file:
            return decoding.count_tracks(file) - 1

    def fingerprint(self) -> bytes:
        version = self._version()
        contents = _shared_hash(self.path, version) if self._is_part else _hash(self.path)
        return contents + f"{self.start}-{self.end}-{self.track};".encode()

    def stored_bytes(self) -> int:
        if self.end is not None:
            return _bytes_in(Span(self.start, self.end))
        try:
            return self.path.stat().st_size
        except (OSError, ValueError):
            return 0  # Decoding will name the cause.

    def _version(self) -> tuple[int, ...]:
        """Changes whenever the file is written or replaced."""
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe could wait for ever.
            raise UnusableAudio(str(self.path), "is not a regular file; give an audio file")
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    @contextmanager
    def _opened(self) -> Iterator[decoding.Opened]:
        try:
            self._version()
            with self.path.open("rb", buffering=0) as file:
                yield decoding.Opened.of(str(self.path), file, self.track)
        except OSError as error:
            is_broken_link = os.path.islink(self.path) and not os.path.exists(self.path)
            remedy = "mend the link" if is_broken_link else "check the path and access"
            raise UnusableAudio(str(self.path), f"cannot be read ({error.strerror}); {remedy}") from None

    def _unpacked_blocks(self, span: Span) -> Iterator[Block]:
        with _unpacking:
            unpacked = _unpack(AudioFile(self.path, track=self.track), self._version())
        if isinstance(unpacked, str):
            raise UnusableAudio(str(self.path), unpacked)
        for samples, rate in cut(str(self.path), unpacked, [span]):
            step = block_length(samples.shape[1])
            for start in range(0, len(samples), step):
                yield np.array(samples[start : start + step]), rate


def _bytes_in(span: Span) -> int:
    return len(span.in_samples(BYTES_PER_SECOND))


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@lru_cache(maxsize=4096)
def _shared_hash(path: Path, version: object) -> bytes:
    """Hashing a long recording again for each of its parts would take quadratic time."""
    return _hash(path)


@lru_cache(maxsize=4)
def _unpack(whole: AudioFile, version: object) -> list[Block] | str:
    """A recording as one block in a nameless scratch file, or why it cannot be read.

    Few compressed formats can seek both exactly and quickly, so a recording is decoded once for all its parts.
    """
    with tempfile.TemporaryFile() as scratch:
        last = None
        try:
            for last in whole.blocks():
                scratch.write(last[0].data)
        except UnusableAudio as error:
            return error.cause
        if last is None:
            return []
        scratch.flush()
        block, rate = last
        return [(np.memmap(scratch, np.float32, "r").reshape(-1, block.shape[1]), rate)]


@dataclass(frozen=True, eq=False)
class Upload(Source):
    """The contents of an audio file that has no path. If it is `named`, its `label` is a file's name."""

    contents: IO[bytes]
    label: str
    named: bool = False
    track: int | None = None

    @staticmethod
    def copy_of(stream: IO[bytes], label: str, named: bool = False, track: int | None = None) -> Upload:
        """The rest of `stream`, which need not seek and may be closed afterwards."""
        copy = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        upload = Upload(copy, label, named, track)
        weakref.finalize(upload, copy.close)
        try:
            while chunk := stream.read(COPY_BYTES):
                copy.write(chunk)
                if copy.tell() > limits.UPLOAD_BYTES:
                    raise UnusableAudio(label, f"is over the limit of {limits.UPLOAD_BYTES >> 30} GiB; split it")
        except OSError as error:
            raise UnusableAudio(label, f"cannot be read ({error.strerror or error}); save it as a file") from None
        return upload

    def __str__(self) -> str:
        return self.label

    @property
    def stem(self) -> str:
        return Path(self.label).stem if self.named else NAMELESS

    def _opened(self) -> decoding.Opened:
        return decoding.Opened.of(self.label, Window(self.contents), self.track)

    def blocks(self) -> Iterator[Block]:
        return decoding.decode(self._opened())

    def other_tracks(self) -> int:
        return decoding.count_tracks(self._opened()) - 1

    def fingerprint(self) -> bytes:
        return hashlib.file_digest(Window(self.contents), "sha256").digest() + f"{self.track};".encode()

    def stored_bytes(self) -> int:
        return Window(self.contents).seek(0, io.SEEK_END)


@dataclass(frozen=True)
class Excerpts(Source):
    """Spans of another source, which are in order and apart, joined end to end."""

    whole: Source
    spans: tuple[Span, ...]

    def __str__(self) -> str:
        return str(self.whole)

    def blocks(self) -> Iterator[Block]:
        return cut(str(self), self.whole.blocks(), self.spans)

    def other_tracks(self) -> int:
        return self.whole.other_tracks()

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.whole.fingerprint() + repr(self.spans).encode()).digest()

    def stored_bytes(self) -> int:
        return sum(map(_bytes_in, self.spans))


@dataclass(frozen=True, eq=False)
class Samples(Source):
    """Integer or float audio in memory: (samples,), (samples, channels) or (channels, samples)."""

    values: NDArray
    rate: int
    label: str = "the array"

    def __str__(self) -> str:
        return self.label

    def blocks(self) -> Iterator[Block]:
        values = by_channel(self.label, self.values)
        values = values.T if len(values) < values.shape[1] else values
        step = block_length(values.shape[1])
        for start in range(0, len(values) if values.size else 0, step):
            yield as_float(values[start : start + step]), self.rate

    def fingerprint(self) -> bytes:
        layout = f"{self.rate}{self.values.dtype}{self.values.shape}"
        return hashlib.sha256(layout.encode() + self.values.tobytes()).digest()

    def stored_bytes(self) -> int:
        return self.values.size


def by_channel(label: str, values: NDArray) -> NDArray:
    """Real numbers on two axes."""
    if values.ndim not in (1, 2) or values.dtype.kind not in "iuf":
        cause = f"{values.dtype} of shape {values.shape} is not audio; give real numbers on one or two axes"
        raise UnusableAudio(label, cause)
    return values[:, None] if values.ndim == 1 else values


def as_float(values: NDArray) -> NDArray:
    """Float32, with the range of an integer type as -1 to 1."""
    full_scale = 1 if values.dtype.kind == "f" else 2.0 ** (8 * values.itemsize - 1)
    zero = full_scale if values.dtype.kind == "u" else 0
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows is refused as infinite.
        return ((values.astype(np.float64) - zero) / full_scale).astype(np.float32)
