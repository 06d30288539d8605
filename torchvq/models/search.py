"""Finding the best few codebooks without scoring all of them in full.

Frames are visited in an evenly spread order, in doubling blocks. The leaders are scored in full at once.
Another speaker is dropped when even a hopeful estimate of its distortion, paired frame by frame with the
leaders', could not reach theirs. Whoever stays is scored on every frame. The rule is statistical, not a proof.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torchvq.kernels import Kernels
from torchvq.ragged import Ragged

FIRST_BLOCK = 32
# The standard errors of benefit of the doubt.
DOUBT = 5.0
# With fewer speakers for each one wanted, or fewer multiply-adds in all, scoring them all is as quick.
SPEAKERS_PER_WINNER, LEAST_WORK = 80, 1 << 29
# Pairs of a trial and a speaker in hand at once.
PAIRS = 1 << 16

# Some trials, and their mean distances (u, S), to their scores. A larger distance must score lower.
Scoring = Callable[[slice, Tensor], Tensor]


def worth_searching(frames: Ragged, codewords: Tensor, top: int, kernels: Kernels) -> bool:
    many = len(codewords) >= SPEAKERS_PER_WINNER * top and len(frames.rows) * codewords.numel() >= LEAST_WORK
    return kernels.prunes and many and codewords.shape[1] >= 16 and len(frames.rows) >= 2 * FIRST_BLOCK * len(frames)


def search(frames: Ragged, codewords: Tensor, top: int, scoring: Scoring, kernels: Kernels) -> Tensor:
    """(U, S) scores. Those of speakers who cannot be among a trial's `top` are minus infinity."""
    order = (frames.owners + frames.positions.double() * 0.6180339887498949 % 1).argsort()
    frames, step = frames.with_rows(frames.rows.index_select(0, order)), max(1, PAIRS // len(codewords))

    def pairs(block: Ragged, chosen: Tensor) -> Tensor:
        return kernels.chosen_distances(block, codewords, chosen)

    spans = [slice(start, start + step) for start in range(0, len(frames), step)]
    return torch.cat([_race(frames.select(span), len(codewords), top, partial(scoring, span), pairs) for span in spans])


def _race(
    frames: Ragged, count: int, top: int, scoring: Callable[[Tensor], Tensor], pairs: Callable[[Ragged, Tensor], Tensor]
) -> Tensor:
    lengths = frames.lengths[:, None].float()

    def block(start: int, stop: int) -> Ragged:
        return frames.excerpts(
            frames.offsets[:-1] + frames.lengths.clamp(max=start), frames.lengths.clamp(start, stop) - start
        )

    def best(scores: Tensor, number: int) -> Tensor:
        return torch.zeros_like(running).scatter_(1, scores.topk(number).indices, True)

    running = torch.ones(len(frames), count, dtype=torch.bool)
    first = pairs(block(0, FIRST_BLOCK), running).unflatten(0, running.shape)
    leaders = best(scoring(first.sum(2) / lengths.clamp(max=FIRST_BLOCK)), top + 1)
    # How far the leaders are from each frame. Taking it off removes what the frame itself adds to the variance.
    theirs = pairs(frames, leaders).unflatten(0, (len(frames), top + 1))
    usual, means = theirs.mean(1), torch.full(running.shape, torch.inf)
    means[leaders] = (theirs.sum(2) / lengths).flatten()
    running &= ~leaders
    first -= usual[:, None, : first.shape[2]]
    sums, squares, seen = first.sum(2), torch.linalg.vector_norm(first, dim=2).square_(), FIRST_BLOCK
    while True:
        heard = lengths.clamp(max=seen)
        gaps = sums / heard
        estimates = gaps + usual.sum(1, keepdim=True) / lengths
        means = estimates.where(running & (heard == lengths), means)
        running &= heard < lengths
        if (rising := running & best(scoring(estimates.where(running, means)), top)).any():
            means[rising] = pairs(frames, rising).sum(1) / lengths.expand_as(rising)[rising]
            running &= ~rising
        errors = ((squares / heard - gaps.square()).clamp_(min=0) * ((1 - heard / lengths) / (heard - 1))).sqrt_()
        scores = scoring(means)
        running &= scoring((estimates - DOUBT * errors).clamp_(min=0)) >= scores.topk(top).values[:, -1:]
        if not running.any():
            return scores
        differences, where = pairs(block(seen, 2 * seen), running), running.nonzero().unbind(1)
        differences -= usual[where[0], seen : seen + differences.shape[1]]
        sums[where] += differences.sum(1)
        squares[where] += differences.square_().sum(1)
        seen *= 2
