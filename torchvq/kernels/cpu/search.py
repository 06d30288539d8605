"""Finding the best few codebooks without scoring all of them in full.

Frames come in a well spread order, and all speakers have met the first FIRST of them. The leaders are scored in
full. Another speaker is dropped once even a hopeful estimate of its distortion, paired frame by frame with the
leaders', could not reach the best so far. Whoever stays is scored on every frame. The rule is statistical, not a proof.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import FAR, least_of, round_up, scratch, transpose
from torchvq.kernels.cpu.simd import BLOCK, LANES, LanesType, load, load_first, splat, step, store
from torchvq.kernels.precision import DOUBT

FIRST = 32


@step
def _distances(tiles: Array, t: int, codebooks: Array, s: int, zeros: Array) -> LanesType:
    """By subtraction, as a speaker meets too few frames to repay expanding its codebook."""
    (size, width), best = codebooks.shape[1:], splat(FAR)
    for m in range(0, size, BLOCK):
        row = (s * size + min(m, size - BLOCK)) * width
        best = simd.minimum(
            best, least_of(simd.squared_differences(tiles, t * width, codebooks, row, width, zeros, 0, width))
        )
    return simd.sqrt(best)


@compiled
def open_race(frames: Array, codebooks: Array, first: Array, sums: Array, share: tuple[int, int]) -> None:
    """Some speakers meet each trial's FIRST frames: distances `first` (U, S, FIRST), and their `sums` (U, S)."""
    (count, size, width), zeros = codebooks.shape, np.zeros(BLOCK, float32)
    tiles = scratch(frames.size)
    transpose(frames, 0, len(frames), tiles)
    for s in range(*share):
        for j in range(0, size * width, 16):
            simd.prefetch(codebooks, (s + 1) * size * width + j)
        for u in range(len(sums)):
            total = splat(0.0)
            for t in range(0, FIRST, LANES):
                found = _distances(tiles, u * FIRST + t, codebooks, s, zeros)
                store(first, (u * count + s) * FIRST + t, found)
                total = total + found
            sums[u, s] = simd.total(total)


@step
def _enter(winners: Array, value: float) -> None:
    """`winners` are the least values so far, in order."""
    for i in range(len(winners)):
        winners[i], value = min(winners[i], value), max(winners[i], value)


@compiled
def race(
    frames: Array,
    offsets: Array,
    codebooks: Array,
    first: Array,
    gains: Array,
    order: Array,
    top: int,
    out: Array,
    share: tuple[int, int, int, int],
) -> None:
    """`order` (U, S) ranks the speakers on their `first` distances. Sizes are at least BLOCK."""
    first_trial, last_trial, turn, turns = share
    width, zeros, values, winners = frames.shape[1], np.zeros(BLOCK, float32), scratch(LANES), np.empty(top)
    for u in range(first_trial, last_trial):
        count, leaders = offsets[u + 1] - offsets[u], top + 1
        tiles, usual, usual_total = scratch(round_up(count, LANES) * width), scratch(count), 0.0
        transpose(frames, offsets[u], count, tiles)
        for i in range(top):
            winners[i] = np.inf
        for t in range(0, count, LANES):
            store(usual, t, 0.0)
        # How far the leaders are from each frame. Taking it off removes what the frame itself adds to the variance.
        for s in order[u, :leaders]:
            total = 0.0
            for t in range(0, count, LANES):
                store(values, 0, _distances(tiles, t, codebooks, s, zeros))
                store(usual, t, load(usual, t) + load(values, 0) * float32(1 / leaders))
                total += simd.total(load_first(values, 0, count - t))
            out[u, s], usual_total = total, usual_total + total / leaders
            _enter(winners, total * gains[u, s])
        for s in order[u, leaders + turn :: turns]:
            total, gaps, squares = 0.0, 0.0, 0.0
            for t in range(0, count, LANES):
                at = (u * len(codebooks) + s) * FIRST + t
                store(values, 0, load(first, at) if t < FIRST else _distances(tiles, t, codebooks, s, zeros))
                found, heard = load_first(values, 0, count - t), t + LANES
                gap = found - load_first(usual, t, count - t)
                total, gaps, squares = (
                    total + simd.total(found),
                    gaps + simd.total(gap),
                    squares + simd.total(gap * gap),
                )
                if FIRST <= heard < count:
                    variance = max(0.0, squares / heard - (gaps / heard) ** 2) * (1 - heard / count) / (heard - 1)
                    hope = usual_total + count * (gaps / heard - DOUBT * np.sqrt(variance))
                    if max(hope, total) * gains[u, s] > winners[top - 1]:
                        break
            else:
                out[u, s] = total
                _enter(winners, total * gains[u, s])
