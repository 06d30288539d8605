"""The Numba loops that train codebooks: each speaker's frames meet that speaker's codebook only."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import expand, round_up, scratch, transpose
from torchvq.kernels.cpu.simd import (
    BLOCK,
    LANES,
    LanesType,
    inner,
    load,
    load_first,
    minimum,
    splat,
    step,
    store,
)
from torchvq.kernels.precision import CLOSE_TO_ASSIGN, FAR

# When more than this share of the codewords have moved, searching them all is as quick.
MOST_MOVERS = 0.6


@step
def _nearest(
    tiles: Array, t: int, rows: Array, norms: Array, shape: tuple[int, int], subtract: bool
) -> tuple[LanesType, ...]:
    size, width = shape
    best = splat(FAR)
    labels = splat(0.0)
    for m in range(0, size, BLOCK):
        block = (tiles, t * width, rows, m * width, width, norms, m, width)
        costs = simd.squared_differences(*block) if subtract else simd.products(*block)
        least = costs[0]
        place = splat(0.0)
        for i in range(1, BLOCK):
            place = simd.where_less(costs[i], least, float32(i), place)
            least = minimum(costs[i], least)
        labels = simd.where_less(least, best, place + float32(m), labels)
        best = minimum(least, best)
    return best, labels


@inner
def _tiled(frames: Array) -> tuple[Array, Array]:
    """The frames' tiles, and their squared lengths."""
    count, width = frames.shape
    tiles = scratch(round_up(count, LANES) * width)
    lengths = scratch(count)
    for t in range(0, count, LANES):
        transpose(frames, t, min(LANES, count - t), tiles[t * width :])
        length = splat(0.0)
        for j in range(t * width, (t + LANES) * width, LANES):
            length = length + load(tiles, j) * load(tiles, j)
        store(lengths, t, length)
    return tiles, lengths[:count]


@inner
def _assign(tiled: tuple[Array, Array], codebook: Array, ceilings: Array, best: Array, found: Array) -> None:
    """Each frame's least squared distance from `codebook` (1, M, d), and that codeword's index as a float.

    `ceilings` are distances that these will be compared with, which tells how exact they must be. `best` may be
    the same array.
    """
    tiles, lengths = tiled
    size, width = codebook.shape[1:]
    padded = round_up(size, BLOCK)
    one = float32(1)
    have_plain_rows = False
    rows = scratch(padded * width)
    plain_rows = scratch(padded * width)
    norms = scratch(padded)
    unused = scratch(padded)
    zeros = np.zeros(max(width, padded), float32)
    expand(codebook, 0, zeros, one, -2.0, rows, norms)
    for t in range(0, len(lengths), LANES):
        least, nearest = _nearest(tiles, t, rows, norms, (size, width), False)
        least = simd.maximum(least + load(lengths, t), 0.0)
        margins = minimum(least, load(ceilings, t)) - load(lengths, t) * CLOSE_TO_ASSIGN
        store(best, t, margins)  # For a moment, to leave out the spare lanes.
        if simd.total(load_first(best, t, len(lengths) - t)) < 0:
            if not have_plain_rows:
                expand(codebook, 0, zeros, one, 1.0, plain_rows, unused)
                have_plain_rows = True
            least, nearest = _nearest(tiles, t, plain_rows, zeros, (size, width), True)
        store(best, t, least)
        store(found, t, minimum(nearest, float32(size - 1)))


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
    frames: Array,
    tiled: tuple[Array, Array],
    codebook: Array,
    moved: Array,
    last: tuple[Array, Array],
    best: Array,
    found: Array,
) -> None:
    """What `_assign` would give, from the `last` step's labels and errors.

    No codeword that stayed is nearer than before. So only a frame whose own moved away must meet those again.
    """
    labels, errors = last
    size, width = codebook.shape[1:]
    movers = np.empty(size, int32)
    doubtful = np.empty(len(frames), int32)
    count = 0
    doubts = 0
    for m in range(size):
        movers[count] = m
        count += moved[m]
    if count:
        _assign(tiled, _gather(codebook[0], movers, count).reshape(1, count, width), errors, best, found)
    for t in range(len(frames)):
        nearer = count > 0 and best[t] < errors[t]
        doubtful[uint32(doubts)] = t  # Unsigned indices skip Numba's test for negative ones.
        doubts += moved[uint32(labels[t])] & (not nearer)
        best[t] = best[t] if nearer else errors[t]
        found[t] = movers[uint32(found[t])] if nearer else labels[t]
    if doubts:
        again = scratch(doubts)
        places = scratch(doubts)
        for n in range(doubts):
            again[n] = FAR
        _assign(_tiled(_gather(frames, doubtful, doubts)), codebook, again, again, places)
        for n in range(doubts):
            best[doubtful[n]] = again[n]
            found[doubtful[n]] = places[n]


@step
def _add(sums: Array, frames: Array, t: int, codebook: Array, m: int, sign: float32) -> None:
    """A frame's residual joins its cell's sum, or leaves it."""
    width = frames.shape[1]
    for j in range(0, width, LANES):
        residual = load_first(frames, t * width + j, width - j) - load_first(codebook, m * width + j, width - j)
        at = m * round_up(width, LANES) + j
        store(sums, at, load(sums, at) + residual * sign)


