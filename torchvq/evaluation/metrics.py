"""Measures of identification, from scores that are higher for a better match."""

import math

import torch
from torch import Tensor

Z_OF_95_PERCENT = 1.959963984540054


def ranks(scores: Tensor, truth: Tensor) -> Tensor:
    """The true speaker's place from 1: (U, S), (U,) -> (U,). Ties go to the earlier speaker, as in `argmax`."""
    own = scores.take_along_dim(truth[:, None], 1)
    earlier = torch.arange(scores.shape[1], device=scores.device) < truth[:, None]
    return 1 + torch.where(earlier, scores >= own, scores > own).sum(1)


def wilson_interval(correct: int, trials: int) -> tuple[float, float]:
    """The 95% score interval of a proportion (Wilson, 1927)."""
    z = Z_OF_95_PERCENT
    total = trials + z**2
    middle = (correct + z**2 / 2) / total
    half_width = z * math.sqrt(correct * (trials - correct) / trials + z**2 / 4) / total
    return max(0.0, middle - half_width), min(1.0, middle + half_width)
