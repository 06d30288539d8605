"""The primitives in plain torch, for any device. This is the specification of the other back ends.

S speakers, U sequences, N frames in all, M codewords or components, K states, d features. All are float32.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged, ranges
from torchvq.kernels.chunks import Chunk, score_in_chunks
from torchvq.kernels.precision import CLOSE, CLOSE_TO_ASSIGN, NEGLIGIBLE, PREDICTED, UNREACHED, Origin

SUBTRACT = "donot_use_mm_for_euclid_dist"
# cdist rounds more than the fused kernels do, so it redoes more by subtraction.
CLOSE_IN_CDIST = 4 * CLOSE
MOST_CHUNK_FRAMES = 2048
# Windowed frames (N, samples) to features (N, width).
Transform = Callable[[Tensor], Tensor]


class Cells(NamedTuple):
    """What each speaker's latest Lloyd step found, before it moved the codewords."""

    labels: Tensor  # (N,) int32, each frame's nearest codeword
    errors: Tensor  # (N,) its squared distance from that codeword
    counts: Tensor  # (S, M) int32, frames in each cell
    empty: Tensor  # (S,) int32, cells with no frame
    steps: Tensor  # (S,) int64, taken so far
    totals: Tensor  # (most steps + 1, S): infinity, then the sum of a speaker's errors at each step taken

    @staticmethod
    def allocate(frames: Ragged, size: int, most_steps: int) -> "Cells":
        zeros = frames.rows.new_zeros
        totals = frames.rows.new_empty(most_steps + 1, len(frames))
        totals[0] = torch.inf
        return Cells(
            labels=zeros(len(frames.rows), dtype=torch.int32),
            errors=zeros(len(frames.rows)),
            counts=zeros(len(frames), size, dtype=torch.int32),
            empty=zeros(len(frames), dtype=torch.int32),
            steps=zeros(len(frames), dtype=torch.int64),
            totals=totals,
        )


