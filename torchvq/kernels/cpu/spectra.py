"""Filter powers of short frames, with the spectrum as two small matrix products.

A frame of length A x B is read as B interleaved combs of A samples. The first product transforms each comb, and the
second joins the combs at each of their frequencies. That is more arithmetic than an FFT, but it runs at the
multiply-add peak, on the caller's thread, and no spectrum leaves the core's cache.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import scratch, transpose
from torchvq.kernels.cpu.simd import BLOCK, LANES, load, products, splat, step, store

# torch's FFT is quicker past this many samples, or multiply-adds for each, as a large prime length needs.
LONGEST, DEAREST = 4096, 250


class Fourier(NamedTuple):
    """A comb has C = A // 2 + 1 frequencies. Spare rows fill whole blocks."""

    combs: Array  # (2, C or more, C): real parts from sums of mirrored samples, then imaginary ones from differences
    joins: Array  # (C, 2B or more, 2B), from and to pairs of a real and an imaginary part
    bins: Array  # (C, B or more), the bin that each pair of rows of `joins` gives


@lru_cache(maxsize=16)
def fourier(length: int) -> Fourier | None:
    """The cheapest way to split `length`, if any is cheap enough."""
    splits = [(b, length // b // 2 + 1) for b in range(1, min(length, DEAREST)) if length % b == 0]
    cost, b, c = min((2 * b * c * (c + -c % BLOCK + 2 * b + -2 * b % BLOCK), b, c) for b, c in splits)
    if length > LONGEST or cost > DEAREST * length:
        return None
    a, samples = length // b, np.arange(c)
    waves = np.exp(-2j * np.pi / a * np.outer(range(c + -c % BLOCK), samples))
    waves[:, 2 * samples % a == 0] /= 2  # These are their own mirror images.
    bins = (np.arange(c)[:, None] + a * np.arange(b + -b % (BLOCK // 2))) % length
    turns = np.exp(2j * np.pi / length * bins[..., None] * np.arange(b))
    joins = np.stack([turns, 1j * turns], 2).astype(np.complex64).view(float32).reshape(c, -1, 2 * b)
    # A real frame has the same power at a bin and at its mirror image.
    return Fourier(np.array([waves.real, waves.imag], float32), joins, np.minimum(bins, length - bins))


@step
def _powers(tile: Array, length: int, plan: Fourier, folded: Array, parts: Array, zeros: Array) -> None:
    """A tile of samples becomes one of the powers in each bin."""
    (_, rows, half), (_, outputs, inputs) = plan.combs.shape, plan.joins.shape
    for b in range(inputs // 2):
        for i in range(half):
            at = i * (inputs // 2)
            early, late = load(tile, (b + at) * LANES), load(tile, (b + length - at if i else b) * LANES)
            store(folded, i * LANES, early + late)
            store(folded, (half + i) * LANES, early - late)
        for part in range(2):
            for row in range(0, rows, BLOCK):
                at = (part * rows + row) * half
                block = products(folded, part * half * LANES, plan.combs, at, half, zeros, 0, half)
                for i in range(BLOCK):
                    store(parts, ((row + i) * inputs + 2 * b + part) * LANES, block[i])
    for c in range(len(plan.joins)):
        for row in range(0, outputs, BLOCK):
            at = (c * outputs + row) * inputs
            block = products(parts, c * inputs * LANES, plan.joins, at, inputs, zeros, 0, inputs)
            for i in range(BLOCK // 2):
                real, imaginary = block[2 * i], block[2 * i + 1]
                store(tile, plan.bins[c, row // 2 + i] * LANES, real * real + imaginary * imaginary)


@compiled
def log_powers(frames: Array, plan: Fourier, filters: Array, floor: float, basis: Array, out: Array) -> None:
    """A `basis` with no rows leaves the logs as they are."""
    (count, bins), length = filters.shape, frames.shape[1]
    tile, parts = scratch(length * LANES), scratch(plan.combs.shape[1] * plan.joins.shape[2] * LANES)
    spare, zeros = scratch(max(count, 2 * bins) * LANES), np.zeros(BLOCK, float32)
    covered = np.zeros((count, 2), np.int64)
    for f in range(count):  # Only the bins that a filter covers are visited.
        first, last = 0, bins
        while first < last and filters[f, first] == 0:
            first += 1
        while first < last and filters[f, last - 1] == 0:
            last -= 1
        covered[f, 0], covered[f, 1] = first, last
    for start in range(0, len(frames), LANES):
        lanes = min(LANES, len(frames) - start)
        transpose(frames, start, lanes, tile)
        _powers(tile, length, plan, spare, parts, zeros)
        for f in range(count):
            power = splat(0.0)
            for b in range(covered[f, 0], covered[f, 1]):
                power = power + load(tile, b * LANES) * filters[f, np.uint64(b)]
            store(spare, f * LANES, simd.log(simd.maximum(floor, power)) + power * 0.0)  # The zero passes NaN on.
        for j in range(out.shape[1]):
            value = splat(0.0) if len(basis) else load(spare, j * LANES)
            for f in range(len(basis)):
                value = value + load(spare, f * LANES) * basis[f, j]
            store(tile, 0, value)
            for t in range(lanes):
                out[np.uint64(start + t), np.uint64(j)] = tile[np.uint64(t)]
