"""The Numba loops that train codebooks: each speaker's frames meet that speaker's codebook only."""

import numpy as np
from numpy import float32, int32, uint32
from numpy.typing import NDArray as Array

from torchvq.kernels import simd
from torchvq.kernels.cpu_loops import FAR, expand, round_up, scratch, transpose
from torchvq.kernels.precision import CLOSE_TO_ASSIGN
from torchvq.kernels.simd import (
    BLOCK,
    LANES,
    LanesType,
    compiled,
    load,
    load_first,
    minimum,
    splat,
    step,
    store,
)

# When more than this share of the codewords have moved, searching them all is as quick.
MOST_MOVERS = 0.6


@step
def _nearest(tile: Array, rows: Array, norms: Array, size: int, width: int, subtract: bool) -> tuple[LanesType, ...]:
    best, labels = splat(FAR), splat(0.0)
    for m in range(0, size, BLOCK):
        block = (tile, 0, rows, m * width, width, norms, m, width)
        costs = simd.squared_differences(*block) if subtract else simd.products(*block)
        least, place = costs[0], splat(0.0)
        for i in range(1, BLOCK):
            place = simd.where_less(costs[i], least, float32(i), place)
            least = minimum(costs[i], least)
        labels = simd.where_less(least, best, place + float32(m), labels)
        best = minimum(least, best)
    return best, labels


@compiled
def _assign(frames: Array, codebook: Array, ceilings: Array, best: Array, found: Array) -> None:
    """Each frame's least squared distance from `codebook` (1, M, d), and that codeword's index as a float.

    `ceilings` are distances that these will be compared with, which tells how exact they must be.
    """
    size, width = codebook.shape[1:]
    padded, one, have_plain_rows = round_up(size, BLOCK), float32(1), False
    tile, rows, plain_rows = scratch(LANES * width), scratch(padded * width), scratch(padded * width)
    norms, unused, zeros = scratch(padded), scratch(padded), np.zeros(max(width, padded), float32)
    expand(codebook, 0, zeros, one, -2.0, rows, norms)
    for start in range(0, len(frames), LANES):
        count, length = min(LANES, len(frames) - start), splat(0.0)
        transpose(frames, start, count, tile)
        for j in range(width):
            length = length + load(tile, j * LANES) * load(tile, j * LANES)
        least, nearest = _nearest(tile, rows, norms, size, width, False)
        least = simd.maximum(least + length, 0.0)
        store(best, start, minimum(least, load(ceilings, start)) - length * CLOSE_TO_ASSIGN)
        if simd.total(load_first(best, start, count)) < 0:
            if not have_plain_rows:
                expand(codebook, 0, zeros, one, 1.0, plain_rows, unused)
                have_plain_rows = True
            least, nearest = _nearest(tile, plain_rows, zeros, size, width, True)
        store(best, start, least)
        store(found, start, minimum(nearest, float32(size - 1)))


@step
def _gather(rows: Array, which: Array, count: int) -> Array:
    width = rows.shape[1]
    out = np.empty((count, width), float32)
    for n in range(count):
        for j in range(0, width, LANES):
            simd.store_first(out, n * width + j, width - j, load_first(rows, which[n] * width + j, width - j))
    return out


@step
def _search_moved(
    frames: Array, codebook: Array, moved: Array, labels: Array, errors: Array, best: Array, found: Array
) -> None:
    """What `_assign` would give, from the last step's `labels` and `errors`.

    No codeword that stayed is nearer than before. So only a frame whose own moved away must meet those again.
    """
    size, width = codebook.shape[1:]
    movers, doubtful, count, doubts = np.empty(size, int32), np.empty(len(frames), int32), 0, 0
    for m in range(size):
        movers[count] = m
        count += moved[m]
    if count:
        _assign(frames, _gather(codebook[0], movers, count).reshape(1, count, width), errors, best, found)
    for t in range(len(frames)):
        nearer = count > 0 and best[t] < errors[t]
        doubtful[uint32(doubts)] = t
        doubts += moved[uint32(labels[t])] & (not nearer)
        best[t], found[t] = (best[t], movers[uint32(found[t])]) if nearer else (errors[t], labels[t])
    if doubts:
        again, places, ceilings = scratch(doubts), scratch(doubts), scratch(doubts)
        for n in range(doubts):
            ceilings[n] = FAR
        _assign(_gather(frames, doubtful, doubts), codebook, ceilings, again, places)
        for n in range(doubts):
            best[doubtful[n]], found[doubtful[n]] = again[n], places[n]


