"""The Numba loops of the speaker encoder: convolutions over one clip, with 8-bit products.

A frame is one row, with channels last. Every input follows a ReLU, and is rounded to levels of its own frame's largest
value. So nothing is clipped or calibrated, and no frame's rounding depends on another's.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import round_up, scratch
from torchvq.kernels.cpu.simd import BLOCK, LANES, LanesType, inner, load, maximum, splat, step, store
from torchvq.kernels.cpu.simd_bytes import TOP_LEVEL, byte_products, largest, multiply_add, store_levels

# Zeros at each end of a frame: one frequency of the 2-D front.
BORDER = 32
# Silent frames before a clip, and after it, where whole blocks overrun its end at a stride of 2.
BEFORE, AFTER = 2, 2 + 2 * BLOCK
LEAST_PEAK = 1e-12


class Levels(NamedTuple):
    """Frames whose values are `levels * scales`."""

    levels: Array  # (BEFORE + T + AFTER, BORDER + width + BORDER) uint8
    scales: Array  # (BEFORE + T + AFTER,)


class Convolution(NamedTuple):
    """At each of `positions` in a frame, every tap reads `depth` neighbouring levels of the frame that it reaches."""

    weights: Array  # int8, flat from (outputs / LANES, taps, depth / GROUP, LANES, GROUP)
    gains: Array  # (outputs,), the value of a weight of 1
    biases: Array  # (outputs,)
    taps: int
    depth: int
    dilation: int = 1
    time_stride: int = 1
    positions: int = 1
    position_stride: int = 0  # In levels.
    start: int = BORDER  # The first level that is read.


class Dense(NamedTuple):
    """A dense block's L layers, stacked and padded to the widest. H channels are hidden, and G are added by each."""

    norms: Array  # (L + 1, 2, C): gains and biases. The last are the transit layer's.
    bottleneck_weights: Array  # (L, H * C)
    bottleneck_gains: Array  # (L, H)
    bottleneck_biases: Array  # (L, H)
    local_weights: Array  # (L, G * taps * H)
    local_gains: Array  # (L, G)
    squeezes: Array  # (L, H + 1, R), with the bias last
    excites: Array  # (L, R + 1, G), likewise
    dilation: int
    segment_frames: int


@step
def _address(array: Array) -> int:
    return np.int64(array.ctypes.data)


@inner
def _allocate(count: int, width: int) -> Levels:
    levels = np.empty((BEFORE + count + AFTER, BORDER + width + BORDER), np.uint8)
    for row in range(len(levels)):
        for at in range(0, BORDER, LANES):
            store_levels(_address(levels) + row * levels.shape[1] + at, 0.0, 0.0)
            store_levels(_address(levels) + row * levels.shape[1] + BORDER + width + at, 0.0, 0.0)
    return Levels(levels, np.zeros(len(levels), float32))


@step
def _round(values: Array, at: int, width: int, peaks: LanesType, out: Levels, frame: int) -> None:
    peak = largest(peaks)
    levels_per_unit = float32(TOP_LEVEL) / peak
    out.scales[BEFORE + frame] = peak * float32(1 / TOP_LEVEL)
    row = _address(out.levels) + (BEFORE + frame) * out.levels.shape[1] + BORDER
    for i in range(0, width, LANES):
        store_levels(row + i, maximum(load(values, at + i), 0.0), levels_per_unit)


@inner
def _rectify(sums: Array, width: int, out: Levels, first: int, count: int) -> None:
    """`count` rows of `sums`, after a ReLU, become the frames of `out` from `first`."""
    for row in range(count):
        peaks = splat(LEAST_PEAK)
        for i in range(0, width, LANES):
            peaks = maximum(load(sums, row * width + i), peaks)
        _round(sums, row * width, width, peaks, out, first + row)


