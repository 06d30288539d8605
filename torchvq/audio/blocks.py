"""The unit that audio travels in, and the limits on it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvq.core import limits
from torchvq.core.errors import UnusableAudio

BLOCK_VALUES = 1 << 20
LONGEST_SECONDS = limits.HOURS * 3600

# Float32 (samples, channels), and their rate.
Block = tuple[NDArray, int]


class Span(NamedTuple):
    """In seconds. With no `end`, it runs to the end of its recording."""

    start: float
    end: float | None

    def in_samples(self, rate: int) -> range:
        end = LONGEST_SECONDS if self.end is None else self.end
        return range(round(min(self.start, LONGEST_SECONDS) * rate), round(min(end, LONGEST_SECONDS) * rate))


class Gap(np.ndarray):
    """The zeros that stand where a file has no audio. They keep its times, and are no part of its digest."""


def block_length(channels: int) -> int:
    """Every source cuts its audio alike, so that lossless copies give the very same waveform."""
    return BLOCK_VALUES // max(2, channels)


def gap_blocks(samples: int, channels: int, rate: int) -> Iterator[Block]:
    step = block_length(channels)
    for start in range(0, samples, step):
        yield np.zeros((min(step, samples - start), channels), np.float32).view(Gap), rate


def cut(label: str, blocks: Iterable[Block], spans: Iterable[Span]) -> Iterator[Block]:
    """What `blocks` hold within `spans`, which are in order and apart. Nothing past the last is read."""
    waiting = deque(spans)
    first_start = waiting[0].start
    position = 0
    seconds = 0.0
    for block, rate in blocks:
        end = position + len(block)
        while waiting and (wanted := waiting[0].in_samples(rate)).start < end:
            if len(part := block[max(0, wanted.start - position) : wanted.stop - position]):
                yield part, rate
            if wanted.stop > end:
                break
            waiting.popleft()
        if not waiting:
            return
        position = end
        seconds = position / rate
    check_start(label, first_start, seconds)


def check_start(label: str, start: float, seconds: float) -> None:
    if start and start >= seconds:
        raise UnusableAudio(label, f"starts after its recording ends, at {seconds:g} s; correct the times")


def check_format(label: str, rate: int, channels: int, samples: float = 0) -> None:
    if not limits.LOWEST_RATE <= rate <= limits.HIGHEST_RATE:
        allowed = f"{limits.LOWEST_RATE:,} to {limits.HIGHEST_RATE:,} Hz"
        raise UnusableAudio(label, f"its rate of {rate:,} Hz is outside {allowed}; resample it")
    if channels > limits.CHANNELS:
        raise UnusableAudio(label, f"has {channels} channels, over the limit of {limits.CHANNELS}; mix it down")
    if samples > LONGEST_SECONDS * rate:
        raise UnusableAudio(label, f"is longer than the limit of {limits.HOURS} hours; split it")


def check_track(label: str, track: int | None, tracks: int) -> None:
    if not tracks:
        raise UnusableAudio(label, "has no sound track; give a file with sound")
    if track is not None and track > tracks:
        raise UnusableAudio(label, f"has no sound track {track}; choose one from 1 to {tracks}")
