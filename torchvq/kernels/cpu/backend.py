"""The CPU back end: shares the work of each primitive among threads that run the Numba loops."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchvq.core import jit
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
from torchvq.kernels.cpu.simd import BLOCK, LANES, PROCESSOR
from torchvq.kernels.examples import EXAMPLES
from torchvq.kernels.fused import FusedKernels
from torchvq.kernels.precision import NEVER, Origin
from torchvq.kernels.reference import Cells, Transform
from torchvq.kernels.search import JITTER, repays

# Multiply-adds in one task: enough to repay waking a thread, and few enough that Ctrl-C is prompt.
SMALLEST_TASK = 1 << 23
LARGEST_TASK = 1 << 33
# Several, so that a slow thread delays little.
TASKS_PER_THREAD = 4
LEAST_TASK_FRAMES = 1024
# What a value costs, in multiply-adds, where the time goes elsewhere. They only size the tasks.
PASS_COST = 32
VITERBI_COST = 256
FEATURE_COST = 64
SEEDING_COST = 4
E_STEP_PRODUCTS = 3
# The race costs about this many times less than its opening.
RACE_SAVING = 3
# The frames that a thread takes through every step of a feature at once, and the most values that they may give.
CHUNK_FRAMES = 1024
CHUNK_VALUES = 1 << 15
# With fewer multiply-adds, scoring every speaker is as quick as a search.
LEAST_SEARCH = 1 << 27
# Pairs of a probe and a speaker that a search has in hand at once.
SEARCH_PAIRS = 1 << 16
# Sorted by the fractions of its multiples, the first few frames are spread evenly over a probe.
GOLDEN = (5**0.5 - 1) / 2


def _array(tensor: Tensor) -> NDArray:
    """The loops index flat memory, so every array that they get comes through here."""
    return tensor.contiguous().numpy()


def _task_count(work: int) -> int:
    worth_waking = min(TASKS_PER_THREAD * thread_count(), work // SMALLEST_TASK)
    return max(1, worth_waking, work // LARGEST_TASK)


def _runs(count: int, tasks: int) -> list[tuple[int, int]]:
    tasks = min(tasks, count)
    return [(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]


def _ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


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
    count = len(models)
    frames = len(rows)
    out = np.zeros((count, frames if offsets is None else len(offsets) - 1), np.float32)
    tasks = _task_count(frames * models.numel())
    # A task transposes its own frames, so they are split first: speakers only where frames are few.
    step = max(LEAST_TASK_FRAMES, frames // tasks + 1)
    if offsets is None:
        edges = np.zeros(0, np.int64)
        pieces = [(t, min(t + step, frames), 0) for t in range(0, frames, step)]
    else:
        edges = _array(offsets)
        pieces = [(int(edges[span.start]), int(edges[span.stop]), span.start) for span in spans(offsets, step)]
    shares = []
    for start, stop, sequence in pieces:
        if stop > start:
            own_tasks = max(1, round(tasks * (stop - start) / frames))
            group = _ceil_div(count, own_tasks)
            shares += [(s, min(s + group, count), start, stop, sequence) for s in range(0, count, group)]
    parallel_map(partial(loop, _array(rows), edges, _array(models), *more, out), shares)
    return torch.from_numpy(out).T


def _well_spread(probes: Ragged) -> NDArray:
    """Each probe's rows, in an order such that any first few are spread over all of it."""
    owners = _array(probes.owners)
    positions = _array(probes.positions)
    parts = positions * FIRST // _array(probes.lengths)[owners]
    keys = positions * GOLDEN + JITTER[parts]
    fractions = keys - np.floor(keys)
    return _array(probes.rows)[np.argsort(owners + fractions)]


