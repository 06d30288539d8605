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

from torchvq.kernels import Kernels
from torchvq.kernels.reference import workspace
from torchvq.models.background import adapt_background, alignment, start_background
from torchvq.models.base import Tensors
from torchvq.models.distances import fit_whitening
from torchvq.ragged import Ragged
from torchvq.tensor_file import prefixed, section

FINE, COARSE = 128, 16
# Covariances are of the first features alone.
PAIRED = 40
# Frames that a component needs before its shift counts half, and before its covariance does.
SHIFT_RELEVANCE, COVARIANCE_RELEVANCE = 16, 40
# The frames that a component's ready covariance counts for, and those of one that is only a diagonal.
COVARIANCE_PRIOR, DIAGONAL_PRIOR = 600, 100
# Local whitenings are fitted on about this many frames.
LOCAL_FRAMES = 100_000
# How far covariances are bent towards their matrix logarithm, so that a few loud events count for less.
BEND = 0.3
# Directions are learned from pieces of this many frames. With few speakers they would be the speakers' own.
PIECE, SPEAKERS_BEFORE_DIRECTIONS = 400, 12
# For each part, the most directions, and the variance at which one is damped to 71%.
DIRECTIONS = {"fine/": (64, 0.002), "coarse/": (32, 0.001)}


def whitened(frames: Ragged, shared: Tensors) -> Ragged:
    return frames.with_rows(torch.addmm(-shared["centre"] @ shared["whitening"], frames.rows, shared["whitening"]))


def supervectors(frames: Ragged, shared: Tensors, kernels: Kernels) -> Iterator[Tensor]:
    """(u, D) of unit length, for one run of sequences after another."""
    for parts in _parts(frames, shared, kernels):
        for prefix, vectors in parts.items():
            if (directions := shared.get(prefix + "directions")) is not None:
                amounts = (vectors @ directions.T).mul_(shared[prefix + "damping"])
                normalize(vectors.addmm_(amounts, directions, alpha=-1), out=vectors)
        yield torch.cat([*parts.values()], 1).mul_(len(parts) ** -0.5)


def _parts(frames: Ragged, shared: Tensors, kernels: Kernels) -> Iterator[Tensors]:
    """Few enough sequences at a time that their statistics stay in the cache."""
    step, makers = (
        max(1, workspace(frames.rows.device) // (COARSE * PAIRED**2)),
        {"fine/": _shifts, "coarse/": _covariances},
    )
    for start in range(0, len(frames), step):
        some = whitened(frames.select(slice(start, start + step)), shared)
        yield {prefix: normalize(make(some, section(shared, prefix), kernels)) for prefix, make in makers.items()}


def _shifts(frames: Ragged, fine: Tensors, kernels: Kernels) -> Tensor:
    counts, sums, _ = kernels.posterior_sums(frames, *alignment(fine), squares=False)
    counts = counts[..., None]
    shifts = (torch.addcmul(sums, counts, fine["means"], value=-1).transpose(0, 1) @ fine["local"]).transpose(0, 1)
    return (shifts * (fine["weights"][:, None] ** 0.25 / (counts + SHIFT_RELEVANCE))).flatten(1)


def _covariances(frames: Ragged, coarse: Tensors, kernels: Kernels) -> Tensor:
    (freedom, scatter), local = _scatter(frames, coarse, kernels), coarse["local"]
    excess = scatter.transpose(0, 1)
    for _ in range(2):  # From both sides, in one product for each component.
        excess = (excess.flatten(1, 2) @ local).view(excess.shape).mT
    excess, freedom = excess.mT, freedom.transpose(0, 1)
    excess.diagonal(0, 2, 3).sub_(freedom[..., 0])
    excess = excess.div_(freedom + COVARIANCE_RELEVANCE)
    square = excess @ excess
    size = square.diagonal(0, 2, 3).mean(2, keepdim=True)
    square.diagonal(0, 2, 3).sub_(size)  # Or all short clips would lean the same way, and so resemble each other.
    excess.addcmul_(square, (1 + 4 * size[..., None]).rsqrt_(), value=-BEND)
    rows, columns = torch.triu_indices(*local.shape[1:], device=local.device)
    return excess.flatten(2).index_select(2, rows * local.shape[1] + columns).transpose(0, 1).flatten(1)


def _scatter(frames: Ragged, coarse: Tensors, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """Degrees of freedom (U, M, 1, 1), and the scatter (U, M, d, d) around each sequence's own mean in a component."""
    moments = kernels.posterior_moments(frames, *alignment(coarse), coarse["means"].shape[1])
    counts, sums = moments[..., -1:, -1:], moments[..., -1:, :-1]
    scatter = torch.addcmul(moments[..., :-1, :-1], sums.mT, sums / (counts + 1e-6), value=-1)
    return counts.square() / (counts + 1), scatter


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
    shared = (
        {name: prior[name] for name in ("centre", "whitening")} | prefixed("fine/", fine) | prefixed("coarse/", coarse)
    )
    return shared | _directions(speakers, shared, kernels)


def _some_pieces(speakers: Ragged) -> Ragged:
    pieces = speakers.pieces(PIECE).recordings
    return pieces.select(torch.arange(0, len(pieces), -(-2 * len(pieces.rows) // LOCAL_FRAMES)))


def _pooled(pieces: Ragged, background: Tensors, prior: Tensor, belief: float, kernels: Kernels) -> Tensor:
    """Each component's covariance within `pieces`, as if `belief` more frames had the `prior`'s."""
    freedom, scatter = (part.sum(0) for part in _scatter(pieces, background, kernels))
    return (scatter + belief * prior) / (freedom + belief)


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
    for parts in _parts(pieces, shared, kernels):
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
