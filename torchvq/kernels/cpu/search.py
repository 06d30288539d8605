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
from torchvq.kernels.cpu.loops import least_of, round_up, scratch, transpose
from torchvq.kernels.cpu.simd import BLOCK, CACHE_LINE_FLOATS, LANES, LanesType, load, load_first, splat, step, store
from torchvq.kernels.precision import DOUBT, FAR

FIRST = 32


@step
def _distances(tiles: Array, t: int, codebooks: Array, s: int, zeros: Array) -> LanesType:
    """By subtraction, as a speaker meets too few frames to repay expanding its codebook."""
    size, width = codebooks.shape[1:]
    best = splat(FAR)
    for m in range(0, size, BLOCK):
        row = (s * size + min(m, size - BLOCK)) * width
        costs = simd.squared_differences(tiles, t * width, codebooks, row, width, zeros, 0, width)
        best = simd.minimum(best, least_of(costs))
    return simd.sqrt(best)


@compiled
def open_race(frames: Array, codebooks: Array, first: Array, sums: Array, share: tuple[int, int]) -> None:
    """Some speakers meet each probe's FIRST frames: distances `first` (U, S, FIRST), and their `sums` (U, S)."""
    count, size, width = codebooks.shape
    zeros = np.zeros(BLOCK, float32)
    tiles = scratch(frames.size)
    transpose(frames, 0, len(frames), tiles)
    for s in range(*share):
        for j in range(0, size * width, CACHE_LINE_FLOATS):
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
        displaced = max(winners[i], value)
        winners[i] = min(winners[i], value)
        value = displaced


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
    first_probe, last_probe, turn, turns = share
    width = frames.shape[1]
    zeros = np.zeros(BLOCK, float32)
    values = scratch(LANES)
    winners = np.empty(top)
    for u in range(first_probe, last_probe):
        count = offsets[u + 1] - offsets[u]
        leaders = top + 1
        tiles = scratch(round_up(count, LANES) * width)
        usual = scratch(count)
        usual_total = 0.0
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
            out[u, s] = total
            usual_total += total / leaders
            _enter(winners, total * gains[u, s])
        for s in order[u, leaders + turn :: turns]:
            total = 0.0
            gaps = 0.0
            squares = 0.0
            for t in range(0, count, LANES):
                at = (u * len(codebooks) + s) * FIRST + t
                store(values, 0, load(first, at) if t < FIRST else _distances(tiles, t, codebooks, s, zeros))
                found = load_first(values, 0, count - t)
                heard = t + LANES
                gap = found - load_first(usual, t, count - t)
                total += simd.total(found)
                gaps += simd.total(gap)
                squares += simd.total(gap * gap)
                if FIRST <= heard < count:
                    mean_gap = gaps / heard
                    variance = max(0.0, squares / heard - mean_gap**2)
                    unheard_share = 1 - heard / count
                    standard_error = np.sqrt(variance * unheard_share / (heard - 1))
                    hope = usual_total + count * (mean_gap - DOUBT * standard_error)
                    if max(hope, total) * gains[u, s] > winners[top - 1]:
                        break
            else:
                out[u, s] = total
                _enter(winners, total * gains[u, s])
