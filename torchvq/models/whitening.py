"""Whitening: the linear map after which a covariance is the identity, and Euclidean distance is Mahalanobis's."""

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels

# Added to every variance, as a share of their mean, so that a constant or repeated feature has a finite weight.
RIDGE = 1e-6


def whitening_of(covariances: Tensor) -> Tensor:
    """Cholesky whitening: (..., d, d) -> (..., d, d), to multiply rows by.

    It is upper triangular, so the first k whitened features depend on the first k features alone.
    """
    factors = torch.linalg.cholesky(covariances)
    identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device)
    return torch.linalg.solve_triangular(factors, identity, upper=False).mT.float().contiguous()


def fit_whitening(speakers: Ragged, kernels: Kernels, diagonal: bool = False) -> Tensor:
    """The (d, d) whitening of the covariance within speakers, pooled over them, or of its `diagonal` alone."""
    speaker_means, _ = kernels.moments(speakers)
    centred = (speakers.rows - speaker_means[speakers.owners]).double()
    covariance = centred.T @ centred / len(centred)
    if diagonal:
        covariance = covariance.diagonal().diag()
    ridge = RIDGE * float(covariance.diagonal().mean())
    covariance.diagonal().add_(ridge or 1.0)  # If nothing varies, nothing is scaled.
    return whitening_of(covariance)


def whiten(frames: Ragged, whitening: Tensor, centre: Tensor | None = None) -> Ragged:
    """(frames - centre) @ whitening, worked out in the precision of `whitening` and given in float32."""
    rows = frames.rows.to(whitening.dtype)
    whitened = rows @ whitening if centre is None else torch.addmm(-centre @ whitening, rows, whitening)
    return frames.with_rows(whitened.float())
