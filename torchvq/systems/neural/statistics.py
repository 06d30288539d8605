"""What the enrolled speakers' embeddings have in common, as sums, and the normalisation that follows from them.

The sums are whole numbers, so that adding a speaker and removing them again leaves the very same bytes.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.ragged import Ragged
from torchvq.models.base import Tensors
from torchvq.systems.neural.settings import ScoringSettings

# Steps to a unit. Products of whole steps are exact in float64, in any order.
STEPS = 1 << 12


def unit_means(embeddings: Ragged) -> Tensor:
    """The mean of each sequence of unit embeddings, at unit length: (U, D)."""
    return normalize(embeddings.reduce("sum"))


def sums_of(speakers: Ragged) -> Tensors:
    """Of each speaker's unit embeddings, (N, D)."""
    deviations = speakers.rows - speakers.reduce("mean")[speakers.owners]
    steps = (deviations * STEPS).round().double()
    return {
        "speakers": torch.tensor(len(speakers)),
        "means": (unit_means(speakers) * STEPS).round().long().sum(0),
        "freedom": torch.tensor(len(speakers.rows) - len(speakers)),
        "scatter": (steps.T @ steps).long(),
    }


class Normalisation(NamedTuple):
    """Centring, and within-class covariance normalisation (WCCN; Hatch et al., 2006).

    Both are shrunk towards doing nothing, so one speaker with one recording is scored by the plain cosine.
    """

    centre: Tensor  # (D,)
    whitening: Tensor  # (D, D)

    @staticmethod
    def of(sums: Tensors, settings: ScoringSettings) -> Normalisation:
        centre = sums["means"] / STEPS / (sums["speakers"] + settings.prior_speakers)
        scatter = sums["scatter"].double()
        variance = scatter.diagonal().mean().clamp(min=1)
        trust = sums["freedom"] / (sums["freedom"] + settings.prior_recordings)
        covariance = trust * scatter / variance + torch.eye(len(scatter))
        return Normalisation(centre.float(), torch.linalg.cholesky(covariance).inverse().T.float())

    def apply(self, embeddings: Tensor) -> Tensor:
        return normalize((embeddings - self.centre) @ self.whitening)
