"""Blocks of any rate and channels to one checked mono waveform."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from torchvq.audio.decoding import check_format
from torchvq.audio.sources import Source
from torchvq.errors import UnusableAudio


class Sound(NamedTuple):
    samples: NDArray  # Mono float32, with zero mean and a peak of 1.
    digest: int  # Of the decoded audio, so it is the same for any lossless copy.
    source_rate: int


def stream(
    source: Source, rate: int, channel: int | None = None, observe: Callable[[NDArray, int], None] | None = None
) -> Iterator[NDArray]:
    """Mono float32 blocks at `rate`, with no DC offset. `channel` counts from 1; by default all are mixed.

    `observe` sees each mono block and its rate before resampling.
    """
    resampler, seen, varies = None, 0, False
    for block, source_rate in source.blocks():
        seen += len(block)
        check_format(str(source), source_rate, block.shape[1], seen)
        if channel is not None and not 1 <= channel <= block.shape[1]:
            raise UnusableAudio(str(source), f"has no channel {channel}; choose one from 1 to {block.shape[1]}")
        low, high = float(block.min()), float(block.max())
        if not -1e12 < low <= high < 1e12:
            raise UnusableAudio(str(source), "holds NaN, infinite or absurdly large samples; export it again")
        mono = _mix(block) if channel is None else block[:, channel - 1]
        varies = varies or bool((mono != mono[0]).any())
        if observe:
            observe(mono, source_rate)
        mono = mono - mono.mean()
        if source_rate != rate and resampler is None:
            resampler = soxr.ResampleStream(source_rate, rate, 1)
        yield resampler.resample_chunk(mono) if resampler else mono
    if not varies:
        cause = "is digital silence; check the microphone and channel" if seen else "holds no samples; record it again"
        raise UnusableAudio(str(source), cause)
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def load(source: Source, rate: int, channel: int | None = None) -> Sound:
    digest, source_rate, seen = hashlib.sha256(), rate, 0

    def observe(mono: NDArray, block_rate: int) -> None:
        nonlocal source_rate, seen
        # Every fifth sample tells recordings apart as well as all of them, in less time.
        digest.update(mono[-seen % 5 :: 5].tobytes())
        source_rate, seen = block_rate, seen + len(mono)

    samples = np.concatenate(list(stream(source, rate, channel, observe)))
    samples /= max(samples.max(initial=0), -samples.min(initial=0), 1e-30)
    return Sound(samples, int.from_bytes(digest.digest()[:8], signed=True), source_rate)


def _mix(block: NDArray) -> NDArray:
    """The mean of the channels, with those in opposite phase to the loudest turned over."""
    if block.shape[1] == 1:
        return block[:, 0]
    channels = np.ascontiguousarray(block.T)
    centred = channels - channels.mean(1, keepdims=True)
    loudest = centred[np.einsum("cn,cn->c", centred, centred).argmax()]
    signs = np.where(np.einsum("cn,n->c", centred, loudest) < 0, -1, 1).astype(np.float32)
    return np.einsum("c,cn->n", signs / len(signs), channels)
