"""What a file's header promises, against what the file holds.

Decoders hide the difference: they read a truncated file without complaint, and stop early in one whose
recorder never came back to fill in the size.
"""

import io
import math
import os
import re
from enum import Enum, auto
from typing import Literal, NamedTuple

from torchvq.core.errors import UnusableAudio

File = io.RawIOBase | io.BytesIO


class Kind(Enum):
    PLAIN = auto()  # A format for libsndfile.
    FLAC = auto()  # These two are as well, but it stops at the end of the first of several that were joined.
    OGG = auto()
    UNFINISHED = auto()  # Its samples run to the end of the file, whatever size it states.
    HEADERLESS = auto()
    OTHER = auto()


class RawFormat(NamedTuple):
    demuxer: str  # FFmpeg's.
    rate: int


# Telephone systems such as Asterisk state the format in the file's name alone.
HEADERLESS = {
    **dict.fromkeys((".ulaw", ".mulaw", ".ul", ".pcmu"), RawFormat("mulaw", 8000)),
    **dict.fromkeys((".alaw", ".al", ".pcma"), RawFormat("alaw", 8000)),
    **{f".sln{khz}": RawFormat("s16le", 1000 * khz) for khz in (12, 16, 24, 32, 48)},
    **dict.fromkeys((".sln", ".slin"), RawFormat("s16le", 8000)),
    ".g722": RawFormat("g722", 16_000),
    ".g729": RawFormat("g729", 8000),
    ".gsm": RawFormat("gsm", 8000),
}
# These say that there is no header, but not what the samples are.
UNSTATED = (".raw", ".pcm", ".vox")
# How the usual containers start, after which no name or option makes a file headerless.
SIGNATURE = re.compile(
    rb"RIF[FX]|RF64|BW64|riff|FORM|caff|\.snd|NIST_1A|fLaC|OggS|ID3[\2-\4]|#!AMR|\x1aE\xdf\xa3|....ftyp", re.DOTALL
)
HEAD_BYTES = 1024


class _Chunks(NamedTuple):
    """How a format lays out its chunks, in bytes."""

    first: int
    name: int
    size: int
    order: Literal["little", "big"]
    alignment: int
    counted: int = 0  # The part of a chunk's own header that its size includes.


class SampleData(NamedTuple):
    start: int
    stated_bytes: int
    kind: Kind = Kind.PLAIN


_CHUNKED = {
    rb"(RIFF|RF64|BW64)....WAVE": _Chunks(12, 4, 4, "little", 2),
    rb"RIFX....WAVE|FORM....AIF": _Chunks(12, 4, 4, "big", 2),
    rb"riff\x2e\x91": _Chunks(40, 16, 8, "little", 8, counted=24),
    rb"caff": _Chunks(8, 4, 8, "big", 1),
}
_MOST_CHUNKS = 1000
_FARTHEST_CHUNK = 1 << 40
_MPEG_IN_WAV = (0x50, 0x55)
# Writers that cannot seek back state a size close to one of these.
_PLACEHOLDERS = (0x7F000000, 1 << 31, 1 << 32, 1 << 63, 1 << 64)
_NEAR_PLACEHOLDER = 1 << 16
# Some writers count the header as samples, or append a small tag.
_SLACK = 128
_ID3 = re.compile(rb"ID3[\2-\4].(.)([\0-\x7f]{4})", re.DOTALL)
_TAGGED = re.compile(rb"RIF[FX]|RF64|BW64|FORM|fLaC|OggS|#!AMR")
_MOST_TAGS = 8
_LONGEST_PADDING = 4096
_ID3_HEADER_BYTES = 10
_ID3_HAS_FOOTER = 0x10


def raw_format(label: str) -> RawFormat | None:
    return HEADERLESS.get(_suffix(label))


def _suffix(label: str) -> str:
    return os.path.splitext(label)[1].lower()


