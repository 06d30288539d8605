"""Blocks of any rate and channels to one checked mono waveform."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from torchvq.audio.blocks import Gap, check_format
from torchvq.audio.mixing import Mixer, pick_channel
from torchvq.audio.sources import Source
from torchvq.core.errors import DigitalSilence, UnusableAudio

# One value held for this long is digital silence. Clipped peaks are shorter.
FLAT_SECONDS = 0.02
# Every so many samples tell recordings apart as well as all of them, in less time. Galleries store such digests.
DIGEST_STEP = 5
DIGEST_BYTES = 8
SMALLEST_PEAK = 1e-30


class Sound(NamedTuple):
    samples: NDArray  # Mono float32, with zero mean and a peak of 1.
    digest: int  # Of the decoded audio, so it is the same for any lossless copy.
    source_rate: int


class Resampler:
    """Mono float32 blocks to `rate`, from whatever rate the first has."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._stream: soxr.ResampleStream | None = None

    def push(self, mono: NDArray, source_rate: int) -> NDArray:
        if source_rate == self._rate:
            return mono
        self._stream = self._stream or soxr.ResampleStream(source_rate, self._rate, 1)
        return self._stream.resample_chunk(mono)

    def finish(self) -> NDArray:
        nothing = np.zeros(0, np.float32)
        return self._stream.resample_chunk(nothing, last=True) if self._stream else nothing


def stream(
    source: Source, rate: int, channel: int | None = None, observe: Callable[[NDArray, int], None] | None = None
) -> Iterator[NDArray]:
    """Mono float32 blocks at `rate`, with no DC offset. `channel` counts from 1; by default all are mixed.

    `observe` sees the plain mix of each decoded block, and its rate, before resampling.
    """
    mixer = Mixer()
    resampler = Resampler(rate)
    seen = 0
    varies = False
    for block, source_rate in source.blocks():
        seen += len(block)
        check_format(str(source), source_rate, block.shape[1], seen)
        if isinstance(block, Gap):
            yield resampler.push(np.zeros(len(block), np.float32), source_rate)
            continue
        plain, balanced = mixer.mix(pick_channel(str(source), block, channel), source_rate)
        if observe:
            observe(plain, source_rate)
        mono = _without_offset(balanced, source_rate)
        varies = varies or bool(mono.any())
        yield resampler.push(mono, source_rate)
    if not seen:
        raise UnusableAudio(str(source), "holds no samples; record it again")
    if not varies:
        raise _silence_error(source)
    if len(rest := resampler.finish()):
        yield rest


def _silence_error(source: Source) -> UnusableAudio:
    if others := source.other_tracks():
        cause = f"this sound track is silent, but it has {others + 1}; choose another with --track or data.track"
        return UnusableAudio(str(source), cause)
    return DigitalSilence(str(source), "is digital silence; check the microphone and channel")


def load(source: Source, rate: int, channel: int | None = None) -> Sound:
    digest = hashlib.sha256()
    source_rate = rate
    seen = 0

    def observe(mono: NDArray, block_rate: int) -> None:
        nonlocal source_rate, seen
        digest.update(mono[-seen % DIGEST_STEP :: DIGEST_STEP].tobytes())
        source_rate = block_rate
        seen += len(mono)

    # Silent blocks are held as views of one zero, since a tiny file can unpack to hours of them.
    blocks = stream(source, rate, channel, observe)
    samples = np.concatenate([b if b.any() else np.broadcast_to(np.float32(0), b.shape) for b in blocks])
    samples /= max(samples.max(initial=0), -samples.min(initial=0), SMALLEST_PEAK)
    return Sound(samples, int.from_bytes(digest.digest()[:DIGEST_BYTES], signed=True), source_rate)


def flat_runs(mono: NDArray, rate: int) -> list[list[int]]:
    """The start and end of each stretch of digital silence, at whatever level."""
    changes = np.concatenate([[True], mono[1:] != mono[:-1], [True]])
    runs = np.flatnonzero(changes[1:] != changes[:-1]).reshape(-1, 2) + np.array([0, 1])
    return runs[runs[:, 1] - runs[:, 0] >= min(FLAT_SECONDS * rate, len(mono))].tolist()


def _without_offset(mono: NDArray, rate: int) -> NDArray:
    """Digital silence becomes zero and the rest loses its own mean, as the two may sit at different levels."""
    flat = flat_runs(mono, rate)
    flat_total = sum(float(mono[start]) * (end - start) for start, end in flat)
    flat_count = sum(end - start for start, end in flat)
    offset = (float(mono.sum(dtype=np.float64)) - flat_total) / max(1, len(mono) - flat_count)
    centred = mono - np.float32(offset)
    for start, end in flat:
        centred[start:end] = 0
    return centred
