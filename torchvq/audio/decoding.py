"""Files to blocks of samples, by content and never by extension: libsndfile first, then FFmpeg."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import soundfile
from numpy.typing import NDArray

from torchvq import limits
from torchvq.errors import UnusableAudio

# Float32 (samples, channels), and their rate.
Block = tuple[NDArray, int]
BLOCK = 1 << 19


def decode(path: Path, start: float = 0.0, end: float | None = None) -> Iterator[Block]:
    try:
        if path.exists() and not path.is_file():
            raise UnusableAudio(str(path), "not a regular file; give an audio file")
        with path.open("rb", buffering=0) as file:
            if not path.stat().st_size:
                raise UnusableAudio(str(path), "the file is empty; record or copy it again")
            try:
                sound = soundfile.SoundFile(file.fileno(), closefd=False)
            except soundfile.LibsndfileError:
                sound = None
            # A recorder or a pipe leaves the length at zero or unknown; FFmpeg then reads to the end.
            if sound is not None and 0 < sound.frames < 1 << 62:
                with sound:
                    yield from _libsndfile_blocks(str(path), sound, start, end)
            else:
                file.seek(0)
                yield from _between(_ffmpeg_blocks(str(path), file), start, end)
    except OSError as error:
        raise UnusableAudio(
            str(path), f"cannot be read ({error.strerror}); check the path and its permissions"
        ) from None
    except soundfile.LibsndfileError as error:
        raise UnusableAudio(str(path), f"is damaged ({error.error_string.rstrip('.')}); copy it again") from None


def check_format(label: str, rate: int, channels: int, samples: int) -> None:
    if not limits.LOWEST_RATE <= rate <= limits.HIGHEST_RATE:
        allowed = f"{limits.LOWEST_RATE:,} to {limits.HIGHEST_RATE:,} Hz"
        raise UnusableAudio(label, f"its rate of {rate:,} Hz is outside {allowed}; resample it")
    if channels > limits.CHANNELS:
        raise UnusableAudio(label, f"has {channels} channels, over the limit of {limits.CHANNELS}; mix it down")
    if samples > limits.HOURS * 3600 * rate:
        raise UnusableAudio(label, f"is longer than the limit of {limits.HOURS} hours; split it")


def _libsndfile_blocks(label: str, sound: soundfile.SoundFile, start: float, end: float | None) -> Iterator[Block]:
    rate = sound.samplerate
    check_format(label, rate, sound.channels, sound.frames)
    first, last = (min(round(seconds * rate), sound.frames) for seconds in (start, end or sound.frames / rate))
    if first:
        sound.seek(first)
    for at in range(first, last, BLOCK):
        block = sound.read(min(BLOCK, last - at), "float32", always_2d=True)
        if not len(block):
            return
        yield block, rate


def _ffmpeg_blocks(label: str, file: BinaryIO) -> Iterator[Block]:
    import av

    try:
        # A file object and no protocols, so that a playlist cannot open other files or URLs.
        with av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="replace") as container:
            if not container.streams.audio:
                raise UnusableAudio(label, "has no sound track")
            resampler = None
            for frame in container.decode(audio=0):
                if resampler is None:
                    rate, channels = frame.sample_rate, len(frame.layout.channels)
                    check_format(label, rate, channels, 0)
                    resampler = av.AudioResampler("flt", frame.layout, rate, frame_size=BLOCK // 8)
                yield from ((part.to_ndarray().reshape(-1, channels), rate) for part in resampler.resample(frame))
            if resampler is not None:
                yield from ((part.to_ndarray().reshape(-1, channels), rate) for part in resampler.resample(None))
    except UnusableAudio:
        raise
    except (av.FFmpegError, ValueError):
        raise UnusableAudio(
            label, "is not audio in a known format, or is damaged; save it again as WAV or FLAC"
        ) from None


def _between(blocks: Iterator[Block], start: float, end: float | None) -> Iterator[Block]:
    at = 0
    for block, rate in blocks:
        part = block[max(0, round(start * rate) - at) : None if end is None else max(0, round(end * rate) - at)]
        at += len(block)
        if len(part):
            yield part, rate
        if end is not None and at >= end * rate:
            return
