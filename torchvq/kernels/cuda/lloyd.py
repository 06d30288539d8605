"""The Triton programs of a Lloyd step: each speaker's frames meet that speaker's codebook only."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision
from torchvq.kernels.cuda.tiles import FAR, LEAST_DOT, by_subtraction, load_rows

CLOSE_TO_ASSIGN = constexpr(precision.CLOSE_TO_ASSIGN)


@triton.jit
def _errors(
    frames: tensor, t: tensor, codebook: tensor, label: tensor, WIDTH: constexpr, BT: constexpr
) -> tuple[tensor, tensor]:
    """Each frame's squared distance from its codeword, and its squared norm."""
    error = tl.zeros([BT], tl.float32)
    norm = tl.zeros([BT], tl.float32)
    for first in range(0, WIDTH, LEAST_DOT):
        k = first + tl.arange(0, LEAST_DOT)
        x = load_rows(frames, t, k, WIDTH)
        residual = x - load_rows(codebook, label, k, WIDTH)
        error += tl.sum(residual * residual, 1)
        norm += tl.sum(x * x, 1)
    return error, norm


@triton.jit(do_not_specialize=["size"])
def assign(
    frames: tensor, offsets: tensor, codebooks: tensor, active: tensor, labels: tensor, errors: tensor,
    size: tensor, WIDTH: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """The first half of a Lloyd step. The programs of one speaker take its tiles of frames in turn."""
    s = tl.program_id(0).to(tl.int64)
    codebook = codebooks + s * size * WIDTH
    stop = tl.where(tl.load(active + s), tl.load(offsets + s + 1), 0)
    for start in range(tl.load(offsets + s) + tl.program_id(1) * BT, stop, tl.num_programs(1) * BT):
        row = start + tl.arange(0, BT)
        t = tl.minimum(row, stop - 1)
        best = tl.full([BT, BM], FAR, tl.float32)
        places = tl.zeros([BT, BM], tl.int32)
        for block in range(0, size, BM):
            m = tl.minimum(block + tl.arange(0, BM), size - 1)
            cost = tl.zeros([BT, BM], tl.float32)
            for first in range(0, WIDTH, LEAST_DOT):
                k = first + tl.arange(0, LEAST_DOT)
                x = load_rows(frames, t, k, WIDTH)
                c = load_rows(codebook, m, k, WIDTH)
                cost = tl.dot(x, tl.trans(-2 * c), cost + tl.sum(c * c, 1)[None, :], input_precision="tf32x3")
            places = tl.where(cost < best, m[None, :], places)
            best = tl.minimum(cost, best)
        label = tl.min(tl.where(best == tl.min(best, 1)[:, None], places, size - 1), 1)
        error, norm = _errors(frames, t, codebook, label, WIDTH, BT)
        if tl.sum(error - CLOSE_TO_ASSIGN * norm) < 0:
            error, label = by_subtraction(frames, t, codebook, size, WIDTH, 1.0, False, BT)
        tl.store(labels + row, label, row < stop)
        tl.store(errors + row, error, row < stop)


@triton.jit(do_not_specialize=["size"])
def update(
    frames: tensor, offsets: tensor, codebooks: tensor, active: tensor, labels: tensor, errors: tensor,
    counts: tensor, totals: tensor, size: tensor, WIDTH: constexpr, BT: constexpr, BM: constexpr,
) -> None:  # fmt: skip
    """The second half: one program moves LEAST_DOT coordinates of BM codewords, by a one-hot matrix product."""
    s = tl.program_id(0).to(tl.int64)
    block = tl.program_id(1) * BM
    if tl.load(active + s):
        m = block + tl.arange(0, BM)
        k = tl.program_id(2) * LEAST_DOT + tl.arange(0, LEAST_DOT)
        codebook = codebooks + s * size * WIDTH
        stop = tl.load(offsets + s + 1)
        sums = tl.zeros([BM, LEAST_DOT], tl.float32)
        members = tl.zeros([BM], tl.float32)
        error = tl.zeros([BT], tl.float32)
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
        at = codebook + m[:, None] * WIDTH + k[None, :]
        real = (m[:, None] < size) & (k[None, :] < WIDTH)
        tl.store(at, tl.load(at, real, 0.0) + sums / tl.maximum(members, 1.0)[:, None], real)
        if tl.program_id(2) == 0:
            tl.store(counts + s * size + m, members.to(tl.int32), m < size)
            if block == 0:
                tl.store(totals + s, tl.sum(error))
