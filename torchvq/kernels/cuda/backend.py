"""The CUDA back end: prepares operands and launches the Triton programs.

The programs index flat memory, so every tensor that they get is made contiguous here.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad
from triton import cdiv, next_power_of_2

from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged, offsets_of, spans
from torchvq.kernels import choose_kernels
from torchvq.kernels.chunks import Chunk, score_in_chunks
from torchvq.kernels.cuda import chains, features, lloyd, scoring
from torchvq.kernels.cuda.tiles import LEAST_DOT
from torchvq.kernels.examples import Variant
from torchvq.kernels.fused import FusedKernels
from torchvq.kernels.precision import NEVER, Origin
from torchvq.kernels.reference import Cells
from torchvq.kernels.search import SAMPLE, repays, screen

# Tile sizes. They fit the shared memory of every supported GPU, and have not been tuned on one.
FRAME_TILE = 128
MODEL_TILE = 64
SPEAKER_TILE = 16
LLOYD_TILE = 64
SPECTRUM_TILE = 64
SAMPLE_TILE = 1024
LPC_FRAMES = 4
LPC_SAMPLES = 128
CHAIN_TILE = 128
TRANSITION_TILE = 2048
SCORING_LAUNCH = {"num_warps": 4, "num_stages": 2}
# Enough programs to fill a large GPU several times over, and the most speakers that one of them scores.
PROGRAMS = 4096
SPEAKERS_PER_PROGRAM = 32
# CUDA's limit on a grid's second axis.
MOST_GRID_ROWS = 65535
# What operands are scaled up to. Squared norms of points, and the largest of other values, must fit float16.
LARGEST_NORM = 128
LARGEST_VALUE = 2**14
LARGEST_GAIN_EXPONENT = 40
# Multiply-adds that should outlast the search's dozens of small launches. An estimate, not a measurement.
LEAST_SEARCH = 1 << 37

# From each primitive's arguments, the sizes that Triton compiles it anew for.
_VARIANTS: dict[str, Callable[..., Variant]] = {
    "distances": lambda rows, offsets, codebooks, origin, cityblock=False: (*codebooks.shape[1:], cityblock),
    "search": lambda frames, codebooks, origin, top, gains=None: tuple(codebooks.shape[1:]),
    "log_sum_exp": lambda rows, offsets, weights, biases: tuple(weights.shape[1:]),
    "viterbi": lambda emissions, log_start, log_transitions: (),
    "forward": lambda emissions, start, transitions: (start.shape[1],),
    "lloyd_steps": lambda frames, codebooks, active, cells, tolerance: (codebooks.shape[2],),
    "map_frames": lambda transform, samples, starts, window, width: (len(window),),
    "log_powers": lambda frames, filters, floor, basis=None: (frames.shape[1], len(filters), _width_of(basis)),
    "lpc": lambda frames, order: (frames.shape[1], order),
}


class Tiling(NamedTuple):
    """The constants of a scoring program."""

    PADDED: int  # A speaker's rows, in whole blocks.
    K: int  # Columns, in whole steps of a product.
    HEAD: int  # The first columns, which stay in registers for the frames.
    BT: int
    BM: int

    @staticmethod
    def of(size: int, columns: int) -> "Tiling":
        head = min(MODEL_TILE, _dot_size(columns))
        block = min(MODEL_TILE, _dot_size(size))
        padded_columns = max(head, cdiv(columns, LEAST_DOT.value) * LEAST_DOT.value)
        return Tiling(cdiv(size, block) * block, padded_columns, head, FRAME_TILE, block)

    @staticmethod
    def for_distances(codebooks: Tensor) -> "Tiling":
        _, size, width = codebooks.shape
        return Tiling.of(size, width + 1)  # The last column carries |c|^2.

    def speakers_that_fit(self, device: torch.device) -> int:
        return max(1, workspace(device) // (self.PADDED * self.K))

    def chunk(self, models: Tensor) -> Chunk:
        speakers = max(1, min(len(models), self.speakers_that_fit(models.device)))
        return Chunk(speakers, max(1, workspace(models.device) // max(speakers, self.K)))


class Operand(NamedTuple):
    """Rows as the sum of two float16 halves. Only frames have squared norms."""

    high: Tensor
    low: Tensor
    norms: Tensor


def _dot_size(count: int) -> int:
    return max(LEAST_DOT.value, next_power_of_2(count))


def _width_of(basis: Tensor | None) -> int:
    return 0 if basis is None else basis.shape[1]


def _on(tensor: Tensor) -> AbstractContextManager:
    """Triton launches on the current GPU, which need not be the tensor's."""
    return torch.cuda.device(tensor.device.index if tensor.is_cuda else -1)


