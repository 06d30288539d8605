"""The distances of codebooks. Weighted Euclidean and Mahalanobis are Euclidean after a whitening of the frames."""

from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.whitening import fit_whitening, whiten

DISTANCES = ("euclidean", "cityblock", "weighted", "mahalanobis")


def fit_distance(distance: str, speakers: Ragged, kernels: Kernels) -> Tensors:
    """The shared `whitening` (d, d), if `distance` needs one."""
    if distance not in ("weighted", "mahalanobis"):
        return {}
    return {"whitening": fit_whitening(speakers, kernels, diagonal=distance == "weighted")}


def in_codebook_space(frames: Ragged, shared: Tensors) -> Ragged:
    """The frames as codewords see them, given what `fit_distance` gave."""
    if "whitening" not in shared:
        return frames
    # In float64, as a float32 product rounds by the batch's shape.
    return whiten(frames, shared["whitening"].double())
