"""Where audio can come from. A source's `str` is how messages name it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from torchvq.audio.blocks import Block, block_length
from torchvq.audio.decoding import decode, version_of
from torchvq.core.errors import UnusableAudio


class Source(ABC):
    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def fingerprint(self) -> bytes:
        """Changes whenever the audio does, and is found without decoding it."""

    @abstractmethod
    def stored_bytes(self) -> int:
        """Roughly how large it is, to plan batches."""


@dataclass(frozen=True)
class AudioFile(Source):
    """A file, or its part from `start` to `end` seconds."""

    path: Path
    start: float = 0.0
    end: float | None = None

    def __str__(self) -> str:
        return f"{self.path}@{self.start:g}-{self.end or ''}" if self.start or self.end else str(self.path)

    def blocks(self) -> Iterator[Block]:
        return decode(self.path, self.start, self.end)

    def fingerprint(self) -> bytes:
        version = version_of(self.path)
        if self.start or self.end:
            return _shared_hash(self.path, version) + f"{self.start}-{self.end};".encode()
        return _hash(self.path)

    def stored_bytes(self) -> int:
        if self.end is not None:
            return int(32_000 * (self.end - self.start))
        try:
            return self.path.stat().st_size
        except (OSError, ValueError):
            return 0  # Decoding will name the cause.


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@lru_cache(maxsize=4096)
def _shared_hash(path: Path, version: object) -> bytes:
    """Hashing a long recording again for each of its parts would take quadratic time."""
    return _hash(path)


@dataclass(frozen=True, eq=False)
class Samples(Source):
    """Integer or float audio in memory: (samples,), (samples, channels) or (channels, samples)."""

    values: NDArray
    rate: int
    label: str = "the array"

    def __str__(self) -> str:
        return self.label

    def blocks(self) -> Iterator[Block]:
        values = self.values[:, None] if self.values.ndim == 1 else self.values
        if values.ndim != 2 or values.dtype.kind not in "iuf":
            raise UnusableAudio(
                self.label, f"{values.dtype} of shape {values.shape} is not audio; give real numbers on one or two axes"
            )
        values = values.T if len(values) < values.shape[1] else values
        bits, step = 8 * values.itemsize - 1, block_length(values.shape[1])
        zero, full = {"f": (0, 1), "i": (0, 2.0**bits), "u": (2.0**bits, 2.0**bits)}[values.dtype.kind]
        for start in range(0, len(values) if values.size else 0, step):
            with np.errstate(over="ignore", invalid="ignore"):  # What overflows is refused as infinite.
                block = ((values[start : start + step].astype(np.float64) - zero) / full).astype(np.float32)
            yield block, self.rate

    def fingerprint(self) -> bytes:
        return hashlib.sha256(
            f"{self.rate}{self.values.dtype}{self.values.shape}".encode() + self.values.tobytes()
        ).digest()

    def stored_bytes(self) -> int:
        return self.values.size
