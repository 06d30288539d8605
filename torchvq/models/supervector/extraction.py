"""A stretch of speech as one long vector: how it departs from two backgrounds, component by component.

Under a fine background that is how its means shift. Under a coarse one it is how its features vary together,
which another microphone hardly changes.

`shared` holds the `centre` (d,) and `whitening` (d, d) of all frames, and the backgrounds under `fine/` and `coarse/`.
Each has `local` (M, d, d), a whitening inside every component, and perhaps `directions` (k, D) with their `damping`.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import section
from torchvq.kernels import Kernels
from torchvq.kernels.reference import workspace
from torchvq.models.base import Tensors
from torchvq.models.supervector.ubm import alignment

FINE, COARSE = 128, 16
# Covariances are of the first features alone.
PAIRED = 40
# Frames that a component needs before its shift counts half, and before its covariance does.
SHIFT_RELEVANCE, COVARIANCE_RELEVANCE = 16, 40
# How far covariances are bent towards their matrix logarithm, so that a few loud events count for less.
BEND = 0.3


def whitened(frames: Ragged, shared: Tensors) -> Ragged:
    return frames.with_rows(torch.addmm(-shared["centre"] @ shared["whitening"], frames.rows, shared["whitening"]))


def supervectors(frames: Ragged, shared: Tensors, kernels: Kernels) -> Iterator[Tensor]:
    """(u, D) of unit length, for one run of sequences after another."""
    for parts in undamped_parts(frames, shared, kernels):
        for prefix, vectors in parts.items():
            if (directions := shared.get(prefix + "directions")) is not None:
                amounts = (vectors @ directions.T).mul_(shared[prefix + "damping"])
                normalize(vectors.addmm_(amounts, directions, alpha=-1), out=vectors)
        yield torch.cat([*parts.values()], 1).mul_(len(parts) ** -0.5)


def undamped_parts(frames: Ragged, shared: Tensors, kernels: Kernels) -> Iterator[Tensors]:
    """Few enough sequences at a time that their statistics stay in the cache."""
    step = max(1, workspace(frames.rows.device) // (COARSE * PAIRED**2))
    makers = {"fine/": _shifts, "coarse/": _covariances}
    for start in range(0, len(frames), step):
        some = whitened(frames.select(slice(start, start + step)), shared)
        yield {prefix: normalize(make(some, section(shared, prefix), kernels)) for prefix, make in makers.items()}


def _shifts(frames: Ragged, fine: Tensors, kernels: Kernels) -> Tensor:
    counts, sums, _ = kernels.posterior_sums(frames, *alignment(fine), squares=False)
    counts = counts[..., None]
    shifts = (torch.addcmul(sums, counts, fine["means"], value=-1).transpose(0, 1) @ fine["local"]).transpose(0, 1)
    return (shifts * (fine["weights"][:, None] ** 0.25 / (counts + SHIFT_RELEVANCE))).flatten(1)


def _covariances(frames: Ragged, coarse: Tensors, kernels: Kernels) -> Tensor:
    freedom, scatter = (part.transpose(0, 1) for part in scatters(frames, coarse, kernels))
    local = coarse["local"]
    half = (scatter.flatten(1, 2) @ local).view(scatter.shape)  # One product for each component, from each side.
    excess = (half.mT.flatten(1, 2) @ local).view(scatter.shape)
    excess.diagonal(0, 2, 3).sub_(freedom[..., 0])
    excess = excess.div_(freedom + COVARIANCE_RELEVANCE)
    square = excess @ excess
    size = square.diagonal(0, 2, 3).mean(2, keepdim=True)
    square.diagonal(0, 2, 3).sub_(size)  # Or all short clips would lean the same way, and so resemble each other.
    excess.addcmul_(square, (1 + 4 * size[..., None]).rsqrt_(), value=-BEND)
    rows, columns = torch.triu_indices(*local.shape[1:], device=local.device)
    return excess.flatten(2).index_select(2, rows * local.shape[1] + columns).transpose(0, 1).flatten(1)


def scatters(frames: Ragged, background: Tensors, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """Degrees of freedom (U, M, 1, 1), and the scatter (U, M, d, d) around each sequence's own mean in a component."""
    moments = kernels.posterior_moments(frames, *alignment(background), background["means"].shape[1])
    counts, sums = moments[..., -1:, -1:], moments[..., -1:, :-1]
    scatter = torch.addcmul(moments[..., :-1, :-1], sums.mT, sums / (counts + 1e-6), value=-1)
    return counts.square() / (counts + 1), scatter
