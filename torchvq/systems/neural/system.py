"""The neural system: speech to embeddings, and each speaker as their mean."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.ragged import Ragged, offsets_of
from torchvq.features.streams import FRAMES, Features
from torchvq.features.vad import speech_only, speech_spans
from torchvq.models.base import Tensors
from torchvq.systems.base import Change, Enrolled, Scorer, System
from torchvq.systems.neural.scoring import EMBEDDINGS, NeuralScorer
from torchvq.systems.neural.settings import Embed
from torchvq.systems.neural.statistics import Normalisation, sums_of, unit_means

if TYPE_CHECKING:
    from torchvq.systems.neural.recipe import NeuralRecipe

PAIRS_AT_ONCE = 4096


class NeuralSystem(System):
    recipe: NeuralRecipe

    @cached_property
    def encoder(self) -> Embed:
        return self.recipe.encoder.build(self.compute)

    @property
    def extraction_settings(self) -> tuple[object, ...]:
        return *super().extraction_settings, self.recipe.encoder, self.recipe.vad

    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        speech = list(map(speech_only, waveforms, speech_spans(waveforms, self.recipe.vad)))
        seconds = torch.tensor([len(own) for own in speech]).double() / self.sample_rate
        counts = (seconds / self.recipe.encoder.piece_seconds).ceil().long().tolist()
        pieces = [piece for own, count in zip(speech, counts) if count for piece in own.tensor_split(count)]
        embeddings = normalize(self.encoder(pieces or [torch.ones(self.sample_rate)]))[: len(pieces)]
        return Features.of({EMBEDDINGS: Ragged(embeddings, offsets_of(counts)), FRAMES: self.frontend(speech)}, seconds)

    def of_embeddings(self, embeddings: Tensor, seconds: Tensor, like: Tensor) -> Features:
        """Probes from ready embeddings (U, D) of so many seconds each. `like` is speech of the same recording."""
        return Features.of({EMBEDDINGS: Ragged.pack(normalize(embeddings)[:, None])}, seconds)

    def fit_shared(self, speakers: Features) -> Tensors:
        return sums_of(speakers[EMBEDDINGS].joined)

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        return {"means": unit_means(speakers[EMBEDDINGS].joined)}

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        """Nothing is fitted: the scale follows from the recipe and the number of speakers."""
        return {}

    def scorer(self, enrolled: Enrolled) -> Scorer:
        return NeuralScorer(enrolled, self.recipe.scoring)

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors]:
        for sign, speakers in ((-1, change.before), (1, change.after)):
            if len(speakers):
                shared = {name: shared[name] + sign * part for name, part in self.fit_shared(speakers).items()}
        return shared, calibration

    def compare(self, shared: Tensors, recordings: Features, first: Tensor, second: Tensor) -> Tensor:
        vectors = Normalisation.of(shared, self.recipe.scoring).apply(unit_means(recordings[EMBEDDINGS].joined).cpu())
        pairs = zip(first.split(PAIRS_AT_ONCE), second.split(PAIRS_AT_ONCE))
        return torch.cat([torch.linalg.vecdot(vectors[left], vectors[right]) for left, right in pairs])
