"""The Numba loops that convolve one clip with 8-bit products. Channels come in multiples of 32.

A frame is one row, with channels last. Every input follows a ReLU, and is rounded to levels of its own frame's largest
value. So nothing is clipped or calibrated, and no frame's rounding depends on another's.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu.loops import round_up, scratch
from torchvq.kernels.cpu.simd import BLOCK, LANES, LanesType, inner, load, maximum, splat, step, store
from torchvq.kernels.cpu.simd_bytes import TOP_LEVEL, byte_products, largest, multiply_add, store_levels

# Zeros at each end of a frame: one frequency of the 2-D front.
BORDER = 32
# Silent frames before a clip, as far as a tap reaches. After it, whole blocks also overrun its end, at a stride of 2.
BEFORE = 2
AFTER = BEFORE + 2 * BLOCK
LEAST_PEAK = 1e-12
STEM_SIZE = 3
# Numba compiles a function again for each literal that it is passed, so these are not literals.
OVERWRITE = np.bool_(False)
ADD = np.bool_(True)
FIRST = np.int64(0)


class Levels(NamedTuple):
    """Frames whose values are `levels * scales`."""

    levels: Array  # (BEFORE + T + AFTER, BORDER + width + BORDER) uint8
    scales: Array  # (BEFORE + T + AFTER,)


class Convolution(NamedTuple):
    """At each of `positions` in a frame, every tap reads `depth` neighbouring levels of the frame that it reaches."""

    weights: Array  # int8, as `interleave` leaves (outputs, taps, depth)
    gains: Array  # (taps, outputs), the value of a weight of 1
    biases: Array  # (outputs,)
    taps: int
    depth: int
    dilation: int = 1
    time_stride: int = 1
    positions: int = 1
    position_stride: int = 0  # In levels.
    start: int = BORDER  # The first level that is read.


@step
def _address(array: Array) -> np.int64:
    return np.int64(array.ctypes.data)


@inner
def new_levels(count: int, width: int) -> Levels:
    levels = np.empty((BEFORE + count + AFTER, BORDER + width + BORDER), np.uint8)
    scales = np.empty(len(levels), float32)
    for frame in range(len(levels)):
        scales[frame] = 0
        row = _address(levels) + frame * levels.shape[1]
        for i in range(0, BORDER, LANES):
            store_levels(row + i, 0.0, 0.0)
            store_levels(row + BORDER + width + i, 0.0, 0.0)
    return Levels(levels, scales)


@inner
def new_frames(count: int, width: int) -> Array:
    """Floats (count, width), with room after them for the rest of the last block."""
    return scratch(round_up(count, BLOCK) * width)[: count * width].reshape(count, width)


@step
def round_frame(values: Array, at: int, width: int, peaks: LanesType, out: Levels, frame: int) -> None:
    """The ReLU of `width` values, whose largest is among `peaks`, becomes a frame of `out`."""
    peak = largest(peaks)
    levels_per_unit = float32(TOP_LEVEL) / peak
    out.scales[uint64(BEFORE + frame)] = peak * float32(1 / TOP_LEVEL)
    row = _address(out.levels) + (BEFORE + frame) * out.levels.shape[1] + BORDER
    for i in range(0, width, LANES):
        store_levels(row + i, maximum(load(values, at + i), 0.0), levels_per_unit)


@inner
def rectify(sums: Array, width: int, out: Levels, first: int, count: int) -> None:
    """The ReLU of `count` rows of `sums` becomes the frames of `out` from `first`."""
    for row in range(count):
        peaks = splat(LEAST_PEAK)
        for i in range(0, width, LANES):
            peaks = maximum(load(sums, row * width + i), peaks)
        round_frame(sums, row * width, width, peaks, out, first + row)


@inner
def multiply(source: Levels, first: int, layer: Convolution, sums: Array, add: np.bool_) -> None:
    """BLOCK frames of output from frame `first`, into `sums`. With `add`, those take the place of the biases."""
    outputs = len(layer.biases)
    width = layer.positions * outputs
    row_bytes = source.levels.shape[1]
    earliest = BEFORE + first * layer.time_stride - layer.taps // 2 * layer.dilation
    for tap in range(layer.taps):
        frame = earliest + tap * layer.dilation
        for output in range(0, outputs, LANES):
            weights = _address(layer.weights) + (output * layer.taps + tap * LANES) * layer.depth
            for position in range(layer.positions):
                levels = _address(source.levels) + frame * row_bytes + layer.start + position * layer.position_stride
                products = byte_products(levels, layer.time_stride * row_bytes, weights, layer.depth)
                gains = load(layer.gains, tap * outputs + output)
                for row in range(BLOCK):
                    at = row * width + position * outputs + output
                    scale = source.scales[uint64(frame + row * layer.time_stride)]
                    before = load(sums, at) if add or tap else load(layer.biases, output)
                    store(sums, at, multiply_add(products[row], gains * scale, before))


@compiled
def stem(frames: Array, means: Array, weights: Array) -> Levels:
    """In floats, the ReLU of a 3 x 3 convolution of `frames` (T, F) less their `means`.

    `weights` are (taps x frequencies + 1, channels), with the bias last.
    """
    count, frequencies = frames.shape
    channels = weights.shape[1]
    padded = np.zeros((count + STEM_SIZE - 1, frequencies + STEM_SIZE - 1), float32)
    for frame in range(count):
        for frequency in range(frequencies):
            padded[frame + 1, frequency + 1] = frames[frame, frequency] - means[frequency]
    out = new_levels(count, frequencies * channels)
    sums = scratch(frequencies * channels)
    for frame in range(count):
        peaks = splat(LEAST_PEAK)
        for channel in range(0, channels, LANES):
            for frequency in range(frequencies):
                total = load(weights, STEM_SIZE**2 * channels + channel)
                for i in range(STEM_SIZE):
                    for j in range(STEM_SIZE):
                        weight = load(weights, (STEM_SIZE * i + j) * channels + channel)
                        total = multiply_add(weight, padded[uint64(frame + i), uint64(frequency + j)], total)
                store(sums, frequency * channels + channel, total)
                peaks = maximum(total, peaks)
        round_frame(sums, FIRST, frequencies * channels, peaks, out, frame)
    return out


@compiled
def convolve(source: Levels, layer: Convolution, skipped: Levels, shortcut: Convolution) -> Levels:
    """The ReLU of `layer` on `source` plus `shortcut` on `skipped`. The shortcut's biases are not used."""
    count = len(source.scales) - BEFORE - AFTER
    width = layer.positions * len(layer.biases)
    out = new_levels(count, width)
    sums = scratch(BLOCK * width)
    for first in range(0, count, BLOCK):
        multiply(source, first, layer, sums, OVERWRITE)
        multiply(skipped, first, shortcut, sums, ADD)
        rectify(sums, width, out, first, min(BLOCK, count - first))
    return out


@compiled
def project(source: Levels, layer: Convolution) -> Array:
    """The ReLU of `layer` on `source`, as floats (T / stride, outputs)."""
    count = round_up(len(source.scales) - BEFORE - AFTER, layer.time_stride) // layer.time_stride
    width = len(layer.biases)
    out = new_frames(count, width)
    sums = scratch(BLOCK * width)
    for first in range(0, count, BLOCK):
        multiply(source, first, layer, sums, OVERWRITE)
        for i in range(0, BLOCK * width, LANES):
            store(out, first * width + i, maximum(load(sums, i), 0.0))
    return out
