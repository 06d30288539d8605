"""The CUDA back end: prepares operands and launches the Triton programs."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from torchvq.core.ragged import Ragged, offsets_of, spans
from torchvq.kernels import choose_kernels
from torchvq.kernels.cuda import features as cuda_features
from torchvq.kernels.cuda import programs as cuda_programs
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import Cells, Kernels, score_in_chunks, workspace
from torchvq.kernels.search import SAMPLE, repays, screen

PLAIN, FRAMES, CODEWORDS = range(3)
FRAME_TILE = 128
# Enough programs to fill a large GPU several times over.
PROGRAMS = 4096
# Multiply-adds that should outlast the search's dozens of small launches. An estimate, not a measurement.
LEAST_SEARCH = 1 << 37


def _on(tensor: Tensor) -> AbstractContextManager:
    """Triton launches on the current GPU, which need not be the tensor's."""
    return torch.cuda.device(tensor.device.index if tensor.is_cuda else -1)


def _tiling(size: int, columns: int) -> dict[str, int]:
    head, block = min(64, max(16, next_power_of_2(columns))), min(64, max(16, next_power_of_2(size)))
    padded_columns = max(head, cdiv(columns, 16) * 16)
    return {"PADDED": cdiv(size, block) * block, "K": padded_columns, "HEAD": head, "BT": FRAME_TILE, "BM": block}


def _gain(reach: Tensor, limit: float) -> Tensor:
    """The power of two that brings `reach` just under `limit`. It stays on the GPU, so nothing waits."""
    return torch.exp2(torch.log2(limit / reach).floor().clamp(-40, 40))


def _split(points: Tensor, origin: Origin, gain: Tensor, role: int, tiling: dict[str, int]) -> list[Tensor]:
    """High halves, low halves and squared norms, of frames (N, d) or of models (S, M, d)."""
    size, padded = (points.shape[1], tiling["PADDED"]) if points.dim() == 3 else (1, 1)
    count, columns = len(points) * padded, tiling["K"]
    made = [points.new_empty(count, columns, dtype=torch.float16) for _ in range(2)]
    made.append(points.new_empty(count if role == FRAMES else 1))
    cuda_programs.split[(cdiv(count, 128),)](
        points, origin.centre * origin.scale, gain, origin.scale, *made, count, size, padded,
        WIDTH=points.shape[-1], K=columns, ROLE=role, BN=128,
    )  # fmt: skip
    return made


def _distance_operands(
    frames: Tensor, codebooks: Tensor, origin: Origin, tiling: dict[str, int]
) -> tuple[list[Tensor], list[Tensor], tuple[Any, ...]]:
    """Both split, and what a program needs to finish a distance or to redo it by subtraction."""
    corners = torch.stack([*frames.aminmax(dim=0), *codebooks.flatten(0, 1).aminmax(dim=0)])
    gain = _gain(origin.apply(corners).abs().amax(0).norm(), 128)  # Squared norms must fit float16.
    left, right = _split(frames, origin, gain, FRAMES, tiling), _split(codebooks, origin, gain, CODEWORDS, tiling)
    return left, right, (left[2], gain, frames, codebooks, origin.scale, *codebooks.shape[1:])


def _launch(program: Any, left: list[Tensor], right: list[Tensor], *more: Any, **tiling: int) -> Tensor:
    """(speakers, frames) from a scoring program."""
    count, speakers = len(left[0]), len(right[0]) // tiling["PADDED"]
    out, tiles = left[2].new_empty(speakers, count), cdiv(count, FRAME_TILE)
    group = max(min(32, cdiv(speakers * tiles, PROGRAMS)), cdiv(speakers, 65535))
    program[tiles, cdiv(speakers, group)](
        *left[:2], *right[:2], out, count, speakers, group, *more, **tiling, num_warps=4, num_stages=2
    )
    return out


