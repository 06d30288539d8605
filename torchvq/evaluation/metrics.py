"""Measures of identification, from scores that are higher for a better match."""

import math

import numpy as np
import torch
from torch import Tensor


def ranks(scores: Tensor, truth: Tensor) -> Tensor:
    """The true speaker's place from 1: (U, S), (U,) -> (U,). Ties go to the earlier speaker, as in `argmax`."""
    own = scores.take_along_dim(truth[:, None], 1)
    earlier = torch.arange(scores.shape[1], device=scores.device) < truth[:, None]
    return 1 + torch.where(earlier, scores >= own, scores > own).sum(1)


def wilson_interval(correct: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a proportion."""
    z = 1.959963984540054
    middle, spread = correct + z * z / 2, z * math.sqrt(correct * (trials - correct) / trials + z * z / 4)
    return max(0.0, (middle - spread) / (trials + z * z)), min(1.0, (middle + spread) / (trials + z * z))


class Detection:
    """Scores of true and false claims, as histograms, so that memory does not grow with their number."""

    LIMIT, BINS = 32, 1 << 16

    def __init__(self) -> None:
        self.counts = torch.zeros(2, self.BINS, dtype=torch.int64)  # False claims, then true ones.

    def add(self, scores: Tensor, true: Tensor) -> None:
        bins = ((scores + self.LIMIT) * (self.BINS / (2 * self.LIMIT))).clamp_(0, self.BINS - 1).long()
        self.counts += (bins + self.BINS * true).flatten().bincount(minlength=2 * self.BINS).view(2, -1).cpu()

    @property
    def has_both(self) -> bool:
        return bool(self.counts.any(1).all())

    def curve(self) -> tuple[Tensor, Tensor]:
        """False-accept and miss rates, as the threshold rises past each score."""
        below = torch.nn.functional.pad(self.counts[:, self.counts.any(0)].cumsum(1), (1, 0)).double()
        false, true = below / below[:, -1:]
        return 1 - false, true

    def equal_error_rate(self) -> float:
        accepts, misses = self.curve()
        return float(np.interp(0, (misses - accepts).numpy(), misses.numpy()))

    def min_dcf(self, prior: float = 0.01) -> float:
        """The least detection cost, for equal costs and this `prior` of a true claim. Refusing all costs 1."""
        accepts, misses = self.curve()
        return float((misses + accepts * (1 - prior) / prior).min())
