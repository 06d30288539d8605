"""When fast search is worth it, and a form of it in a few large steps, as suits a GPU.

All speakers meet a well spread sample of each probe's frames. The leaders on those are scored in full, and then
whoever could still reach them. `cpu/search.py` asks the same question again after every few frames.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels.precision import DOUBT, Origin

SAMPLE = 64
# Where a sample falls in each part of a probe. At even steps, it would meet the same few frames of looped audio.
JITTER = np.random.default_rng(0).random(SAMPLE)
# With fewer speakers for each one wanted, or smaller codebooks, scoring them all is as quick as a search.
SPEAKERS_PER_WINNER = 20
LEAST_CODEWORDS = 16
# Search squares distances as they are, so they must fit float32 without rescaling.
LARGEST_SCALE = 1e12


def repays(frames: Ragged, codebooks: Tensor, origin: Origin, top: int, sample: int, least_work: int) -> bool:
    """Whether to search, given the frames that all speakers meet and the multiply-adds that setting out is worth."""
    count, size, _ = codebooks.shape
    rows = len(frames.rows)
    if count < SPEAKERS_PER_WINNER * top or size < LEAST_CODEWORDS or rows * codebooks.numel() < least_work:
        return False
    sampled_rows = sample * len(frames)
    if rows < 2 * sampled_rows or not frames.lengths.numpy().all():
        return False
    return 1 / LARGEST_SCALE < origin.covering(frames.rows).scale < LARGEST_SCALE


def screen(
    frames: Ragged,
    top: int,
    gains: Tensor,
    distances: Callable[[Tensor], Tensor],
    distortions: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`Kernels.search`, with (U, S) `gains`.

    `distances(rows)` is (N, S), and `distortions(probes, speakers)` gives one sum for each pair of indices.
    """
    device = frames.rows.device
    starts = frames.device_offsets[:-1, None]
    lengths = frames.device_offsets[1:, None] - starts
    fractions = torch.from_numpy((np.arange(SAMPLE) + JITTER) / SAMPLE).to(device)
    places = starts + (fractions * lengths).long()
    sample = distances(frames.rows[places.flatten()]).unflatten(0, places.shape)

    leaders = (sample.sum(1) * gains).topk(top + 1, largest=False).indices
    probes = torch.arange(len(frames), device=device).repeat_interleave(top + 1)
    leading = distortions(probes, leaders.flatten()).view_as(leaders)
    to_beat = (leading * gains.gather(1, leaders)).kthvalue(top, keepdim=True).values

    # Taking off the leaders' distances removes what the frame itself adds to the variance.
    usual = sample.take_along_dim(leaders[:, None], 2).mean(2, keepdim=True)
    spread, gap = torch.std_mean(sample.sub_(usual), 1)
    hopeful_gap = gap - DOUBT / SAMPLE**0.5 * spread
    hope = (leading.mean(1, keepdim=True) + lengths * hopeful_gap).clamp_(min=0)
    contenders = (hope * gains <= to_beat).scatter_(1, leaders, False)

    probes, speakers = contenders.nonzero().T
    out = torch.full_like(gap, torch.inf).scatter_(1, leaders, leading)
    out[probes, speakers] = distortions(probes, speakers)
    return out
