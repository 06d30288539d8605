"""A diagonal mixture of everyone's speech, which sorts frames into kinds of sound.

It is `weights` (M,), `means` and `variances` (M, d), for whitened frames whose features run from broad to fine.
"""

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.gmm.mixtures import PIECE, Mixtures, clusters

# Frames are sorted on their first features alone, the broad shape of the spectrum.
ALIGNED = 24
# The frames that a ready background counts for, when it is adapted to a gallery.
PRIOR_FRAMES = 25_000
EM_STEPS, EM_FRAMES = 4, 50_000


def alignment(background: Tensors) -> tuple[Tensor, Tensor]:
    """`Mixtures.linear_form` of the broad features."""
    parts = (background[name][None, :, :ALIGNED] for name in ("means", "variances"))
    return Mixtures(background["weights"][None], *parts).linear_form()


def start_background(frames: Ragged, components: int, seed: int, kernels: Kernels) -> Tensors:
    """From k-means, with no ready background to lean on."""
    size = min(components, 4 * len(frames))  # With more, a few speakers would each be their own background.
    means = clusters(Ragged.pack([frames.rows]), size, seed, kernels)[0]
    start = {"weights": torch.ones_like(means[:, 0]) / size, "means": means, "variances": torch.ones_like(means)}
    return _refine(frames.rows, start, size, 4 * EM_STEPS, kernels)


def adapt_background(sample: Tensor, count: int, prior: Tensors, kernels: Kernels) -> Tensors:
    """To `count` frames, from an even `sample` of them."""
    rows = sample[:: -(-len(sample) // EM_FRAMES)]
    return _refine(rows, prior, PRIOR_FRAMES * len(rows) / count, EM_STEPS, kernels)


def _refine(rows: Tensor, prior: Tensors, belief: float, steps: int, kernels: Kernels) -> Tensors:
    """EM, as if `belief` more frames had come from the `prior`."""
    pieces, held, background = Ragged.pack([rows]).pieces(PIECE).recordings, belief * prior["weights"][:, None], prior
    for _ in range(steps):
        counts, both, _ = kernels.posterior_sums(pieces, *alignment(background))
        counts, (squares, sums) = counts.sum(0)[:, None], both.sum(0).chunk(2, 1)
        means = (sums + held * prior["means"]) / (counts + held)
        squares = (squares + held * (prior["variances"] + prior["means"].square())) / (counts + held)
        weights = (counts + held)[:, 0] / (counts + held).sum()
        background = {"weights": weights, "means": means, "variances": (squares - means.square()).clamp_(min=0.02)}
    return background
