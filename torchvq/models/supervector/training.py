"""Fitting what all supervectors share: the whitening, both UBMs, and the WCCN and NAP of each.

WCCN is within-class covariance normalisation (Hatch, Kajarekar and Stolcke, 2006), here inside each component.
A prior is the `centre`, the `whitening` and both UBMs, with the coarse one's full `covariances` (M, d, d).
"""

import math

import torch
from torch import Tensor

from torchvq.core.errors import TorchVQError
from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import prefixed, section
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.supervector.extraction import COARSE, FINE, in_ubm_space, parts_before_nap, scatters
from torchvq.models.supervector.nap import fit_nap
from torchvq.models.supervector.settings import SupervectorSettings
from torchvq.models.supervector.ubm import adapt_ubm, thinned, train_ubm
from torchvq.models.whitening import fit_whitening, whitening_of

FINE_COMPONENTS = 128
COARSE_COMPONENTS = 16
# The coarse WCCN and the NAP learn from segments of this many frames.
SEGMENT_FRAMES = 400
# Fine components have too few frames in one segment, so their WCCN learns from long ones that mix speakers.
MIXED_SEGMENT_FRAMES = 25_000
# Each WCCN is fitted on about this many frames.
FINE_WCCN_FRAMES = 100_000
COARSE_WCCN_FRAMES = 50_000
# Relevance factors, in frames: of a component's ready covariance, and of one that is only a diagonal.
FULL_RELEVANCE = 600
DIAGONAL_RELEVANCE = 100
# With few speakers, the nuisance directions would be the speakers' own.
SPEAKERS_BEFORE_NAP = 12
SPEAKERS_PER_DIRECTION = 2
NAP_RANKS = {FINE: 64, COARSE: 32}
NAP_HALF_POWER_VARIANCES = {FINE: 0.002, COARSE: 0.001}


def fit_prior(speakers: Ragged, seed: int, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """A prior from nothing but these speakers."""
    space = {"whitening": fit_whitening(speakers, kernels), "centre": speakers.rows.mean(0)}
    frames = in_ubm_space(speakers, space)
    leading = frames.with_rows(frames.rows[:, : settings.covariance_features])
    fine = train_ubm(frames, FINE_COMPONENTS, seed, settings, kernels)
    coarse = train_ubm(leading, COARSE_COMPONENTS, seed, settings, kernels)

    segments = in_ubm_space(_some_segments(speakers), space)
    coarse["covariances"] = _within_covariances(segments, coarse, None, settings, kernels)
    return space | prefixed(FINE, fine) | prefixed(COARSE, coarse)


def adapt(speakers: Ragged, prior: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """All that `supervectors` needs, by MAP adaptation of a prior to these speakers."""
    _require_matching(prior, settings)
    total = len(speakers.rows)
    sample = in_ubm_space(Ragged.pack([thinned(speakers.rows, FINE_WCCN_FRAMES)]), prior)

    fine = adapt_ubm(section(prior, FINE), sample.rows, total, settings, kernels)
    mixed_segments = sample.pieces(MIXED_SEGMENT_FRAMES).recordings
    fine_covariances = _within_covariances(mixed_segments, fine, None, settings, kernels)

    leading = sample.rows[:, : settings.covariance_features]
    coarse = adapt_ubm(section(prior, COARSE), leading, total, settings, kernels)
    segments = in_ubm_space(_some_segments(speakers), prior)
    coarse_covariances = _within_covariances(segments, coarse, prior[COARSE + "covariances"], settings, kernels)

    shared = _shared(prior, _with_wccn(fine, fine_covariances), _with_wccn(coarse, coarse_covariances))
    return shared | _fit_naps(speakers, shared, settings, kernels)


def freeze(prior: Tensors, settings: SupervectorSettings) -> Tensors:
    """All that `supervectors` needs, from a prior alone: its UBMs as they are, WCCN by their covariances, no NAP."""
    _require_matching(prior, settings)
    fine = section(prior, FINE)
    coarse = section(prior, COARSE)
    coarse_covariances = coarse.pop("covariances")
    return _shared(prior, _with_wccn(fine, fine["variances"].diag_embed()), _with_wccn(coarse, coarse_covariances))


def _require_matching(prior: Tensors, settings: SupervectorSettings) -> None:
    modelled = prior[COARSE + "means"].shape[1]
    if modelled != min(settings.covariance_features, len(prior["centre"])):
        raise TorchVQError(
            f"model.covariance_features={settings.covariance_features} does not match the UBM: "
            f"use {modelled}, or train another UBM"
        )


def _shared(prior: Tensors, fine: Tensors, coarse: Tensors) -> Tensors:
    space = {"centre": prior["centre"], "whitening": prior["whitening"]}
    return prefixed(FINE, fine) | prefixed(COARSE, coarse) | space


def _with_wccn(ubm: Tensors, covariances: Tensor) -> Tensors:
    return ubm | {"local": whitening_of(covariances)}


def _some_segments(speakers: Ragged) -> Ragged:
    segments = speakers.pieces(SEGMENT_FRAMES).recordings
    stride = math.ceil(len(segments.rows) / COARSE_WCCN_FRAMES)
    return segments.select(torch.arange(0, len(segments), stride))


def _within_covariances(
    segments: Ragged, ubm: Tensors, prior: Tensor | None, settings: SupervectorSettings, kernels: Kernels
) -> Tensor:
    """The MAP estimate of each component's covariance within segments, (M, d, d), from `prior` or the UBM's own."""
    relevance = DIAGONAL_RELEVANCE if prior is None else FULL_RELEVANCE
    if prior is None:
        prior = ubm["variances"].diag_embed()
    freedom, scatter = scatters(segments, ubm, settings, kernels)
    covariances = (scatter.sum(0) + relevance * prior) / (freedom.sum(0) + relevance)
    # The scatter of a long, steady tone is all rounding, and may be no covariance at all.
    positive_definite = torch.linalg.cholesky_ex(covariances).info == 0
    return covariances.where(positive_definite[:, None, None], prior)


def _fit_naps(speakers: Ragged, shared: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """The NAP of each part, if there are speakers enough."""
    supported_rank = (len(speakers) - SPEAKERS_BEFORE_NAP) // SPEAKERS_PER_DIRECTION
    if supported_rank < 1:
        return {}
    segments = speakers.pieces(SEGMENT_FRAMES).recordings
    naps = Tensors()
    for prefix, vectors in _all_parts(segments, shared, settings, kernels).items():
        rank = min(NAP_RANKS[prefix], supported_rank)
        naps |= prefixed(prefix, fit_nap(vectors, rank, NAP_HALF_POWER_VARIANCES[prefix]))
    return naps


def _all_parts(segments: Ragged, shared: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Tensors:
    """`parts_before_nap` of every segment, filled in place, as joining them would double the memory."""
    whole = Tensors()
    start = 0
    for parts in parts_before_nap(segments, shared, settings, kernels):
        stop = start + len(parts[FINE])
        for prefix, part in parts.items():
            if prefix not in whole:
                whole[prefix] = part.new_empty(len(segments), part.shape[1])
            whole[prefix][start:stop] = part
        start = stop
    return whole