@inner
def _activate(x: Array, first: int, count: int, width: int, norm: Array, spare: Array, out: Levels) -> None:
    """`width` channels of `count` frames of `x`, after a batch norm and a ReLU, become the first frames of `out`."""
    for row in range(count):
        peaks = splat(LEAST_PEAK)
        for i in range(0, width, LANES):
            value = load(x, (first + row) * x.shape[1] + i) * load(norm, i) + load(norm, norm.shape[1] + i)
            store(spare, i, value)
            peaks = maximum(value, peaks)
        _round(spare, 0, width, peaks, out, row)


@inner
def _multiply(source: Levels, first: int, layer: Convolution, sums: Array, at: int, stride: int, add: bool) -> None:
    """BLOCK frames of output from frame `first`, into rows of `sums` that are `stride` apart, or added to them."""
    outputs = len(layer.gains)
    row_bytes = source.levels.shape[1]
    earliest = BEFORE + first * layer.time_stride - layer.taps // 2 * layer.dilation
    for position in range(layer.positions):
        for output in range(0, outputs, LANES):
            target = at + position * outputs + output
            gains = load(layer.gains, output)
            biases = load(layer.biases, output)
            for tap in range(layer.taps):
                frame = earliest + tap * layer.dilation
                levels = _address(source.levels) + frame * row_bytes + layer.start + position * layer.position_stride
                weights = _address(layer.weights) + (output * layer.taps + tap * LANES) * layer.depth
                products = byte_products(levels, layer.time_stride * row_bytes, weights, layer.depth)
                for row in range(BLOCK):
                    before = load(sums, target + row * stride) if add or tap else biases
                    scale = source.scales[np.uint64(frame + row * layer.time_stride)]
                    store(sums, target + row * stride, multiply_add(products[row], gains * scale, before))


@compiled
def stem(frames: Array, weights: Array) -> Levels:
    """In floats, a 3 x 3 convolution and a ReLU. `frames` (T + 2, F + 2) have zeros around them.

    `weights` are (3 x 3 + 1, channels), with the bias last.
    """
    count, frequencies = frames.shape[0] - 2, frames.shape[1] - 2
    channels = weights.shape[1]
    out = _allocate(count, frequencies * channels)
    sums = scratch(frequencies * channels)
    for frame in range(count):
        for channel in range(0, channels, LANES):
            for frequency in range(frequencies):
                total = load(weights, 9 * channels + channel)
                for i in range(3):
                    for j in range(3):
                        weight = load(weights, (3 * i + j) * channels + channel)
                        total = multiply_add(weight, frames[np.uint64(frame + i), np.uint64(frequency + j)], total)
                store(sums, frequency * channels + channel, total)
        _rectify(sums, frequencies * channels, out, frame, 1)
    return out


@compiled
def convolve(source: Levels, layer: Convolution, skipped: Levels, shortcut: Convolution) -> Levels:
    """The ReLU of `layer` on `source` plus `shortcut` on `skipped`. The shortcut's biases are not used."""
    count = len(source.scales) - BEFORE - AFTER
    width = layer.positions * len(layer.gains)
    out = _allocate(count, width)
    sums = scratch(BLOCK * width)
    for first in range(0, count, BLOCK):
        _multiply(source, first, layer, sums, np.int64(0), width, np.bool_(False))
        _multiply(skipped, first, shortcut, sums, np.int64(0), width, np.bool_(True))
        _rectify(sums, width, out, first, min(BLOCK, count - first))
    return out


@compiled
def project(source: Levels, layer: Convolution, out: Array) -> None:
    """Into the first columns of `out`, whose rows fill whole blocks."""
    for first in range(0, len(out), BLOCK):
        _multiply(source, first, layer, out, first * out.shape[1], out.shape[1], np.bool_(False))


@inner
def _affine(x: Array, weights: Array, out: Array) -> None:
    """Of the ReLU of `x`. `weights` are (inputs + 1, outputs), with the bias last."""
    inputs, outputs = weights.shape[0] - 1, weights.shape[1]
    for output in range(0, outputs, LANES):
        even, odd = load(weights, inputs * outputs + output), splat(0.0)
        for i in range(0, inputs, 2):
            even = multiply_add(load(weights, i * outputs + output), maximum(x[i], 0.0), even)
            odd = multiply_add(load(weights, (i + 1) * outputs + output), maximum(x[i + 1], 0.0), odd)
        store(out, output, even + odd)


