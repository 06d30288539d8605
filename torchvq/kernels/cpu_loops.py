"""The Numba loops behind `CpuKernels`. Each call does one thread's share of the work.

Frames are transposed into tiles of LANES, one frame a lane, and meet BLOCK codewords at a time.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.kernels import simd
from torchvq.kernels.precision import CLOSE, CLOSE_TO_ASSIGN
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

FAR = 3e38
# Frames times width that stay in the second-level cache while all speakers pass by.
RESIDENT = 1 << 15


@step
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@step
def scratch(count: int) -> Array:
    """`count` floats, aligned to a cache line, and room for whole vectors and squares to overrun them."""
    spare = np.empty(count + SQUARE * LANES + 16, float32)
    return spare[(-np.int64(spare.ctypes.data) & 63) // 4 :]


@step
def transpose(rows: Array, start: int, count: int, tiles: Array) -> None:
    """The last frame fills the spare lanes."""
    width = rows.shape[1]
    for t in range(0, round_up(count, LANES), SQUARE):
        first, at = min(t, count - 1), (t - t % LANES) * width + t % LANES
        for j in range(0, width, SQUARE):
            source = (start + first) * width + j
            simd.transpose_square(rows, source, width, count - 1 - first, width - j, tiles, at + j * LANES)


@step
def _expand(codebooks: Array, s: int, centre: Array, scale: float32, factor: float, rows: Array, norms: Array) -> None:
    """With c = codeword * scale - centre: rows of factor * c, and |c|^2. The last codeword pads them."""
    size, width = codebooks.shape[1:]
    for m in range(round_up(size, BLOCK)):
        at, squares = (s * size + min(m, size - 1)) * width, splat(0.0)
        for j in range(0, width, LANES):
            c = load_first(codebooks, at + j, width - j) * scale - load_first(centre, j, width - j)
            store(rows, m * width + j, c * factor)
            squares = squares + c * c
        norms[m] = simd.total(squares)


@step
def _least(costs: tuple[LanesType, ...]) -> LanesType:
    least = costs[0]
    for i in range(1, BLOCK):
        least = minimum(least, costs[i])
    return least


@step
def _deliver(values: Array, start: int, count: int, offsets: Array, first: int, out: Array, s: int) -> None:
    """Add the values of frames `start` on to their sequences, from `first`; with no offsets, copy them."""
    if not len(offsets):
        for t in range(count):
            out[s, np.uint64(start + t)] = values[np.uint64(t)]
        return
    u = first
    while u < len(offsets) - 1 and offsets[u] < start + count:
        stop, sums = min(offsets[u + 1] - start, count), splat(0.0)
        for t in range(max(offsets[u] - start, 0), stop, LANES):
            sums = sums + load_first(values, t, stop - t)
        out[s, u] += simd.total(sums)
        u += 1


@step
def _sequence_at(offsets: Array, frame: int, u: int) -> int:
    while u < len(offsets) - 1 and offsets[u + 1] <= frame:
        u += 1
    return u


@compiled
def distances(
    frames: Array,
    offsets: Array,
    codebooks: Array,
    centre: Array,
    scale: float32,
    cityblock: bool,
    out: Array,
    share: tuple[int, int, int, int, int],
) -> None:
    first_speaker, last_speaker, first_frame, last_frame, u = share
    size, width = codebooks.shape[1:]
    padded, chunk = round_up(size, BLOCK), round_up(min(RESIDENT // width + 1, last_frame - first_frame), LANES)
    plain, centred, lengths, values = scratch(chunk * width), scratch(chunk * width), scratch(chunk), scratch(chunk)
    plain_rows, rows, norms, unused = (
        scratch(padded * width),
        scratch(padded * width),
        scratch(padded),
        scratch(padded),
    )
    zeros = np.zeros(width + BLOCK, float32)
    for start in range(first_frame, last_frame, chunk):
        count, u = min(chunk, last_frame - start), _sequence_at(offsets, start, u)
        transpose(frames, start, count, plain)
        for t in range(0, count, LANES):
            length = splat(0.0)
            for j in range(width):
                x = load(plain, t * width + j * LANES) * scale
                store(plain, t * width + j * LANES, x)
                x = x - centre[j]
                store(centred, t * width + j * LANES, x)
                length = length + x * x
            store(lengths, t, length)
        for s in range(first_speaker, last_speaker):
            _expand(codebooks, s, centre, scale, -2.0, rows, norms)
            have_plain_rows = False
            for t in range(0, count, LANES):
                best, trusted = splat(FAR), load(lengths, t) * CLOSE
                if not cityblock:
                    for m in range(0, padded, BLOCK):
                        costs = simd.products(centred, t * width, rows, m * width, width, norms, m, width)
                        best = minimum(best, _least(costs))
                    best = best + load(lengths, t)
                if cityblock or simd.any_less(best, trusted):
                    if not have_plain_rows:
                        _expand(codebooks, s, zeros, scale, 1.0, plain_rows, unused)
                        have_plain_rows = True
                    exact = splat(FAR)
                    for m in range(0, padded, BLOCK):
                        block = (plain, t * width, plain_rows, m * width, width, zeros, 0, width)
                        costs = simd.absolute_differences(*block) if cityblock else simd.squared_differences(*block)
                        exact = minimum(exact, _least(costs))
                    best = exact if cityblock else simd.where_less(best, trusted, exact, best)
                store(values, t, (best if cityblock else simd.sqrt(best)) * (float32(1) / scale))
            _deliver(values, start, count, offsets, u, out, s)


@compiled
def chosen_distances(
    frames: Array,
    offsets: Array,
    codebooks: Array,
    sequences: Array,
    speakers: Array,
    out: Array,
    first: int,
    last: int,
) -> None:
    """By subtraction, as a pair has too few frames to repay expanding its codebook. Sizes are at least BLOCK."""
    size, width = codebooks.shape[1:]
    tiles, zeros = scratch(round_up(out.shape[1], LANES) * width), np.zeros(BLOCK, float32)
    for pair in range(first, last):
        start, count = offsets[sequences[pair]], offsets[sequences[pair] + 1] - offsets[sequences[pair]]
        if pair == first or sequences[pair] != sequences[pair - 1]:
            transpose(frames, start, count, tiles)
        following = speakers[min(pair + 1, last - 1)] * size * width
        for t in range(0, count, LANES):
            best = splat(FAR)
            for m in range(0, size, BLOCK):
                for j in range(m * width, (m + BLOCK) * width if t == 0 else 0, 16):
                    simd.prefetch(codebooks, following + j)
                row = (speakers[pair] * size + min(m, size - BLOCK)) * width
                costs = simd.squared_differences(tiles, t * width, codebooks, row, width, zeros, 0, width)
                best = minimum(best, _least(costs))
            simd.store_first(out, pair * out.shape[1] + t, count - t, simd.sqrt(best))


@step
def exponentials(
    tiles: Array, tile: int, weights: Array, biases: Array, s: int, terms: Array, at: int, stride: int
) -> tuple[LanesType, LanesType]:
    """A tile's log-sum-exp under model s, and the sum of the `terms` that it stores, one every `stride`."""
    size, width = weights.shape[1:]
    peak, sums = splat(-FAR), splat(0.0)
    for m in range(0, size, BLOCK):
        row = s * size + m
        block = simd.products(tiles, tile, weights, row * width, width, biases, row, width)
        for i in range(BLOCK):
            store(terms, at + (m + i) * stride, block[i])
            peak = simd.maximum(peak, block[i])
    for m in range(size):
        term = simd.exp(load(terms, at + m * stride) - peak)
        store(terms, at + m * stride, term)
        sums = sums + term
    return peak + simd.log(sums), sums


@compiled
def log_sum_exp(
    frames: Array, offsets: Array, weights: Array, biases: Array, out: Array, share: tuple[int, int, int, int, int]
) -> None:
    """The number of components is a multiple of BLOCK."""
    first_speaker, last_speaker, first_frame, last_frame, u = share
    size, width = weights.shape[1:]
    chunk = round_up(min(RESIDENT // width + 1, last_frame - first_frame), LANES)
    tiles, values, terms = scratch(chunk * width), scratch(chunk), scratch(size * LANES)
    for start in range(first_frame, last_frame, chunk):
        count, u = min(chunk, last_frame - start), _sequence_at(offsets, start, u)
        transpose(frames, start, count, tiles)
        for s in range(first_speaker, last_speaker):
            for t in range(0, count, LANES):
                store(values, t, exponentials(tiles, t * width, weights, biases, s, terms, 0, LANES)[0])
            _deliver(values, start, count, offsets, u, out, s)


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
        _expand(codebooks, s, zeros, one, -2.0, rows, norms)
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
                    _expand(codebooks, s, zeros, one, 1.0, plain_rows, unused)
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
