"""Audio that is still arriving: from a pipe, or pushed in chunks. It may be silent, and may go on for ever."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from torchvq.audio import headers
from torchvq.audio.blocks import Block, check_format, check_track
from torchvq.audio.mixing import Mixer, pick_channel
from torchvq.audio.sources import as_float, by_channel
from torchvq.audio.waveform import Resampler, flat_runs
from torchvq.audio.window import Window
from torchvq.core.errors import UnusableAudio

# Chunks are cut again to this length, so that their own sizes decide nothing.
STEP_SECONDS = 0.1
# The DC offset is the mean over about this long.
OFFSET_SECONDS = 5.0
RAW_SAMPLE = np.dtype("<i2")
# WAV's sample types, by libsndfile's names. FFmpeg reads the others, but first waits for seconds of them.
WAV_SAMPLES = {"PCM_U8": "u1", "PCM_16": "<i2", "PCM_32": "<i4", "FLOAT": "<f4", "DOUBLE": "<f8"}
SIGNATURE_BYTES = 12
LONGEST_WAV_HEADER = 1 << 16


class _Layout(NamedTuple):
    """Of uncompressed samples in a stream."""

    start: int
    sample: np.dtype
    channels: int
    rate: int


class Conditioner:
    """Blocks of one rate and any length to mono float32 at `rate`, with no DC offset."""

    def __init__(self, label: str, rate: int, channel: int | None = None) -> None:
        self._label = label
        self._channel = channel
        self._mixer = Mixer()
        self._resampler = Resampler(rate)
        self._waiting: Block | None = None  # Less than a step.
        self._offset = 0.0
        self._offset_seconds = 0.0

    def push(self, block: NDArray, rate: int) -> NDArray:
        """All whole steps so far, which may be none."""
        if not block.size:
            return np.zeros(0, np.float32)
        check_format(self._label, rate, block.shape[1])
        if self._waiting:
            waiting, waiting_rate = self._waiting
            if (waiting.shape[1], waiting_rate) != (block.shape[1], rate):
                raise UnusableAudio(self._label, "changes its rate or channels; keep those of its first chunk")
            block = np.concatenate([waiting, block])
        step = round(STEP_SECONDS * rate)
        whole = len(block) - len(block) % step
        self._waiting = np.array(block[whole:]), rate
        steps = [self._condition(np.asarray(block[start : start + step]), rate) for start in range(0, whole, step)]
        return np.concatenate([np.zeros(0, np.float32), *steps])

    def finish(self) -> NDArray:
        """What is left when the stream ends."""
        last = [self._condition(*self._waiting)] if self._waiting and len(self._waiting[0]) else []
        self._waiting = None
        return np.concatenate([*last, self._resampler.finish()])

    def _condition(self, step: NDArray, rate: int) -> NDArray:
        _, mono = self._mixer.mix(pick_channel(self._label, step, self._channel), rate)
        varies = np.ones(len(mono), bool)
        for start, end in flat_runs(mono, rate):
            varies[start:end] = False
        if seconds := np.count_nonzero(varies) / rate:
            self._offset_seconds = min(self._offset_seconds + seconds, OFFSET_SECONDS)
            self._offset += (float(mono[varies].mean(dtype=np.float64)) - self._offset) * seconds / self._offset_seconds
        return self._resampler.push((mono - np.float32(self._offset)) * varies, rate)


def conditioned(label: str, blocks: Iterable[Block], rate: int, channel: int | None = None) -> Iterator[NDArray]:
    conditioner = Conditioner(label, rate, channel)
    for block, source_rate in blocks:
        if len(mono := conditioner.push(block, source_rate)):
            yield mono
    if len(rest := conditioner.finish()):
        yield rest


class ChunkReader:
    """The chunks of one stream to float32 (samples, channels). Bytes may stop in the middle of a sample."""

    def __init__(self, label: str, sample: np.dtype = RAW_SAMPLE, channels: int = 1) -> None:
        self._label = label
        self._sample = sample
        self._channels = channels
        self._array_channels = 0
        self._channels_first: bool | None = None
        self._odd_bytes = b""

    def of_bytes(self, chunk: bytes) -> NDArray:
        contents = self._odd_bytes + chunk
        whole = len(contents) - len(contents) % (self._sample.itemsize * self._channels)
        self._odd_bytes = contents[whole:]
        return as_float(np.frombuffer(contents[:whole], self._sample).reshape(-1, self._channels))

    def of_array(self, chunk: NDArray) -> NDArray:
        """Of two axes, the shorter holds the channels, unless only the other has as many as the chunks before."""
        values = by_channel(self._label, chunk)
        if chunk.ndim == 2 and chunk.size:
            channels = self._array_channels if self._array_channels in chunk.shape else min(chunk.shape)
            if self._channels_first is None or chunk.shape[0] != chunk.shape[1]:
                self._channels_first = chunk.shape[1] != channels
            self._array_channels = channels
            values = values.T if self._channels_first else values
        return as_float(values)


class _Chunks:
    """Chunks of bytes as a file that cannot seek. A read gives what has come, and waits only if that is nothing."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks: Iterator[bytes] = filter(None, chunks)
        self._rest = memoryview(b"")
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._error:
            raise self._error

    def read(self, size: int, /) -> bytes:
        try:
            available = self._rest or memoryview(next(self._chunks, b""))
        except BaseException as error:  # PyAV would swallow Ctrl-C, so it waits for the end of the block.
            self._error = error
            self._chunks = iter(())
            return b""
        self._rest = available[size:]
        return bytes(available[:size])


def decode_stream(label: str, chunks: Iterable[bytes], rate: int | None, track: int | None) -> Iterator[Block]:
    """A stream with a header, or else raw 16-bit mono samples at `rate`."""
    chunks = iter(chunks)
    head = _read_head(chunks)
    if not head:
        return
    wav = _plain_wav(head)
    if wav is None and (rate is None or headers.SIGNATURE.match(head)):
        from torchvq.audio import ffmpeg

        reading = ffmpeg.Reading(label, track, ignore_length=True, live=True)
        with _Chunks(itertools.chain([head], chunks)) as pipe:
            yield from ffmpeg.read_blocks(pipe, reading)
        return
    check_track(label, track, 1)
    layout = wav or _Layout(0, RAW_SAMPLE, 1, rate or 0)
    reader = ChunkReader(label, layout.sample, layout.channels)
    for chunk in itertools.chain([head[layout.start :]], chunks):
        yield reader.of_bytes(chunk), layout.rate


def _read_head(chunks: Iterator[bytes]) -> bytes:
    """Enough to tell the format, and all of a WAV header."""
    head = b""
    for chunk in chunks:
        head += chunk
        awaits_samples = head.startswith(b"RIFF") and not _samples_start(head) and len(head) < LONGEST_WAV_HEADER
        if len(head) >= SIGNATURE_BYTES and not awaits_samples:
            break
    return head


def _samples_start(head: bytes) -> int | None:
    samples = headers.find_samples(io.BytesIO(head), head)
    return samples.start if samples and samples.start < len(head) and samples.kind is headers.Kind.PLAIN else None


def _plain_wav(head: bytes) -> _Layout | None:
    if head.startswith(b"RIFF") and (start := _samples_start(head)):
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(Window(io.BytesIO(head))) as sound:
            if sound.subtype in WAV_SAMPLES:
                return _Layout(start, np.dtype(WAV_SAMPLES[sound.subtype]), sound.channels, sound.samplerate)
    return None
