"""When fast search is worth it, and a form of it in a few large steps, as suits a GPU.

All speakers meet a well spread sample of each trial's frames. The leaders on those are scored in full, and then
whoever could still reach them. `cpu_search` asks the same question again after every few frames.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels.precision import DOUBT, Origin

SAMPLE = 64
# Where a sample falls in each part of a trial. At even steps, it would meet the same few frames of looped audio.
JITTER = np.random.default_rng(0).random(SAMPLE)
# With fewer speakers for each one wanted, scoring them all is as quick as a search.
SPEAKERS_PER_WINNER = 20


def repays(frames: Ragged, codebooks: Tensor, origin: Origin, top: int, sample: int, least_work: int) -> bool:
    """Whether to search, given the frames that all speakers meet and the multiply-adds that setting out is worth."""
    (count, size, _), rows = codebooks.shape, len(frames.rows)
    large = count >= SPEAKERS_PER_WINNER * top and size >= 16 and rows * codebooks.numel() >= least_work
    long = rows >= 2 * sample * len(frames) and frames.lengths.numpy().all()
    return bool(large and long and 1e-12 < origin.covering(frames.rows).scale < 1e12)  # Squares must fit float32.


def screen(
    frames: Ragged,
    top: int,
    gains: Tensor,
    distances: Callable[[Tensor], Tensor],
    distortions: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`Kernels.best_distances`, with (U, S) `gains`.

    `distances(rows)` is (N, S), and `distortions(trials, speakers)` gives one sum for each pair of indices.
    """
    device, starts = frames.rows.device, frames.device_offsets[:-1, None]
    lengths = frames.device_offsets[1:, None] - starts
    places = starts + (torch.from_numpy((np.arange(SAMPLE) + JITTER) / SAMPLE).to(device) * lengths).long()
    sample = distances(frames.rows[places.flatten()]).unflatten(0, places.shape)
    leaders = (sample.sum(1) * gains).topk(top + 1, largest=False).indices
    trials = torch.arange(len(frames), device=device).repeat_interleave(top + 1)
    leading = distortions(trials, leaders.flatten()).view_as(leaders)
    bar = (leading * gains.gather(1, leaders)).kthvalue(top, keepdim=True).values
    # Taking off the leaders' distances removes what the frame itself adds to the variance.
    spread, gap = torch.std_mean(sample.sub_(sample.take_along_dim(leaders[:, None], 2).mean(2, keepdim=True)), 1)
    hope = (leading.mean(1, keepdim=True) + lengths * (gap - DOUBT / SAMPLE**0.5 * spread)).clamp_(min=0)
    trials, speakers = (hope * gains <= bar).scatter_(1, leaders, False).nonzero().T
    out = torch.full_like(gap, torch.inf).scatter_(1, leaders, leading)
    out[trials, speakers] = distortions(trials, speakers)
    return out