@step
def _move(sums: Array, counts: Array, codebook: Array) -> None:
    size, width = codebook.shape[1:]
    stride = round_up(width, LANES)
    for m in range(size):
        for j in range(0, width, LANES):
            share = float32(min(counts[m], 1)) / float32(max(counts[m], 1))  # Zero for an empty cell.
            shift = load(sums, m * stride + j) * share
            store(sums, m * stride + j, load_first(codebook, m * width + j, width - j) + shift)
    for m in range(size):  # Apart from the loads above, which would wait on these overlapping stores.
        for j in range(0, width, LANES):
            simd.store_first(codebook, m * width + j, width - j, load(sums, m * stride + j))


@step
def _relabel(found: Array, labels: Array, first: bool, counts: Array, moved: Array, changed: Array, left: Array) -> int:
    """Update `labels` and `counts`, and mark the cells that gain or lose a frame as `moved`.

    Gives the number of frames that change cells. They are listed in `changed`, and the cells they leave in `left`.
    """
    changes = 0
    for t in range(len(labels)):  # With no branch, which could not be predicted.
        changed[uint32(changes)] = t
        left[uint32(changes)] = labels[t]
        labels[t] = found[t]
        changes += first | (left[uint32(changes)] != labels[t])
    for m in range(len(counts)):
        moved[m] = first
        counts[m] = 0 if first else counts[m]
    for n in range(changes):
        old = uint32(left[n])
        new = uint32(labels[changed[n]])
        moved[old] = moved[new] = True
        counts[old] -= not first
        counts[new] += 1
    return changes


@compiled
def lloyd_steps(
    rows: Array, offsets: Array, codebooks: Array, active: Array, cells: Any, progress: float32, speakers: Array
) -> None:
    """All of a speaker's steps in a row, while its frames are in the cache. `cells` is `Cells` of arrays.

    Residuals around a mean sum to zero, so only the frames that change cells move the codewords.
    The first step has no means yet, and the last sums every frame again to shed the rounding.
    """
    size, width = codebooks.shape[1:]
    steps = cells.steps
    totals = cells.totals
    moved = np.empty(size, np.bool_)
    sums = scratch(size * round_up(width, LANES))
    for s in speakers:
        frames = rows[offsets[s] : offsets[s + 1]]
        labels = cells.labels[offsets[s] : offsets[s + 1]]
        codebook = codebooks[s : s + 1]
        counts = cells.counts[s]
        count = len(frames)
        tiled = _tiled(frames)
        errors = scratch(count)
        best = scratch(count)
        found = scratch(count)
        changed = np.empty(count, int32)
        left = np.empty(count, int32)
        for t in range(count):
            errors[t] = FAR
        last = False
        movers = size
        begun = steps[s]
        while not last:
            if movers > MOST_MOVERS * size:
                _assign(tiled, codebook, errors, best, found)
            else:
                _search_moved(frames, tiled, codebook, moved, (labels, errors), best, found)
            errors, best = best, errors
            first = steps[s] == begun
            changes = _relabel(found, labels, first, counts, moved, changed, left)
            total = 0.0
            movers = 0
            empty = 0
            for t in range(0, count, LANES):
                total += simd.total(load_first(errors, t, count - t))
            for m in range(size):
                movers = movers + moved[m]
                empty = empty + (counts[m] == 0)
            steps[s] += 1
            totals[steps[s], s] = total
            cells.empty[s] = empty
            active[s] = 0 < totals[steps[s], s] < totals[steps[s] - 1, s] * progress
            last = not active[s] or empty > 0 or steps[s] == len(totals) - 1
            for j in range(0, size * round_up(width, LANES), LANES):
                store(sums, j, 0.0)
            every_frame = first or last
            for n in range(count if every_frame else changes):
                t = n if every_frame else changed[n]
                _add(sums, frames, t, codebook, labels[uint32(t)], float32(1))
                if not every_frame:
                    _add(sums, frames, t, codebook, left[n], float32(-1))
            _move(sums, counts, codebook)
        for t in range(count):
            cells.errors[offsets[s] + t] = errors[t]


@compiled
def moments(frames: Array, offsets: Array, means: Array, spreads: Array, speakers: Array) -> None:
    width = frames.shape[1]
    for s in speakers:
        share = float32(1 / (offsets[s + 1] - offsets[s]))
        for j in range(0, width, LANES):
            first = load_first(frames, offsets[s] * width + j, width - j)
            mean = splat(0.0)
            spread = splat(0.0)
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
def kmeans_plus_plus(frames: Array, offsets: Array, draws: Array, picks: Array, speakers: Array) -> None:
    width = frames.shape[1]
    for s in speakers:
        start = offsets[s]
        count = offsets[s + 1] - offsets[s]
        padded = round_up(count, LANES)
        tiles = scratch(padded * width)
        weights = scratch(padded)
        tile_sums = scratch(padded // LANES)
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
            remaining = total * draws[m]
            pick = 0
            while pick + LANES < count and remaining >= tile_sums[pick // LANES]:
                remaining -= tile_sums[pick // LANES]
                pick += LANES
            while pick + 1 < count and remaining >= weights[pick]:
                remaining -= weights[pick]
                pick += 1
            picks[s, m] = pick
