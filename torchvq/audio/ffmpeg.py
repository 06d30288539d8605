"""Compressed audio and video, through PyAV. It is slow to import, so this module is loaded on first use."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av

from torchvq.audio.blocks import Block, block_length, check_format, check_track, gap_blocks
from torchvq.audio.headers import RawFormat
from torchvq.core.errors import UnusableAudio

# These state their duration. For the others FFmpeg estimates it, and may be far off.
STATE_DURATION = {"ape", "flac", "matroska", "mov", "nistsphere", "tta", "wv"}
# A file may fall short of its stated duration by this share, and then by these seconds.
SHORTFALL_SHARE = 0.01
SHORTFALL_SECONDS = 0.25
# Timestamps jitter by less. More is a late start or a dropout.
SHORTEST_GAP_SECONDS = 0.1
# A longer jump is a new clock, as in a file that was joined from several.
LONGEST_GAP_SECONDS = 3600
# Broadcast formats change their clocks often, and bare streams have none.
LONGEST_GAP_BY_FORMAT = {"mpeg": 10, "mpegts": 10, "aac": 0, "mp3": 0, "wv": 0}
# Telephone codecs mark silence with packets no larger, which FFmpeg does not decode.
SILENCE_PACKET_BYTES = 8
# A live stream's format is told from its first few packets.
LIVE_OPTIONS = {"probesize": "4096", "analyzeduration": "100000"}


class Reading(NamedTuple):
    """How to read one file."""

    label: str
    track: int | None = None  # From 1.
    raw: RawFormat | None = None
    ignore_length: bool = False
    rate: int | None = None  # By default, the one that the track starts with.
    live: bool = False  # It cannot seek, each frame is passed on at once, and it may stop anywhere.


class _Pipe:
    """An open file without its name, so that FFmpeg goes by content alone."""

    def __init__(self, file: Any) -> None:
        self.read = file.read


class _Contents(_Pipe):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        file.seek(0)
        self.tell = file.tell
        self._seek = file.seek

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return self._seek(offset, whence)
        except OSError:  # A damaged file asks for impossible places, and PyAV would print the exception.
            return -1


@contextmanager
def _opened(file: Any, reading: Reading) -> Iterator[av.container.InputContainer]:
    # With no protocols, a playlist cannot open other files or URLs.
    options = {"protocol_whitelist": "none", "ignore_length": str(int(reading.ignore_length))}
    options |= LIVE_OPTIONS if reading.live else {}
    options |= {"sample_rate": str(reading.raw.rate)} if reading.raw else {}
    contents = _Pipe(file) if reading.live else _Contents(file)
    demuxer = reading.raw.demuxer if reading.raw else None
    try:
        with av.open(contents, "r", demuxer, options, metadata_errors="replace") as container:
            yield container
    except UnusableAudio:
        raise
    except (av.FFmpegError, ValueError):
        remedy = "for raw samples, give their rate" if reading.live else "save it again as WAV or FLAC"
        raise UnusableAudio(reading.label, f"is not audio in a known format, or is damaged; {remedy}") from None


def count_tracks(label: str, file: Any) -> int:
    with _opened(file, Reading(label)) as container:
        return len(container.streams.audio)


def read_blocks(file: Any, reading: Reading) -> Iterator[Block]:
    """One sound track, in the channels that it starts with, and at the times that a player shows."""
    with _opened(file, reading) as container:
        track = _chosen_track(container, reading)
        clock = _Clock(container)
        converter = None
        for frame in _frames(container, track, reading):
            converter = converter or _Converter(frame, reading)
            if gap := clock.gap_before(frame):
                yield from converter.silence(gap)
            yield from converter.convert(frame)
        if converter:
            yield from converter.flush()


def _chosen_track(container: av.container.InputContainer, reading: Reading) -> av.AudioStream:
    tracks = container.streams.audio
    check_track(reading.label, reading.track, len(tracks))
    if reading.track is None and len(tracks) > 1:
        note = "%s: has %d sound tracks, and the first is used; choose another with --track or data.track"
        logging.getLogger(__name__).warning(note, reading.label, len(tracks))
    track = tracks[(reading.track or 1) - 1]
    if track.codec_context is None:
        raise ValueError("no decoder")
    return track


def _format_name(container: av.container.InputContainer) -> str:
    return container.format.name.split(",")[0]


class _Clock:
    """Compares the audio so far with the timestamps. Time starts with the first track, which may be the picture."""

    def __init__(self, container: av.container.InputContainer) -> None:
        self._longest_gap = LONGEST_GAP_BY_FORMAT.get(_format_name(container), LONGEST_GAP_SECONDS)
        self._expected = (container.start_time or 0) / av.time_base
        self._may_start_late = len(container.streams) > 1

    def gap_before(self, frame: av.AudioFrame) -> float:
        """The seconds of silence that a player would put before `frame`."""
        ahead = 0.0 if frame.pts is None or not frame.time_base else frame.time - self._expected
        longest = LONGEST_GAP_SECONDS if self._may_start_late else self._longest_gap
        self._may_start_late = False
        self._expected += frame.samples / max(1, frame.sample_rate)
        if abs(ahead) < SHORTEST_GAP_SECONDS:
            return 0.0
        self._expected += ahead
        return ahead if 0 < ahead <= longest else 0.0


class _Converter:
    """Frames to blocks in the first frame's format, which changes where recordings were joined end to end."""

    def __init__(self, first: av.AudioFrame, reading: Reading) -> None:
        self._reading = reading
        self._layout = first.layout
        self._channels = first.layout.nb_channels
        self._rate = reading.rate or first.sample_rate
        self._resampler: av.AudioResampler | None = None
        self._format: tuple[int, str, str] | None = None
        self._samples = 0

    def convert(self, frame: av.AudioFrame) -> Iterator[Block]:
        frame_format = frame.sample_rate, frame.layout.name, frame.format.name
        if frame_format != self._format:
            yield from self.flush()
            check_format(self._reading.label, frame.sample_rate, frame.layout.nb_channels)
            length = None if self._reading.live else block_length(self._channels)
            self._resampler = av.AudioResampler("flt", self._layout, self._rate, frame_size=length)
            self._format = frame_format
        yield from self._resampled(frame)

    def silence(self, seconds: float) -> Iterator[Block]:
        yield from self.flush()
        samples = round(seconds * self._rate)
        self._count(samples)
        yield from gap_blocks(samples, self._channels, self._rate)

    def flush(self) -> Iterator[Block]:
        yield from self._resampled(None)
        self._resampler = None
        self._format = None

    def _resampled(self, frame: av.AudioFrame | None) -> Iterator[Block]:
        for part in self._resampler.resample(frame) if self._resampler else ():
            self._count(part.samples)
            yield part.to_ndarray().reshape(-1, self._channels), self._rate

    def _count(self, samples: int) -> None:
        self._samples += 0 if self._reading.live else samples
        check_format(self._reading.label, self._rate, self._channels, self._samples)


