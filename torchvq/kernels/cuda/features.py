"""The Triton programs on frames of audio. The FFT between `windowed` and `log_powers` is torch's."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision

PREDICTED = constexpr(precision.PREDICTED)
# The filters, and the bins, in one product.
STEP = constexpr(32)


@triton.jit(do_not_specialize=["count"])
def windowed(
    samples: tensor, starts: tensor, window: tensor, out: tensor, count: tensor, LENGTH: constexpr, BT: constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    n = at // LENGTH
    i = at % LENGTH
    start = tl.load(starts + n, n < count, 0)
    tl.store(out + at, tl.load(samples + start + i) * tl.load(window + i), n < count)


@triton.jit(do_not_specialize=["count"])
def log_powers(
    spectra: tensor, filters: tensor, basis: tensor, out: tensor, count: tensor, floor: tensor,
    BINS: constexpr, FILTERS: constexpr, WIDTH: constexpr, BN: constexpr, BW: constexpr,
) -> None:  # fmt: skip
    """A spectrum's row is pairs of real and imaginary parts. A WIDTH of 0 means that there is no `basis`."""
    row = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    n = row[:, None]
    j = tl.arange(0, BW)[None, :]
    mixed = tl.zeros([BN, BW], tl.float32)
    for first in range(0, FILTERS, STEP):
        f = first + tl.arange(0, STEP)
        power = tl.zeros([BN, STEP], tl.float32)
        for start in range(0, BINS, STEP):
            b = start + tl.arange(0, STEP)
            at = spectra + (n * BINS + b[None, :]) * 2
            inside = (n < count) & (b[None, :] < BINS)
            real = tl.load(at, inside, 0.0)
            imaginary = tl.load(at + 1, inside, 0.0)
            bank = tl.load(filters + f[None, :] * BINS + b[:, None], (f[None, :] < FILTERS) & (b[:, None] < BINS), 0.0)
            power = tl.dot(real * real + imaginary * imaginary, bank, power, input_precision="tf32x3")
        logs = tl.log(tl.where(power < floor, floor, power))
        if WIDTH == 0:
            tl.store(out + n * FILTERS + f[None, :], logs, (n < count) & (f[None, :] < FILTERS))
        else:
            part = tl.load(basis + f[:, None] * WIDTH + j, (f[:, None] < FILTERS) & (j < WIDTH), 0.0)
            mixed = tl.dot(logs, part, mixed, input_precision="tf32x3")
    if WIDTH > 0:
        tl.store(out + n * WIDTH + j, mixed, (n < count) & (j < WIDTH))


@triton.jit(do_not_specialize=["count"])
def lpc(
    frames: tensor, out: tensor, count: tensor,
    LENGTH: constexpr, ORDER: constexpr, BN: constexpr, BT: constexpr, BW: constexpr,
) -> None:  # fmt: skip
    """Autocorrelation, then Levinson-Durbin. Column j of `lags` is lag j + 1."""
    n = (tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN))[:, None]
    j = tl.arange(0, BW)[None, :]
    error = tl.zeros([BN], tl.float64)
    lags = tl.zeros([BN, BW], tl.float64)
    for start in range(0, LENGTH, BT):
        i = start + tl.arange(0, BT)[None, :]
        x = tl.load(frames + n * LENGTH + i, (n < count) & (i < LENGTH), 0.0).to(tl.float64)
        error += tl.sum(x * x, 1)
        for lag in range(1, ORDER + 1):
            later = tl.load(frames + n * LENGTH + i + lag, (n < count) & (i + lag < LENGTH), 0.0).to(tl.float64)
            lags += tl.where(j == lag - 1, tl.sum(x * later, 1)[:, None], 0.0)
    perfect = error * PREDICTED
    predictor = tl.zeros([BN, BW], tl.float64)
    for k in range(ORDER):
        flipped = tl.gather(predictor, tl.broadcast_to(tl.maximum(k - 1 - j, 0), (BN, BW)), 1)
        backward = tl.where(j < k, -flipped, tl.where(j == k, 1.0, 0.0))
        unexplained = tl.sum(backward * lags, 1)
        reflection = tl.where(error > perfect, unexplained, 0.0) / tl.where(error > perfect, error, 1.0)
        predictor += reflection[:, None] * backward
        error -= unexplained * reflection
    tl.store(out + n * ORDER + j, predictor, (n < count) & (j < ORDER))
