"""The Numba loops over Markov chains. Both rescale at every step, so long sequences lose no precision."""

import numpy as np
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu import simd
from torchvq.kernels.cpu.loops import scratch
from torchvq.kernels.cpu.simd import LANES, load, load_first, maximum, splat, store
from torchvq.kernels.precision import FAR, UNREACHED


@compiled
def viterbi(
    emissions: Array, offsets: Array, start: Array, moves: Array, path: Array, totals: Array, sequences: Array
) -> None:
    """The states moved to lie along the lanes."""
    states = emissions.shape[1]
    best = scratch(states)
    reached = scratch(states)
    came = scratch(states)
    for u in sequences:
        first = offsets[u]
        steps = offsets[u + 1] - offsets[u]
        origins = np.empty((steps, states), np.int32)
        total = 0.0
        state = 0
        for j in range(states):
            reached[j] = start[u, j]
            came[j] = 0
        for t in range(steps):
            peak = np.float32(-FAR)
            state = 0
            for j in range(states):
                best[j] = reached[j] + emissions[first + t, j]
                origins[t, j] = came[j]
                state = j if best[j] > peak else state
                peak = max(peak, best[j])
            total += float(peak)
            for j in range(0, states, LANES):
                highest = splat(-np.inf)
                origin = splat(0.0)
                for i in range(states):
                    candidate = load_first(moves, (u * states + i) * states + j, states - j) + (best[i] - peak)
                    origin = simd.where_less(highest, candidate, np.float32(i), origin)
                    highest = maximum(candidate, highest)
                store(reached, j, highest)
                store(came, j, origin)
        totals[u] = total
        for t in range(steps - 1, -1, -1):
            path[first + t] = state
            state = origins[t, state]


@compiled
def forward(emissions: Array, offsets: Array, start: Array, moves: Array, out: Array, sequences: Array) -> None:
    """Speakers lie along the lanes: `start` is (K, S), and `moves` is (K to, K from, S)."""
    states, speakers = start.shape
    expected = scratch(states * LANES)
    shares = scratch(states * LANES)
    for u in sequences:
        for s in range(0, speakers, LANES):
            count = speakers - s
            total = splat(0.0)
            lost = splat(0.0)
            for k in range(states):
                store(expected, k * LANES, load_first(start, k * speakers + s, count))
            for t in range(offsets[u], offsets[u + 1]):
                peak = splat(-FAR)
                sums = splat(0.0)
                for k in range(states):
                    term = simd.log(maximum(load(expected, k * LANES), UNREACHED))
                    term = term + load_first(emissions, (t * states + k) * speakers + s, count)
                    store(shares, k * LANES, term)
                    peak = maximum(peak, term)
                for k in range(states):
                    share = simd.exp(load(shares, k * LANES) - peak)
                    store(shares, k * LANES, share)
                    sums = sums + share
                scale = splat(1.0) / sums
                for k in range(states):
                    chance = splat(0.0)
                    for i in range(states):
                        move = load_first(moves, (k * states + i) * speakers + s, count)
                        chance = chance + load(shares, i * LANES) * move
                    store(expected, k * LANES, chance * scale)
                gain = peak + simd.log(sums) - lost  # Kahan's summation.
                rounded = total + gain
                lost = (rounded - total) - gain
                total = rounded
            simd.store_first(out, u * speakers + s, count, total)