def _stated_seconds(container: av.container.InputContainer, track: av.AudioStream) -> float:
    name = _format_name(container)
    # An MP3 has a start time only where its encoder wrote a header, which then has the length too.
    stated = name in STATE_DURATION or (name == "mp3" and track.start_time)
    return (container.duration or 0) / av.time_base if stated else 0.0


def _frames(container: av.container.InputContainer, track: av.AudioStream, reading: Reading) -> Iterator[av.AudioFrame]:
    """All that can be decoded. A file that is mostly undecodable, or stops in mid-stream, is then refused."""
    promised = 0.0 if reading.live else _stated_seconds(container, track)
    if track.sample_rate:
        check_format(reading.label, track.sample_rate, track.channels, promised * track.sample_rate)
    reached = 0.0
    decoded = 0.0
    sound_bytes = 0
    broken_bytes = 0
    ends_broken = False
    # All tracks count towards the duration, as a video may outlast its sound.
    for packet in container.demux():
        if promised and packet.pts is not None and (unit := packet.time_base):
            reached = max(reached, (packet.pts + (packet.duration or 0)) * unit.numerator / unit.denominator)
        if packet.stream is not track:
            continue
        try:
            frames = packet.decode()
        except av.FFmpegError:
            broken_bytes += packet.size if packet.size > SILENCE_PACKET_BYTES else 0
            ends_broken = True
            continue
        sound_bytes += packet.size
        ends_broken = ends_broken and not frames
        for frame in frames:
            decoded += frame.samples / max(1, frame.sample_rate)
            yield frame
    if broken_bytes > sound_bytes:
        raise ValueError("mostly undecodable")
    # A piece of a FLAC file keeps the length of the whole, but ends with a whole frame.
    is_piece = _format_name(container) == "flac" and decoded and not ends_broken
    held = max(reached, decoded)
    if held < (1 - SHORTFALL_SHARE) * promised - SHORTFALL_SECONDS and not is_piece:
        cause = f"is cut short: it holds {held:.1f} of the {promised:.1f} s in its header; copy it again"
        raise UnusableAudio(reading.label, cause)