def _offsets(frames: Ragged) -> Tensor:
    return frames.device_offsets.contiguous()


def _gain(reach: Tensor, limit: float) -> Tensor:
    """The power of two that brings `reach` just under `limit`. It stays on the GPU, so nothing waits."""
    exponent = torch.log2(limit / reach).floor()
    return torch.exp2(exponent.clamp(-LARGEST_GAIN_EXPONENT, LARGEST_GAIN_EXPONENT))


def _split(points: Tensor, origin: Origin, gain: Tensor, role: Any, tiling: Tiling) -> Operand:
    """Of frames (N, d) or of models (S, M, d). `role` is one of `scoring`'s."""
    are_models = points.dim() == 3
    size = points.shape[1] if are_models else 1
    padded = tiling.PADDED if are_models else 1
    count = len(points) * padded
    high = points.new_empty(count, tiling.K, dtype=torch.float16)
    operand = Operand(high, torch.empty_like(high), points.new_empty(count if role is scoring.FRAMES else 1))
    scoring.split[(cdiv(count, FRAME_TILE),)](
        points, origin.centre * origin.scale, gain, origin.scale, *operand, count, size, padded,
        WIDTH=points.shape[-1], K=tiling.K, ROLE=role.value, BN=FRAME_TILE,
    )  # fmt: skip
    return operand


def _distance_operands(
    frames: Tensor, codebooks: Tensor, origin: Origin, tiling: Tiling
) -> tuple[Operand, Operand, tuple[Any, ...]]:
    """Both split, and what a program needs to finish a distance or to redo it by subtraction."""
    corners = torch.stack([*frames.aminmax(dim=0), *codebooks.flatten(0, 1).aminmax(dim=0)])
    farthest = origin.apply(corners).abs().amax(0).norm()
    gain = _gain(farthest, LARGEST_NORM)
    left = _split(frames, origin, gain, scoring.FRAMES, tiling)
    right = _split(codebooks, origin, gain, scoring.CODEWORDS, tiling)
    return left, right, (left.norms, gain, frames, codebooks, origin.scale, *codebooks.shape[1:])


def _launch(program: Any, left: Operand, right: Operand, tiling: Tiling, *more: Any, **constants: int) -> Tensor:
    """(speakers, frames) from a scoring program."""
    count = len(left.high)
    speakers = len(right.high) // tiling.PADDED
    out = left.norms.new_empty(speakers, count)
    tiles = cdiv(count, FRAME_TILE)
    group = min(SPEAKERS_PER_PROGRAM, cdiv(speakers * tiles, PROGRAMS))
    group = max(group, cdiv(speakers, MOST_GRID_ROWS))
    program[tiles, cdiv(speakers, group)](
        left.high, left.low, right.high, right.low, out, count, speakers, group, *more,
        **tiling._asdict(), **constants, **SCORING_LAUNCH,
    )  # fmt: skip
    return out


def _sum_sequences(values: Tensor, offsets: Tensor) -> Tensor:
    speakers, count = values.shape
    sequences = len(offsets) - 1
    out = values.new_empty(speakers, sequences)
    scoring.sum_sequences[(sequences * cdiv(speakers, SPEAKER_TILE),)](
        values, offsets, out, count, speakers, sequences, BS=SPEAKER_TILE, BT=FRAME_TILE
    )
    return out


