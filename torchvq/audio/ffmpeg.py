"""Compressed audio and video, through PyAV. It is slow to import, so this module is loaded on first use."""

import io
import itertools
from collections.abc import Iterator

import av

from torchvq.audio.blocks import Block, block_length, check_format
from torchvq.core.errors import UnusableAudio

# These state their duration. For the others FFmpeg estimates it, and may be far off.
_STATE_DURATION = {"ape", "flac", "matroska", "mov", "nistsphere", "tta", "wv"}


class _Contents(io.FileIO):
    """An open file without its name, so that FFmpeg goes by content alone."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # A damaged file asks for impossible places, and PyAV would print the exception.
            return -1


def read_blocks(label: str, descriptor: int, ignore_length: bool) -> Iterator[Block]:
    """The first sound track, in the rate and channels that it starts with."""
    # With no protocols, a playlist cannot open other files or URLs.
    options = {"protocol_whitelist": "none", "ignore_length": str(int(ignore_length))}
    try:
        with (
            _Contents(descriptor, closefd=False) as file,
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            layout, rate, seen = None, 0, 0
            for _, frames in itertools.groupby(_frames(label, container), _format_of):
                first = next(frames)
                layout, rate = layout or first.layout, rate or first.sample_rate
                channels = layout.nb_channels
                check_format(label, first.sample_rate, first.layout.nb_channels, 0)
                converter = av.AudioResampler("flt", layout, rate, frame_size=block_length(channels))
                for frame in itertools.chain([first], frames, [None]):
                    for part in converter.resample(frame):
                        check_format(label, rate, channels, seen := seen + part.samples)
                        yield part.to_ndarray().reshape(-1, channels), rate
    except UnusableAudio:
        raise
    except (av.FFmpegError, ValueError):
        cause = "is not audio in a known format, or is damaged; save it again as WAV or FLAC"
        raise UnusableAudio(label, cause) from None


def _format_of(frame: av.AudioFrame) -> tuple[int, str, str]:
    """It changes within a file where recordings were joined end to end."""
    return frame.sample_rate, frame.layout.name, frame.format.name


def _frames(label: str, container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    if not container.streams.audio:
        raise UnusableAudio(label, "has no sound track; give a file with sound")
    track, reached, decoded, bad = container.streams.audio[0], 0.0, 0.0, 0
    if track.codec_context is None:
        raise ValueError("no decoder")
    name = container.format.name.split(",")[0]
    # An MP3 has a start time only where its encoder wrote a header, which then has the length too.
    stated = name in _STATE_DURATION or (name == "mp3" and track.start_time)
    promised = (container.duration or 0) / av.time_base if stated else 0
    if track.sample_rate:
        check_format(label, track.sample_rate, track.channels, promised * track.sample_rate)
    # All tracks count towards the duration, as a video may outlast its sound.
    for count, packet in enumerate(container.demux()):
        if promised and packet.pts is not None and (unit := packet.time_base):
            reached = max(reached, (packet.pts + (packet.duration or 0)) * unit.numerator / unit.denominator)
        if packet.stream is track:
            try:
                for frame in packet.decode():
                    decoded += frame.samples / max(1, frame.sample_rate)
                    yield frame
            except av.FFmpegError:
                # Stray tags and a last, half-written frame are ordinary. More than a few are damage.
                if (bad := bad + 1) > 2 + count // 100:
                    raise
    if (reached := max(reached, decoded)) < 0.99 * promised - 0.25:
        cause = f"is cut short: it holds {reached:.1f} of the {promised:.1f} s in its header; copy it again"
        raise UnusableAudio(label, cause)
