"""The Numba loops on frames of audio."""

from functools import partial

import numpy as np
from numpy.typing import NDArray as Array

from torchvq.kernels import simd
from torchvq.kernels.cpu_loops import scratch, transpose
from torchvq.kernels.precision import PREDICTED
from torchvq.kernels.simd import LANES, compiled, load, splat, store


@compiled
def log_powers(spectra: Array, filters: Array, floor: float, out: Array) -> None:
    """A spectrum's row is pairs of real and imaginary parts. Only the bins that a filter covers are visited."""
    count, bins = filters.shape
    tile, logs, covered = scratch(2 * bins * LANES), scratch(count * LANES), np.zeros((count, 2), np.int64)
    for f in range(count):
        first, last = 0, bins
        while first < last and filters[f, first] == 0:
            first += 1
        while first < last and filters[f, last - 1] == 0:
            last -= 1
        covered[f, 0], covered[f, 1] = first, last
    for start in range(0, len(spectra), LANES):
        frames = min(LANES, len(spectra) - start)
        transpose(spectra, start, frames, tile)
        for f in range(count):
            power = splat(0.0)
            for b in range(covered[f, 0], covered[f, 1]):
                real, imaginary = load(tile, 2 * b * LANES), load(tile, (2 * b + 1) * LANES)
                power = power + (real * real + imaginary * imaginary) * filters[f, np.uint64(b)]
            store(logs, f * LANES, simd.log(simd.maximum(floor, power)) + power * 0.0)  # The zero passes NaN on.
        for t in range(frames):
            for f in range(count):
                out[np.uint64(start + t), np.uint64(f)] = logs[np.uint64(f * LANES + t)]


@partial(compiled, fastmath=True)
def autocorrelation(frames: Array, out: Array) -> None:
    length, lags = frames.shape[1], out.shape[1]
    x = np.zeros(length + lags + 4)
    for n in range(len(frames)):
        for i in range(length):
            x[i] = frames[n, i]
        for lag in range(0, lags, 4):  # Four lags share each load of x[i].
            a = b = c = d = 0.0
            later = x[lag:]
            for i in range(length):
                a += x[i] * later[i]
                b += x[i] * later[i + 1]
                c += x[i] * later[i + 2]
                d += x[i] * later[i + 3]
            for k, value in enumerate((a, b, c, d)):
                if lag + k < lags:
                    out[n, lag + k] = value


@compiled
def levinson_durbin(lags: Array, out: Array) -> None:
    errors = np.empty(LANES)
    for start in range(0, len(out), LANES):  # A few frames at each order, so that their divisions overlap.
        for k in range(out.shape[1]):
            for n in range(start, min(start + LANES, len(out))):
                error, unexplained = errors[n - start] if k else lags[n, 0], lags[n, k + 1]
                for i in range(k):
                    unexplained -= out[n, i] * lags[n, k - i]
                reflection = unexplained / error if error > lags[n, 0] * PREDICTED else 0.0
                for i in range((k + 1) // 2):
                    low, high = out[n, i], out[n, k - 1 - i]
                    out[n, i], out[n, k - 1 - i] = low - reflection * high, high - reflection * low
                out[n, k], errors[n - start] = reflection, error - unexplained * reflection