def _room(device: torch.device, floats_each: int) -> int:
    """How many things of that size fit the workspace."""
    return max(1, workspace(device) // floats_each)


def _chunk(rows: Tensor, size: int) -> Chunk:
    """Speakers and frames whose (s, n, M) products fill the workspace."""
    pairs = _room(rows.device, max(size, rows.shape[1]))
    frames = max(1, min(len(rows), pairs, MOST_CHUNK_FRAMES))
    return Chunk(pairs // frames, frames)


def with_squares(rows: Tensor) -> Tensor:
    """(..., d) -> (..., 2d)."""
    return torch.cat([rows.square(), rows], -1)


def _own_terms(frames: Ragged, weights: Tensor, biases: Tensor) -> Iterator[tuple[Tensor, Ragged, Tensor, Tensor]]:
    """Groups of like sequences: their indices, rows, padded rows (u, T, d) and products with their own models."""
    for group in frames.similar_lengths(_room(weights.device, max(weights.shape[1:]))):
        part = frames.select(group)
        which = group.to(weights.device) % len(weights)
        x = part.padded()
        yield group, part, x, torch.baddbmm(biases[which, None], x, weights[which].mT)


def _in_step(sequences: Ragged) -> tuple[Tensor, list[Tensor]]:
    """The sequences from longest to shortest, and at each time the rows of those that are still running."""
    lengths, order = sequences.lengths.sort(descending=True, stable=True)
    running = torch.searchsorted(-lengths, -torch.arange(int(lengths[0])))
    starts = sequences.offsets[order].to(sequences.rows.device)
    return order.to(starts.device), [starts[:count] + t for t, count in enumerate(running.tolist())]


class Kernels:
    name = "torch"

    def distances(
        self, rows: Tensor, offsets: Tensor | None, codebooks: Tensor, origin: Origin, cityblock: bool = False
    ) -> Tensor:
        """Distance from each frame to each speaker's nearest codeword: (N, d), (S, M, d) -> (N, S).

        With `offsets` they are summed over each sequence, giving (U, S).
        """
        origin = origin.covering(rows)

        def costs(speakers: slice, frames: slice) -> Tensor:
            x = rows[frames] * origin.scale
            c = codebooks[speakers] * origin.scale
            if cityblock:
                return torch.cdist(x.expand(len(c), -1, -1), c, p=1).amin(2)
            centred = origin.apply(rows[frames])
            best = torch.cdist(centred.expand(len(c), -1, -1), origin.apply(codebooks[speakers])).amin(2)
            close = (best.square() < CLOSE_IN_CDIST * centred.square().sum(1)).any(1).nonzero()[:, 0]
            best[close] = torch.cdist(x.expand(len(close), -1, -1), c[close], compute_mode=SUBTRACT).amin(2)
            return best

        chunk = _chunk(rows, codebooks.shape[1])
        return score_in_chunks(costs, rows, offsets, len(codebooks), chunk) / origin.scale

    def best_distances(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        """`distances` summed over each sequence, (U, S), where only each one's `top` least are needed.

        They are ranked after multiplying by `gains`, (S,) or (U, S). A back end may give infinity for the others.
        """
        if self.search_repays(frames, codebooks, origin, top):
            return self.search(frames, codebooks, origin, top, gains)
        return self.distances(frames.rows, frames.offsets, codebooks, origin)

    def search_repays(self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int) -> bool:
        return False

    def search(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        """`best_distances`, by dropping hopeless speakers early. The reference drops none."""
        return self.distances(frames.rows, frames.offsets, codebooks, origin)

    def log_sum_exp(self, rows: Tensor, offsets: Tensor | None, weights: Tensor, biases: Tensor) -> Tensor:
        """log sum_m exp(row . weights[s, m] + biases[s, m]): (N, d), (S, M, d), (S, M) -> (N, S).

        With `offsets` they are summed over each sequence, giving (U, S). Biases must be finite.
        """

        def costs(speakers: slice, frames: slice) -> Tensor:
            return (weights[speakers] @ rows[frames].T + biases[speakers, :, None]).logsumexp(1)

        return score_in_chunks(costs, rows, offsets, len(weights), _chunk(rows, weights.shape[1]))

    def own_log_sum_exp(self, frames: Ragged, weights: Tensor, biases: Tensor) -> Tensor:
        """`log_sum_exp` of each sequence's rows under its own K models: (U, K, M, d), (U, K, M) -> (N, K)."""
        out = frames.rows.new_empty(len(frames.rows), weights.shape[1])
        for group, part, _, terms in _own_terms(frames, weights.flatten(1, 2), biases.flatten(1)):
            values = terms.unflatten(2, biases.shape[1:]).logsumexp(3)
            out[ranges(frames.offsets[group], part.lengths).to(out.device)] = values[part.owners, part.positions]
        return out

    def posterior_sums(
        self, frames: Ragged, weights: Tensor, biases: Tensor, squares: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The E-step, of each sequence under its own model (U, M, 2K), (U, M), or under one model for all.

        A frame's posteriors are the softmax of the model's products with [x^2, x] of its first K features.
        Gives their sums (U, M), the sums of [x^2, x] weighted by them (U, M, 2d), and the summed `log_sum_exp` (U,).
        Without `squares` the second is of x alone, (U, M, d).
        """
        width = frames.rows.shape[1]
        aligned = weights.shape[2] // 2
        size = biases.shape[1]
        counts = biases.new_zeros(len(frames), size)
        sums = biases.new_zeros(len(frames), size, 2 * width)
        totals = biases.new_zeros(len(frames))
        weights = pad(weights.unflatten(2, (2, aligned)), (0, width - aligned)).flatten(2)
        for group, part, x, terms in _own_terms(frames.with_rows(with_squares(frames.rows)), weights, biases):
            which = group.to(x.device)
            real = (torch.arange(x.shape[1]) < part.lengths[:, None]).to(x)
            posteriors = terms.softmax(2).mul_(real[..., None])
            counts[which] = posteriors.sum(1)
            sums[which] = posteriors.mT @ x
            totals[which] = (terms.logsumexp(2) * real).sum(1)
        return counts, sums if squares else sums[..., width:], totals

    def posterior_moments(self, frames: Ragged, weights: Tensor, biases: Tensor, width: int) -> Tensor:
        """Sums of y y' under the posteriors of one model for all, (1, M, 2K), (1, M): -> (U, M, width + 1, width + 1).

        y is a frame's first `width` features, then 1. Posteriors are as in `posterior_sums`, with K <= width.
        Each is lowered by NEGLIGIBLE, to zero at the least, so a frame is in few components.
        """
        size = biases.shape[1]
        aligned = weights.shape[2] // 2
        room = _room(biases.device, size * width)
        out = biases.new_zeros(len(frames), size, width + 1, width + 1)
        for group in frames.similar_lengths(room):
            part = frames.select(group)
            y = part.with_rows(pad(part.rows[:, :width], (0, 1), value=1.0)).padded(0.0)
            for x in y.split(room, 1):
                terms = with_squares(x[..., :aligned]) @ weights[0].T + biases
                posteriors = terms.softmax(2).sub_(NEGLIGIBLE).clamp_(min=0)
                sums = (posteriors[..., None] * x[:, :, None]).flatten(2).mT @ x
                out[group.to(out.device)] += sums.unflatten(1, out.shape[1:3])
        return out

    def viterbi(self, emissions: Ragged, log_start: Tensor, log_transitions: Tensor) -> tuple[Tensor, Tensor]:
        """Each sequence's likeliest path (Viterbi, 1967), and its log-probability.

        Log-likelihoods (N, K), (U, K), (U, K from, K to) -> (N,) int64, (U,).
        Ties go to the lower state, and -inf forbids.
        """
        order, steps = _in_step(emissions)
        rows = emissions.rows
        best = log_start[order].double()
        moves = log_transitions[order]
        origins = torch.zeros_like(rows, dtype=torch.int32)
        for t, at in enumerate(steps):
            running = best[: len(at)]
            if t:
                reached = (running[..., None] + moves[: len(at)]).max(1)
                running[:] = reached.values
                origins[at] = reached.indices.int()
            running += rows[at]
        totals, state = best.max(1)
        states = rows.new_empty(len(rows), dtype=torch.int64)
        for at in reversed(steps):
            states[at] = state[: len(at)]
            state[: len(at)] = origins[at, states[at]]
        return states, totals[order.argsort()].float().where(emissions.lengths.to(rows.device) > 0, 0)

    def forward(self, emissions: Ragged, start: Tensor, transitions: Tensor) -> Tensor:
        """The forward algorithm (Rabiner, 1989): each sequence's log-likelihood under each speaker's chain: -> (U, S).

        `emissions` are finite log-likelihoods (N, K, S). `start` (S, K) and `transitions` (S, K, K) are probabilities.
        """
        order, steps = _in_step(emissions)
        rows = emissions.rows
        totals = rows.new_zeros(len(start), len(order), dtype=torch.float64)
        expected = start[:, None].expand(-1, len(order), -1)
        for at in steps:
            terms = expected[:, : len(at)].clamp(min=UNREACHED).log() + rows[at].permute(2, 0, 1)
            totals[:, : len(at)] += terms.logsumexp(2)
            expected = terms.softmax(2) @ transitions
        return totals.T[order.argsort()].float()

    def moments(self, frames: Ragged) -> tuple[Tensor, Tensor]:
        """Each sequence's mean, and its mean absolute deviation, which cannot overflow: both (S, d)."""
        means = frames.reduce("mean")
        return means, frames.with_rows((frames.rows - means[frames.owners]).abs_()).reduce("mean")

    def rescale(self, frames: Ragged, means: Tensor, scales: Tensor) -> Tensor:
        """Each row, less its sequence's mean (S, d), times its scale (S,)."""
        return (frames.rows - means[frames.owners]).mul_(scales[frames.owners, None])

    def lloyd_steps(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells, tolerance: float) -> None:
        """For each `active` speaker, fill in `cells` and move each codeword to its cell's mean, in place.

        This is Lloyd's algorithm (1982), on frames that are centred and of about unit size.
        The codeword of an empty cell stays where it is. A speaker stops being active when its total error is zero,
        or falls by less than the share `tolerance`.
        A back end may repeat this for a speaker who is still active, has steps left and has no empty cell.
        """
        before = cells.totals.gather(0, cells.steps[None])
        moved = codebooks.clone(memory_format=torch.contiguous_format)  # A step that fails can then be taken again.
        totals = self._lloyd_step(frames, moved, active, cells)
        cells.empty.copy_((cells.counts == 0).sum(1))
        latest = totals.where(active, before)
        improving = (totals < before[0] * (1 - tolerance)) & (totals > 0)
        codebooks.copy_(moved)
        cells.steps.add_(active)
        cells.totals.scatter_(0, cells.steps[None], latest)
        active &= improving

    def _lloyd_step(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells) -> Tensor:
        """Fills in labels, errors and counts, moves the codewords, and gives the total errors (S,)."""
        totals = codebooks.new_zeros(len(codebooks))
        size, width = codebooks.shape[1:]
        device = codebooks.device
        chosen = active.nonzero()[:, 0].cpu()
        subset = frames.select(chosen)
        room = _room(device, max(size, width))
        for group in subset.similar_lengths(room):
            part = subset.select(group)
            speakers = chosen[group].to(device)
            c = codebooks[speakers]
            labels = torch.cat([_nearest(x, c) for x in part.padded().split(room, 1)], 1)
            labels = labels[part.owners, part.positions]
            cell = part.owners * size + labels
            residuals = part.rows - c.flatten(0, 1)[cell]
            counts = torch.bincount(cell, minlength=len(c) * size)
            # Sorted and reduced, as atomic adds would not repeat exactly on a GPU.
            sums = torch.segment_reduce(residuals[cell.argsort(stable=True)], "sum", lengths=counts, unsafe=True)
            codebooks[speakers] = c + (sums / counts.clamp(min=1)[:, None]).view_as(c)
            errors = residuals.square().sum(1)
            where = ranges(frames.offsets[chosen[group]], part.lengths).to(device)
            cells.labels[where] = labels.int()
            cells.errors[where] = errors
            cells.counts[speakers] = counts.view(-1, size).int()
            totals[speakers] = part.with_rows(errors).reduce("sum")
        return totals

    def kmeans_plus_plus(self, frames: Ragged, draws: Tensor) -> Tensor:
        """k-means++ (Arthur and Vassilvitskii, 2007): where in each sequence uniform `draws` (M,) pick: -> (S, M)."""
        device = frames.rows.device
        picks = torch.zeros(len(frames), len(draws), dtype=torch.int64, device=device)
        for group in frames.similar_lengths(_room(device, frames.rows.shape[1])):
            part = frames.select(group)
            speakers = group.to(device)
            x = part.padded()
            last = part.lengths.to(device)[:, None] - 1
            real = torch.arange(x.shape[1], device=device) <= last
            weights = real.float()
            nearest = torch.where(real, torch.inf, 0.0)
            for m, draw in enumerate(draws.tolist()):
                running = weights.double().cumsum(1)
                pick = torch.searchsorted(running, running[:, -1:] * draw, right=True).minimum(last)
                picks[speakers, m] = pick[:, 0]
                codeword = x.take_along_dim(pick[..., None], 1)
                nearest = nearest.minimum((x - codeword).square().sum(2))
                weights = nearest
        return picks

    def map_frames(self, transform: Transform, samples: Tensor, starts: Tensor, window: Tensor, width: int) -> Tensor:
        """`transform` on the windowed frames that begin at `starts` (N,) in `samples`, in chunks: -> (N, width)."""
        out = window.new_empty(len(starts), width)
        step = _room(window.device, 2 * len(window))  # A frame and its spectrum.
        for first in range(0, len(starts), step):
            out[first : first + step] = transform(self._windowed(samples, starts[first : first + step], window))
        return out

    def _windowed(self, samples: Tensor, starts: Tensor, window: Tensor) -> Tensor:
        return samples.unfold(0, len(window), 1).index_select(0, starts).mul_(window)

    def log_powers(self, frames: Tensor, filters: Tensor, floor: float, basis: Tensor | None = None) -> Tensor:
        """The log of each filter's power in the spectrum, or of `floor` if more: (N, samples), (F, bins) -> (N, F).

        With a `basis` (F, d) the logs are multiplied by it, giving (N, d).
        """
        squares = torch.view_as_real(torch.fft.rfft(frames)).square()
        with torch.autocast(frames.device.type, enabled=False):  # Powers overflow float16.
            logs = ((squares[..., 0] + squares[..., 1]) @ filters.T).clamp_(min=floor).log_()
            return logs if basis is None else logs @ basis

    def lpc(self, frames: Tensor, order: int) -> Tensor:
        """LPC by autocorrelation and Levinson-Durbin (Makhoul, 1975), in float64: (N, samples) -> (N, order).

        A frame with no energy gives zeros, and one that a lower order predicts perfectly stops at that order.
        """
        x = frames.double()
        length = frames.shape[1]
        lags = torch.stack([(x[:, lag:] * x[:, : length - lag]).sum(1) for lag in range(order + 1)])
        backwards = lags.flip(0)  # Frames are last, so that each step works on whole rows.
        predictor = torch.zeros_like(lags[1:])
        error = lags[0].clone()
        floor = lags[0] * PREDICTED
        for k in range(order):
            unexplained = lags[k + 1] - (predictor[:k] * backwards[order - k : order]).sum(0)
            reflection = torch.where(error > floor, unexplained / error, 0.0)
            predictor[:k].addcmul_(predictor[:k].flip(0), reflection, value=-1)
            predictor[k] = reflection
            error.addcmul_(unexplained, reflection, value=-1)
        return predictor.T.to(frames.dtype)


def _nearest(x: Tensor, c: Tensor) -> Tensor:
    best, labels = torch.cdist(x, c).min(2)
    close = (best.square().sum(1) < CLOSE_TO_ASSIGN * x.square().sum((1, 2))).nonzero()[:, 0]
    labels[close] = torch.cdist(x[close], c[close], compute_mode=SUBTRACT).argmin(2)
    return labels
