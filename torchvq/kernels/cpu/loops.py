"""The Numba loops that score, and the tiles that all loops share. Each call does one thread's share of the work.

Frames are transposed into tiles of LANES, one frame a lane, and meet BLOCK codewords at a time.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.simd import (
    BLOCK,
    CACHE_LINE_FLOATS,
    FLOAT_BYTES,
    LANES,
    SQUARE,
    LanesType,
    load,
    load_first,
    minimum,
    splat,
    step,
    store,
)
from torchvq.kernels.precision import CLOSE, FAR

# Frames times width that stay in the second-level cache while all speakers pass by.
RESIDENT = 1 << 15


@step
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@step
def scratch(count: int) -> Array:
    """`count` floats, aligned to a cache line, and room for whole vectors and squares to overrun them."""
    spare = np.empty(count + SQUARE * LANES + CACHE_LINE_FLOATS, float32)
    bytes_to_next_line = -np.int64(spare.ctypes.data) & (CACHE_LINE_FLOATS * FLOAT_BYTES - 1)
    return spare[bytes_to_next_line // FLOAT_BYTES :]


@step
def transpose(rows: Array, start: int, count: int, tiles: Array) -> None:
    """The last frame fills the spare lanes."""
    width = rows.shape[1]
    for t in range(0, round_up(count, LANES), SQUARE):
        first = min(t, count - 1)
        at = (t - t % LANES) * width + t % LANES
        for j in range(0, width, SQUARE):
            source = (start + first) * width + j
            simd.transpose_square(rows, source, width, count - 1 - first, width - j, tiles, at + j * LANES)


@step
def expand(codebooks: Array, s: int, centre: Array, scale: float32, factor: float, rows: Array, norms: Array) -> None:
    """With c = codeword * scale - centre: rows of factor * c, and |c|^2. The last codeword pads them."""
    size, width = codebooks.shape[1:]
    for m in range(round_up(size, BLOCK)):
        at = (s * size + min(m, size - 1)) * width
        squares = splat(0.0)
        for j in range(0, width, LANES):
            c = load_first(codebooks, at + j, width - j) * scale - load_first(centre, j, width - j)
            store(rows, m * width + j, c * factor)
            squares = squares + c * c
        norms[m] = simd.total(squares)


@step
def least_of(costs: tuple[LanesType, ...]) -> LanesType:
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
        stop = min(offsets[u + 1] - start, count)
        sums = splat(0.0)
        for t in range(max(offsets[u] - start, 0), stop, LANES):
            sums = sums + load_first(values, t, stop - t)
        out[s, u] += simd.total(sums)
        u += 1


@step
def _resident_frames(count: int, width: int) -> int:
    return round_up(min(RESIDENT // width + 1, count), LANES)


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
    """A tile meets every codeword as a product, and again by subtraction if some frame is too close to one."""
    first_speaker, last_speaker, first_frame, last_frame, u = share
    size, width = codebooks.shape[1:]
    padded = round_up(size, BLOCK)
    chunk = _resident_frames(last_frame - first_frame, width)
    plain = scratch(chunk * width)
    centred = scratch(chunk * width)
    lengths = scratch(chunk)
    values = scratch(chunk)
    plain_rows = scratch(padded * width)
    rows = scratch(padded * width)
    norms = scratch(padded)
    unused = scratch(padded)
    zeros = np.zeros(width + BLOCK, float32)
    for start in range(first_frame, last_frame, chunk):
        count = min(chunk, last_frame - start)
        u = _sequence_at(offsets, start, u)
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
            expand(codebooks, s, centre, scale, -2.0, rows, norms)
            have_plain_rows = False
            for t in range(0, count, LANES):
                best = splat(FAR)
                trusted = load(lengths, t) * CLOSE
                if not cityblock:
                    for m in range(0, padded, BLOCK):
                        costs = simd.products(centred, t * width, rows, m * width, width, norms, m, width)
                        best = minimum(best, least_of(costs))
                    best = best + load(lengths, t)
                if cityblock or simd.any_less(best, trusted):
                    if not have_plain_rows:
                        expand(codebooks, s, zeros, scale, 1.0, plain_rows, unused)
                        have_plain_rows = True
                    exact = splat(FAR)
                    for m in range(0, padded, BLOCK):
                        block = (plain, t * width, plain_rows, m * width, width, zeros, 0, width)
                        costs = simd.absolute_differences(*block) if cityblock else simd.squared_differences(*block)
                        exact = minimum(exact, least_of(costs))
                    best = exact if cityblock else simd.where_less(best, trusted, exact, best)
                distance = best if cityblock else simd.sqrt(best)
                store(values, t, distance * (float32(1) / scale))
            _deliver(values, start, count, offsets, u, out, s)


@step
def exponentials(
    tiles: Array, tile: int, weights: Array, biases: Array, s: int, terms: Array, at: int, stride: int
) -> tuple[LanesType, LanesType]:
    """A tile's log-sum-exp under model s, and the sum of the `terms` that it stores, one every `stride`."""
    size, width = weights.shape[1:]
    peak = splat(-FAR)
    sums = splat(0.0)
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
    chunk = _resident_frames(last_frame - first_frame, width)
    tiles = scratch(chunk * width)
    values = scratch(chunk)
    terms = scratch(size * LANES)
    for start in range(first_frame, last_frame, chunk):
        count = min(chunk, last_frame - start)
        u = _sequence_at(offsets, start, u)
        transpose(frames, start, count, tiles)
        for s in range(first_speaker, last_speaker):
            for t in range(0, count, LANES):
                likelihoods, _ = exponentials(tiles, t * width, weights, biases, s, terms, 0, LANES)
                store(values, t, likelihoods)
            _deliver(values, start, count, offsets, u, out, s)
