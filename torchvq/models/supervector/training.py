"""Fitting what all supervectors share: the whitenings, both backgrounds, and the directions to damp."""

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import prefixed, section
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.supervector.extraction import COARSE, FINE, PAIRED, scatters, undamped_parts, whitened
from torchvq.models.supervector.ubm import adapt_background, start_background
from torchvq.models.vq.distances import fit_whitening

# The frames that a component's ready covariance counts for, and those of one that is only a diagonal.
COVARIANCE_PRIOR, DIAGONAL_PRIOR = 600, 100
# Local whitenings are fitted on about this many frames.
LOCAL_FRAMES = 100_000
# Directions are learned from pieces of this many frames. With few speakers they would be the speakers' own.
PIECE, SPEAKERS_BEFORE_DIRECTIONS = 400, 12
# For each part, the most directions, and the variance at which one is damped to 71%.
DIRECTIONS = {"fine/": (64, 0.002), "coarse/": (32, 0.001)}


def fit_prior(speakers: Ragged, seed: int, kernels: Kernels) -> Tensors:
    """The whitening and both backgrounds."""
    prior = fit_whitening("mahalanobis", speakers, kernels) | {"centre": speakers.rows.mean(0)}
    frames = whitened(speakers, prior)
    coarse = start_background(frames.with_rows(frames.rows[:, :PAIRED]), COARSE, seed, kernels)
    pieces = whitened(_some_pieces(speakers), prior)
    coarse["covariances"] = _pooled(pieces, coarse, coarse["variances"].diag_embed(), DIAGONAL_PRIOR, kernels)
    return prior | prefixed("fine/", start_background(frames, FINE, seed, kernels)) | prefixed("coarse/", coarse)


def adapt(speakers: Ragged, prior: Tensors, kernels: Kernels) -> Tensors:
    """All that `supervectors` needs, from what `fit_prior` gave."""
    count = len(speakers.rows)
    sample = whitened(Ragged.pack([speakers.rows[:: -(-count // LOCAL_FRAMES)]]), prior)
    fine = adapt_background(sample.rows, count, section(prior, "fine/"), kernels)
    coarse = adapt_background(sample.rows[:, :PAIRED], count, section(prior, "coarse/"), kernels)
    # Fine components have too few frames in one piece of speech, so they pool the speakers.
    crowds, pieces = sample.pieces(LOCAL_FRAMES // 4).recordings, whitened(_some_pieces(speakers), prior)
    fine["local"] = _whitening(_pooled(crowds, fine, fine["variances"].diag_embed(), DIAGONAL_PRIOR, kernels))
    coarse["local"] = _whitening(_pooled(pieces, coarse, prior["coarse/covariances"], COVARIANCE_PRIOR, kernels))
    shared = prefixed("fine/", fine) | prefixed("coarse/", coarse)
    shared |= {name: prior[name] for name in ("centre", "whitening")}
    return shared | _directions(speakers, shared, kernels)


def _some_pieces(speakers: Ragged) -> Ragged:
    pieces = speakers.pieces(PIECE).recordings
    return pieces.select(torch.arange(0, len(pieces), -(-2 * len(pieces.rows) // LOCAL_FRAMES)))


def _pooled(pieces: Ragged, background: Tensors, prior: Tensor, belief: float, kernels: Kernels) -> Tensor:
    """Each component's covariance within `pieces`, as if `belief` more frames had the `prior`'s."""
    freedom, scatter = (part.sum(0) for part in scatters(pieces, background, kernels))
    pooled = (scatter + belief * prior) / (freedom + belief)
    # The scatter of a long, steady tone is all rounding, and may be no covariance at all.
    return pooled.where(torch.linalg.cholesky_ex(pooled).info[:, None, None] == 0, prior)


def _whitening(covariances: Tensor) -> Tensor:
    identity = torch.eye(covariances.shape[1], device=covariances.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariances), identity, upper=False).mT.contiguous()


def _directions(speakers: Ragged, shared: Tensors, kernels: Kernels) -> Tensors:
    """The directions in which whole groups of recordings differ: microphone, room, sex, age.

    Damping them lets what is particular to one voice count for more.
    """
    room, found = (len(speakers) - SPEAKERS_BEFORE_DIRECTIONS) // 2, Tensors()
    if room < 1:
        return {}
    pieces, everyone, done = speakers.pieces(PIECE).recordings, Tensors(), 0
    for parts in undamped_parts(pieces, shared, kernels):
        everyone = everyone or {prefix: part.new_empty(len(pieces), part.shape[1]) for prefix, part in parts.items()}
        for prefix, part in parts.items():
            everyone[prefix][done : done + len(part)] = part
        done += len(part)
    for prefix, (most, damped_variance) in DIRECTIONS.items():
        vectors, count = everyone[prefix], min(most, room)
        values, mixes = torch.linalg.eigh(_gram(vectors))
        values, mixes = values[-count:].clamp(min=1e-9), mixes[:, -count:]
        damping = 1 - (1 + values / len(vectors) / damped_variance).rsqrt()
        found |= prefixed(prefix, {"directions": (mixes * values.rsqrt()).T @ vectors, "damping": damping})
    return found


def _gram(vectors: Tensor) -> Tensor:
    """The lower triangle of their products, which is all that `eigh` reads."""
    products, step = vectors.new_zeros(len(vectors), len(vectors)), 192
    for start in range(0, len(vectors), step):
        products[start:, start : start + step] = vectors[start:] @ vectors[start : start + step].T
    return products
