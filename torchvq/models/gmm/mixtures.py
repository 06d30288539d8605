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
from torchvq.models.base import TRAINERS, SpeakerModels, Tensors
from torchvq.models.gmm.likelihood import LikelihoodTrainer, Units
from torchvq.models.gmm.statistics import Gaussians, Statistics, m_step
from torchvq.models.vq.lloyd import Lloyd

# Frames summed in float32. Longer speech is cut into such pieces, which also lets threads share one speaker.
PIECE_FRAMES = 4096
# k-means only has to put EM near a good solution.
KMEANS_STEPS = 10
KMEANS_TOLERANCE = 1e-3
# Components this narrow give each standardised frame to its nearest centre alone.
HARD_ASSIGNMENT_VARIANCE = 1e-3
# Stands for the log of zero, which would turn sums into NaN.
LOG_ZERO = -1e30


@dataclass(frozen=True, eq=False)
class Mixtures(SpeakerModels):
    weights: Tensor  # (S, M)
    means: Tensor  # (S, M, d)
    variances: Tensor  # (S, M, d)

    def linear_form(self, centre: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """log(weight * density), as slopes (S, M, 2d) on `with_squares(x - centre)` and biases (S, M)."""
        means = self.means.double() - centre
        variances = self.variances.double()
        linear_slopes = means / variances
        square_slopes = -0.5 / self.variances
        log_densities_at_centre = -0.5 * (linear_slopes * means + (2 * math.pi * variances).log()).sum(2)
        biases = self.weights.double().log() + log_densities_at_centre
        return torch.cat([square_slopes, linear_slopes.float()], 2), biases.float().clamp_(min=LOG_ZERO)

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


def e_step(mixtures: Mixtures, frames: Ragged, kernels: Kernels) -> tuple[Statistics, Tensor]:
    """The statistics and the log-likelihood (S,) of one sequence under each mixture, in float64."""
    slopes, biases = mixtures.linear_form()
    if frames.lengths.max() <= PIECE_FRAMES:
        counts, sums, log_likelihoods = (part.double() for part in kernels.posterior_sums(frames, slopes, biases))
    else:
        pieces = frames.pieces(PIECE_FRAMES)
        owners = pieces.by_group(slopes).owners
        by_piece = kernels.posterior_sums(pieces.recordings, slopes[owners], biases[owners])
        counts, sums, log_likelihoods = (pieces.by_group(part.double()).reduce("sum") for part in by_piece)
    return Statistics(counts, sums), log_likelihoods


def em_step(
    mixtures: Mixtures, frames: Ragged, settings: LikelihoodTrainer, kernels: Kernels
) -> tuple[Mixtures, Tensor]:
    """Better mixtures, and each sequence's log-likelihood under those given."""
    statistics, log_likelihoods = e_step(mixtures, frames, kernels)
    previous = Gaussians(mixtures.weights, mixtures.means, mixtures.variances)
    better = m_step(statistics, previous, settings.variance_floor, settings.weight_floor)
    return Mixtures(*better), log_likelihoods


def clusters(frames: Ragged, size: int, seed: int, kernels: Kernels) -> Tensor:
    """Rough k-means centres of each sequence: (S, size, d)."""
    return Lloyd(frames, kernels, KMEANS_STEPS, KMEANS_TOLERANCE).kmeans(size, "kmeans++", seed)


def first_mixtures(frames: Ragged, size: int, settings: LikelihoodTrainer, kernels: Kernels) -> Mixtures:
    """The weights, means and variances of the k-means cells of standardised frames."""
    centres = clusters(frames, size, settings.seed, kernels)
    narrow = Mixtures(torch.ones_like(centres[..., 0]), centres, torch.full_like(centres, HARD_ASSIGNMENT_VARIANCE))
    return em_step(narrow, frames, settings, kernels)[0]


@dataclass(frozen=True)
class GMM(LikelihoodTrainer):
    """A mixture for each speaker (Reynolds and Rose, 1995), by EM from k-means."""

    name = "gmm"

    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> Mixtures:
        frames, units = Units.standardise(speech.joined, kernels)
        mixtures = first_mixtures(frames, self.size, self, kernels)

        def step(active: Mixtures, their_speech: Speech) -> tuple[Mixtures, Tensor]:
            return em_step(active, their_speech.joined, self, kernels)

        curve = self.converge(mixtures, Speech.ungrouped(frames), step)
        losses += units.restore_losses(curve)
        return Mixtures(mixtures.weights, *units.restore(mixtures.means, mixtures.variances), shared=shared)

    def restore(self, stacked: Tensors, shared: Tensors) -> Mixtures:
        return Mixtures(**stacked, shared=shared)


TRAINERS.add(GMM.name, GMM)
