"""The Numba loops that cut frames of audio, and compute their LPC."""

from functools import partial

import numpy as np
from numpy.typing import NDArray as Array

from torchvq.core.jit import compiled
from torchvq.kernels.cpu.simd import LANES, load_first, store_first
from torchvq.kernels.precision import PREDICTED

# The lags that share each load of a sample.
LAGS_AT_ONCE = 4


@compiled
def windowed(samples: Array, starts: Array, window: Array, out: Array) -> None:
    length = len(window)
    for n in range(len(starts)):
        for i in range(0, length, LANES):
            product = load_first(samples, starts[n] + i, length - i) * load_first(window, i, length - i)
            store_first(out, n * length + i, length - i, product)


@partial(compiled, fastmath=True)
def autocorrelation(frames: Array, out: Array) -> None:
    length = frames.shape[1]
    lags = out.shape[1]
    x = np.zeros(length + lags + LAGS_AT_ONCE)
    for n in range(len(frames)):
        for i in range(length):
            x[i] = frames[n, i]
        for lag in range(0, lags, LAGS_AT_ONCE):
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
                error = errors[n - start] if k else lags[n, 0]
                unexplained = lags[n, k + 1]
                for i in range(k):
                    unexplained -= out[n, i] * lags[n, k - i]
                reflection = unexplained / error if error > lags[n, 0] * PREDICTED else 0.0
                for i in range((k + 1) // 2):
                    low = out[n, i]
                    high = out[n, k - 1 - i]
                    out[n, i] = low - reflection * high
                    out[n, k - 1 - i] = high - reflection * low
                out[n, k] = reflection
                errors[n - start] = error - unexplained * reflection