def inspect(label: str, file: File) -> Kind:
    """How to read `file`. One that is cut short is refused."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if not head:
        raise UnusableAudio(label, "the file is empty; record or copy it again")
    if raw_format(label) and not SIGNATURE.match(head):
        return Kind.HEADERLESS
    if _suffix(label) in UNSTATED and not SIGNATURE.match(head):
        remedy = "convert it to WAV, as in ffmpeg -f s16le -ar 16000 -i FILE out.wav"
        raise UnusableAudio(label, f"is headerless audio, which states no rate or encoding; {remedy}")
    if head.startswith(b"fLaC"):
        return Kind.FLAC
    if head.startswith(b"OggS"):
        return Kind.OGG
    if b"ulaw,embedded-shorten" in head:
        raise UnusableAudio(label, "is mu-law SPHERE compressed with shorten; convert it with sph2pipe")
    if not (samples := find_samples(file, head)):
        return Kind.OTHER
    promised = samples.stated_bytes
    held = max(0, size - samples.start)
    if promised > held + _SLACK:
        if all(abs(promised - placeholder) > _NEAR_PLACEHOLDER for placeholder in _PLACEHOLDERS):
            cause = f"is cut short: it holds {held:,} of the {promised:,} bytes of audio in its header; copy it again"
            raise UnusableAudio(label, cause)
        return Kind.UNFINISHED
    if head[8:12] == b"WAVE" and held > promised + _SLACK and not _metadata_at(file, samples.start + promised, size):
        return Kind.UNFINISHED
    return samples.kind


def is_read_through(file: File) -> bool:
    position = file.tell()
    size = file.seek(0, os.SEEK_END)
    file.seek(position)
    return size - position <= _SLACK


def leading_tag_bytes(file: File) -> int:
    """The length of the ID3 tags (version 2), and their padding, in front of a file with a header of its own."""
    length = 0
    for _ in range(_MOST_TAGS):
        file.seek(length)
        if not (tag := _ID3.match(file.read(_ID3_HEADER_BYTES))):
            break
        length += _ID3_HEADER_BYTES * (2 if tag[1][0] & _ID3_HAS_FOOTER else 1)
        length += sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2])))  # Seven bits to a byte.
    if not length:
        return 0
    file.seek(length)
    following = file.read(_LONGEST_PADDING)
    unpadded = following.lstrip(b"\0")
    return length + len(following) - len(unpadded) if _TAGGED.match(unpadded) else 0


def find_samples(file: File, head: bytes) -> SampleData | None:
    """Where the samples start, and how many bytes of them the header states."""
    if head.startswith(b".snd"):
        return SampleData(int.from_bytes(head[4:8]), int.from_bytes(head[8:12]))
    if (sphere := re.match(rb"NIST_1A\s+(\d{1,9})", head)) and b"embedded" not in head:
        fields = dict(re.findall(rb"(\w+) -i (\d{1,18})", head))
        factors = (int(fields.get(name, 1)) for name in (b"sample_count", b"channel_count", b"sample_n_bytes"))
        return SampleData(int(sphere[1]), math.prod(factors))
    layout = next((layout for magic, layout in _CHUNKED.items() if re.match(magic, head, re.DOTALL)), None)
    return layout and _find_data_chunk(file, head, layout)


def _find_data_chunk(file: File, head: bytes, layout: _Chunks) -> SampleData | None:
    # libsndfile writes to the terminal about damaged MPEG and Apple Lossless streams, so those are left to FFmpeg.
    kind = Kind.OTHER if head.startswith(b"caff") else Kind.PLAIN
    at = layout.first
    for _ in range(_MOST_CHUNKS):
        file.seek(min(at, _FARTHEST_CHUNK))
        name = file.read(layout.name)
        length = max(0, int.from_bytes(file.read(layout.size), layout.order) - layout.counted)
        at += layout.name + layout.size
        if not name:
            break
        if name.startswith((b"data", b"SSND")):
            has_long_sizes = head[12:16] == b"ds64"  # RF64 keeps them in a first chunk.
            return SampleData(at, int.from_bytes(head[28:36], "little") if has_long_sizes else length, kind)
        if name.startswith(b"fmt ") and int.from_bytes(file.read(2), layout.order) in _MPEG_IN_WAV:
            kind = Kind.OTHER
        at += length + -length % layout.alignment
    return None


def _metadata_at(file: File, at: int, size: int) -> bool:
    """Whether a chunk or a tag starts here, rather than more samples."""
    file.seek(at)
    following = file.read(12).removeprefix(b"\0")  # Chunks of odd length are padded.
    chunk = re.match(rb"[\w ]{4}", following) and int.from_bytes(following[4:8], "little") <= size - at
    return bool(chunk) or following.startswith((b"ID3", b"APETAGEX"))