def _distortions(frames: Ragged, codebooks: Tensor, origin: Origin, probes: Tensor, speakers: Tensor) -> Tensor:
    """One for each pair of indices."""
    tiling = Tiling.for_distances(codebooks)
    out = codebooks.new_empty(len(probes))
    rows = frames.rows.contiguous()
    step = tiling.speakers_that_fit(out.device)
    for first in range(0, len(out), step):
        span = slice(first, first + step)
        chosen, places = speakers[span].unique(return_inverse=True)
        left, right, more = _distance_operands(rows, codebooks.index_select(0, chosen).contiguous(), origin, tiling)
        scoring.distortions[(len(places),)](
            left.high, left.low, right.high, right.low, out[span], _offsets(frames), probes[span].contiguous(), places,
            *more, **tiling._asdict(), **SCORING_LAUNCH,
        )  # fmt: skip
    return out


class CudaKernels(FusedKernels):
    name = "triton"
    primitives = frozenset(_VARIANTS)

    def compiled_for(self, device: torch.device) -> str:
        return f"Triton {triton.__version__} for {torch.cuda.get_device_properties(device).name}"

    def cache_folder(self) -> Path | None:
        return Path(triton.knobs.cache.dir)

    def variant(self, primitive: str, *arguments: Any, **options: Any) -> Variant:
        return _VARIANTS[primitive](*arguments, **options)

    def distances(
        self, rows: Tensor, offsets: Tensor | None, codebooks: Tensor, origin: Origin, cityblock: bool = False
    ) -> Tensor:
        rows = rows.contiguous()
        codebooks = codebooks.contiguous()
        origin = origin.covering(rows)
        tiling = Tiling.for_distances(codebooks)

        def costs(speakers: slice, frames: slice) -> Tensor:
            left, right, more = _distance_operands(rows[frames], codebooks[speakers], origin, tiling)
            return _launch(scoring.distances, left, right, tiling, *more, CITYBLOCK=cityblock)

        with _on(rows):
            return score_in_chunks(costs, rows, offsets, len(codebooks), tiling.chunk(codebooks), _sum_sequences)

    def search_repays(self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int) -> bool:
        return repays(frames, codebooks, origin, top, SAMPLE, LEAST_SEARCH)

    def search(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        out = codebooks.new_empty(len(frames), len(codebooks))
        origin = origin.covering(frames.rows)
        gains = (out.new_ones(1) if gains is None else gains).expand_as(out)
        distances = partial(self.distances, offsets=None, codebooks=codebooks, origin=origin)
        floats_per_probe = frames.lengths * codebooks.shape[2] + SAMPLE * len(codebooks)
        with _on(out):
            for span in spans(offsets_of(floats_per_probe), workspace(out.device)):
                part = frames.select(span)
                out[span] = screen(part, top, gains[span], distances, partial(_distortions, part, codebooks, origin))
        return out

    def log_sum_exp(self, rows: Tensor, offsets: Tensor | None, weights: Tensor, biases: Tensor) -> Tensor:
        rows = rows.contiguous()
        weights = weights.contiguous()
        tiling = Tiling.of(*weights.shape[1:])
        origin = Origin(rows.new_zeros(rows.shape[1]), 1.0)
        biases = pad(biases, (0, tiling.PADDED - biases.shape[1]), value=NEVER).contiguous()

        def operand(values: Tensor) -> tuple[Operand, Tensor]:
            gain = _gain(torch.linalg.vector_norm(values, torch.inf), LARGEST_VALUE)
            return _split(values, origin, gain, scoring.PLAIN, tiling), gain

        def costs(speakers: slice, frames: slice) -> Tensor:
            left, left_gain = operand(rows[frames])
            right, right_gain = operand(weights[speakers])
            return _launch(scoring.log_sum_exp, left, right, tiling, biases[speakers], left_gain * right_gain)

        with _on(rows):
            return score_in_chunks(costs, rows, offsets, len(weights), tiling.chunk(weights), _sum_sequences)

    def viterbi(self, emissions: Ragged, log_start: Tensor, log_transitions: Tensor) -> tuple[Tensor, Tensor]:
        # A path is a long chain of tiny steps, which suits a CPU core. A launch for each would cost more than the copy.
        host = choose_kernels(torch.device("cpu"), "auto")
        states, totals = host.viterbi(emissions.with_rows(emissions.rows.cpu()), log_start.cpu(), log_transitions.cpu())
        return states.to(log_start.device), totals.to(log_start.device)

    def forward(self, emissions: Ragged, start: Tensor, transitions: Tensor) -> Tensor:
        speakers, states = start.shape
        out = emissions.rows.new_empty(len(emissions), speakers)
        padded = max(2, next_power_of_2(states))
        block = max(1, min(CHAIN_TILE, TRANSITION_TILE // padded**2))
        with _on(out):
            chains.forward[(len(emissions) * cdiv(speakers, block),)](
                emissions.rows.contiguous(), _offsets(emissions), start.contiguous(), transitions.contiguous(), out,
                speakers, states, BS=block, BK=padded,
            )  # fmt: skip
        return out

    def _lloyd_step(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells) -> Tensor:
        count, size, width = codebooks.shape
        totals = codebooks.new_zeros(count)
        shared = (
            frames.rows.contiguous(),
            _offsets(frames),
            codebooks,
            active.contiguous(),
            cells.labels,
            cells.errors,
        )
        constants = {"WIDTH": width, "BT": LLOYD_TILE, "BM": LLOYD_TILE}
        turns = min(cdiv(PROGRAMS, count), cdiv(int(frames.lengths.max()), LLOYD_TILE))
        with _on(codebooks):
            lloyd.assign[count, turns](*shared, size, **constants)
            lloyd.update[count, cdiv(size, LLOYD_TILE), cdiv(width, LEAST_DOT.value)](
                *shared, cells.counts, totals, size, **constants
            )
        return totals

    def _windowed(self, samples: Tensor, starts: Tensor, window: Tensor) -> Tensor:
        out = window.new_empty(len(starts), len(window))
        operands = [operand.contiguous() for operand in (samples, starts, window)]
        with _on(out):
            features.windowed[(cdiv(out.numel(), SAMPLE_TILE),)](
                *operands, out, len(out), LENGTH=len(window), BT=SAMPLE_TILE
            )
        return out

    def log_powers(self, frames: Tensor, filters: Tensor, floor: float, basis: Tensor | None = None) -> Tensor:
        if filters.dtype != torch.float32:
            return super().log_powers(frames, filters, floor, basis)
        spectra = torch.view_as_real(torch.fft.rfft(frames))
        width = _width_of(basis)
        operands = [operand.contiguous() for operand in (spectra, filters, filters if basis is None else basis)]
        out = frames.new_empty(len(frames), width or len(filters))
        with _on(out):
            features.log_powers[(cdiv(len(out), SPECTRUM_TILE),)](
                *operands, out, len(out), floor, BINS=filters.shape[1], FILTERS=len(filters), WIDTH=width,
                BN=SPECTRUM_TILE, BW=_dot_size(width), num_stages=2,
            )  # fmt: skip
        return out

    def lpc(self, frames: Tensor, order: int) -> Tensor:
        out = frames.new_empty(len(frames), order)
        with _on(out):  # One warp, so that the sums for each lag need no barrier.
            features.lpc[(cdiv(len(out), LPC_FRAMES),)](
                frames.contiguous(), out, len(out), LENGTH=frames.shape[1], ORDER=order,
                BN=LPC_FRAMES, BT=LPC_SAMPLES, BW=_dot_size(order), num_warps=1,
            )  # fmt: skip
        return out