@step
def _move(frames: Array, labels: Array, moved: Array, codebook: Array, counts: Array) -> None:
    """Count the cells in the mask `moved`, and put their codewords at their means."""
    size, width = codebook.shape[1:]
    stride, members, count = round_up(width, LANES), np.empty(len(frames), uint32), 0
    sums = scratch(size * stride)
    for m in range(size):
        counts[m] *= not moved[m]
        for j in range(0, width, LANES):
            store(sums, m * stride + j, 0.0)
    for t in range(len(frames)):
        members[uint32(count)] = t  # Unsigned indices skip Numba's test for negative ones.
        count += moved[uint32(labels[t])]
    for j in range(0, width, LANES):
        for n in range(count):
            cell = uint32(labels[members[n]])
            counts[cell] += j == 0
            codeword = load_first(codebook, cell * width + j, width - j)
            residual = load_first(frames, members[n] * width + j, width - j) - codeword
            store(sums, cell * stride + j, load(sums, cell * stride + j) + residual)
    for m in range(size):
        for j in range(0, width, LANES):
            shift = load(sums, m * stride + j) * (float32(1) / float32(max(counts[m], 1)))
            store(sums, m * stride + j, load_first(codebook, m * width + j, width - j) + shift)
    for m in range(size):  # Apart from the loads above, which would wait on these overlapping stores.
        for j in range(0, width, LANES):
            simd.store_first(codebook, m * width + j, width - j, load(sums, m * stride + j))


@compiled
def lloyd_steps(
    rows: Array,
    offsets: Array,
    codebooks: Array,
    active: Array,
    cells: tuple[Array, ...],
    progress: float32,
    speakers: Array,
) -> None:
    """All of a speaker's steps in a row, while its frames are in the cache."""
    all_labels, all_errors, counts, empty, steps, totals = cells
    size = codebooks.shape[1]
    moved = np.empty(size, np.bool_)
    for s in speakers:
        frames, labels = rows[offsets[s] : offsets[s + 1]], all_labels[offsets[s] : offsets[s + 1]]
        codebook, count, first, movers = codebooks[s : s + 1], len(frames), True, size
        errors, best, found = scratch(count), scratch(count), scratch(count)
        for t in range(0, count, LANES):
            store(errors, t, FAR)
        while True:
            if movers > MOST_MOVERS * size:
                _assign(frames, codebook, errors, best, found)
            else:
                _search_moved(frames, codebook, moved, labels, errors, best, found)
            errors, best, total = best, errors, 0.0
            for m in range(size):
                moved[m] = first
            for t in range(0, count, LANES):
                total += simd.total(load_first(errors, t, count - t))
            for t in range(count):
                label = int32(found[t])
                if label != labels[t]:
                    moved[label] = moved[labels[t]] = True
                    labels[t] = label
            _move(frames, labels, moved, codebook, counts[s])
            first, movers, empty[s] = False, 0, 0
            for m in range(size):
                movers += moved[m]
                empty[s] += counts[s, m] == 0
            steps[s] += 1
            totals[steps[s], s] = total
            active[s] = 0 < totals[steps[s], s] < totals[steps[s] - 1, s] * progress
            if not active[s] or empty[s] or steps[s] == len(totals) - 1:
                break
        for t in range(count):
            all_errors[offsets[s] + t] = errors[t]


@compiled
def moments(frames: Array, offsets: Array, means: Array, spreads: Array, speakers: Array) -> None:
    width = frames.shape[1]
    for s in speakers:
        share = float32(1 / (offsets[s + 1] - offsets[s]))
        for j in range(0, width, LANES):
            first, mean, spread = load_first(frames, offsets[s] * width + j, width - j), splat(0.0), splat(0.0)
            for t in range(offsets[s], offsets[s + 1]):
                mean = mean + (load_first(frames, t * width + j, width - j) - first) * share
            mean = mean + first
            for t in range(offsets[s], offsets[s + 1]):
                x = (load_first(frames, t * width + j, width - j) - mean) * share
                spread = spread + simd.maximum(x, x * -1.0)
            simd.store_first(means, s * width + j, width - j, mean)
            simd.store_first(spreads, s * width + j, width - j, spread)


@compiled
def rescale(frames: Array, offsets: Array, means: Array, scales: Array, out: Array, speakers: Array) -> None:
    width = frames.shape[1]
    for s in speakers:
        for t in range(offsets[s], offsets[s + 1]):
            for j in range(0, width, LANES):
                x = load_first(frames, t * width + j, width - j) - load_first(means, s * width + j, width - j)
                simd.store_first(out, t * width + j, width - j, x * scales[s])


@compiled
def spread_out(frames: Array, offsets: Array, draws: Array, picks: Array, speakers: Array) -> None:
    width = frames.shape[1]
    for s in speakers:
        start, count = offsets[s], offsets[s + 1] - offsets[s]
        padded = round_up(count, LANES)
        tiles, weights, tile_sums = scratch(padded * width), scratch(padded), scratch(padded // LANES)
        transpose(frames, start, count, tiles)
        for t in range(padded):
            weights[t] = FAR if t < count else 0
        pick = int(draws[0] * count)
        picks[s, 0] = pick
        for m in range(1, len(draws)):
            total = 0.0
            for t in range(0, count, LANES):
                squares = splat(0.0)
                for j in range(width):
                    difference = load(tiles, t * width + j * LANES) - frames[start + pick, j]
                    squares = squares + difference * difference
                squares = minimum(squares, load(weights, t))
                store(weights, t, squares)
                tile_sums[t // LANES] = simd.total(squares)
                total += tile_sums[t // LANES]
            remaining, pick = total * draws[m], 0
            while pick + LANES < count and remaining >= tile_sums[pick // LANES]:
                remaining -= tile_sums[pick // LANES]
                pick += LANES
            while pick + 1 < count and remaining >= weights[pick]:
                remaining -= weights[pick]
                pick += 1
            picks[s, m] = pick
