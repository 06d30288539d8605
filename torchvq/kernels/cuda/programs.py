"""The Triton programs that score and train.

Scoring is a matrix product and a reduction, and the product is never stored. Its operands are split into
high and low float16 halves, which gives float32 accuracy on the matrix units. No program uses atomics,
so results repeat exactly.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision

CLOSE = constexpr(precision.CLOSE)
CLOSE_TO_ASSIGN = constexpr(precision.CLOSE_TO_ASSIGN)
UNREACHED = constexpr(precision.UNREACHED)
FAR = constexpr(3e38)
# Squared distances under this are near float16's smallest step, whatever the frame's norm.
RESOLUTION = constexpr(2.0**-6)
LOG2_E = constexpr(1.4426950408889634)


@triton.jit
def _load_rows(matrix: tensor, rows: tensor, columns: tensor, width: tensor) -> tensor:
    return tl.load(matrix + rows[:, None] * width + columns[None, :], columns[None, :] < width, 0.0)


@triton.jit(do_not_specialize=["count", "size"])
def split(
    points: tensor, centre: tensor, gain: tensor, scale: tensor, high: tensor, low: tensor, norms: tensor,
    count: tensor, size: tensor, padded: tensor,
    WIDTH: constexpr, K: constexpr, ROLE: constexpr, BN: constexpr,
) -> None:  # fmt: skip
    """Operand rows from p = (point * scale - centre) * gain, each group of `size` padded with its last.

    ROLE 0 writes [p], 1 writes [p, 1] for frames, and 2 writes [-2p, |p|^2] for codewords.
    """
    row = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    inside = tl.minimum(row, count - 1)
    source = inside // padded * size + tl.minimum(inside % padded, size - 1)
    norm = tl.zeros([BN], tl.float32)
    for first in range(0, K, 16):
        k = first + tl.arange(0, 16)
        p = _load_rows(points, source, k, WIDTH) * scale - tl.load(centre + k, k < WIDTH, 0.0)[None, :]
        p *= tl.load(gain)
        norm += tl.sum(p * p, 1)
        if ROLE == 1:
            p = tl.where(k[None, :] == WIDTH, 1.0, p)
        if ROLE == 2:
            p = tl.where(k[None, :] == WIDTH, norm[:, None], -2 * p)
        at, half = row[:, None] * K + k[None, :], p.to(tl.float16)
        tl.store(high + at, half, row[:, None] < count)
        tl.store(low + at, (p - half.to(tl.float32)).to(tl.float16), row[:, None] < count)
    if ROLE == 1:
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
    for first in range(HEAD, K, 16):
        k = first + tl.arange(0, 16)
        left, right = t[:, None] * K + k[None, :], m[None, :] * K + k[:, None]
        a, b = tl.load(frame_high + left), tl.load(model_high + right)
        cost = tl.dot(a, tl.load(model_low + right), cost)
        cost = tl.dot(a, b, tl.dot(tl.load(frame_low + left), b, cost))
    return cost


@triton.jit
def _by_subtraction(
    frames: tensor, t: tensor, codebook: tensor, size: tensor, width: tensor, scale: tensor,
    CITYBLOCK: constexpr, BT: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Each frame's least squared or city-block distance, and its codeword."""
    best, label = tl.full([BT], FAR, tl.float32), tl.zeros([BT], tl.int32)
    for first in range(0, size, 16):
        m, cost = tl.minimum(first + tl.arange(0, 16), size - 1), tl.zeros([BT, 16], tl.float32)
        for j in range(width):
            x, c = tl.load(frames + t * width + j) * scale, tl.load(codebook + m * width + j) * scale
            difference = x[:, None] - c[None, :]
            cost += tl.abs(difference) if CITYBLOCK else difference * difference
        least, place = tl.min(cost, 1, return_indices=True)
        label, best = tl.where(least < best, first + place, label), tl.minimum(least, best)
    return best, label


