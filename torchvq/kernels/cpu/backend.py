"""The CPU back end: shares the work of each primitive among threads that run the Numba loops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchvq.core.ragged import Ragged, spans
from torchvq.core.threads import parallel_map, thread_count
from torchvq.kernels.cpu import chains as cpu_chains
from torchvq.kernels.cpu import features as cpu_features
from torchvq.kernels.cpu import lloyd as cpu_lloyd
from torchvq.kernels.cpu import loops as cpu_loops
from torchvq.kernels.cpu import mixtures as cpu_mixtures
from torchvq.kernels.cpu import search as cpu_search
from torchvq.kernels.cpu import spectra as cpu_spectra
from torchvq.kernels.cpu.search import FIRST
from torchvq.kernels.cpu.simd import BLOCK, LANES
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import Cells, Kernels, Transform
from torchvq.kernels.search import JITTER, repays

# Multiply-adds in one task: enough to repay waking a thread, and few enough that Ctrl-C is prompt.
SMALLEST_TASK, LARGEST_TASK = 1 << 23, 1 << 33
# Frames that a thread transforms at once, and the most values that torch works on without threads of its own.
CHUNK, SERIAL = 1024, 1 << 15
# With fewer multiply-adds, scoring every speaker is as quick as a search.
LEAST_SEARCH = 1 << 27
# Pairs of a trial and a speaker that a search has in hand at once.
SEARCH_PAIRS = 1 << 16
# Sorted by the fractions of its multiples, the first few frames are spread evenly over a trial.
GOLDEN = (5**0.5 - 1) / 2


def _array(tensor: Tensor) -> NDArray:
    return tensor.contiguous().numpy()


def _task_count(work: int) -> int:
    """Several tasks a thread, so that a slow thread delays little."""
    return max(1, min(4 * thread_count(), work // SMALLEST_TASK), work // LARGEST_TASK)


def _runs(count: int, tasks: int) -> list[tuple[int, int]]:
    tasks = min(tasks, count)
    return [(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]


def _each_speaker(
    loop: Callable[..., None], frames: Ragged, cost: int, *more: Any, chosen: NDArray | None = None
) -> None:
    """Run a loop over each speaker's own frames, or over those `chosen`. `cost` is multiply-adds for each value."""
    speakers = np.arange(len(frames)) if chosen is None else chosen
    tasks = _task_count(cost * frames.rows.numel() * len(speakers) // len(frames))
    shares = [speakers[start:stop] for start, stop in _runs(len(speakers), tasks)]
    parallel_map(partial(loop, _array(frames.rows), _array(frames.offsets), *more), shares)


def _score(loop: Callable[..., None], rows: Tensor, offsets: Tensor | None, models: Tensor, *more: Any) -> Tensor:
    """Run a scoring loop on tasks of some speakers by some whole sequences."""
    count, frames = len(models), len(rows)
    out = np.zeros((count, frames if offsets is None else len(offsets) - 1), np.float32)
    tasks = _task_count(frames * models.numel())
    # A task transposes its own frames, so they are split first: speakers only where frames are few.
    step = max(1024, frames // tasks + 1)
    if offsets is None:
        edges, pieces = np.zeros(0, np.int64), [(t, min(t + step, frames), 0) for t in range(0, frames, step)]
    else:
        edges = _array(offsets)
        pieces = [(int(edges[span.start]), int(edges[span.stop]), span.start) for span in spans(offsets, step)]
    shares = []
    for start, stop, sequence in pieces:
        if stop > start:
            group = -(-count // max(1, round(tasks * (stop - start) / frames)))
            shares += [(s, min(s + group, count), start, stop, sequence) for s in range(0, count, group)]
    parallel_map(partial(loop, _array(rows), edges, _array(models), *more, out), shares)
    return torch.from_numpy(out).T


def _race(sequences: Ragged, codebooks: NDArray, top: int, gains: NDArray, out: NDArray) -> None:
    """Run `cpu_search` on some sequences."""
    offsets, lengths, trials = _array(sequences.offsets), _array(sequences.lengths), len(sequences)
    owners, positions = _array(sequences.owners), _array(sequences.positions)
    keys = positions * GOLDEN + JITTER[positions * FIRST // lengths[owners]]
    frames = _array(sequences.rows)[np.argsort(owners + (keys - np.floor(keys)))]
    opening = frames[(offsets[:-1, None] + np.arange(FIRST) % lengths[:, None]).ravel()]
    first, sums, work = np.empty((*out.shape, FIRST), np.float32), np.empty_like(out), len(opening) * codebooks.size
    parallel_map(
        partial(cpu_search.open_race, opening, codebooks, first, sums), _runs(len(codebooks), _task_count(work))
    )
    tasks = _task_count(work // 3)
    turns = -(-tasks // trials)  # With few trials, the speakers of each are dealt out too.
    shares = [(*run, turn, turns) for run in _runs(trials, tasks) for turn in range(turns)]
    order = np.argsort(sums * gains)
    parallel_map(partial(cpu_search.race, frames, offsets, codebooks, first, gains, order, top, out), shares)


def _whole_blocks(weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
    """Components that are never likely fill the last block."""
    if spare := -biases.shape[-1] % BLOCK:
        return pad(weights, (0, 0, 0, spare)), pad(biases, (0, spare), value=-1e38)
    return weights, biases


class CpuKernels(Kernels):
    name = "numba"

    def distances(
        self, rows: Tensor, offsets: Tensor | None, codebooks: Tensor, origin: Origin, cityblock: bool = False
    ) -> Tensor:
        centre, scale = origin.covering(rows)
        return _score(
            cpu_loops.distances, rows, offsets, codebooks, _array(centre * scale), np.float32(scale), cityblock
        )

    def best_distances(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        if not repays(frames, codebooks, origin, top, FIRST, LEAST_SEARCH):
            return super().best_distances(frames, codebooks, origin, top)
        out = np.full((len(frames), len(codebooks)), np.inf, np.float32)
        weights = np.broadcast_to(np.float32(1) if gains is None else gains.numpy(), out.shape)
        for start in range(0, len(frames), step := max(1, SEARCH_PAIRS // len(codebooks))):
            span = slice(start, start + step)
            _race(frames.select(span), _array(codebooks), top, weights[span].copy(), out[span])
        return torch.from_numpy(out)

    def log_sum_exp(self, rows: Tensor, offsets: Tensor | None, weights: Tensor, biases: Tensor) -> Tensor:
        weights, biases = _whole_blocks(weights, biases)
        return _score(cpu_loops.log_sum_exp, rows, offsets, weights, _array(biases))

    def own_log_sum_exp(self, frames: Ragged, weights: Tensor, biases: Tensor) -> Tensor:
        out, model = np.empty((biases.shape[1], len(frames.rows)), np.float32), _whole_blocks(weights, biases)
        _each_speaker(cpu_mixtures.own_log_sum_exp, frames, biases[0].numel(), *map(_array, model), out)
        return torch.from_numpy(out).T

    def posterior_sums(
        self, frames: Ragged, weights: Tensor, biases: Tensor, squares: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        size, model = biases.shape[1], tuple(map(_array, _whole_blocks(weights, biases)))
        shape = (len(frames), model[1].shape[1], (1 + squares) * frames.rows.shape[1])
        counts, sums, totals = (np.empty(shape[:axes], np.float32) for axes in (2, 3, 1))
        _each_speaker(cpu_mixtures.posterior_sums, frames, 3 * size, *model, counts, sums, totals)
        return torch.from_numpy(counts[:, :size]), torch.from_numpy(sums[:, :size]), torch.from_numpy(totals)

    def posterior_moments(self, frames: Ragged, weights: Tensor, biases: Tensor, width: int) -> Tensor:
        size, model = biases.shape[1], tuple(map(_array, _whole_blocks(weights, biases)))
        out = np.empty((len(frames), model[1].shape[1], width + 1, width + 1), np.float32)
        _each_speaker(cpu_mixtures.posterior_moments, frames, size * width // 2, *model, out)
        return torch.from_numpy(out[:, :size])

    def viterbi(self, emissions: Ragged, log_start: Tensor, log_transitions: Tensor) -> tuple[Tensor, Tensor]:
        states, totals = np.empty(len(emissions.rows), np.int64), np.empty(len(emissions), np.float32)
        chain = (_array(log_start), _array(log_transitions))
        _each_speaker(cpu_chains.viterbi, emissions, log_start.shape[1] + 256, *chain, states, totals)
        return torch.from_numpy(states), torch.from_numpy(totals)

    def forward(self, emissions: Ragged, start: Tensor, transitions: Tensor) -> Tensor:
        out = np.empty((len(emissions), len(start)), np.float32)
        chains = (_array(start.T), _array(transitions.permute(2, 1, 0)))
        _each_speaker(cpu_chains.forward, emissions, start.shape[1] + 32, *chains, out)
        return torch.from_numpy(out)

    def moments(self, frames: Ragged) -> tuple[Tensor, Tensor]:
        means, spreads = np.empty((2, len(frames), frames.rows.shape[1]), np.float32)
        _each_speaker(cpu_lloyd.moments, frames, 32, means, spreads)
        return torch.from_numpy(means), torch.from_numpy(spreads)

    def rescale(self, frames: Ragged, means: Tensor, scales: Tensor) -> Tensor:
        out = np.empty(frames.rows.shape, np.float32)
        _each_speaker(cpu_lloyd.rescale, frames, 32, _array(means), _array(scales), out)
        return torch.from_numpy(out)

    def lloyd_steps(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells, tolerance: float) -> None:
        found, chosen = Cells._make(tensor.numpy() for tensor in cells), np.flatnonzero(active.numpy())
        arguments = (codebooks.numpy(), active.numpy(), found, np.float32(1 - tolerance))
        cost = (codebooks.shape[1] + 32) * (len(cells.totals) - 1)
        _each_speaker(cpu_lloyd.lloyd_steps, frames, cost, *arguments, chosen=chosen)

    def kmeans_plus_plus(self, frames: Ragged, draws: Tensor) -> Tensor:
        picks = np.zeros((len(frames), len(draws)), np.int64)
        _each_speaker(cpu_lloyd.kmeans_plus_plus, frames, 4 * len(draws), _array(draws), picks)
        return torch.from_numpy(picks)

    def map_frames(self, transform: Transform, samples: Tensor, starts: Tensor, window: Tensor, width: int) -> Tensor:
        """A thread takes a chunk through every step, so the kernels below use only their caller's thread."""
        if window.dtype != torch.float32 or cpu_spectra.fourier(len(window)) is None:
            return super().map_frames(transform, samples, starts, window, width)
        signal, places, weights = _array(samples), _array(starts), _array(window)
        count, length = len(places), len(weights)
        share = min(CHUNK, SERIAL // width, count // _task_count(64 * count * length) + LANES)
        out, step = np.empty((count, width), np.float32), max(1, share // LANES) * LANES

        def work(first: int) -> None:
            frames = np.empty((min(step, count - first), length), np.float32)
            cpu_features.windowed(signal, places[first : first + step], weights, frames)
            out[first : first + step] = transform(torch.from_numpy(frames)).numpy()

        parallel_map(work, range(0, count, step))
        return torch.from_numpy(out)

    def log_powers(self, frames: Tensor, filters: Tensor, floor: float, basis: Tensor | None = None) -> Tensor:
        if filters.dtype != torch.float32 or (plan := cpu_spectra.fourier(frames.shape[1])) is None:
            return super().log_powers(frames, filters, floor, basis)
        mixing = np.empty((0, len(filters)), np.float32) if basis is None else _array(basis)
        out = np.empty((len(frames), mixing.shape[1]), np.float32)
        cpu_spectra.log_powers(_array(frames), plan, _array(filters), floor, mixing, out)
        return torch.from_numpy(out)

    def lpc(self, frames: Tensor, order: int) -> Tensor:
        lags, out = np.empty((len(frames), order + 1)), np.empty((len(frames), order))
        cpu_features.autocorrelation(_array(frames), lags)
        cpu_features.levinson_durbin(lags, out)
        return torch.from_numpy(out).to(frames.dtype)
