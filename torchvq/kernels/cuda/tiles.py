"""The steps that several Triton programs share. No program uses atomics, so results repeat exactly."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision

FAR = constexpr(precision.FAR)
# The shortest side that `tl.dot` takes, and so the step of every loop over columns.
LEAST_DOT = constexpr(16)


@triton.jit
def load_rows(matrix: tensor, rows: tensor, columns: tensor, width: tensor) -> tensor:
    """Columns past `width` are zero."""
    return tl.load(matrix + rows[:, None] * width + columns[None, :], columns[None, :] < width, 0.0)


@triton.jit
def by_subtraction(
    frames: tensor, t: tensor, codebook: tensor, size: tensor, width: tensor, scale: tensor,
    CITYBLOCK: constexpr, BT: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Each frame's least squared or city-block distance, and its codeword."""
    best = tl.full([BT], FAR, tl.float32)
    label = tl.zeros([BT], tl.int32)
    for first in range(0, size, LEAST_DOT):
        m = tl.minimum(first + tl.arange(0, LEAST_DOT), size - 1)
        cost = tl.zeros([BT, LEAST_DOT], tl.float32)
        for j in range(width):
            x = tl.load(frames + t * width + j) * scale
            c = tl.load(codebook + m * width + j) * scale
            difference = x[:, None] - c[None, :]
            cost += tl.abs(difference) if CITYBLOCK else difference * difference
        least, place = tl.min(cost, 1, return_indices=True)
        label = tl.where(least < best, first + place, label)
        best = tl.minimum(least, best)
    return best, label
