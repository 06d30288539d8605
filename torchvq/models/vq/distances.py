"""The distances of codebooks. Weighted Euclidean and Mahalanobis are Euclidean after a linear map of the frames."""

import torch

from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors

DISTANCES = ("euclidean", "cityblock", "weighted", "mahalanobis")
# Added to every variance, as a share of their mean, so that a constant or repeated feature has a finite weight.
RIDGE = 1e-6


def fit_whitening(distance: str, speakers: Ragged, kernels: Kernels) -> Tensors:
    """The (d, d) map that `distance` needs, if any, from the covariance within speakers, pooled over them."""
    if distance not in ("weighted", "mahalanobis"):
        return {}
    centred = (speakers.rows - kernels.moments(speakers)[0][speakers.owners]).double()
    covariance = centred.T @ centred / len(centred)
    if distance == "weighted":
        covariance = covariance.diagonal().diag()
    covariance.diagonal().add_(RIDGE * float(covariance.diagonal().mean()) or 1.0)
    return {"whitening": torch.linalg.cholesky(covariance).inverse().T.float().contiguous()}


def whiten(frames: Ragged, shared: Tensors) -> Ragged:
    if "whitening" not in shared:
        return frames
    # In float64, as a float32 product rounds by the batch's shape.
    return frames.with_rows((frames.rows.double() @ shared["whitening"].double()).float())
