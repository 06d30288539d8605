"""The Numba loops of CAM++'s densely connected TDNN, for one clip, on the 8-bit convolutions."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.convolutions import (
    BORDER,
    FIRST,
    LEAST_PEAK,
    OVERWRITE,
    Convolution,
    Levels,
    multiply,
    new_frames,
    new_levels,
    rectify,
    round_frame,
)
from torchvq.kernels.cpu.loops import round_up, scratch
from torchvq.kernels.cpu.simd import BLOCK, LANES, inner, load, maximum, splat, step, store
from torchvq.kernels.cpu.simd_bytes import multiply_add


class Dense(NamedTuple):
    """A block's L layers, stacked and padded to the widest, of C inputs. Each has H hidden channels, and adds G."""

    norms: Array  # (L + 1, 2, C + G): gains and biases. The last are the transit layer's.
    bottleneck_weights: Array  # (L, H x C)
    bottleneck_gains: Array  # (L, 1, H)
    bottleneck_biases: Array  # (L, H)
    local_weights: Array  # (L, G x taps x H)
    local_gains: Array  # (L, taps, G)
    local_biases: Array  # (L, G)
    squeezes: Array  # (L, H + 1, R), with the bias last
    excites: Array  # (L, R + 1, G), likewise
    dilation: int
    segment_frames: int


@step
def _along_time(weights: Array, gains: Array, biases: Array, depth: int, dilation: int) -> Convolution:
    return Convolution(weights, gains, biases, len(gains), depth, dilation, 1, 1, 0, BORDER)


@inner
def _activate(x: Array, first: int, width: int, norm: Array, spare: Array, out: Levels) -> None:
    """The batch norm and ReLU of `width` channels of `x`, from frame `first`, become the first block of `out`."""
    for row in range(min(BLOCK, len(x) - first)):
        peaks = splat(LEAST_PEAK)
        for i in range(0, width, LANES):
            value = multiply_add(load(x, (first + row) * x.shape[1] + i), load(norm, i), load(norm, norm.shape[1] + i))
            store(spare, i, value)
            peaks = maximum(value, peaks)
        round_frame(spare, FIRST, width, peaks, out, row)


@inner
def _affine_of_relu(x: Array, weights: Array, out: Array) -> None:
    """`weights` are (inputs + 1, outputs), with the bias last."""
    inputs = len(weights) - 1
    outputs = weights.shape[1]
    for output in range(0, outputs, LANES):
        even = load(weights, inputs * outputs + output)
        odd = splat(0.0)
        for i in range(0, inputs, 2):
            even = multiply_add(load(weights, i * outputs + output), maximum(x[uint64(i)], 0.0), even)
            odd = multiply_add(load(weights, (i + 1) * outputs + output), maximum(x[uint64(i + 1)], 0.0), odd)
        store(out, output, even + odd)


@step
def _context_masks(totals: Array, count: int, block: Dense, layer: int, masks: Array) -> None:
    """From the hidden channels' totals in each segment (segments, H), each segment's mask (segments, G)."""
    segments, channels = totals.shape
    means = scratch(channels)
    context = scratch(channels)
    squeezed = scratch(channels)
    for i in range(0, channels, LANES):
        total = splat(0.0)
        for segment in range(segments):
            total = total + load(totals, segment * channels + i)
        store(means, i, total * (1 / count))
    for segment in range(segments):
        length = min(block.segment_frames, count - segment * block.segment_frames)
        for i in range(0, channels, LANES):
            store(context, i, multiply_add(load(totals, segment * channels + i), 1 / length, load(means, i)))
        _affine_of_relu(context, block.squeezes[layer], squeezed)
        _affine_of_relu(squeezed, block.excites[layer], context)
        for i in range(0, masks.shape[1], LANES):
            logit = load(context, i)
            odds = simd.exp(simd.minimum(logit, 0.0 - logit))
            store(masks, segment * masks.shape[1] + i, simd.where_less(logit, 0.0, odds, 1.0) / (odds + 1.0))


