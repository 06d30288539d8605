"""Nuisance attribute projection, or NAP (Solomonoff, Campbell and Boardman, 2005), in a soft form.

The nuisance directions are those in which segments of speech vary most: microphone, room, sex, age. Each is damped
by its variance, not removed, so that what is particular to one voice counts for more. It needs no labels.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.threads import all_torch_threads
from torchvq.models.base import Tensors

LEAST_EIGENVALUE = 1e-9
GRAM_BLOCK_ROWS = 192


def fit_nap(supervectors: Tensor, rank: int, half_power_variance: float) -> Tensors:
    """From (N, D) segments: unit `directions` (rank, D), and the share of each to take away, `damping` (rank,).

    A direction whose variance is `half_power_variance` keeps half of it.
    """
    # N is far less than D, so the principal components come from the (N, N) Gram matrix.
    with all_torch_threads():
        eigenvalues, eigenvectors = torch.linalg.eigh(_lower_gram(supervectors))
        eigenvalues = eigenvalues[-rank:].clamp(min=LEAST_EIGENVALUE)
        directions = (eigenvectors[:, -rank:] * eigenvalues.rsqrt()).T @ supervectors
    variances = eigenvalues / len(supervectors)
    kept_shares = (1 + variances / half_power_variance).rsqrt()
    return {"directions": directions, "damping": 1 - kept_shares}


def apply_nap_(supervectors: Tensor, directions: Tensor, damping: Tensor) -> None:
    """Damp (U, D) supervectors in place, and bring them back to unit length."""
    nuisance = (supervectors @ directions.T).mul_(damping)
    supervectors.addmm_(nuisance, directions, alpha=-1)
    normalize(supervectors, out=supervectors)


def _lower_gram(vectors: Tensor) -> Tensor:
    """The lower triangle of their products, which is all that `eigh` reads."""
    products = vectors.new_zeros(len(vectors), len(vectors))
    for start in range(0, len(vectors), GRAM_BLOCK_ROWS):
        block = slice(start, start + GRAM_BLOCK_ROWS)
        products[start:, block] = vectors[start:] @ vectors[block].T
    return products