def _sum_sequences(values: Tensor, offsets: Tensor) -> Tensor:
    (speakers, count), sequences = values.shape, len(offsets) - 1
    out = values.new_empty(speakers, sequences)
    cuda_programs.sum_sequences[(sequences * cdiv(speakers, 16),)](
        values, offsets, out, count, speakers, sequences, BS=16, BT=128
    )
    return out


def _steps(models: Tensor, tiling: dict[str, int]) -> tuple[int, int]:
    room = workspace(models.device)
    speakers = max(1, min(len(models), room // (tiling["PADDED"] * tiling["K"])))
    return speakers, max(1, room // max(speakers, tiling["K"]))


def _distortions(frames: Ragged, codebooks: Tensor, origin: Origin, trials: Tensor, speakers: Tensor) -> Tensor:
    """One for each pair of indices."""
    tiling, out = _tiling(codebooks.shape[1], codebooks.shape[2] + 1), codebooks.new_empty(len(trials))
    rows, step = frames.rows.contiguous(), max(1, workspace(out.device) // (tiling["PADDED"] * tiling["K"]))
    for first in range(0, len(out), step):
        span = slice(first, first + step)
        chosen, places = speakers[span].unique(return_inverse=True)
        left, right, more = _distance_operands(rows, codebooks.index_select(0, chosen), origin, tiling)
        cuda_programs.distortions[(len(places),)](
            *left[:2], *right[:2], out[span], frames.device_offsets, trials[span].contiguous(), places, *more,
            **tiling, num_warps=4, num_stages=2,
        )  # fmt: skip
    return out


class CudaKernels(Kernels):
    name = "triton"

    def distances(
        self, rows: Tensor, offsets: Tensor | None, codebooks: Tensor, origin: Origin, cityblock: bool = False
    ) -> Tensor:
        rows, codebooks, origin = rows.contiguous(), codebooks.contiguous(), origin.covering(rows)
        tiling = _tiling(codebooks.shape[1], codebooks.shape[2] + 1)

        def costs(speakers: slice, frames: slice) -> Tensor:
            left, right, more = _distance_operands(rows[frames], codebooks[speakers], origin, tiling)
            return _launch(cuda_programs.distances, left, right, *more, **tiling, CITYBLOCK=cityblock)

        with _on(rows):
            return score_in_chunks(costs, rows, offsets, len(codebooks), _steps(codebooks, tiling), _sum_sequences)

    def best_distances(
        self, frames: Ragged, codebooks: Tensor, origin: Origin, top: int, gains: Tensor | None = None
    ) -> Tensor:
        if not repays(frames, codebooks, origin, top, SAMPLE, LEAST_SEARCH):
            return super().best_distances(frames, codebooks, origin, top)
        out, origin = codebooks.new_empty(len(frames), len(codebooks)), origin.covering(frames.rows)
        gains = (out.new_ones(1) if gains is None else gains).expand_as(out)
        distances = partial(self.distances, offsets=None, codebooks=codebooks, origin=origin)
        floats = offsets_of(frames.lengths * codebooks.shape[2] + SAMPLE * len(codebooks))
        with _on(out):
            for span in spans(floats, workspace(out.device)):
                part = frames.select(span)
                out[span] = screen(part, top, gains[span], distances, partial(_distortions, part, codebooks, origin))
        return out

    def log_sum_exp(self, rows: Tensor, offsets: Tensor | None, weights: Tensor, biases: Tensor) -> Tensor:
        rows, weights = rows.contiguous(), weights.contiguous()
        tiling, origin = _tiling(*weights.shape[1:]), Origin(rows.new_zeros(rows.shape[1]), 1.0)
        biases = torch.nn.functional.pad(biases, (0, tiling["PADDED"] - biases.shape[1]), value=-1e38).contiguous()

        def costs(speakers: slice, frames: slice) -> Tensor:
            operands = (rows[frames], weights[speakers])
            gains = [_gain(torch.linalg.vector_norm(points, torch.inf), 2**14) for points in operands]
            left, right = (_split(points, origin, gain, PLAIN, tiling) for points, gain in zip(operands, gains))
            return _launch(cuda_programs.log_sum_exp, left, right, biases[speakers], gains[0] * gains[1], **tiling)

        with _on(rows):
            return score_in_chunks(costs, rows, offsets, len(weights), _steps(weights, tiling), _sum_sequences)

    def viterbi(self, emissions: Ragged, log_start: Tensor, log_transitions: Tensor) -> tuple[Tensor, Tensor]:
        # A path is a long chain of tiny steps, which suits a CPU core. A launch for each would cost more than the copy.
        host = choose_kernels(torch.device("cpu"))
        states, totals = host.viterbi(emissions.with_rows(emissions.rows.cpu()), log_start.cpu(), log_transitions.cpu())
        return states.to(log_start.device), totals.to(log_start.device)

    def forward(self, emissions: Ragged, start: Tensor, transitions: Tensor) -> Tensor:
        (speakers, states), rows = start.shape, emissions.rows
        out, padded = rows.new_empty(len(emissions), speakers), max(2, next_power_of_2(states))
        block = max(1, min(128, 2048 // padded**2))
        with _on(rows):
            cuda_programs.forward[(len(emissions) * cdiv(speakers, block),)](
                rows.contiguous(), emissions.device_offsets, start.contiguous(), transitions.contiguous(), out,
                speakers, states, BS=block, BK=padded,
            )  # fmt: skip
        return out

    def _lloyd_step(self, frames: Ragged, codebooks: Tensor, active: Tensor, cells: Cells) -> Tensor:
        (count, size, width), totals = codebooks.shape, codebooks.new_zeros(len(codebooks))
        shared = (frames.rows, frames.device_offsets, codebooks, active, cells.labels, cells.errors)
        turns = min(cdiv(PROGRAMS, count), cdiv(int(frames.lengths.max()), 64))
        with _on(codebooks):
            cuda_programs.assign[count, turns](*shared, size, WIDTH=width, BT=64, BM=64)
            cuda_programs.update[count, cdiv(size, 64), cdiv(width, 16)](
                *shared, cells.counts, totals, size, WIDTH=width, BT=64, BM=64
            )
        return totals

    def _windowed(self, samples: Tensor, starts: Tensor, window: Tensor) -> Tensor:
        out = window.new_empty(len(starts), len(window))
        with _on(out):
            cuda_features.windowed[(cdiv(out.numel(), 1024),)](
                samples, starts, window, out, len(out), LENGTH=len(window), BT=1024
            )
        return out

    def log_powers(self, frames: Tensor, filters: Tensor, floor: float, basis: Tensor | None = None) -> Tensor:
        if filters.dtype != torch.float32:
            return super().log_powers(frames, filters, floor, basis)
        spectra, width = torch.view_as_real(torch.fft.rfft(frames)), 0 if basis is None else basis.shape[1]
        operands = [operand.contiguous() for operand in (spectra, filters, filters if basis is None else basis)]
        out = frames.new_empty(len(frames), width or len(filters))
        with _on(out):
            cuda_features.log_powers[(cdiv(len(out), 64),)](
                *operands, out, len(out), floor, BINS=filters.shape[1], FILTERS=len(filters), WIDTH=width,
                BN=64, BW=max(16, next_power_of_2(width)), num_stages=2,
            )  # fmt: skip
        return out

    def lpc(self, frames: Tensor, order: int) -> Tensor:
        out = frames.new_empty(len(frames), order)
        with _on(out):  # One warp, so that the sums for each lag need no barrier.
            cuda_features.lpc[(cdiv(len(out), 4),)](
                frames.contiguous(), out, len(out), LENGTH=frames.shape[1], ORDER=order,
                BN=4, BT=128, BW=max(16, next_power_of_2(order)), num_warps=1,
            )  # fmt: skip
        return out
