"""What a file's header promises, against what the file holds.

Decoders hide the difference: they read a truncated file without complaint, and stop early in one whose
recorder never came back to fill in the size.
"""

import os
import re
from enum import Enum, auto
from typing import BinaryIO, Literal, NamedTuple

from torchvq.core.errors import UnusableAudio


class Kind(Enum):
    PLAIN = auto()  # A format for libsndfile.
    UNFINISHED = auto()  # Its samples run to the end of the file, whatever size it states.
    OTHER = auto()


class _Chunks(NamedTuple):
    """How a format lays out its chunks, in bytes."""

    first: int
    name: int
    size: int
    order: Literal["little", "big"]
    alignment: int
    counted: int = 0  # The part of a chunk's own header that its size includes.


_CHUNKED = {
    rb"(RIFF|RF64|BW64)....WAVE": _Chunks(12, 4, 4, "little", 2),
    rb"RIFX....WAVE|FORM....AIF": _Chunks(12, 4, 4, "big", 2),
    rb"riff\x2e\x91": _Chunks(40, 16, 8, "little", 8, counted=24),
    rb"caff": _Chunks(8, 4, 8, "big", 1),
}
_MPEG_IN_WAV = (0x50, 0x55)
# Writers that cannot seek back state a size close to one of these.
_PLACEHOLDERS = (0x7F000000, 1 << 31, 1 << 32, 1 << 63, 1 << 64)
# Some writers count the header as samples, or append a small tag.
_SLACK = 128


def inspect(label: str, file: BinaryIO) -> Kind:
    """How to read `file`. One that is cut short is refused."""
    head, size = file.read(1024), os.fstat(file.fileno()).st_size
    if not head:
        raise UnusableAudio(label, "the file is empty; record or copy it again")
    if head.startswith(b"fLaC"):
        return Kind.PLAIN
    if head.startswith(b"OggS"):  # libsndfile stops after the first of several streams, which differ in serial number.
        file.seek(max(0, size - (1 << 16)))
        return Kind.PLAIN if file.read().rpartition(b"OggS")[2][10:14] == head[14:18] else Kind.OTHER
    if b"ulaw,embedded-shorten" in head:
        raise UnusableAudio(label, "is mu-law SPHERE compressed with shorten; convert it with sph2pipe")
    if not (found := _find_samples(file, head)):
        return Kind.OTHER
    start, promised, kind = found
    held = max(0, size - start)
    if promised > held + _SLACK:
        if all(abs(promised - placeholder) > 1 << 16 for placeholder in _PLACEHOLDERS):
            cause = f"is cut short: it holds {held:,} of the {promised:,} bytes of audio in its header; copy it again"
            raise UnusableAudio(label, cause)
        return Kind.UNFINISHED
    if head[8:12] == b"WAVE" and held > promised + _SLACK and not _metadata_at(file, start + promised, size):
        return Kind.UNFINISHED
    return kind


def _find_samples(file: BinaryIO, head: bytes) -> tuple[int, int, Kind] | None:
    """Where the samples start, and how many bytes of them the header states."""
    if head.startswith(b".snd"):
        return int.from_bytes(head[4:8]), int.from_bytes(head[8:12]), Kind.PLAIN
    if (sphere := re.match(rb"NIST_1A\s+(\d{1,9})", head)) and b"embedded" not in head:
        field = dict(re.findall(rb"(\w+) -i (\d{1,18})", head)).get
        count, channels, width = (
            int(field(name, 1)) for name in (b"sample_count", b"channel_count", b"sample_n_bytes")
        )
        return int(sphere[1]), count * channels * width, Kind.PLAIN
    layout = next((layout for magic, layout in _CHUNKED.items() if re.match(magic, head, re.DOTALL)), None)
    if layout is None:
        return None
    # libsndfile writes to the terminal about damaged MPEG and Apple Lossless streams, so those are left to FFmpeg.
    at, kind = layout.first, Kind.OTHER if head.startswith(b"caff") else Kind.PLAIN
    for _ in range(1000):
        file.seek(min(at, 1 << 40))
        chunk = file.read(layout.name + layout.size + 2)
        at += layout.name + layout.size
        length = max(0, int.from_bytes(chunk[layout.name :][: layout.size], layout.order) - layout.counted)
        if not chunk:
            break
        if chunk.startswith((b"data", b"SSND")):
            return at, int.from_bytes(head[28:36], "little") if head[12:16] == b"ds64" else length, kind
        if chunk.startswith(b"fmt ") and int.from_bytes(chunk[-2:], layout.order) in _MPEG_IN_WAV:
            kind = Kind.OTHER
        at += length + -length % layout.alignment
    return None


def _metadata_at(file: BinaryIO, at: int, size: int) -> bool:
    """Whether a chunk or a tag starts here, rather than more samples."""
    file.seek(at)
    following = file.read(12).removeprefix(b"\0")  # Chunks of odd length are padded.
    chunk = re.match(rb"[\w ]{4}", following) and int.from_bytes(following[4:8], "little") <= size - at
    return bool(chunk) or following.startswith((b"ID3", b"APETAGEX"))
