"""Sequences of different lengths: packed rows and offsets, with no padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


def offsets_of(lengths: Tensor | Sequence[int]) -> Tensor:
    """0, then the running total of `lengths`: (U + 1,), on the CPU."""
    counts = lengths.cpu().numpy() if isinstance(lengths, Tensor) else lengths
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return torch.from_numpy(offsets)


def _divide_up(lengths: Tensor, divisor: int) -> Tensor:
    return -(-lengths // divisor)


def _join(parts: list[Tensor]) -> Tensor:
    # NumPy asks for huge pages, and so fills a large new array several times faster.
    plain = all(part.is_cpu and part.dtype == torch.float32 and not part.requires_grad for part in parts)
    return torch.from_numpy(np.concatenate([part.numpy() for part in parts])) if plain else torch.cat(parts)


def spans(offsets: Tensor, budget: int) -> Iterator[slice]:
    """Runs of whole sequences with at most `budget` rows. A longer sequence is a run of its own."""
    edges = offsets.numpy()
    start = 0
    while start < len(edges) - 1:
        last_edge_within = int(np.searchsorted(edges, edges[start] + budget, "right")) - 1
        stop = max(start + 1, last_edge_within)
        yield slice(start, stop)
        start = stop


def ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """`arange(start, start + length)` for each pair, joined."""
    offsets = offsets_of(lengths).numpy()
    # NumPy, because torch's repeat_interleave is several times slower on the CPU.
    shifts = np.repeat(starts.numpy() - offsets[:-1], lengths.numpy())
    return torch.from_numpy(shifts + np.arange(offsets[-1]))


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sequence u is `rows[offsets[u]:offsets[u + 1]]`. The offsets always stay on the CPU."""

    rows: Tensor
    offsets: Tensor

    @staticmethod
    def pack(sequences: Tensor | Sequence[Tensor]) -> Ragged:
        if isinstance(sequences, Tensor):
            return Ragged(sequences.flatten(0, 1), offsets_of([sequences.shape[1]] * len(sequences)))
        return Ragged(_join(list(sequences)), offsets_of([len(rows) for rows in sequences]))

    @staticmethod
    def concatenate(parts: Sequence[Ragged]) -> Ragged:
        if len(parts) == 1:
            return parts[0]
        lengths = torch.cat([part.lengths for part in parts])
        return Ragged(_join([part.rows for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.rows.split(self.lengths.tolist()))

    @cached_property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @cached_property
    def device_offsets(self) -> Tensor:
        return self.offsets.to(self.rows.device)

    @cached_property
    def owners(self) -> Tensor:
        """The sequence of each row: (N,), on the rows' device."""
        return torch.from_numpy(np.repeat(np.arange(len(self)), self.lengths.numpy())).to(self.rows.device)

    @property
    def positions(self) -> Tensor:
        """The place of each row in its sequence: (N,), on the rows' device."""
        return ranges(torch.zeros_like(self.lengths), self.lengths).to(self.rows.device)

    def with_rows(self, rows: Tensor) -> Ragged:
        return Ragged(rows, self.offsets)

    def select(self, which: Tensor | slice) -> Ragged:
        """Whole sequences, by index or by a slice (which copies nothing)."""
        if isinstance(which, slice):
            start, stop, _ = which.indices(len(self))
            edges = self.offsets[start : stop + 1]
            return Ragged(self.rows[int(edges[0]) : int(edges[-1])], edges - edges[0])
        which = which.cpu()
        return self.excerpts(self.offsets[which], self.lengths[which])

    def excerpts(self, starts: Tensor, lengths: Tensor) -> Ragged:
        """New sequences, each a run of rows. Runs that adjoin are not copied."""
        stops = starts + lengths
        if len(starts) and torch.equal(starts[1:], stops[:-1]):
            rows = self.rows[int(starts[0]) : int(stops[-1])]
        else:
            rows = self.rows.index_select(0, ranges(starts, lengths).to(self.rows.device))
        return Ragged(rows, offsets_of(lengths))

    def pieces(self, length: int) -> Speech:
        """Each sequence as a group of near-equal pieces, as few as leave none longer than `length`."""
        counts = _divide_up(self.lengths, length).clamp(min=1)
        groups = Ragged(torch.empty(0), offsets_of(counts))
        owners = groups.owners
        starts = self.offsets[owners] + self.lengths[owners] * groups.positions // counts[owners]
        return Speech(Ragged(self.rows, torch.cat([starts, self.offsets[-1:]])), groups.offsets)

    def every(self, step: int) -> Ragged:
        """Rows 0, step, 2 step and so on of each sequence."""
        if step == 1:
            return self
        kept = Ragged(torch.empty(0), offsets_of(_divide_up(self.lengths, step)))
        places = self.offsets[kept.owners] + step * kept.positions
        return kept.with_rows(self.rows.index_select(0, places.to(self.rows.device)))

    def filter(self, keep: Tensor) -> Ragged:
        """The same sequences, less the rows where `keep` is false."""
        kept = keep.nonzero()[:, 0]
        return Ragged(self.rows.index_select(0, kept), torch.searchsorted(kept.cpu(), self.offsets))

    def reduce(self, how: str) -> Tensor:
        """The "sum", "mean" or "max" of each sequence, in a fixed order on every device: (U, ...)."""
        return torch.segment_reduce(self.rows, how, offsets=self.device_offsets, unsafe=True)

    def padded(self, value: float | None = None) -> Tensor:
        """(U, longest, ...), filled with `value` or each sequence's last row. See `similar_lengths`."""
        starts = self.device_offsets[:-1, None]
        stops = self.device_offsets[1:, None]
        places = starts + torch.arange(int(self.lengths.max()), device=starts.device)
        within = places.minimum(stops - 1).clamp_(min=0)
        out = self.rows.index_select(0, within.flatten()).unflatten(0, places.shape)
        if value is not None:
            out[places >= stops] = value
        return out

    def similar_lengths(self, budget: int) -> Iterator[Tensor]:
        """Indices of sequences that pad to at most `budget` rows together, and to at most twice their own."""
        lengths, order = self.lengths.sort(descending=True, stable=True)
        descending = lengths.numpy()
        start = 0
        while start < len(order):
            longest = max(1, int(descending[start]))
            first_under_half = int(np.searchsorted(-descending, -(longest // 2), "right"))
            stop = max(start + 1, min(start + budget // longest, first_under_half))
            yield order[start:stop]
            start = stop


@dataclass(frozen=True, eq=False)
class Speech:
    """The frames of recordings, grouped by speaker or by probe.

    Group g holds recordings `groups[g]` to `groups[g + 1]`.
    """

    recordings: Ragged
    groups: Tensor

    @staticmethod
    def ungrouped(recordings: Ragged) -> Speech:
        return Speech(recordings, torch.arange(len(recordings) + 1))

    def __len__(self) -> int:
        return len(self.groups) - 1

    @cached_property
    def joined(self) -> Ragged:
        """One sequence for each group."""
        return Ragged(self.recordings.rows, self.recordings.offsets[self.groups])

    def with_rows(self, rows: Tensor) -> Speech:
        return Speech(self.recordings.with_rows(rows), self.groups)

    def by_group(self, values: Tensor) -> Ragged:
        """One value for each recording, as one sequence for each group."""
        return Ragged(values, self.groups)

    def shortened(self, most: int) -> Speech:
        """Each group cut to about `most` frames, by taking the same share of each of its recordings."""
        shares = (most / self.joined.lengths.double()).clamp(max=1)
        group_of_recording = self.by_group(self.recordings.lengths).owners
        lengths = (self.recordings.lengths * shares[group_of_recording]).ceil().long()
        return Speech(self.recordings.excerpts(self.recordings.offsets[:-1], lengths), self.groups)

    def filter(self, keep: Tensor) -> Speech:
        """The same groups, less the recordings where `keep` is false."""
        if keep.all():
            return self
        left = self.by_group(torch.arange(len(keep))).filter(keep)
        return Speech(self.recordings.select(left.rows), left.offsets)

    def select(self, which: Tensor | slice) -> Speech:
        """Whole groups, by index or by a slice (which copies nothing)."""
        members = self.by_group(torch.arange(len(self.recordings))).select(which)
        if isinstance(which, slice):
            first_group, _, _ = which.indices(len(self))
            first = int(self.groups[first_group])
            return Speech(self.recordings.select(slice(first, first + len(members.rows))), members.offsets)
        return Speech(self.recordings.select(members.rows), members.offsets)