@triton.jit
def _nearest(
    x_high: tensor, x_low: tensor, frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor,
    t: tensor, s: tensor, norm: tensor, undo: tensor,
    frames: tensor, codebooks: tensor, scale: tensor, size: tensor, width: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr,
) -> tensor:  # fmt: skip
    """The distance from frames t to speaker s's nearest codeword, times `scale`."""
    best, trusted = tl.full([BT], FAR, tl.float32), CLOSE * norm + RESOLUTION
    for block in range(0, PADDED, BM):
        m = s * PADDED + block + tl.arange(0, BM)
        cost = _product(x_high, x_low, frame_high, frame_low, model_high, model_low, t, m, K, HEAD)
        best = tl.minimum(best, tl.min(cost, 1))
    best += norm
    distance = tl.sqrt(tl.maximum(best, 0.0)) * undo
    if tl.min(best - trusted) < 0:
        exact, _ = _by_subtraction(frames, t, codebooks + s * size * width, size, width, scale, False, BT)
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
    t, k = tl.minimum(row, count - 1), tl.arange(0, HEAD)
    x_high, x_low = tl.load(frame_high + t[:, None] * K + k[None, :]), tl.load(frame_low + t[:, None] * K + k[None, :])
    norm, undo = tl.load(norms + t), 1 / tl.load(gain)
    first = tl.program_id(1).to(tl.int64) * group
    for s in range(first, tl.minimum(first + group, speakers)):
        if CITYBLOCK:
            distance, _ = _by_subtraction(frames, t, codebooks + s * size * width, size, width, scale, True, BT)
        else:
            distance = _nearest(
                x_high, x_low, frame_high, frame_low, model_high, model_low, t, s, norm, undo,
                frames, codebooks, scale, size, width, PADDED, K, HEAD, BT, BM,
            )  # fmt: skip
        tl.store(out + s * count + row, distance / scale, row < count)