@step
def _bottleneck(x: Array, width: int, block: Dense, layer: int, inputs: Levels, hidden: Levels) -> Array:
    """Fills `hidden` from `width` channels of `x`, and returns its totals in each segment."""
    weights = block.bottleneck_weights[layer]
    bottleneck = _along_time(weights, block.bottleneck_gains[layer], block.bottleneck_biases[layer], width, 1)
    channels = len(bottleneck.biases)
    totals = np.zeros((round_up(len(x), block.segment_frames) // block.segment_frames, channels), float32)
    spare = scratch(width)
    sums = scratch(BLOCK * channels)
    for first in range(0, len(x), BLOCK):
        rows = min(BLOCK, len(x) - first)
        _activate(x, first, width, block.norms[layer], spare, inputs)
        multiply(inputs, FIRST, bottleneck, sums, OVERWRITE)
        rectify(sums, channels, hidden, first, rows)
        for row in range(rows):
            at = (first + row) // block.segment_frames * channels
            for i in range(0, channels, LANES):
                store(totals, at + i, load(totals, at + i) + maximum(load(sums, row * channels + i), 0.0))
    return totals


@step
def _append_masked(hidden: Levels, masks: Array, block: Dense, layer: int, x: Array, width: int) -> None:
    """The local convolution of `hidden`, times its segment's mask, follows the first `width` channels of `x`."""
    channels = block.bottleneck_biases.shape[1]
    weights = block.local_weights[layer]
    local = _along_time(weights, block.local_gains[layer], block.local_biases[layer], channels, block.dilation)
    growth = len(local.biases)
    sums = scratch(BLOCK * growth)
    for first in range(0, len(x), BLOCK):
        multiply(hidden, first, local, sums, OVERWRITE)
        for row in range(min(BLOCK, len(x) - first)):
            at = (first + row) // block.segment_frames * growth
            for i in range(0, growth, LANES):
                store(x, (first + row) * x.shape[1] + width + i, load(sums, row * growth + i) * load(masks, at + i))


@compiled
def dense_block(source: Array, block: Dense, transit: Convolution) -> Array:
    """A block's layers, then its transit layer: (T, channels) in and out."""
    count, width = source.shape
    layers, growth = block.local_biases.shape
    x = new_frames(count, transit.depth)
    for frame in range(count):
        for i in range(0, width, LANES):
            store(x, frame * transit.depth + i, load(source, frame * width + i))
    inputs = new_levels(np.int64(BLOCK), transit.depth)
    hidden = new_levels(count, block.bottleneck_biases.shape[1])
    for layer in range(layers):
        totals = _bottleneck(x, width, block, layer, inputs, hidden)
        masks = np.empty((len(totals), growth), float32)
        _context_masks(totals, count, block, layer, masks)
        _append_masked(hidden, masks, block, layer, x, width)
        width += growth
    outputs = len(transit.biases)
    out = scratch(round_up(count, BLOCK) * outputs)
    spare = scratch(width)
    for first in range(0, count, BLOCK):
        _activate(x, first, width, block.norms[layers], spare, inputs)
        multiply(inputs, FIRST, transit, out[first * outputs :], OVERWRITE)
    return out[: count * outputs].reshape(count, outputs)


@compiled
def pool_statistics(x: Array) -> Array:
    """Of the ReLU of `x` (T, C), each channel's mean, then each one's deviation."""
    count, channels = x.shape
    out = np.empty(2 * channels, float32)
    for i in range(0, channels, LANES):
        total = splat(0.0)
        for frame in range(count):
            total = total + maximum(load(x, frame * channels + i), 0.0)
        mean = total * (1 / count)
        squares = splat(0.0)
        for frame in range(count):
            difference = maximum(load(x, frame * channels + i), 0.0) - mean
            squares = multiply_add(difference, difference, squares)
        store(out, i, mean)
        store(out, channels + i, simd.sqrt(squares * (1 / (count - 1))))
    return out
