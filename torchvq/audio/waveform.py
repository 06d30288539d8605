"""Blocks of any rate and channels to one checked mono waveform."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from torchvq.audio.blocks import check_format
from torchvq.audio.sources import Source
from torchvq.core.errors import UnusableAudio

# One value held for this long is digital silence. Clipped peaks are shorter.
FLAT_SECONDS = 0.02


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
    resampler, signs, seen, varies = None, None, 0, False
    for block, source_rate in source.blocks():
        seen += len(block)
        check_format(str(source), source_rate, block.shape[1], seen)
        if channel is not None and not 1 <= channel <= block.shape[1]:
            raise UnusableAudio(str(source), f"has no channel {channel}; choose one from 1 to {block.shape[1]}")
        block = block if channel is None else block[:, channel - 1 : channel]
        if not -1e12 < block.min() <= block.max() < 1e12:
            raise UnusableAudio(str(source), "holds NaN, infinite or absurdly large samples; export it again")
        mono, signs = _mix(block, signs)
        if observe:
            observe(mono, source_rate)
        mono = _without_offset(mono, source_rate)
        varies = varies or bool(mono.any())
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

    # Silent blocks are held as views of one zero, since a tiny file can unpack to hours of them.
    blocks = stream(source, rate, channel, observe)
    samples = np.concatenate([b if b.any() else np.broadcast_to(np.float32(0), b.shape) for b in blocks])
    samples /= max(samples.max(initial=0), -samples.min(initial=0), 1e-30)
    return Sound(samples, int.from_bytes(digest.digest()[:8], signed=True), source_rate)


def _mix(block: NDArray, signs: NDArray | None) -> tuple[NDArray, NDArray | None]:
    """The mean of the channels, with those that would cancel the loudest turned over.

    `signs` go from each block to the next, so that the mix never jumps in polarity.
    """
    if block.shape[1] == 1:
        return block[:, 0], None
    channels = np.ascontiguousarray(block.T)
    signs = np.ones(len(channels), np.float32) if signs is None else signs
    centred = (channels - channels.mean(1, keepdims=True)) * signs[:, None]
    norms = np.sqrt(np.einsum("cn,cn->c", centred, centred))
    opposed = np.einsum("cn,n->c", centred, centred[norms.argmax()]) < -0.3 * norms * norms.max()
    signs = np.where(opposed, -signs, signs)
    return np.einsum("c,cn->n", signs / len(signs), channels), signs


def _without_offset(mono: NDArray, rate: int) -> NDArray:
    """Digital silence becomes zero and the rest loses its own mean, as the two may sit at different levels."""
    changes = np.concatenate([[True], mono[1:] != mono[:-1], [True]])
    runs = np.flatnonzero(changes[1:] != changes[:-1]).reshape(-1, 2) + np.array([0, 1])
    flat = runs[runs[:, 1] - runs[:, 0] >= min(FLAT_SECONDS * rate, len(mono))].tolist()
    total = float(mono.sum(dtype=np.float64)) - sum(float(mono[start]) * (end - start) for start, end in flat)
    centred = mono - np.float32(total / max(1, len(mono) - sum(end - start for start, end in flat)))
    for start, end in flat:
        centred[start:end] = 0
    return centred
