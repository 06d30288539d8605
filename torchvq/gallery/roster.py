"""The contents of a gallery, as one immutable value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.gallery.kept import KeptSpeech
from torchvq.gallery.recipe import Recipe
from torchvq.kernels import Compute
from torchvq.kernels.reference import workspace
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.ragged import Speech, offsets_of, spans

# Told of each trained batch: its number of speakers, and their (S,) losses at every step.
Observer = Callable[[int, list[Tensor]], object]
# Shared parts are fitted on speakers spread over the gallery, with about this many frames in all.
SHARED_FRAMES = 500_000


@dataclass(frozen=True, eq=False)
class Roster:
    recipe: Recipe
    kept: KeptSpeech
    models: SpeakerModels

    @staticmethod
    def fit(recipe: Recipe, kept: KeptSpeech, compute: Compute, observe: Observer | None = None) -> Roster:
        stride = -(-len(kept.speech.recordings.rows) // SHARED_FRAMES)
        sample = kept.for_training(torch.arange(0, len(kept.names), stride), compute.device)
        shared = recipe.model.fit_shared(sample, compute.kernels)
        return Roster(recipe, kept, _fit_speakers(recipe, kept, shared, compute, observe))

    @property
    def names(self) -> list[str]:
        return self.kept.names

    def score(self, trials: Speech, compute: Compute) -> Tensor:
        """(U, S), higher for a better match. Every trial has at least one frame."""
        return self.models.score(trials, compute.kernels)


def _fit_speakers(
    recipe: Recipe, kept: KeptSpeech, shared: Tensors, compute: Compute, observe: Observer | None
) -> SpeakerModels:
    """As many speakers at once as fit the device."""
    rows = max(1 << 23, workspace(compute.device)) // kept.speech.recordings.rows.shape[1]
    parts = []
    for span in spans(offsets_of(kept.speech.joined.lengths + recipe.model.size), rows):
        losses: list[Tensor] = []
        parts.append(recipe.model.fit(kept.for_training(span, compute.device), shared, compute.kernels, losses))
        if observe:
            observe(len(parts[-1]), losses)
    return parts[0].concatenate(parts[1:])