def _race(probes: Ragged, codebooks: NDArray, top: int, gains: NDArray, out: NDArray) -> None:
    """Run `cpu_search` on some probes."""
    frames = _well_spread(probes)
    offsets = _array(probes.offsets)
    places = offsets[:-1, None] + np.arange(FIRST) % _array(probes.lengths)[:, None]
    opening = frames[places.ravel()]
    first = np.empty((*out.shape, FIRST), np.float32)
    sums = np.empty_like(out)
    work = len(opening) * codebooks.size
    speakers = _runs(len(codebooks), _task_count(work))
    parallel_map(partial(cpu_search.open_race, opening, codebooks, first, sums), speakers)

    tasks = _task_count(work // RACE_SAVING)
    turns = _ceil_div(tasks, len(probes))  # With few probes, the speakers of each are dealt out too.
    shares = [(*run, turn, turns) for run in _runs(len(probes), tasks) for turn in range(turns)]
    order = np.argsort(sums * gains)
    parallel_map(partial(cpu_search.race, frames, offsets, codebooks, first, gains, order, top, out), shares)


def _whole_blocks(weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
    """Components that are never likely fill the last block."""
    if spare := -biases.shape[-1] % BLOCK:
        return pad(weights, (0, 0, 0, spare)), pad(biases, (0, spare), value=NEVER)
    return weights, biases


class CpuKernels(FusedKernels):
    name = "numba"
    primitives = frozenset(EXAMPLES)

    def compiled_for(self, device: torch.device) -> str:
        return f"Numba {numba.__version__} for {PROCESSOR}"

    def cache_folder(self) -> Path | None:
        return jit.cache_folder(cpu_loops.distances)

    def distances(
        self, rows: Tensor, offsets: Tensor | None, codebooks: Tensor, origin: Origin, cityblock: bool = False
    ) -> Tensor:
        centre, scale = origin.covering(rows)
        scaled_centre = _array(centre * scale)
        return _score(cpu_loops.distances, rows, offsets, codebooks, scaled_centre, np.float32(scale), cityblock)

    def search_repays(self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int) -> bool:
        return repays(frames, codebooks, origin, top, FIRST, LEAST_SEARCH)

    def search(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        out = np.full((len(frames), len(codebooks)), np.inf, np.float32)
        weights = np.broadcast_to(np.float32(1) if gains is None else gains.numpy(), out.shape)
        step = max(1, SEARCH_PAIRS // len(codebooks))
        for start in range(0, len(frames), step):
            span = slice(start, start + step)
            _race(frames.select(span), _array(codebooks), top, weights[span].copy(), out[span])
        return torch.from_numpy(out)

    def log_sum_exp(self, rows: Tensor, offsets: Tensor | None, weights: Tensor, biases: Tensor) -> Tensor:
        weights, biases = _whole_blocks(weights, biases)
        return _score(cpu_loops.log_sum_exp, rows, offsets, weights, _array(biases))

    def own_log_sum_exp(self, frames: Ragged, weights: Tensor, biases: Tensor) -> Tensor:
        out = np.empty((biases.shape[1], len(frames.rows)), np.float32)
        model = map(_array, _whole_blocks(weights, biases))
        _each_speaker(cpu_mixtures.own_log_sum_exp, frames, biases[0].numel(), *model, out)
        return torch.from_numpy(out).T

    def posterior_sums(
        self, frames: Ragged, weights: Tensor, biases: Tensor, squares: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        size = biases.shape[1]
        weights, biases = _whole_blocks(weights, biases)
        columns = frames.rows.shape[1] * (2 if squares else 1)
        counts = np.empty((len(frames), biases.shape[1]), np.float32)
        sums = np.empty((*counts.shape, columns), np.float32)
        totals = np.empty(len(frames), np.float32)
        model = (_array(weights), _array(biases))
        _each_speaker(cpu_mixtures.posterior_sums, frames, E_STEP_PRODUCTS * size, *model, counts, sums, totals)
        return torch.from_numpy(counts[:, :size]), torch.from_numpy(sums[:, :size]), torch.from_numpy(totals)

    def posterior_moments(self, frames: Ragged, weights: Tensor, biases: Tensor, width: int) -> Tensor:
        size = biases.shape[1]
        weights, biases = _whole_blocks(weights, biases)
        out = np.empty((len(frames), biases.shape[1], width + 1, width + 1), np.float32)
        triangle_cost = size * width // 2
        _each_speaker(cpu_mixtures.posterior_moments, frames, triangle_cost, _array(weights), _array(biases), out)
        return torch.from_numpy(out[:, :size])

    def viterbi(self, emissions: Ragged, log_start: Tensor, log_transitions: Tensor) -> tuple[Tensor, Tensor]:
        states = np.empty(len(emissions.rows), np.int64)
        totals = np.empty(len(emissions), np.float32)
        chain = (_array(log_start), _array(log_transitions))
        _each_speaker(cpu_chains.viterbi, emissions, log_start.shape[1] + VITERBI_COST, *chain, states, totals)
        return torch.from_numpy(states), torch.from_numpy(totals)

    def forward(self, emissions: Ragged, start: Tensor, transitions: Tensor) -> Tensor:
        out = np.empty((len(emissions), len(start)), np.float32)
        chains = (_array(start.T), _array(transitions.permute(2, 1, 0)))
        _each_speaker(cpu_chains.forward, emissions, start.shape[1] + PASS_COST, *chains, out)
        return torch.from_numpy(out)

    def moments(self, frames: Ragged) -> tuple[Tensor, Tensor]:
        means = np.empty((len(frames), frames.rows.shape[1]), np.float32)
        spreads = np.empty_like(means)
        _each_speaker(cpu_lloyd.moments, frames, PASS_COST, means, spreads)
        return torch.from_numpy(means), torch.from_numpy(spreads)

    def rescale(self, frames: Ragged, means: Tensor, scales: Tensor) -> Tensor:
        out = np.empty(frames.rows.shape, np.float32)
        _each_speaker(cpu_lloyd.rescale, frames, PASS_COST, _array(means), _array(scales), out)
        return torch.from_numpy(out)

    def lloyd_steps(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells, tolerance: float) -> None:
        moved = codebooks.contiguous()
        found = Cells._make(tensor.numpy() for tensor in cells)
        arguments = (moved.numpy(), active.numpy(), found, np.float32(1 - tolerance))
        most_steps = len(cells.totals) - 1
        cost = (codebooks.shape[1] + PASS_COST) * most_steps
        _each_speaker(cpu_lloyd.lloyd_steps, frames, cost, *arguments, chosen=np.flatnonzero(active.numpy()))
        if moved is not codebooks:
            codebooks.copy_(moved)

    def kmeans_plus_plus(self, frames: Ragged, draws: Tensor) -> Tensor:
        picks = np.zeros((len(frames), len(draws)), np.int64)
        _each_speaker(cpu_lloyd.kmeans_plus_plus, frames, SEEDING_COST * len(draws), _array(draws), picks)
        return torch.from_numpy(picks)

    def map_frames(self, transform: Transform, samples: Tensor, starts: Tensor, window: Tensor, width: int) -> Tensor:
        """A thread takes a chunk through every step, so the kernels below use only their caller's thread."""
        if window.dtype != torch.float32 or cpu_spectra.fourier(len(window)) is None:
            return super().map_frames(transform, samples, starts, window, width)
        signal, places, weights = map(_array, (samples, starts, window))
        count = len(places)
        length = len(weights)
        even_share = count // _task_count(FEATURE_COST * count * length) + LANES
        share = min(CHUNK_FRAMES, CHUNK_VALUES // width, even_share)
        step = max(1, share // LANES) * LANES
        out = np.empty((count, width), np.float32)

        def work(first: int) -> None:
            frames = np.empty((min(step, count - first), length), np.float32)
            cpu_features.windowed(signal, places[first : first + step], weights, frames)
            out[first : first + step] = transform(torch.from_numpy(frames)).numpy()

        parallel_map(work, range(0, count, step))
        return torch.from_numpy(out)

    def log_powers(self, frames: Tensor, filters: Tensor, floor: float, basis: Tensor | None = None) -> Tensor:
        plan = cpu_spectra.fourier(frames.shape[1])
        if filters.dtype != torch.float32 or plan is None:
            return super().log_powers(frames, filters, floor, basis)
        mixing = np.empty((0, len(filters)), np.float32) if basis is None else _array(basis)
        out = np.empty((len(frames), mixing.shape[1]), np.float32)
        cpu_spectra.log_powers(_array(frames), plan, _array(filters), floor, mixing, out)
        return torch.from_numpy(out)

    def lpc(self, frames: Tensor, order: int) -> Tensor:
        lags = np.empty((len(frames), order + 1))
        out = np.empty((len(frames), order))
        cpu_features.autocorrelation(_array(frames), lags)
        cpu_features.levinson_durbin(lags, out)
        return torch.from_numpy(out).to(frames.dtype)
