"""What a system extracts from recordings: one or more named streams of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech, offsets_of

FRAMES = "frames"


@dataclass(frozen=True, eq=False)
class Features:
    """Of R recordings, in groups: a speaker's recordings, or those that are joined into one probe."""

    streams: dict[str, Ragged]  # Each has one sequence for each recording.
    seconds: Tensor  # (R,) float64, of speech heard
    groups: Tensor  # Group g holds recordings `groups[g]` to `groups[g + 1]`.

    @staticmethod
    def of(streams: dict[str, Ragged], seconds: Tensor) -> Features:
        """Each recording in a group of its own."""
        return Features(streams, seconds.double(), torch.arange(len(seconds) + 1))

    @staticmethod
    def concatenate(parts: Sequence[Features]) -> Features:
        streams = {name: Ragged.concatenate([part.streams[name] for part in parts]) for name in parts[0].streams}
        sizes = torch.cat([part.groups.diff() for part in parts])
        return Features(streams, torch.cat([part.seconds for part in parts]), offsets_of(sizes))

    def __len__(self) -> int:
        return len(self.groups) - 1

    def __getitem__(self, stream: str) -> Speech:
        return Speech(self.streams[stream], self.groups)

    @property
    def group_seconds(self) -> Tensor:
        return self.by_group(self.seconds).reduce("sum") if len(self) else self.seconds

    def by_group(self, values: Tensor) -> Ragged:
        """One value for each recording, as one sequence for each group."""
        return Ragged(values, self.groups)

    def grouped(self, groups: Tensor) -> Features:
        return replace(self, groups=groups)

    def with_stream(self, name: str, stream: Ragged) -> Features:
        return replace(self, streams=self.streams | {name: stream})

    def recordings(self, which: Tensor) -> Features:
        """These recordings, each in a group of its own."""
        return Features.of({name: stream.select(which) for name, stream in self.streams.items()}, self.seconds[which])

    def select(self, which: Tensor | slice) -> Features:
        """Whole groups."""
        members = self.by_group(torch.arange(len(self.seconds))).select(which)
        return self.recordings(members.rows).grouped(members.offsets)

    def to(self, device: torch.device | str) -> Features:
        streams = {name: stream.with_rows(stream.rows.to(device)) for name, stream in self.streams.items()}
        return replace(self, streams=streams)
