"""A stretch of speech as one long vector: how it departs from two backgrounds, component by component.

Under a fine background that is how its means shift. Under a coarse one it is how its features vary together,
which another microphone hardly changes.

`shared` holds the backgrounds under `fine/` and `coarse/`, each with `local` (M, d, d), a whitening inside every
component. Each may also have `directions` (k, D) in its part of the vector, and their `damping` (k,).
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.kernels import Kernels
from torchvq.kernels.reference import with_squares, workspace
from torchvq.models.background import (
    ALIGNED,
    EM_FRAMES,
    adapt_background,
    alignment,
    component_sums,
    start_background,
)
from torchvq.models.base import Tensors
from torchvq.ragged import Ragged
from torchvq.tensor_file import prefixed, section

FINE, COARSE = 128, 16
# Covariances are of the first features alone.
PAIRED = 40
# Frames that a component needs before its shift counts half, and before its covariance does.
SHIFT_RELEVANCE, COVARIANCE_RELEVANCE = 16, 40
# The frames that a ready covariance counts for, when it is adapted to a gallery.
COVARIANCE_PRIOR = 600
# How far covariances are bent towards their matrix logarithm, so that a few loud events count for less.
BEND = 0.3
# Directions are learned from pieces of this many frames. With few speakers they would be the speakers' own.
PIECE, SPEAKERS_BEFORE_DIRECTIONS = 400, 12
# For each part, the most directions, and the variance at which one is damped to 71%.
DIRECTIONS = {"fine/": (64, 0.002), "coarse/": (32, 0.001)}


def supervectors(frames: Ragged, shared: Tensors, kernels: Kernels) -> Tensor:
    """Whitened frames -> (U, D), of unit length."""
    parts = []
    for prefix, vectors in _parts(frames, shared, kernels).items():
        if (directions := shared.get(prefix + "directions")) is not None:
            amounts = (vectors @ directions.T).mul_(shared[prefix + "damping"])
            vectors = normalize(vectors.addmm_(amounts, directions, alpha=-1))
        parts.append(vectors)
    return torch.cat(parts, 1).mul_(len(parts) ** -0.5)


def batches(frames: Ragged) -> list[Ragged]:
    """Few enough sequences that their statistics stay in the cache."""
    step = max(1, workspace(frames.rows.device) // (COARSE * PAIRED**2))
    return [frames.select(slice(start, start + step)) for start in range(0, len(frames), step)]


def _parts(frames: Ragged, shared: Tensors, kernels: Kernels) -> Tensors:
    makers = {"fine/": _shifts, "coarse/": _covariances}
    return {prefix: normalize(make(frames, section(shared, prefix), kernels)) for prefix, make in makers.items()}


def _shifts(frames: Ragged, fine: Tensors, kernels: Kernels) -> Tensor:
    counts, _, sums = component_sums(frames, fine, kernels)
    shifts = (torch.addcmul(sums, counts, fine["means"], value=-1).transpose(0, 1) @ fine["local"]).transpose(0, 1)
    return (shifts * (fine["weights"][:, None] ** 0.25 / (counts + SHIFT_RELEVANCE))).flatten(1)


def _covariances(frames: Ragged, coarse: Tensors, kernels: Kernels) -> Tensor:
    (freedom, scatter), local = _scatter(frames, coarse, kernels), coarse["local"]
    excess = local.mT @ scatter @ local
    excess.diagonal(0, 2, 3).sub_(freedom[..., 0])
    excess = excess.div_(freedom + COVARIANCE_RELEVANCE)
    square = excess @ excess
    size = square.diagonal(0, 2, 3).mean(2, keepdim=True)
    square.diagonal(0, 2, 3).sub_(size)  # Or all short clips would lean the same way, and so resemble each other.
    excess.addcmul_(square, (1 + 4 * size[..., None]).rsqrt_(), value=-BEND)
    rows, columns = torch.triu_indices(*local.shape[1:], device=local.device)
    return excess.flatten(2).index_select(2, rows * local.shape[1] + columns).flatten(1)


def _scatter(frames: Ragged, coarse: Tensors, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """Degrees of freedom (U, M, 1, 1), and the scatter (U, M, d, d) around each sequence's own mean in a component."""
    moments = kernels.posterior_moments(frames, *alignment(coarse), coarse["means"].shape[1])
    counts, sums = moments[..., -1:, -1:], moments[..., -1:, :-1]
    scatter = torch.addcmul(moments[..., :-1, :-1], sums.mT, sums / (counts + 1e-6), value=-1)
    return counts.square() / (counts + 1), scatter