@triton.jit
def distortions(
    frame_high: tensor, frame_low: tensor, model_high: tensor, model_low: tensor, out: tensor,
    offsets: tensor, trials: tensor, speakers: tensor,
    norms: tensor, gain: tensor, frames: tensor, codebooks: tensor, scale: tensor, size: tensor, width: tensor,
    PADDED: constexpr, K: constexpr, HEAD: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """One program sums the distances of one pair of a trial and a speaker."""
    u, s = tl.load(trials + tl.program_id(0)), tl.load(speakers + tl.program_id(0))
    stop, undo, sums = tl.load(offsets + u + 1), 1 / tl.load(gain), tl.zeros([BT], tl.float32)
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
    t, k = tl.minimum(row, count - 1), tl.arange(0, HEAD)
    x_high, x_low = tl.load(frame_high + t[:, None] * K + k[None, :]), tl.load(frame_low + t[:, None] * K + k[None, :])
    to_bits = LOG2_E / tl.load(gains)
    first = tl.program_id(1).to(tl.int64) * group
    for s in range(first, tl.minimum(first + group, speakers)):
        peak, total = tl.full([BT], -FAR, tl.float32), tl.zeros([BT], tl.float32)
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
    u, s = tl.program_id(0) % sequences, (tl.program_id(0) // sequences).to(tl.int64) * BS + tl.arange(0, BS)
    stop, sums = tl.load(offsets + u + 1), tl.zeros([BS, BT], tl.float32)
    for start in range(tl.load(offsets + u), stop, BT):
        t = start + tl.arange(0, BT)
        sums += tl.load(values + s[:, None] * count + t[None, :], (s[:, None] < speakers) & (t[None, :] < stop), 0.0)
    tl.store(out + s * sequences + u, tl.sum(sums, 1), s < speakers)


@triton.jit(do_not_specialize=["speakers", "states"])
def forward(
    emissions: tensor, offsets: tensor, start: tensor, transitions: tensor, out: tensor,
    speakers: tensor, states: tensor, BS: constexpr, BK: constexpr,
) -> None:  # fmt: skip
    """One sequence under BS chains. Spare speakers repeat the last, and spare states are never entered."""
    blocks = tl.cdiv(speakers, BS)
    u, column = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BS + tl.arange(0, BS)
    s, k = tl.minimum(column, speakers - 1).to(tl.int64), tl.arange(0, BK)
    row, real = s[:, None] * states + k[None, :], k[None, :] < states
    moves = tl.load(transitions + row[:, :, None] * states + k[None, None, :], real[:, :, None] & real[:, None, :], 0.0)
    expected, total = tl.load(start + row, real, 0.0), tl.zeros([BS], tl.float64)
    for t in range(tl.load(offsets + u), tl.load(offsets + u + 1)):
        heard = tl.load(emissions + (k[None, :].to(tl.int64) + t * states) * speakers + s[:, None], real, -FAR)
        terms = tl.log(tl.maximum(expected, UNREACHED)) + heard
        peak = tl.max(terms, 1)
        shares = tl.exp(terms - peak[:, None])
        sums = tl.sum(shares, 1)
        total += (peak + tl.log(sums)).to(tl.float64)
        expected = tl.sum(shares[:, :, None] * moves, 1) / sums[:, None]
    tl.store(out + u * speakers + column, total.to(tl.float32), column < speakers)


@triton.jit(do_not_specialize=["size"])
def assign(
    frames: tensor, offsets: tensor, codebooks: tensor, active: tensor, labels: tensor, errors: tensor,
    size: tensor, WIDTH: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """The first half of a Lloyd step. The programs of one speaker take its tiles of frames in turn."""
    s = tl.program_id(0).to(tl.int64)
    codebook, stop = codebooks + s * size * WIDTH, tl.where(tl.load(active + s), tl.load(offsets + s + 1), 0)
    for start in range(tl.load(offsets + s) + tl.program_id(1) * BT, stop, tl.num_programs(1) * BT):
        row = start + tl.arange(0, BT)
        t, best, places = tl.minimum(row, stop - 1), tl.full([BT, BM], FAR, tl.float32), tl.zeros([BT, BM], tl.int32)
        for block in range(0, size, BM):
            m, cost = tl.minimum(block + tl.arange(0, BM), size - 1), tl.zeros([BT, BM], tl.float32)
            for first in range(0, WIDTH, 16):
                k = first + tl.arange(0, 16)
                x, c = _load_rows(frames, t, k, WIDTH), _load_rows(codebook, m, k, WIDTH)
                cost = tl.dot(x, tl.trans(-2 * c), cost + tl.sum(c * c, 1)[None, :], input_precision="tf32x3")
            places, best = tl.where(cost < best, m[None, :], places), tl.minimum(cost, best)
        label = tl.min(tl.where(best == tl.min(best, 1)[:, None], places, size - 1), 1)
        error, norm = _errors(frames, t, codebook, label, WIDTH, BT)
        if tl.sum(error - CLOSE_TO_ASSIGN * norm) < 0:
            error, label = _by_subtraction(frames, t, codebook, size, WIDTH, 1.0, False, BT)
        tl.store(labels + row, label, row < stop)
        tl.store(errors + row, error, row < stop)


@triton.jit
def _errors(
    frames: tensor, t: tensor, codebook: tensor, label: tensor, WIDTH: constexpr, BT: constexpr
) -> tuple[tensor, tensor]:
    error, norm = tl.zeros([BT], tl.float32), tl.zeros([BT], tl.float32)
    for first in range(0, WIDTH, 16):
        k = first + tl.arange(0, 16)
        x = _load_rows(frames, t, k, WIDTH)
        residual = x - _load_rows(codebook, label, k, WIDTH)
        error += tl.sum(residual * residual, 1)
        norm += tl.sum(x * x, 1)
    return error, norm


@triton.jit(do_not_specialize=["size"])
def update(
    frames: tensor, offsets: tensor, codebooks: tensor, active: tensor, labels: tensor, errors: tensor,
    counts: tensor, totals: tensor, size: tensor, WIDTH: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """The second half: one program moves 16 coordinates of BM codewords, by a one-hot matrix product."""
    s, block = tl.program_id(0).to(tl.int64), tl.program_id(1) * BM
    if tl.load(active + s):
        m, k = block + tl.arange(0, BM), tl.program_id(2) * 16 + tl.arange(0, 16)
        codebook, stop = codebooks + s * size * WIDTH, tl.load(offsets + s + 1)
        sums, members, error = tl.zeros([BM, 16], tl.float32), tl.zeros([BM], tl.float32), tl.zeros([BT], tl.float32)
        for start in range(tl.load(offsets + s), stop, BT):
            t = start + tl.arange(0, BT)
            label = tl.load(labels + t, t < stop, -1)
            mine = ((label >= block) & (label < block + BM))[:, None] & (k[None, :] < WIDTH)
            residual = tl.load(frames + t[:, None] * WIDTH + k[None, :], mine, 0.0)
            residual -= tl.load(codebook + label[:, None] * WIDTH + k[None, :], mine, 0.0)
            one_hot = (m[:, None] == label[None, :]).to(tl.float32)
            sums = tl.dot(one_hot, residual, sums, input_precision="tf32x3")
            members += tl.sum(one_hot, 1)
            error += tl.load(errors + t, t < stop, 0.0)
        at, real = codebook + m[:, None] * WIDTH + k[None, :], (m[:, None] < size) & (k[None, :] < WIDTH)
        tl.store(at, tl.load(at, real, 0.0) + sums / tl.maximum(members, 1.0)[:, None], real)
        if tl.program_id(2) == 0:
            tl.store(counts + s * size + m, members.to(tl.int32), m < size)
            if block == 0:
                tl.store(totals + s, tl.sum(error))
