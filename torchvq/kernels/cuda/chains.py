"""The Triton program over Markov chains."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchvq.kernels import precision
from torchvq.kernels.cuda.tiles import FAR

UNREACHED = constexpr(precision.UNREACHED)


@triton.jit(do_not_specialize=["speakers", "states"])
def forward(
    emissions: tensor, offsets: tensor, start: tensor, transitions: tensor, out: tensor,
    speakers: tensor, states: tensor, BS: constexpr, BK: constexpr,
) -> None:  # fmt: skip
    """One sequence under BS chains. Spare speakers repeat the last, and spare states are never entered."""
    blocks = tl.cdiv(speakers, BS)
    u = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BS + tl.arange(0, BS)
    s = tl.minimum(column, speakers - 1).to(tl.int64)
    k = tl.arange(0, BK)
    row = s[:, None] * states + k[None, :]
    real = k[None, :] < states
    moves = tl.load(transitions + row[:, :, None] * states + k[None, None, :], real[:, :, None] & real[:, None, :], 0.0)
    expected = tl.load(start + row, real, 0.0)
    total = tl.zeros([BS], tl.float64)
    for t in range(tl.load(offsets + u), tl.load(offsets + u + 1)):
        heard = tl.load(emissions + (k[None, :].to(tl.int64) + t * states) * speakers + s[:, None], real, -FAR)
        terms = tl.log(tl.maximum(expected, UNREACHED)) + heard
        peak = tl.max(terms, 1)
        shares = tl.exp(terms - peak[:, None])
        sums = tl.sum(shares, 1)
        total += (peak + tl.log(sums)).to(tl.float64)
        expected = tl.sum(shares[:, :, None] * moves, 1) / sums[:, None]
    tl.store(out + u * speakers + column, total.to(tl.float32), column < speakers)
