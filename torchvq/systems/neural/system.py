"""The neural system: speech to embeddings, and each speaker as their mean."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.errors import TorchVQError
from torchvq.core.ragged import Ragged, offsets_of
from torchvq.core.threads import map_on
from torchvq.features.bandwidth import measure_band
from torchvq.features.streams import FRAMES, Features
from torchvq.features.vad import speech_only, speech_spans
from torchvq.features.wideband import WidebandFrontEnd
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems import ubm
from torchvq.systems.base import Change, Enrolled, Scorer, System, probes_at_once
from torchvq.systems.neural import doubts
from torchvq.systems.neural.calibration import bars, calibrated
from torchvq.systems.neural.scoring import NeuralScorer
from torchvq.systems.neural.second_opinion import SecondOpinion
from torchvq.systems.neural.settings import Embed
from torchvq.systems.neural.similarity import Similarity, SpeakerIndex, no_sums, within_speaker_sums
from torchvq.systems.neural.voices import CUT, EMBEDDINGS, Voices

if TYPE_CHECKING:
    from torchvq.systems.neural.recipe import NeuralRecipe

# Speakers whose kept features are read at once, to look for mistakes.
SPEAKERS_AT_ONCE = 128
# Of silence, which is embedded when there is no speech, as only the encoder knows its width.
BLANK_SAMPLES = 1600


class NeuralSystem(System):
    recipe: NeuralRecipe
    frontend: WidebandFrontEnd

    def __init__(self, recipe: NeuralRecipe, compute: Compute) -> None:
        misfit = ubm.misfit(recipe.feature) if ubm.is_used_by(recipe.model) else f"model={recipe.model.name}"
        if misfit or recipe.ubm == "none":
            raise TorchVQError(f"recipe=neural cannot take {misfit or 'ubm=none'}: leave it out, or use recipe=classic")
        super().__init__(recipe, compute)

    @cached_property
    def encoder(self) -> Embed:
        return self.recipe.encoder.build(self.compute)

    @property
    def extraction_settings(self) -> tuple[object, ...]:
        return *super().extraction_settings, self.recipe.encoder, self.recipe.vad

    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        speech = list(map(_speech_at_full_scale, waveforms, speech_spans(waveforms, self.recipe.vad)))
        seconds = torch.tensor([len(own) for own in speech]).double() / self.sample_rate
        steps = [partial(self._embed, speech, seconds), partial(self._spectra, speech)]
        # A batch fills the cores by itself. One piece takes one core, and leaves another for its spectra.
        one_piece = len(speech) == 1 and seconds <= self.recipe.encoder.piece_seconds
        embedded, spectra = (
            map_on(self.compute.device, operator.call, steps) if one_piece else map(operator.call, steps)
        )
        return Features.of(embedded | spectra, seconds)

    def _spectra(self, speech: list[Tensor]) -> dict[str, Ragged]:
        frames = self.frontend(speech)
        cuts = (self.sample_rate / 2 / measure_band(frames, self.frontend.spectra).high).log2()
        return {CUT: Ragged.pack(cuts[:, None]), FRAMES: frames}

    def _embed(self, speech: list[Tensor], seconds: Tensor) -> dict[str, Ragged]:
        counts = (seconds / self.recipe.encoder.piece_seconds).ceil().long().tolist()
        pieces = [piece for own, count in zip(speech, counts) if count for piece in own.tensor_split(count)]
        embeddings = self.encoder(pieces or [torch.zeros(BLANK_SAMPLES)])[: len(pieces)]
        return {EMBEDDINGS: Ragged(normalize(embeddings.detach().float().cpu()), offsets_of(counts))}

    def fit_shared(self, speakers: Features) -> Tensors:
        return within_speaker_sums(speakers[EMBEDDINGS].joined)

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        return Voices.of(speakers)._asdict()

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        """Nothing is fitted: the scale follows from the recipe and the number of speakers."""
        return {}

    def scorer(self, enrolled: Enrolled) -> Scorer:
        return NeuralScorer(self._index(enrolled), SecondOpinion(self.recipe, self.compute, enrolled.features_of))

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors]:
        for sign, speakers in ((-1, change.before), (1, change.after)):
            if len(speakers):
                shared = {name: shared[name] + sign * part for name, part in self.fit_shared(speakers).items()}
        return shared, calibration

    def alike(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int]]:
        index = self._index(enrolled)
        batches = speakers.split(min(SPEAKERS_AT_ONCE, probes_at_once(len(enrolled))))
        return [
            pair for some in batches for pair in doubts.alike(index, some, enrolled.features_of(some).group_seconds)
        ]

    def misfiled(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int, int | None]]:
        # WCCN has learned from the misfiled recordings to ignore the very thing that sets them apart.
        voices = Voices(**enrolled.stacked)
        index = SpeakerIndex(voices, self._similarity(no_sums(voices.means.shape[1])))
        batches = speakers.split(min(SPEAKERS_AT_ONCE, probes_at_once(len(enrolled))))
        return [doubt for some in batches for doubt in doubts.misfiled(index, some, enrolled.features_of(some))]

    def for_pairs(self) -> System:
        return _PairSystem(self.recipe, self.compute)

    def compare(self, shared: Tensors, recordings: Features, first: Tensor, second: Tensor) -> Tensor:
        """By the encoder alone, so both orders of a pair score the same."""
        device = self.compute.device
        voices = Voices.of(recordings).to(device)
        return self._similarity(shared).of_pairs(voices, first.to(device), second.to(device)).cpu()

    def score_pair(self, pair: Features) -> float:
        """The calibrated score of two recordings, as if the longer were the one speaker of a gallery."""
        no_wccn = no_sums(pair.streams[EMBEDDINGS].rows.shape[1])
        similarity = self.compare(no_wccn, pair, torch.tensor([0]), torch.tensor([1]))
        bar = bars(torch.zeros(1), pair.seconds.amin(0, keepdim=True), 1, self.recipe.scoring)
        return float(calibrated(similarity[None], bar, self.recipe.scoring))

    def _similarity(self, shared: Tensors) -> Similarity:
        return Similarity(shared, self._band_covariance, self.recipe.scoring, self.compute.device)

    @cached_property
    def _band_covariance(self) -> Tensor | None:
        return self.recipe.encoder.band_covariance()

    def _index(self, enrolled: Enrolled) -> SpeakerIndex:
        return SpeakerIndex(Voices(**enrolled.stacked), self._similarity(enrolled.shared))


class _PairSystem(NeuralSystem):
    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        features = super().extract(waveforms)
        return Features.of({name: features.streams[name] for name in (EMBEDDINGS, CUT)}, features.seconds)


def _speech_at_full_scale(waveform: Tensor, spans: Tensor) -> Tensor:
    """Whatever was cut may have been louder."""
    speech = speech_only(waveform, spans)
    return speech / speech.abs().max().clamp(min=torch.finfo().tiny) if len(speech) else speech
