"""Codebooks and distortions on plain tensors.

`frames` is a (U, T, d) tensor, or a list of (T, d) tensors of any lengths. Work is done in float32, without
gradients, on the frames' device. `backend="torch"` selects the `cdist` reference.
"""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from torchvq.core.errors import TorchVQError, require_range
from torchvq.core.isolation import isolated
from torchvq.core.ragged import Ragged
from torchvq.kernels import Kernels, choose_kernels
from torchvq.kernels.precision import Origin
from torchvq.models.hmm import chains
from torchvq.models.vq.codebooks import LBG, KMeans
from torchvq.models.vq.lloyd import LARGEST_EXPONENT, Lloyd

Frames = Tensor | Sequence[Tensor]


def _pack(frames: Frames) -> Ragged:
    if isinstance(frames, Tensor):
        shapes = {frames.shape[2:]} if len(frames) else set()
    else:
        frames = [torch.as_tensor(sequence) for sequence in frames]
        shapes = {sequence.shape[1:] for sequence in frames}
    frame_shape = shapes.pop() if len(shapes) == 1 else ()
    if len(frame_shape) != 1 or not frame_shape[0]:
        raise TorchVQError("frames must be a (U, T, d) tensor or a list of (T, d) tensors of one width d")
    packed = Ragged.pack(frames)
    return packed.with_rows(packed.rows.detach().float().contiguous())


def _pack_both(frames: Frames, codebooks: Tensor) -> tuple[Ragged, Tensor]:
    packed = _pack(frames)
    codebooks = torch.as_tensor(codebooks).detach().to(packed.rows)
    if codebooks.dim() != 3 or codebooks.shape[2] != packed.rows.shape[1] or not codebooks.numel():
        raise TorchVQError(f"codebooks must have shape (S, M, {packed.rows.shape[1]}), not {tuple(codebooks.shape)}")
    return packed, codebooks.contiguous()


def _lloyd(frames: Frames, settings: LBG | KMeans, backend: str) -> Lloyd:
    packed = _pack(frames)
    if not packed.lengths.all():
        raise TorchVQError(f"frames[{int(packed.lengths.argmin())}] is empty: every speaker needs a frame")
    return Lloyd(packed, choose_kernels(packed.rows.device, backend), settings.iterations, settings.tolerance)


@isolated()
def lbg(
    frames: Frames,
    size: int,
    *,
    iterations: int = LBG.iterations,
    tolerance: float = LBG.tolerance,
    backend: str = "auto",
) -> Tensor:
    """Codebooks by Linde, Buzo and Gray (1980), one for each sequence: -> (S, size, d).

    `iterations` is for each split.
    """
    settings = LBG(size, iterations=iterations, tolerance=tolerance)
    return deque(_lloyd(frames, settings, backend).lbg(size), maxlen=1)[0]


@isolated()
def kmeans(
    frames: Frames,
    size: int,
    *,
    start: str | Tensor = KMeans.start,
    seed: int = 0,
    iterations: int = KMeans.iterations,
    tolerance: float = KMeans.tolerance,
    backend: str = "auto",
) -> Tensor:
    """k-means codebooks, one for each sequence: -> (S, size, d).

    `start` is "kmeans++", "random", or codebooks (S, size, d).
    """
    named = start if isinstance(start, str) else KMeans.start
    lloyd = _lloyd(frames, KMeans(size, seed, iterations=iterations, tolerance=tolerance, start=named), backend)
    if isinstance(start, Tensor):
        start = start.detach().to(lloyd.means)
        shape = (len(lloyd.means), size, lloyd.means.shape[1])
        if start.shape != shape or not start.isfinite().all():
            raise TorchVQError(f"start must be finite, with shape {shape}")
    return lloyd.kmeans(size, start, seed)


@isolated()
def distortion(frames: Frames, codebooks: Tensor, *, backend: str = "auto") -> Tensor:
    """The sum of Euclidean distances from each sequence's frames to each speaker's nearest codewords.

    (U, T, d), (S, M, d) -> (U, S). The best speaker has the least.
    """
    packed, codebooks = _pack_both(frames, codebooks)
    kernels = choose_kernels(packed.rows.device, backend)
    return kernels.distances(packed.rows, packed.offsets, codebooks, Origin.of(codebooks))


@isolated()
def best_speakers(frames: Frames, codebooks: Tensor, top: int = 1, *, backend: str = "auto") -> tuple[Tensor, Tensor]:
    """The `top` least distortions of each sequence, and whose they are: both (U, top), best first.

    It is `distortion(...).topk(top, largest=False)`, but it drops hopeless speakers early.
    """
    packed, codebooks = _pack_both(frames, codebooks)
    require_range("top", top, 1, len(codebooks))
    kernels = choose_kernels(packed.rows.device, backend)
    return kernels.best_distances(packed, codebooks, Origin.of(codebooks), top).topk(top, largest=False)


@isolated()
def quantize(frames: Frames, codebook: Tensor, *, backend: str = "auto") -> Tensor | list[Tensor]:
    """The index of each frame's nearest codeword: (..., d), (M, d) -> (...), as int64.

    With a codebook for each sequence, (S, T, d), (S, M, d) -> (S, T). A list of (T, d) gives a list of (T,).
    """
    codebook = torch.as_tensor(codebook)
    is_shared = codebook.dim() == 2
    sequences = frames.reshape(1, -1, frames.shape[-1]) if is_shared and isinstance(frames, Tensor) else frames
    packed, codebooks = _pack_both(sequences, codebook[None] if is_shared else codebook)
    if not is_shared and len(codebooks) != len(packed):
        raise TorchVQError(f"{len(packed)} sequences need as many codebooks, not {len(codebooks)}, or one of (M, d)")
    if not (packed.rows.isfinite().all() and codebooks.isfinite().all()):
        raise TorchVQError("frames and codebooks must be finite: remove the NaN or infinite values")
    indices = _nearest(packed, codebooks, choose_kernels(packed.rows.device, backend))
    return indices.view(frames.shape[:-1]) if isinstance(frames, Tensor) else list(packed.with_rows(indices))


def _nearest(frames: Ragged, codebooks: Tensor, kernels: Kernels) -> Tensor:
    """(N,), in the only codebook or in each sequence's own."""
    if not len(frames.rows):
        return frames.rows.new_empty(0, dtype=torch.int64)
    # The kernels take values of about unit size. Scaling by a power of two rounds nothing.
    largest = torch.maximum(frames.rows.abs().max(), codebooks.abs().max())
    scale = torch.exp2(-torch.frexp(largest).exponent.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).float())
    rows = frames.rows * scale
    codebooks = codebooks * scale
    if len(codebooks) == 1:
        return chains.quantize(rows, codebooks[0], kernels)
    centres = codebooks.mean(1, keepdim=True)
    heard = (frames.lengths > 0).nonzero()[:, 0]
    centred = frames.with_rows(rows - centres[frames.owners, 0]).select(heard)
    return chains.nearest(centred, (codebooks - centres)[heard], kernels)
