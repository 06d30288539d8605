"""Diagonal Gaussian mixtures. A component's log-density is linear in [x^2, x], so the work is matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import Kernels
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import with_squares
from torchvq.models.base import SpeakerModels, Tensors
from torchvq.models.gmm.likelihood import LikelihoodTrainer, Units, floored_shares
from torchvq.models.vq.lloyd import Lloyd

# Frames summed in float32. Longer speech is cut into such pieces, which also lets threads share one speaker.
PIECE = 4096
# k-means only has to put EM near a good solution.
KMEANS_STEPS, KMEANS_TOLERANCE = 10, 1e-3


@dataclass(frozen=True, eq=False)
class Mixtures(SpeakerModels):
    weights: Tensor  # (S, M)
    means: Tensor  # (S, M, d)
    variances: Tensor  # (S, M, d)

    def linear_form(self, centre: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """log(weight * density), as slopes (S, M, 2d) on `with_squares(x - centre)` and biases (S, M)."""
        means, variances = self.means.double() - centre, self.variances.double()
        slopes = means / variances
        biases = self.weights.double().log() - 0.5 * (slopes * means + (2 * math.pi * variances).log()).sum(2)
        return torch.cat([-0.5 / self.variances, slopes.float()], 2), biases.float().clamp_(min=-1e30)

    @cached_property
    def centre(self) -> Tensor:
        return Origin.of(self.means).centre

    @cached_property
    def centred_form(self) -> tuple[Tensor, Tensor]:
        return self.linear_form(self.centre)

    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        frames = trials.joined
        totals = kernels.log_sum_exp(with_squares(frames.rows - self.centre), frames.offsets, *self.centred_form)
        return totals.div_(frames.lengths.to(totals)[:, None])


def expectations(mixtures: Mixtures, frames: Ragged, kernels: Kernels) -> list[Tensor]:
    """`Kernels.posterior_sums` in float64, of one sequence for each mixture."""
    weights, biases = mixtures.linear_form()
    if frames.lengths.max() <= PIECE:
        return [part.double() for part in kernels.posterior_sums(frames, weights, biases)]
    pieces = frames.pieces(PIECE)
    owners = pieces.by_group(weights).owners
    parts = kernels.posterior_sums(pieces.recordings, weights[owners], biases[owners])
    return [pieces.by_group(part.double()).reduce("sum") for part in parts]


def em_step(
    mixtures: Mixtures, frames: Ragged, settings: LikelihoodTrainer, kernels: Kernels
) -> tuple[Mixtures, Tensor]:
    """Better mixtures, and each sequence's log-likelihood under those given. A component with no frames stays put."""
    counts, sums, totals = expectations(mixtures, frames, kernels)
    (squares, means), unused = sums.div_(counts[..., None]).chunk(2, 2), counts[..., None] < 1e-6
    variances = mixtures.variances.where(unused, (squares - means.square()).float()).clamp_(min=settings.variance_floor)
    weights = floored_shares(counts, settings.weight_floor)
    return Mixtures(weights, mixtures.means.where(unused, means.float()), variances), totals


def clusters(frames: Ragged, size: int, seed: int, kernels: Kernels) -> Tensor:
    return Lloyd(frames, kernels, KMEANS_STEPS, KMEANS_TOLERANCE).kmeans(size, "kmeans++", seed)


def first_mixtures(frames: Ragged, size: int, settings: LikelihoodTrainer, kernels: Kernels) -> Mixtures:
    """The weights, means and variances of the k-means cells of standardised frames."""
    centres = clusters(frames, size, settings.seed, kernels)
    # Components this narrow give each frame to its nearest centre alone.
    narrow = Mixtures(torch.ones_like(centres[..., 0]), centres, torch.full_like(centres, 1e-3))
    return em_step(narrow, frames, settings, kernels)[0]


@dataclass(frozen=True)
class GMM(LikelihoodTrainer):
    name = "gmm"

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Mixtures:
        frames, units = Units.standardise(speech.joined, kernels)
        mixtures = first_mixtures(frames, self.size, self, kernels)
        grouped = Speech.ungrouped(frames)
        curve = self.converge(mixtures, grouped, lambda some, their: em_step(some, their.joined, self, kernels))
        losses += units.restore_losses(curve)
        return Mixtures(mixtures.weights, *units.restore(mixtures.means, mixtures.variances), shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> Mixtures:
        return Mixtures(**stacked, shared=shared)
