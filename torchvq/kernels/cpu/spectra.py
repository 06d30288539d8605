"""Filter powers of short frames, with the spectrum as two small matrix products.

A frame of length A x B is read as B interleaved combs of A samples. The first product transforms each comb, and the
second joins the combs at each of their frequencies (one step of Cooley and Tukey, 1965). That is more arithmetic than
an FFT, but it runs at the multiply-add peak, on the caller's thread, and no spectrum leaves the core's cache.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import scratch, transpose
from torchvq.kernels.cpu.simd import BLOCK, LANES, load, products, splat, step, store

# torch's FFT is quicker past this many samples, or multiply-adds for each, as a large prime length needs.
LONGEST = 4096
DEAREST = 250


class Fourier(NamedTuple):
    """A comb has C = A // 2 + 1 frequencies. Spare rows fill whole blocks."""

    combs: Array  # (2, C or more, C): real parts from sums of mirrored samples, then imaginary ones from differences
    joins: Array  # (C, 2B or more, 2B), from and to pairs of a real and an imaginary part
    bins: Array  # (C, B or more), the bin that each pair of rows of `joins` gives


def _padded(count: int, multiple: int = BLOCK) -> int:
    return count + -count % multiple


def _cost(length: int, combs: int) -> int:
    """Multiply-adds for one frame."""
    frequencies = length // combs // 2 + 1
    parts = 2 * combs * frequencies
    return parts * (_padded(frequencies) + _padded(2 * combs))


@lru_cache(maxsize=16)
def fourier(length: int) -> Fourier | None:
    """The cheapest way to split `length`, if any is cheap enough."""
    divisors = [combs for combs in range(1, min(length, DEAREST)) if length % combs == 0]
    combs = min(divisors, key=partial(_cost, length))
    if length > LONGEST or _cost(length, combs) > DEAREST * length:
        return None
    teeth = length // combs
    frequencies = np.arange(teeth // 2 + 1)
    waves = np.exp(-2j * np.pi / teeth * np.outer(range(_padded(len(frequencies))), frequencies))
    waves[:, 2 * frequencies % teeth == 0] /= 2  # These are their own mirror images.
    bins = (frequencies[:, None] + teeth * np.arange(_padded(combs, BLOCK // 2))) % length
    turns = np.exp(2j * np.pi / length * bins[..., None] * np.arange(combs))
    joins = np.stack([turns, 1j * turns], 2).astype(np.complex64).view(float32).reshape(len(frequencies), -1, 2 * combs)
    # A real frame has the same power at a bin and at its mirror image.
    return Fourier(np.array([waves.real, waves.imag], float32), joins, np.minimum(bins, length - bins))


@step
def _powers(tile: Array, length: int, plan: Fourier, folded: Array, parts: Array, zeros: Array) -> None:
    """A tile of samples becomes one of the powers in each bin."""
    _, rows, half = plan.combs.shape
    _, outputs, inputs = plan.joins.shape
    for b in range(inputs // 2):
        for i in range(half):
            at = i * (inputs // 2)
            early = load(tile, (b + at) * LANES)
            late = load(tile, (b + length - at if i else b) * LANES)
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
                real = block[2 * i]
                imaginary = block[2 * i + 1]
                store(tile, plan.bins[c, row // 2 + i] * LANES, real * real + imaginary * imaginary)


@compiled
def log_powers(frames: Array, plan: Fourier, filters: Array, floor: float, basis: Array, out: Array) -> None:
    """A `basis` with no rows leaves the logs as they are."""
    count, bins = filters.shape
    length = frames.shape[1]
    tile = scratch(length * LANES)
    parts = scratch(plan.combs.shape[1] * plan.joins.shape[2] * LANES)
    spare = scratch(max(count, 2 * bins) * LANES)
    zeros = np.zeros(BLOCK, float32)
    covered = np.zeros((count, 2), np.int64)
    for f in range(count):  # Only the bins that a filter covers are visited.
        first = 0
        last = bins
        while first < last and filters[f, first] == 0:
            first += 1
        while first < last and filters[f, last - 1] == 0:
            last -= 1
        covered[f, 0] = first
        covered[f, 1] = last
    for start in range(0, len(frames), LANES):
        lanes = min(LANES, len(frames) - start)
        transpose(frames, start, lanes, tile)
        _powers(tile, length, plan, spare, parts, zeros)
        for f in range(count):
            power = splat(0.0)
            for b in range(covered[f, 0], covered[f, 1]):
                power = power + load(tile, b * LANES) * filters[f, np.uint64(b)]
            nan_or_zero = power * 0.0
            store(spare, f * LANES, simd.log(simd.maximum(floor, power)) + nan_or_zero)
        for j in range(out.shape[1]):
            value = splat(0.0) if len(basis) else load(spare, j * LANES)
            for f in range(len(basis)):
                value = value + load(spare, f * LANES) * basis[f, j]
            store(tile, 0, value)
            for t in range(lanes):
                out[np.uint64(start + t), np.uint64(j)] = tile[np.uint64(t)]
