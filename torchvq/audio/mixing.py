"""Several channels to one, so that none cancels or drowns another."""

import numpy as np
from numpy.typing import NDArray

from torchvq.core.errors import UnusableAudio

LARGEST_SAMPLE = 1e12
# A channel is turned over if its correlation with the loudest is below this.
OPPOSED = -0.3

FRAME_SECONDS = 0.02
# Levels are counted in whole decibels of full scale. The lowest stands for digital silence.
LOWEST_DB = -110
HIGHEST_DB = 100
# The share of a channel's frames that lie below its noise floor, and of its talk that lies below its level.
FLOOR_QUANTILE = 0.1
LEVEL_QUANTILE = 0.75
# Above its own floor, a channel talks by the first and is idle up to the second.
TALK_DB = 18
IDLE_DB = 9
# By how much one that talks alone is louder than any other that is not idle.
LEAD_DB = 12
LEAST_TALK_SECONDS = 0.4
# Sides that differ by less are left as they are.
TOLERATED_DB = 6
LARGEST_GAIN_DB = 50


def pick_channel(label: str, block: NDArray, channel: int | None) -> NDArray:
    """A checked block with one channel, counted from 1, or with all."""
    if channel is not None:
        if not 1 <= channel <= block.shape[1]:
            raise UnusableAudio(label, f"has no channel {channel}; choose one from 1 to {block.shape[1]}")
        block = block[:, channel - 1 : channel]
    if not -LARGEST_SAMPLE < block.min() <= block.max() < LARGEST_SAMPLE:
        raise UnusableAudio(label, "holds NaN, infinite or absurdly large samples; export it again")
    return block


class Mixer:
    """Mixes the blocks of one recording in turn. It remembers, so that the mix never jumps in polarity or level."""

    def __init__(self) -> None:
        self._signs: NDArray | None = None
        self._balance: Balance | None = None

    def mix(self, block: NDArray, rate: int) -> tuple[NDArray, NDArray]:
        """(samples, channels) to their plain mean, and to the mean in which all who talk are equally loud."""
        if block.shape[1] == 1:
            return block[:, 0], block[:, 0]
        channels = np.ascontiguousarray(block.T)
        centred = channels - channels.mean(1, keepdims=True)
        weights = self._polarity(centred) / len(channels)
        plain = np.einsum("c,cn->n", weights, channels)
        self._balance = self._balance or Balance(len(channels))
        gains = self._balance.gains(centred, rate)
        return plain, plain if gains is None else np.einsum("c,cn->n", weights * gains, channels)

    def _polarity(self, centred: NDArray) -> NDArray:
        """(channels,) signs that turn over those which would cancel the loudest."""
        signs = np.ones(len(centred), np.float32) if self._signs is None else self._signs
        norms = np.sqrt(np.einsum("cn,cn->c", centred, centred))
        loudest = norms.argmax()
        products = np.einsum("cn,n->c", centred, centred[loudest]) * signs * signs[loudest]
        self._signs = np.where(products < OPPOSED * norms * norms[loudest], -signs, signs)
        return self._signs


class Balance:
    """Finds the sides of a call: channels that talk while all others are idle or far quieter.

    The channels of ordinary stereo rise and fall together, one of hiss or hum never rises, and one of echo is no
    louder alone than beside its cause. So they get no gain.
    """

    def __init__(self, channels: int) -> None:
        self._heard = np.zeros((channels, HIGHEST_DB - LOWEST_DB + 1), np.int64)  # Frames at each level.
        self._alone = np.zeros_like(self._heard)  # Those in which only this channel talks.
        self._leaked = np.zeros_like(self._heard)  # Those in which only another does.
        self._reference: int | None = None  # The first side to be heard keeps its level.

    def gains(self, centred: NDArray, rate: int) -> NDArray | None:
        """(channels,) factors after hearing (channels, samples) more, or `None` if all are 1."""
        self._count(_frame_levels(centred, rate))
        levels = _quantile(self._alone, LEVEL_QUANTILE)
        talks_enough = self._alone.sum(1) * FRAME_SECONDS >= LEAST_TALK_SECONDS
        is_side = talks_enough & (levels > _quantile(self._leaked, LEVEL_QUANTILE) + TOLERATED_DB)
        if not is_side.any():
            return None
        if self._reference is None:
            self._reference = int(np.argmax(levels * is_side))
        decibels = np.clip(levels[self._reference] - levels, -LARGEST_GAIN_DB, LARGEST_GAIN_DB)
        decibels *= is_side & (np.abs(decibels) > TOLERATED_DB)
        return (10 ** (decibels / 20)).astype(np.float32) if decibels.any() else None

    def _count(self, levels: NDArray) -> None:
        _tally(self._heard, levels, levels > 0)
        above_floor = levels - _quantile(self._heard, FLOOR_QUANTILE)[:, None]
        active_levels = levels * (above_floor > IDLE_DB)
        runner_up = np.sort(active_levels, 0)[-2]
        talks_alone = (above_floor >= TALK_DB) & (levels >= runner_up + LEAD_DB)
        _tally(self._alone, levels, talks_alone)
        _tally(self._leaked, levels, talks_alone.any(0) & ~talks_alone)


def _tally(histograms: NDArray, levels: NDArray, counted: NDArray) -> None:
    for histogram, own, wanted in zip(histograms, levels, counted):
        histogram += np.bincount(own[wanted], minlength=len(histogram))


def _frame_levels(channels: NDArray, rate: int) -> NDArray:
    """(channels, frames) whole decibels above `LOWEST_DB`."""
    length = round(FRAME_SECONDS * rate)
    count = channels.shape[1] // length
    frames = channels[:, : count * length].reshape(len(channels), count, length)
    frames = frames - frames.mean(2, keepdims=True)
    power = np.einsum("cfn,cfn->cf", frames, frames) / length
    decibels = 10 * np.log10(np.maximum(power, np.finfo(np.float32).tiny))
    return np.clip(decibels, LOWEST_DB, HIGHEST_DB).astype(np.int64) - LOWEST_DB


def _quantile(histograms: NDArray, share: float) -> NDArray:
    """The bin of each row below which `share` of its counts lie."""
    totals = histograms.cumsum(1)
    return (totals < share * totals[:, -1:]).sum(1)
