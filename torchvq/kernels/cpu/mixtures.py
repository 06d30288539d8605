"""The Numba loops that train mixtures: each sequence meets its own model only."""

from numpy import float32, uint64, zeros
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import exponentials, log_sum_exp, round_up, scratch, transpose
from torchvq.kernels.cpu.simd import BLOCK, LANES, LanesType, load, load_first, splat, step, store
from torchvq.kernels.precision import NEGLIGIBLE

# Frames whose posteriors are held at once. An odd number of vectors keeps their rows in different cache sets.
RUN = 5 * LANES


@compiled
def own_log_sum_exp(frames: Array, offsets: Array, weights: Array, biases: Array, out: Array, sequences: Array) -> None:
    for u in sequences:
        if offsets[u] < offsets[u + 1]:
            share = (0, len(out), offsets[u], offsets[u + 1], 0)
            log_sum_exp(frames, offsets[:0], weights[u], biases[u], out, share)


@step
def _posteriors(
    plain: Array, weights: Array, biases: Array, model: int, tile: Array, terms: Array, t: int
) -> tuple[LanesType, LanesType]:
    """`exponentials` of [x^2, x], for the first features of the tile `plain`. Each component has a row of `terms`."""
    aligned = weights.shape[2] // 2
    for j in range(aligned):
        x = load(plain, j * LANES)
        store(tile, j * LANES, x * x)
        store(tile, (aligned + j) * LANES, x)
    return exponentials(tile, 0, weights, biases, model, terms, t, RUN)


@compiled
def posterior_sums(
    frames: Array,
    offsets: Array,
    weights: Array,
    biases: Array,
    counts: Array,
    sums: Array,
    totals: Array,
    sequences: Array,
) -> None:
    """Two products: frames along the lanes give the posteriors, then features along the lanes give their sums."""
    size, terms_width = weights.shape[1:]
    width = frames.shape[1]
    columns = sums.shape[2]
    squared = sums.shape[2] - width
    stride = round_up(columns + 1, LANES)
    nothing = zeros(BLOCK, float32)
    plain = scratch(LANES * width)
    tile = scratch(LANES * terms_width)
    terms = scratch(size * RUN)
    values = scratch(LANES)
    shares = scratch(RUN)
    rows = scratch(RUN * stride)
    running = scratch(size * stride)
    for u in sequences:
        running[: size * stride] = 0
        total = 0.0
        for start in range(offsets[u], offsets[u + 1], RUN):
            count = min(RUN, offsets[u + 1] - start)
            for t in range(0, count, LANES):
                transpose(frames, start + t, min(LANES, count - t), plain)
                likelihoods, norms = _posteriors(plain, weights, biases, u % len(biases), tile, terms, t)
                store(values, 0, likelihoods)
                store(shares, t, splat(1.0) / norms)
                total += simd.total(load_first(values, 0, count - t))
            for t in range(count):  # The rows [x^2, x, 1] take the normaliser, and the ones gather the counts.
                for j in range(0, stride, LANES):
                    at = (start + t) * width + j
                    simd.prefetch(frames, at + RUN * width - j // 2)
                    x = load_first(frames, at, squared - j)
                    later = simd.load_between(frames, at - squared, squared - j, columns - j)
                    store(rows, j * RUN + t * LANES, (x * x + later) * shares[t])
                rows[(stride - LANES) * RUN + t * LANES + columns % LANES] = shares[t]
            for j in range(0, stride, LANES):
                for m in range(0, size, BLOCK):
                    block = simd.products(rows, j * RUN, terms, m * RUN, RUN, nothing, 0, count)
                    for i in range(BLOCK):
                        store(running, (m + i) * stride + j, load(running, (m + i) * stride + j) + block[i])
        totals[u] = total
        for m in range(size):
            counts[u, m] = running[m * stride + columns]
            for j in range(0, columns, LANES):
                simd.store_first(sums, (u * size + m) * columns + j, columns - j, load(running, m * stride + j))


@compiled
def posterior_moments(
    frames: Array, offsets: Array, weights: Array, biases: Array, out: Array, sequences: Array
) -> None:
    """Each component gathers the frames that it has a share in. Only the lower triangle is multiplied out."""
    size, terms_width = weights.shape[1:]
    width = frames.shape[1]
    side = out.shape[2]
    stride = round_up(side, LANES)
    nothing = zeros(BLOCK, float32)
    picks = zeros(RUN + 1, uint64)
    plain = scratch(LANES * width)
    tile = scratch(LANES * terms_width)
    terms = scratch(size * RUN)
    shares = scratch(RUN)
    rows = scratch(RUN * stride)
    tiles = scratch(RUN * LANES)
    weighted = scratch(RUN * stride)
    area = round_up(side, BLOCK) * stride
    running = scratch(size * area)
    for u in sequences:
        for j in range(0, size * area, LANES):
            store(running, j, 0.0)
        for start in range(offsets[u], offsets[u + 1], RUN):
            count = min(RUN, offsets[u + 1] - start)
            for t in range(0, count, LANES):
                transpose(frames, start + t, min(LANES, count - t), plain)
                _, norms = _posteriors(plain, weights, biases, 0, tile, terms, t)
                store(shares, t, splat(1.0) / norms)
            for t in range(count):
                for j in range(0, stride, LANES):
                    store(rows, t * stride + j, load_first(frames, (start + t) * width + j, side - 1 - j))
                rows[t * stride + side - 1] = 1
            for m in range(size):
                for t in range(0, count, LANES):
                    store(terms, m * RUN + t, load(terms, m * RUN + t) * load(shares, t) - NEGLIGIBLE)
                picked = 0
                for t in range(count):
                    picks[uint64(picked)] = t
                    picked += terms[uint64(m * RUN + t)] > 0
                for j in range(stride - LANES, -1 if picked else stride, -LANES):
                    for n in range(picked):
                        y = load(rows, picks[n] * uint64(stride) + uint64(j))
                        store(tiles, n * LANES, y)
                        store(weighted, n * stride + j, y * terms[uint64(m * RUN) + picks[n]])
                    for i in range(j, side, BLOCK):
                        block = simd.transposed_products(tiles, 0, weighted, i, stride, nothing, 0, picked)
                        for k in range(BLOCK):
                            at = m * area + (i + k) * stride + j
                            store(running, at, load(running, at) + block[k])
        for m in range(size):
            for i in range(side):
                for j in range(i + 1):
                    out[u, m, i, j] = out[u, m, j, i] = running[uint64(m * area + i * stride + j)]
