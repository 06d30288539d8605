"""Scoring some speakers against some frames at a time, so that no temporary outgrows the workspace."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Chunk(NamedTuple):
    speakers: int
    frames: int


def _sum_sequences(values: Tensor, offsets: Tensor) -> Tensor:
    bounds = offsets.expand(len(values), -1).contiguous()
    return torch.segment_reduce(values, "sum", offsets=bounds, axis=1, unsafe=True)


def score_in_chunks(
    costs: Callable[[slice, slice], Tensor],
    rows: Tensor,
    offsets: Tensor | None,
    count: int,
    chunk: Chunk,
    sum_sequences: Callable[[Tensor, Tensor], Tensor] = _sum_sequences,
) -> Tensor:
    """Gather `costs(speakers, frames) -> (s, n)` for `count` speakers into (U, S) sums, or without offsets (N, S)."""
    out = rows.new_zeros(count, len(rows) if offsets is None else len(offsets) - 1)
    for start in range(0, len(rows), chunk.frames):
        frames = slice(start, min(start + chunk.frames, len(rows)))
        if offsets is not None:
            ends = offsets.new_tensor([start, frames.stop - 1])
            first, last = torch.searchsorted(offsets, ends, right=True).tolist()
            edges = (offsets[first - 1 : last + 1].clamp(start, frames.stop) - start).to(rows.device)
        for speaker in range(0, count, chunk.speakers):
            speakers = slice(speaker, min(speaker + chunk.speakers, count))
            part = costs(speakers, frames)
            if offsets is None:
                out[speakers, frames] = part
            else:
                out[speakers, first - 1 : last] += sum_sequences(part, edges)
    return out.T
