"""The sufficient statistics of diagonal Gaussian mixtures, and the M-step that every kind of training shares."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

# Added to every count, so that no counts at all give even probabilities.
TINY_COUNT = 1e-30
# A component with fewer frames than this has none.
EMPTY_COUNT = 1e-6


class Gaussians(NamedTuple):
    weights: Tensor  # (..., M)
    means: Tensor  # (..., M, d)
    variances: Tensor  # (..., M, d)


class Statistics(NamedTuple):
    """Baum-Welch statistics: sums over frames, weighted by each component's posterior."""

    counts: Tensor  # (..., M), of 1
    sums: Tensor  # (..., M, 2d), of [x^2, x]

    def with_prior(self, prior: Gaussians, relevance: float) -> Statistics:
        """As if `relevance` more frames had come from `prior`, which makes the M-step a MAP estimate.

        Gauvain and Lee, 1994. Each component's relevance factor is `relevance` times its weight.
        """
        prior_counts = relevance * prior.weights
        prior_moments = torch.cat([prior.variances + prior.means.square(), prior.means], -1)
        return Statistics(self.counts + prior_counts, self.sums + prior_counts[..., None] * prior_moments)


def m_step(statistics: Statistics, previous: Gaussians, variance_floor: float, weight_floor: float) -> Gaussians:
    """The likeliest mixtures under both floors (Dempster, Laird and Rubin, 1977). An empty component stays put."""
    counts = statistics.counts[..., None]
    mean_squares, means = (statistics.sums / counts).chunk(2, -1)
    variances = mean_squares - means.square()
    empty = counts < EMPTY_COUNT
    return Gaussians(
        weights=floored_shares(statistics.counts, weight_floor),
        means=previous.means.where(empty, means.float()),
        variances=previous.variances.where(empty, variances.float()).clamp_(min=variance_floor),
    )


def floored_shares(counts: Tensor, floor: float) -> Tensor:
    """The likeliest probabilities, along the last axis, with none under `floor` times an even share.

    Clamping and renormalising could lower the likelihood. This is the exact maximum. No counts give even shares.
    """
    counts = counts.double() + TINY_COUNT
    size = counts.shape[-1]
    least = floor / size
    # If only the k largest are over the floor, they share what the others leave. The right k has the largest divisor.
    floored = torch.arange(size - 1, -1, -1, device=counts.device, dtype=counts.dtype)
    largest_totals = counts.sort(descending=True).values.cumsum(-1)
    divisor = (largest_totals / (1 - least * floored)).amax(-1, keepdim=True)
    return (counts / divisor).clamp_(min=least).float()