@inner
def _context_masks(totals: Array, count: int, block: Dense, layer: int, spare: Array, masks: Array) -> None:
    """From the hidden channels' totals in each segment (segments, H), each segment's mask (segments, G)."""
    segments, channels = totals.shape
    means, context, squeezed = spare, spare[channels:], spare[2 * channels :]
    for i in range(0, channels, LANES):
        total = splat(0.0)
        for segment in range(segments):
            total = total + load(totals, segment * channels + i)
        store(means, i, total * (1 / count))
    for segment in range(segments):
        length = min(block.segment_frames, count - segment * block.segment_frames)
        for i in range(0, channels, LANES):
            store(context, i, load(means, i) + load(totals, segment * channels + i) * (1 / length))
            store(totals, segment * channels + i, 0.0)
        _affine(context, block.squeezes[layer], squeezed)
        _affine(squeezed, block.excites[layer], context)
        for i in range(0, masks.shape[1], LANES):
            logit = load(context, i)
            odds = simd.exp(simd.minimum(logit, 0.0 - logit))
            store(masks, segment * masks.shape[1] + i, simd.where_less(logit, 0.0, odds, 1.0) / (odds + 1.0))


@compiled
def dense_block(x: Array, count: int, block: Dense, transit: Convolution, out: Array) -> None:
    """Fills the columns of `x` that each layer adds to `count` frames, then the first of `out` by the transit layer."""
    layers, channels = block.bottleneck_gains.shape
    growth = block.local_gains.shape[1]
    segments = round_up(count, block.segment_frames) // block.segment_frames
    totals, masks = np.zeros((segments, channels), float32), np.empty((segments, growth), float32)
    inputs, hidden = _allocate(np.int64(BLOCK), x.shape[1]), _allocate(count, channels)
    sums, spare, zeros = scratch(BLOCK * channels), scratch(x.shape[1] + 3 * channels), np.zeros(growth, float32)
    origin, overwrite = np.int64(0), np.bool_(False)
    for layer in range(layers):
        width = x.shape[1] - (layers - layer) * growth
        weights, gains = block.bottleneck_weights[layer], block.bottleneck_gains[layer]
        bottleneck = Convolution(weights, gains, block.bottleneck_biases[layer], 1, width, 1, 1, 1, 0, BORDER)
        norm = block.norms[layer]
        for first in range(0, count, BLOCK):
            rows = min(BLOCK, count - first)
            _activate(x, first, rows, width, norm, spare, inputs)
            _multiply(inputs, origin, bottleneck, sums, origin, channels, overwrite)
            _rectify(sums, channels, hidden, first, rows)
            for row in range(rows):
                at = (first + row) // block.segment_frames * channels
                for i in range(0, channels, LANES):
                    store(totals, at + i, load(totals, at + i) + maximum(load(sums, row * channels + i), 0.0))
        _context_masks(totals, count, block, layer, spare, masks)
        weights, gains = block.local_weights[layer], block.local_gains[layer]
        taps = len(weights) // (growth * channels)
        local = Convolution(weights, gains, zeros, taps, channels, block.dilation, 1, 1, 0, BORDER)
        for first in range(0, count, BLOCK):
            _multiply(hidden, first, local, sums, origin, growth, overwrite)
            for row in range(min(BLOCK, count - first)):
                at = (first + row) // block.segment_frames * growth
                for i in range(0, growth, LANES):
                    masked = load(sums, row * growth + i) * load(masks, at + i)
                    store(x, (first + row) * x.shape[1] + width + i, masked)
    for first in range(0, count, BLOCK):
        _activate(x, first, min(BLOCK, count - first), x.shape[1], block.norms[layers], spare, inputs)
        _multiply(inputs, origin, transit, out, first * out.shape[1], out.shape[1], overwrite)
