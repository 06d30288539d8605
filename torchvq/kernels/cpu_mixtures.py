"""The Numba loops that train mixtures: each sequence meets its own model only."""

from numpy import float32, zeros
from numpy.typing import NDArray as Array

from torchvq.kernels import simd
from torchvq.kernels.cpu_loops import exponentials, log_sum_exp, round_up, scratch, transpose
from torchvq.kernels.simd import BLOCK, LANES, compiled, load, load_first, splat, store

# Frames whose posteriors are held at once. An odd number of vectors keeps their rows in different cache sets.
RUN = 5 * LANES


@compiled
def own_log_sum_exp(frames: Array, offsets: Array, weights: Array, biases: Array, out: Array, sequences: Array) -> None:
    for u in sequences:
        if offsets[u] < offsets[u + 1]:
            log_sum_exp(frames, offsets[:0], weights[u], biases[u], out, (0, len(out), offsets[u], offsets[u + 1], 0))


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
    (size, terms_width), width = weights.shape[1:], frames.shape[1]
    stride, nothing = round_up(2 * width + 1, LANES), zeros(BLOCK, float32)
    plain, tile, terms = scratch(LANES * width), scratch(LANES * terms_width), scratch(size * RUN)
    values, shares, rows, running = scratch(LANES), scratch(RUN), scratch(RUN * stride), scratch(size * stride)
    for u in sequences:
        running[: size * stride], total = 0, 0.0
        for start in range(offsets[u], offsets[u + 1], RUN):
            count = min(RUN, offsets[u + 1] - start)
            for t in range(0, count, LANES):
                transpose(frames, start + t, min(LANES, count - t), plain)
                for j in range(terms_width // 2):
                    x = load(plain, j * LANES)
                    store(tile, j * LANES, x * x)
                    store(tile, (terms_width // 2 + j) * LANES, x)
                likelihoods, norms = exponentials(tile, 0, weights, biases, u % len(biases), terms, t, RUN)
                store(values, 0, likelihoods)
                store(shares, t, splat(1.0) / norms)
                total += simd.total(load_first(values, 0, count - t))
            for t in range(count):  # The rows [x^2, x, 1] take the normaliser, and the ones gather the counts.
                for j in range(0, stride, LANES):
                    at = (start + t) * width + j
                    simd.prefetch(frames, at + RUN * width - j // 2)
                    x, later = (
                        load_first(frames, at, width - j),
                        simd.load_between(frames, at - width, width - j, 2 * width - j),
                    )
                    store(rows, j * RUN + t * LANES, (x * x + later) * shares[t])
                rows[(stride - LANES) * RUN + t * LANES + 2 * width % LANES] = shares[t]
            for j in range(0, stride, LANES):
                for m in range(0, size, BLOCK):
                    block = simd.products(rows, j * RUN, terms, m * RUN, RUN, nothing, 0, count)
                    for i in range(BLOCK):
                        store(running, (m + i) * stride + j, load(running, (m + i) * stride + j) + block[i])
        totals[u] = total
        for m in range(size):
            counts[u, m] = running[m * stride + 2 * width]
            for j in range(0, 2 * width, LANES):
                simd.store_first(sums, (u * size + m) * 2 * width + j, 2 * width - j, load(running, m * stride + j))