def fit_prior(frames: Ragged, seed: int, kernels: Kernels) -> Tensors:
    """Both backgrounds, from whitened frames, one sequence a speaker."""
    coarse = start_background(frames.with_rows(frames.rows[:, :PAIRED]), COARSE, seed, kernels)
    coarse["covariances"] = _pooled(frames, coarse, coarse["variances"].diag_embed(), kernels)
    return prefixed("fine/", start_background(frames, FINE, seed, kernels)) | prefixed("coarse/", coarse)


def adapt(frames: Ragged, prior: Tensors, kernels: Kernels) -> Tensors:
    """All that `supervectors` needs, from what `fit_prior` gave."""
    fine = adapt_background(frames, section(prior, "fine/"), kernels)
    coarse = adapt_background(frames.with_rows(frames.rows[:, :PAIRED]), section(prior, "coarse/"), kernels)
    fine["local"] = _whitening(_cell_covariances(frames, fine))
    coarse["local"] = _whitening(_pooled(frames, coarse, prior["coarse/covariances"], kernels))
    shared = prefixed("fine/", fine) | prefixed("coarse/", coarse)
    return shared | _directions(frames, shared, kernels)


def _pooled(frames: Ragged, coarse: Tensors, prior: Tensor, kernels: Kernels) -> Tensor:
    """Each component's covariance within pieces of speech: (M, d, d)."""
    pieces = frames.pieces(PIECE).recordings
    sample = pieces.select(torch.arange(0, len(pieces), -(-len(frames.rows) // EM_FRAMES)))
    freedom, scatter = (part.sum(0) for part in _scatter(sample, coarse, kernels))
    return (scatter + COVARIANCE_PRIOR * prior) / (freedom + COVARIANCE_PRIOR)


def _cell_covariances(frames: Ragged, fine: Tensors) -> Tensor:
    """(M, d, d), of the frames that each component explains best. With few of them it stays near its diagonal."""
    rows, (slopes, biases) = frames.rows[:: -(-len(frames.rows) // (2 * EM_FRAMES))], alignment(fine)
    parts = rows[:, :ALIGNED].split(4096)
    labels = torch.cat([torch.addmm(biases, with_squares(part), slopes[0].T).max(1).indices for part in parts])
    counts, order = labels.bincount(minlength=len(biases[0])), labels.argsort(stable=True)
    cells = (rows[order] - fine["means"][labels[order]]).split(counts.tolist())
    scatter = torch.stack([cell.T @ cell for cell in cells])
    return (scatter + 100 * fine["variances"].diag_embed()) / (counts[:, None, None] + 100)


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
    parts = [_parts(batch, shared, kernels) for batch in batches(speakers.pieces(PIECE).recordings)]
    for prefix, (most, damped_variance) in DIRECTIONS.items():
        vectors, count = torch.cat([part.pop(prefix) for part in parts]), min(most, room)
        values, mixes = torch.linalg.eigh(vectors @ vectors.T)
        values, mixes = values[-count:].clamp(min=1e-9), mixes[:, -count:]
        damping = 1 - (1 + values / len(vectors) / damped_variance).rsqrt()
        found |= prefixed(prefix, {"directions": (mixes * values.rsqrt()).T @ vectors, "damping": damping})
    return found
