"""A stretch of speech as one long vector: how its means and variances depart from a background mixture's.

`shared` holds the background: `whitening` (d, d), `weights` (M,), `means` and `variances` (M, d), and perhaps
`local` (M, d, d), a whitening inside each component, and `directions` (k, 2 M d) with their `damping` (k,).
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.kernels import Kernels
from torchvq.kernels.reference import with_squares, workspace
from torchvq.models.base import Tensors
from torchvq.models.mixtures import Mixtures, clusters
from torchvq.ragged import Ragged

COMPONENTS = 128
# Frames are aligned on their first features alone, the broad shape of the spectrum.
ALIGNED = 24
# Frames that a component needs before its statistics count half.
RELEVANCE = 16
VARIANCE_WEIGHT = 0.85
# Frames that each component of a ready background counts for, when it is adapted to a gallery.
PRIOR_FRAMES = 200
EM_STEPS, EM_FRAMES = 4, 50_000
# Directions are learned from pieces of this many frames. With few speakers they would be the speakers' own.
PIECE, DIRECTIONS, SPEAKERS_BEFORE_DIRECTIONS = 400, 64, 12
# A direction with this variance is damped to 71%.
DAMPED_VARIANCE = 0.002


def _alignment(shared: Tensors) -> tuple[Tensor, Tensor]:
    parts = (shared[name][None, :, :ALIGNED] for name in ("means", "variances"))
    return Mixtures(shared["weights"][None], *parts).linear_form()


def _sums(frames: Ragged, shared: Tensors, kernels: Kernels) -> tuple[Tensor, ...]:
    """Each sequence's counts (U, M, 1), and sums of squared frames and of frames (U, M, d), for each component."""
    counts, sums, _ = kernels.posterior_sums(frames, *_alignment(shared))
    return counts[..., None], *sums.chunk(2, 2)


def batches(frames: Ragged) -> list[Ragged]:
    """Few enough sequences that their statistics stay in the cache."""
    step = max(1, workspace(frames.rows.device) // (2 * COMPONENTS * frames.rows.shape[1]))
    return [frames.select(slice(start, start + step)) for start in range(0, len(frames), step)]


def supervectors(frames: Ragged, shared: Tensors, kernels: Kernels) -> Tensor:
    """Whitened frames -> (U, 2 M d), of unit length."""
    counts, squares, sums = _sums(frames, shared, kernels)
    means, variances = shared["means"], shared["variances"]
    shifts = torch.addcmul(sums, counts, means, value=-1)
    spreads = squares.addcmul_(sums + shifts, means, value=-1).div_(variances).sub_(counts)
    shifts = shifts.mul_(variances.rsqrt())
    if "local" in shared:
        shifts = (shifts.transpose(0, 1) @ shared["local"]).transpose(0, 1)
    vectors = torch.cat([shifts, spreads.mul_(VARIANCE_WEIGHT / 2**0.5)], 2)
    vectors = normalize(vectors.mul_(shared["weights"][:, None] ** 0.25 / (counts + RELEVANCE)).flatten(1))
    if "directions" in shared:
        directions = shared["directions"]
        vectors = normalize(vectors.addmm_((vectors @ directions.T).mul_(shared["damping"]), directions, alpha=-1))
    return vectors


def fit_background(frames: Ragged, prior: Tensors | None, seed: int, kernels: Kernels) -> Tensors:
    """`weights`, `means` and `variances` for whitened frames: from k-means, or else adapted from a `prior`."""
    step = 1 if prior is None else -(-len(frames.rows) // EM_FRAMES)
    sample = Ragged.pack([frames.rows[::step]])
    if prior is None:
        size = min(COMPONENTS, 4 * len(frames))  # With more, a few speakers would each be their own background.
        means = clusters(sample, size, seed, kernels)[0]
        prior = {
            "weights": torch.ones_like(means[:, 0]) / size,
            "means": means,
            "variances": torch.ones_like(means),
        }
        belief, steps = 1.0, 4 * EM_STEPS
    else:
        belief, steps = PRIOR_FRAMES / step, EM_STEPS
    held, background = belief * len(prior["weights"]) * prior["weights"][:, None], prior
    for _ in range(steps):
        counts, squares, sums = (part.sum(0) for part in _sums(sample.pieces(4096).recordings, background, kernels))
        means = (sums + held * prior["means"]) / (counts + held)
        squares = (squares + held * (prior["variances"] + prior["means"].square())) / (counts + held)
        weights = (counts + held)[:, 0] / (counts + held).sum()
        background = {"weights": weights, "means": means, "variances": (squares - means.square()).clamp_(min=0.02)}
    return background


def fit_local_whitening(frames: Ragged, shared: Tensors) -> Tensor:
    """(M, d, d), from each component's own frames. With few of them it stays near the identity."""
    rows = frames.rows[:: -(-len(frames.rows) // (2 * EM_FRAMES))]
    means, variances, (slopes, biases) = shared["means"], shared["variances"], _alignment(shared)
    parts = rows[:, :ALIGNED].split(4096)
    labels = torch.cat([torch.addmm(biases, with_squares(part), slopes[0].T).max(1).indices for part in parts])
    cells = rows[labels.argsort(stable=True)].split(labels.bincount(minlength=len(means)).tolist())
    identity, covariances = torch.eye(rows.shape[1], device=rows.device), []
    for cell, mean, variance in zip(cells, means, variances):
        cell = (cell - mean) * variance.rsqrt()
        covariances.append((cell.T @ cell + 100 * identity) / (len(cell) + 100))
    return torch.linalg.solve_triangular(
        torch.linalg.cholesky(torch.stack(covariances)), identity, upper=False
    ).mT.contiguous()


def fit_directions(speakers: Ragged, shared: Tensors, kernels: Kernels) -> Tensors:
    """The directions in which whole groups of recordings differ: microphone, room, sex, age.

    Damping them lets what is particular to one voice count for more.
    """
    count = min(DIRECTIONS, (len(speakers) - SPEAKERS_BEFORE_DIRECTIONS) // 2)
    if count < 1:
        return {}
    vectors = torch.cat([supervectors(part, shared, kernels) for part in batches(speakers.pieces(PIECE).recordings)])
    vectors -= vectors.mean(0)
    values, mixes = torch.linalg.eigh(vectors @ vectors.T)
    values, mixes = values[-count:].clamp(min=1e-9), mixes[:, -count:]
    damping = 1 - (1 + values / len(vectors) / DAMPED_VARIANCE).rsqrt()
    return {"directions": (mixes * values.rsqrt()).T @ vectors, "damping": damping}
