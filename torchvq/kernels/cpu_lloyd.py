"""The Numba loops that train codebooks: each speaker's frames meet that speaker's codebook only."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.kernels import simd
from torchvq.kernels.cpu_loops import FAR, expand, round_up, scratch, transpose
from torchvq.kernels.precision import CLOSE_TO_ASSIGN
from torchvq.kernels.simd import (
    BLOCK,
    LANES,
    SQUARE,
    LanesType,
    compiled,
    load,
    load_first,
    minimum,
    splat,
    step,
    store,
)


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
def lloyd_step(frames: Array, offsets: Array, codebooks: Array, cells: tuple[Array, ...], speakers: Array) -> None:
    labels, errors, counts, totals, empty = cells
    size, width = codebooks.shape[1:]
    padded, stride, one = round_up(size, BLOCK), round_up(width, LANES), float32(1)
    tile, found, sums = scratch(LANES * width), scratch(LANES), scratch(size * stride)
    plain_rows, rows, norms, unused = (
        scratch(padded * width),
        scratch(padded * width),
        scratch(padded),
        scratch(padded),
    )
    zeros = np.zeros(max(width, padded), float32)
    for s in speakers:
        expand(codebooks, s, zeros, one, -2.0, rows, norms)
        have_plain_rows, total = False, 0.0
        for m in range(size):
            counts[s, m] = 0
            for j in range(0, width, LANES):
                store(sums, m * stride + j, 0.0)
        for start in range(offsets[s], offsets[s + 1], LANES):
            count, length = min(LANES, offsets[s + 1] - start), splat(0.0)
            transpose(frames, start, count, tile)
            for j in range(width):
                length = length + load(tile, j * LANES) * load(tile, j * LANES)
            best, nearest = _nearest(tile, rows, norms, size, width, False)
            best = simd.maximum(best + length, 0.0)
            if simd.total(best - length * CLOSE_TO_ASSIGN) < 0:
                if not have_plain_rows:
                    expand(codebooks, s, zeros, one, 1.0, plain_rows, unused)
                    have_plain_rows = True
                best, nearest = _nearest(tile, plain_rows, zeros, size, width, True)
            simd.store_first(errors, start, count, best)
            store(found, 0, best)
            total += simd.total(load_first(found, 0, count))
            store(found, 0, simd.minimum(nearest, float32(size - 1)))
            for t in range(count):
                label = np.uint32(found[np.uint64(t)])  # Unsigned indices skip Numba's test for negative ones.
                labels[np.uint64(start + t)] = label
                counts[s, label] += 1
            for j in range(0, width, LANES):
                for t in range(start, start + count):
                    m = labels[np.uint64(t)]
                    simd.prefetch(frames, (t + 2 * LANES) * width + j)
                    simd.prefetch(frames, (t + 2 * LANES) * width + j + SQUARE)
                    codeword = load_first(codebooks, (s * size + m) * width + j, width - j)
                    residual = load_first(frames, t * width + j, width - j) - codeword
                    store(sums, m * stride + j, load(sums, m * stride + j) + residual)
        totals[s], empty[s] = total, 0
        for m in range(size):
            empty[s] += counts[s, m] == 0
            for j in range(0, width, LANES):
                shift = load(sums, m * stride + j) * (one / float32(max(counts[s, m], 1)))
                store(sums, m * stride + j, load_first(codebooks, (s * size + m) * width + j, width - j) + shift)
        for m in range(size):  # Apart from the loads above, which would wait on these overlapping stores.
            for j in range(0, width, LANES):
                simd.store_first(codebooks, (s * size + m) * width + j, width - j, load(sums, m * stride + j))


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
