"""The Triton programs that score.

Scoring is a matrix product and a reduction, and the product is never stored. Its operands are split into
high and low float16 halves, which gives float32 accuracy on the matrix units (Ootomo and Yokota, 2022).
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision
from torchvq.kernels.cuda.tiles import FAR, LEAST_DOT, by_subtraction, load_rows

CLOSE = constexpr(precision.CLOSE)
# Squared distances under this are near float16's smallest step, whatever the frame's norm.
RESOLUTION = constexpr(2.0**-6)
LOG2_E = constexpr(math.log2(math.e))
# The roles of an operand.
PLAIN = constexpr(0)
FRAMES = constexpr(1)
CODEWORDS = constexpr(2)


@triton.jit(do_not_specialize=["count", "size"])
def split(
    points: tensor, centre: tensor, gain: tensor, scale: tensor, high: tensor, low: tensor, norms: tensor,
    count: tensor, size: tensor, padded: tensor,
    WIDTH: constexpr, K: constexpr, ROLE: constexpr, BN: constexpr,
) -> None:  # fmt: skip
    """Operand rows from p = (point * scale - centre) * gain, each group of `size` padded with its last.

    PLAIN rows are [p], those of FRAMES are [p, 1], and those of CODEWORDS are [-2p, |p|^2].
    """
    row = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    inside = tl.minimum(row, count - 1)
    source = inside // padded * size + tl.minimum(inside % padded, size - 1)
    norm = tl.zeros([BN], tl.float32)
    for first in range(0, K, LEAST_DOT):
        k = first + tl.arange(0, LEAST_DOT)
        p = load_rows(points, source, k, WIDTH) * scale - tl.load(centre + k, k < WIDTH, 0.0)[None, :]
        p *= tl.load(gain)
        norm += tl.sum(p * p, 1)
        if ROLE == FRAMES:
            p = tl.where(k[None, :] == WIDTH, 1.0, p)
        if ROLE == CODEWORDS:
            p = tl.where(k[None, :] == WIDTH, norm[:, None], -2 * p)
        at = row[:, None] * K + k[None, :]
        half = p.to(tl.float16)
        tl.store(high + at, half, row[:, None] < count)
        tl.store(low + at, (p - half.to(tl.float32)).to(tl.float16), row[:, None] < count)
    if ROLE == FRAMES:
        tl.store(norms + row, norm, row < count)


@triton.jit
def _product(
    x_high: tensor, x_low: tensor, frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor,
    t: tensor, m: tensor, K: constexpr, HEAD: constexpr,
) -> tensor:  # fmt: skip
    """(frames t, rows m). The frames' first HEAD columns are already loaded, as `x_high` and `x_low`."""
    at = m[None, :] * K + tl.arange(0, HEAD)[:, None]
    w_high = tl.load(model_high + at)
    cost = tl.dot(x_high, w_high, tl.dot(x_low, w_high, tl.dot(x_high, tl.load(model_low + at))))
    for first in range(HEAD, K, LEAST_DOT):
        k = first + tl.arange(0, LEAST_DOT)
        left = t[:, None] * K + k[None, :]
        right = m[None, :] * K + k[:, None]
        a = tl.load(frame_high + left)
        b = tl.load(model_high + right)
        cost = tl.dot(a, tl.load(model_low + right), cost)
        cost = tl.dot(a, b, tl.dot(tl.load(frame_low + left), b, cost))
    return cost


@triton.jit
def _nearest(
    x_high: tensor, x_low: tensor, frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor,
    t: tensor, s: tensor, norm: tensor, undo: tensor,
    frames: tensor, codebooks: tensor, scale: tensor, size: tensor, width: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr,
) -> tensor:  # fmt: skip
    """The distance from frames t to speaker s's nearest codeword, times `scale`."""
    best = tl.full([BT], FAR, tl.float32)
    trusted = CLOSE * norm + RESOLUTION
    for block in range(0, PADDED, BM):
        m = s * PADDED + block + tl.arange(0, BM)
        cost = _product(x_high, x_low, frame_high, frame_low, model_high, model_low, t, m, K, HEAD)
        best = tl.minimum(best, tl.min(cost, 1))
    best += norm
    distance = tl.sqrt(tl.maximum(best, 0.0)) * undo
    if tl.min(best - trusted) < 0:
        exact, _ = by_subtraction(frames, t, codebooks + s * size * width, size, width, scale, False, BT)
        distance = tl.where(best < trusted, tl.sqrt(exact), distance)
    return distance


