"""LBG and k-means for all speakers at once. Both are starting points for one Lloyd loop.

Every speaker gets the same random draws and stops on its own, so none depends on the rest of the batch.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchvq.core.errors import TorchVQError
from torchvq.core.ragged import Ragged, ranges
from torchvq.kernels import Kernels
from torchvq.kernels.reference import Cells

# How far LBG moves the two halves of a codeword apart, in mean deviations of the speaker's frames.
SPLIT = 0.01
# Frames are scaled by a power of two up to this one, which float32 can still hold.
LARGEST_EXPONENT = 120
# Repairs pad at most this many frames' errors at a time.
REPAIR_FRAMES = 1 << 24


class Lloyd:
    """Trains codebooks on `frames`, one sequence a speaker.

    A speaker stops after `iterations` steps, or once a step lowers its squared error by less than the share
    `tolerance`.
    """

    def __init__(self, frames: Ragged, kernels: Kernels, iterations: int, tolerance: float) -> None:
        self.kernels = kernels
        self.iterations = iterations
        self.tolerance = tolerance
        self.means, self.deviations = kernels.moments(frames)
        if not self.deviations.isfinite().all():
            raise TorchVQError("frames must be finite: remove the NaN or infinite values")
        # Work is on centred frames of about unit size. Scaling by a power of two rounds nothing.
        exponents = torch.frexp(self.deviations.amax(1)).exponent.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        self.scales = torch.exp2(-exponents.float())
        self.frames = frames.with_rows(kernels.rescale(frames, self.means, self.scales))
        self.lengths = frames.lengths.to(self.frames.rows.device)
        self._history: list[tuple[Tensor, Tensor]] = []

    @property
    def losses(self) -> list[Tensor]:
        """Each speaker's mean squared error, (S,), at every step so far. It stays level once a speaker stops."""
        per_frame_unscaled = self.scales**-2 / self.lengths
        curves = list[Tensor]()
        for totals, steps in self._history:
            longest = max(1, int(steps.max()))
            every_step = torch.arange(1, longest + 1, device=steps.device)[:, None]
            errors = totals.gather(0, every_step.minimum(steps)).where(steps > 0, 0)
            curves += errors * per_frame_unscaled
        return curves

    def lbg(self, size: int) -> Iterator[Tensor]:
        """Codebooks (S, M, d) for M = 1, 2, 4 and so on, ending at `size`."""
        nudge = (SPLIT * self.deviations * self.scales[:, None])[:, None]
        codebooks = torch.zeros_like(nudge)
        while True:
            cells = self._refine(codebooks)
            yield self._restore(codebooks)
            current = codebooks.shape[1]
            if current >= size:
                return
            if 2 * current <= size:
                codebooks = torch.cat([codebooks - nudge, codebooks + nudge], 1)
            else:  # Only some can split: those whose cells hold the most frames.
                order = cells.counts.argsort(dim=1, descending=True, stable=True)
                fullest_first = codebooks.take_along_dim(order[..., None], 1)
                split, rest = fullest_first.tensor_split([size - current], 1)
                codebooks = torch.cat([split - nudge, rest, split + nudge], 1)

    def kmeans(self, size: int, start: str | Tensor, seed: int) -> Tensor:
        """Codebooks (S, size, d), from "kmeans++", from "random" frames, or from given codebooks."""
        generator = np.random.default_rng(seed)
        if isinstance(start, Tensor):
            codebooks = ((start - self.means[:, None]) * self.scales[:, None, None]).contiguous()
        elif start == "random":
            codebooks = self._frames_at(self._random_picks(size, generator))
        else:
            draws = torch.from_numpy(generator.random(size))
            codebooks = self._frames_at(self.kernels.kmeans_plus_plus(self.frames, draws))
        self._refine(codebooks)
        return self._restore(codebooks)

    def _random_picks(self, size: int, generator: np.random.Generator) -> Tensor:
        """(S, size) places, distinct while frames last. They depend on a speaker's length alone."""
        keys = generator.random(int(self.frames.lengths.max()))
        lengths, which = self.frames.lengths.unique(return_inverse=True)
        picks = np.stack([np.resize(keys[:length].argsort(), size) for length in lengths.tolist()])
        return torch.from_numpy(picks)[which].to(self.means.device)

    def _frames_at(self, picks: Tensor) -> Tensor:
        places = picks + self.frames.device_offsets[:-1, None]
        return self.frames.rows.index_select(0, places.flatten()).unflatten(0, picks.shape)

    def _restore(self, codebooks: Tensor) -> Tensor:
        return torch.addcdiv(self.means[:, None], codebooks, self.scales[:, None, None])

    def _refine(self, codebooks: Tensor) -> Cells:
        size = codebooks.shape[1]
        most = self.iterations if size > 1 else 1
        cells = Cells.allocate(self.frames, size, most)
        active = self.lengths > size
        if not active.all():  # With no more frames than codewords, the frames are the best codebook.
            every = torch.arange(size, device=active.device) % self.lengths[:, None]
            codebooks[~active] = self._frames_at(every)[~active]
        any_active = True
        while any_active:
            self.kernels.lloyd_steps(self.frames, codebooks, active, cells, self.tolerance)
            wanting = active & (cells.empty > 0)
            active &= cells.steps < most
            any_active, any_wanting = torch.stack([active, wanting]).any(1).tolist()  # One wait for a GPU.
            if any_wanting:
                self._repair(codebooks, cells, wanting.nonzero()[:, 0])
        self._history.append((cells.totals, cells.steps))
        return cells

    def _repair(self, codebooks: Tensor, cells: Cells, speakers: Tensor) -> None:
        """Move the codewords of empty cells onto the frames that are served worst."""
        device = speakers.device
        errors = self.frames.with_rows(cells.errors).select(speakers)
        wanted = cells.empty[speakers].long().cpu()
        worst = torch.zeros(len(speakers), int(wanted.max()), dtype=torch.int64, device=device)
        for group in errors.similar_lengths(REPAIR_FRAMES):
            padded = errors.select(group).padded(-1.0)
            count = int(wanted[group].max())
            # The bits of the error, then the place: ties break alike in any batch and on any device.
            high_bits = padded.view(torch.int32).long() << torch.iinfo(torch.int32).bits
            keys = high_bits - torch.arange(padded.shape[1], device=device)
            worst[group.to(device), :count] = keys.topk(count).indices
        speaker, codeword = (cells.counts[speakers] == 0).nonzero().T
        rank = ranges(torch.zeros_like(wanted), wanted).to(device)
        places = worst[speaker, rank] + self.frames.device_offsets[speakers[speaker]]
        codebooks[speakers[speaker], codeword] = self.frames.rows[places]
