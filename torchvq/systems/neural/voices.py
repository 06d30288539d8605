"""Speakers and probes as the neural system compares them: a mean embedding, and the bands that it was heard in."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.features.streams import Features

# Streams: a unit embedding for each piece of a recording, and one row for the octaves of treble that it lacks.
EMBEDDINGS = "embeddings"
CUT = "cut"


class Voices(NamedTuple):
    means: Tensor  # (..., D), of unit length
    cuts: Tensor  # (..., 2): the least and the most octaves that its recordings lack

    @staticmethod
    def of(groups: Features) -> Voices:
        cuts = groups[CUT].joined
        least = -cuts.with_rows(-cuts.rows).reduce("max")
        means = normalize(groups[EMBEDDINGS].joined.reduce("sum"))
        return Voices(means, torch.stack([least, cuts.reduce("max")], 1))

    def select(self, which: Tensor | slice) -> Voices:
        return Voices(self.means[which], self.cuts[which])

    def to(self, device: torch.device) -> Voices:
        return Voices(self.means.to(device), self.cuts.to(device))


def band_gaps(first: Tensor, second: Tensor) -> Tensor:
    """The octaves between the nearest bands of two voices, from their `cuts`. Overlaps are negative."""
    return torch.maximum(first[..., 0] - second[..., 1], second[..., 0] - first[..., 1])