@triton.jit(do_not_specialize=["count", "speakers", "group"])
def distances(
    frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor, out: tensor,
    count: tensor, speakers: tensor, group: tensor,
    norms: tensor, gain: tensor, frames: tensor, codebooks: tensor, scale: tensor, size: tensor, width: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr, CITYBLOCK: constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    t = tl.minimum(row, count - 1)
    k = tl.arange(0, HEAD)
    x_high = tl.load(frame_high + t[:, None] * K + k[None, :])
    x_low = tl.load(frame_low + t[:, None] * K + k[None, :])
    norm = tl.load(norms + t)
    undo = 1 / tl.load(gain)
    first = tl.program_id(1).to(tl.int64) * group
    for s in range(first, tl.minimum(first + group, speakers)):
        if CITYBLOCK:
            distance, _ = by_subtraction(frames, t, codebooks + s * size * width, size, width, scale, True, BT)
        else:
            distance = _nearest(
                x_high, x_low, frame_high, frame_low, model_high, model_low, t, s, norm, undo,
                frames, codebooks, scale, size, width, PADDED, K, HEAD, BT, BM,
            )  # fmt: skip
        tl.store(out + s * count + row, distance / scale, row < count)


@triton.jit
def distortions(
    frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor, out: tensor,
    offsets: tensor, probes: tensor, speakers: tensor,
    norms: tensor, gain: tensor, frames: tensor, codebooks: tensor, scale: tensor, size: tensor, width: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """One program sums the distances of one pair of a probe and a speaker."""
    u = tl.load(probes + tl.program_id(0))
    s = tl.load(speakers + tl.program_id(0))
    stop = tl.load(offsets + u + 1)
    undo = 1 / tl.load(gain)
    sums = tl.zeros([BT], tl.float32)
    for start in tl.range(tl.load(offsets + u), stop, BT, num_stages=1):  # More would not fit shared memory.
        row = start + tl.arange(0, BT)
        t = tl.minimum(row, stop - 1)
        at = t[:, None] * K + tl.arange(0, HEAD)[None, :]
        distance = _nearest(
            tl.load(frame_high + at), tl.load(frame_low + at), frame_high, frame_low, model_high, model_low,
            t, s, tl.load(norms + t), undo, frames, codebooks, scale, size, width, PADDED, K, HEAD, BT, BM,
        )  # fmt: skip
        sums += tl.where(row < stop, distance, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(sums) / scale)


@triton.jit(do_not_specialize=["count", "speakers", "group"])
def log_sum_exp(
    frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor, out: tensor,
    count: tensor, speakers: tensor, group: tensor, biases: tensor, gains: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    t = tl.minimum(row, count - 1)
    k = tl.arange(0, HEAD)
    x_high = tl.load(frame_high + t[:, None] * K + k[None, :])
    x_low = tl.load(frame_low + t[:, None] * K + k[None, :])
    to_bits = LOG2_E / tl.load(gains)
    first = tl.program_id(1).to(tl.int64) * group
    for s in range(first, tl.minimum(first + group, speakers)):
        peak = tl.full([BT], -FAR, tl.float32)
        total = tl.zeros([BT], tl.float32)
        for block in range(0, PADDED, BM):
            m = s * PADDED + block + tl.arange(0, BM)
            term = _product(x_high, x_low, frame_high, frame_low, model_high, model_low, t, m, K, HEAD)
            term = term * to_bits + (tl.load(biases + m) * LOG2_E)[None, :]
            higher = tl.maximum(peak, tl.max(term, 1))
            total = total * tl.exp2(peak - higher) + tl.sum(tl.exp2(term - higher[:, None]), 1)
            peak = higher
        tl.store(out + s * count + row, (peak + tl.log2(total)) / LOG2_E, row < count)


@triton.jit(do_not_specialize=["count", "speakers", "sequences"])
def sum_sequences(
    values: tensor, offsets: tensor, out: tensor, count: tensor, speakers: tensor, sequences: tensor,
    BS: constexpr, BT: constexpr,
) -> None:  # fmt: skip
    """(speakers, count) -> (speakers, sequences)."""
    u = tl.program_id(0) % sequences
    s = (tl.program_id(0) // sequences).to(tl.int64) * BS + tl.arange(0, BS)
    stop = tl.load(offsets + u + 1)
    sums = tl.zeros([BS, BT], tl.float32)
    for start in range(tl.load(offsets + u), stop, BT):
        t = start + tl.arange(0, BT)
        sums += tl.load(values + s[:, None] * count + t[None, :], (s[:, None] < speakers) & (t[None, :] < stop), 0.0)
    tl.store(out + s * sequences + u, tl.sum(sums, 1), s < speakers)
