"""An open file to blocks of samples, by its content: libsndfile for plain formats, else FFmpeg."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import soundfile

from torchvq.audio import headers
from torchvq.audio.blocks import Block, Span, block_length, check_format, check_start, check_track
from torchvq.audio.headers import Kind
from torchvq.audio.window import Window
from torchvq.core.errors import UnusableAudio

# libsndfile's length of a file that states none.
UNKNOWN_LENGTH = 1 << 62


class _Stopped(Exception):
    """libsndfile cannot go on to the end that it expects."""


class _Sequential(soundfile.SoundFile):
    """soundfile seeks after every read of a seekable file, which can land in another part of a joined one."""

    def seekable(self) -> bool:
        return False


class Opened(NamedTuple):
    """An open audio file, and the sound track to read."""

    label: str
    file: io.RawIOBase
    kind: Kind
    track: int | None

    @staticmethod
    def of(label: str, file: io.RawIOBase, track: int | None) -> Opened:
        """The suffix of `label` counts only for the telephone formats that have no header."""
        if tag_bytes := headers.leading_tag_bytes(file):
            file = Window(file, tag_bytes)
        return Opened(label, file, headers.inspect(label, file), track)


def decode(opened: Opened) -> Iterator[Block]:
    delivered = 0
    rate = None
    if opened.kind in (Kind.PLAIN, Kind.FLAC, Kind.OGG) and (sound := _open_plain(opened)) is not None:
        with sound, suppress(_Stopped):
            for block, rate in _plain_blocks(sound, range(sound.frames)):
                yield block, rate
                delivered += len(block)
            if opened.kind is Kind.PLAIN or headers.is_read_through(opened.file):
                return
    # FFmpeg also takes over where libsndfile gives up, as in files that were joined or split without decoding.
    from torchvq.audio import ffmpeg

    raw = headers.raw_format(opened.label) if opened.kind is Kind.HEADERLESS else None
    reading = ffmpeg.Reading(opened.label, opened.track, raw, opened.kind is Kind.UNFINISHED, rate)
    yield from _after(ffmpeg.read_blocks(opened.file, reading), delivered)


def count_tracks(opened: Opened) -> int:
    if opened.kind is not Kind.OTHER:
        return 1
    from torchvq.audio import ffmpeg

    return ffmpeg.count_tracks(opened.label, opened.file)


def _after(blocks: Iterator[Block], samples: int) -> Iterator[Block]:
    for block, rate in blocks:
        if len(block) > samples:
            yield block[samples:], rate
        samples = max(0, samples - len(block))


def open_seekable(opened: Opened) -> soundfile.SoundFile | None:
    """The file, if its stated length is true and any of its samples can be reached at once."""
    if opened.kind not in (Kind.PLAIN, Kind.FLAC) or (sound := _open_plain(opened)) is None:
        return None
    if opened.kind is Kind.PLAIN:
        return sound
    # FLAC that was split or joined without decoding keeps the length and sample numbers of another file.
    with suppress(soundfile.LibsndfileError):
        sound.seek(sound.frames - 1)
        if headers.is_read_through(opened.file):
            sound.seek(0)
            return sound
    sound.close()
    return None


def read_span(label: str, sound: soundfile.SoundFile, span: Span) -> Iterator[Block]:
    check_start(label, span.start, sound.frames / sound.samplerate)
    wanted = span.in_samples(sound.samplerate)
    try:
        yield from _plain_blocks(sound, range(wanted.start, min(wanted.stop, sound.frames)))
    except _Stopped:
        raise UnusableAudio(label, "is damaged within these times; copy it again") from None


def _open_plain(opened: Opened) -> soundfile.SoundFile | None:
    file = opened.file
    file.seek(0)
    try:
        sound = _Sequential(file.fileno() if isinstance(file, io.FileIO) else file, closefd=False)
    except soundfile.LibsndfileError:
        return None
    if not (
        0 < sound.frames < UNKNOWN_LENGTH and soundfile.SoundFile.seekable(sound)
    ):  # A pipe leaves the length at zero or unknown.
        sound.close()
        return None
    check_format(opened.label, sound.samplerate, sound.channels, sound.frames)
    check_track(opened.label, opened.track, 1)
    return sound


def _plain_blocks(sound: soundfile.SoundFile, wanted: range) -> Iterator[Block]:
    step = block_length(sound.channels)
    try:
        if wanted.start != sound.tell():
            sound.seek(wanted.start)
        for start in wanted[::step]:
            length = min(step, wanted.stop - start)
            block = sound.read(length, "float32", always_2d=True)
            if len(block) < length:
                raise _Stopped
            yield block, sound.samplerate
    except soundfile.LibsndfileError:
        raise _Stopped from None
