"""The universal background model, or UBM (Reynolds, Quatieri and Dunn, 2000): a diagonal mixture of everyone's speech.

It is `weights` (M,), `means` and `variances` (M, d), of whitened frames.
"""

import math

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.gmm.mixtures import PIECE_FRAMES, Mixtures, clusters
from torchvq.models.gmm.statistics import Gaussians, Statistics, m_step
from torchvq.models.supervector.settings import SupervectorSettings

# With more components for each speaker, a few speakers would each be their own UBM.
COMPONENTS_PER_SPEAKER = 4
TRAINING_STEPS = 16
ADAPTATION_STEPS = 4
# Adaptation looks at no more frames than this.
ADAPTATION_FRAMES = 50_000
# The frames that a ready UBM counts for, when it is adapted.
UBM_RELEVANCE = 25_000
VARIANCE_FLOOR = 0.02


def alignment(ubm: Tensors, settings: SupervectorSettings) -> tuple[Tensor, Tensor]:
    """`Mixtures.linear_form` of the leading features, which alone decide a frame's posteriors."""
    means = ubm["means"][None, :, : settings.alignment_features]
    variances = ubm["variances"][None, :, : settings.alignment_features]
    return Mixtures(ubm["weights"][None], means, variances).linear_form()


def train_ubm(speakers: Ragged, components: int, seed: int, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """By k-means and then EM, with no ready UBM to lean on."""
    size = min(components, COMPONENTS_PER_SPEAKER * len(speakers))
    means = clusters(Ragged.pack([speakers.rows]), size, seed, kernels)[0]
    start = Gaussians(torch.ones_like(means[:, 0]) / size, means, torch.ones_like(means))
    # The start counts for one frame in each component, so that none is ever empty.
    return _map_estimate(speakers.rows, start, size, TRAINING_STEPS, settings, kernels)


def adapt_ubm(ubm: Tensors, sample: Tensor, total: int, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """MAP adaptation to `total` frames, of which `sample` (N, d) is an even share."""
    rows = thinned(sample, ADAPTATION_FRAMES)
    prior = Gaussians(ubm["weights"], ubm["means"], ubm["variances"])
    relevance = UBM_RELEVANCE * len(rows) / total
    return _map_estimate(rows, prior, relevance, ADAPTATION_STEPS, settings, kernels)


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most `most` rows, evenly spaced."""
    return rows[:: math.ceil(len(rows) / most)]


def _map_estimate(
    rows: Tensor, prior: Gaussians, relevance: float, steps: int, settings: SupervectorSettings, kernels: Kernels
) -> Tensors:
    """EM from `prior`, as if `relevance` more frames had come from it."""
    pieces = Ragged.pack([rows]).pieces(PIECE_FRAMES).recordings
    ubm = prior
    for _ in range(steps):
        counts, sums, _ = kernels.posterior_sums(pieces, *alignment(ubm._asdict(), settings))
        statistics = Statistics(counts.sum(0), sums.sum(0)).with_prior(prior, relevance)
        ubm = m_step(statistics, ubm, VARIANCE_FLOOR, weight_floor=0)
    return ubm._asdict()
