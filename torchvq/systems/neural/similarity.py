"""Cosines of embeddings after within-class covariance normalisation (WCCN; Hatch, Kajarekar and Stolcke, 2006).

The covariance is that of the enrolled speakers' pieces around their own means. Between two bands, the covariance
of cutting the treble is added to it.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.ragged import Ragged
from torchvq.models.base import Tensors
from torchvq.models.whitening import whitening_of
from torchvq.systems.neural.settings import ScoringSettings
from torchvq.systems.neural.voices import Voices, band_gaps

# Steps to a unit. Products of whole steps are exact in float64, in any order.
STEPS = 1 << 12
HIGHEST_COSINE = 0.999
ROWS_AT_ONCE = 4096


def within_speaker_sums(speakers: Ragged) -> Tensors:
    """Of each speaker's unit embeddings. They are whole numbers, so removing a speaker undoes adding them exactly."""
    deviations = speakers.rows - speakers.reduce("mean")[speakers.owners]
    steps = (deviations * STEPS).round().double()
    return {"freedom": torch.tensor(len(speakers.rows) - len(speakers)), "scatter": (steps.T @ steps).long()}


def no_sums(width: int) -> Tensors:
    """Those of nobody, which leave the plain cosine."""
    return {"freedom": torch.tensor(0), "scatter": torch.zeros(width, width, dtype=torch.int64)}


def _fisher(cosines: Tensor) -> Tensor:
    return cosines.clamp_(-HIGHEST_COSINE, HIGHEST_COSINE).atanh_()


class Similarity:
    """Fisher's z of those cosines, which unlike a cosine spreads about evenly at every level."""

    def __init__(
        self, sums: Tensors, band_covariance: Tensor | None, settings: ScoringSettings, device: torch.device
    ) -> None:
        self.settings = settings
        self.device = device
        scatter = sums["scatter"].double()
        # Shrunk towards the identity, so that one speaker with one piece is scored by the plain cosine.
        trust = sums["freedom"] / (sums["freedom"] + settings.prior_pieces)
        self._covariance = torch.eye(len(scatter)) + trust * scatter / scatter.diagonal().mean().clamp(min=1)
        self._band_covariance = 0 if band_covariance is None else settings.band_weight * band_covariance

    @cached_property
    def within_band(self) -> Tensor:
        return whitening_of(self._covariance).to(self.device)

    @cached_property
    def across_bands(self) -> Tensor:
        return whitening_of(self._covariance + self._band_covariance).to(self.device)

    def in_other_bands(self, first: Tensor, second: Tensor) -> Tensor:
        """Whether voices with these `cuts` share no band."""
        return band_gaps(first, second) > self.settings.same_band_octaves

    def of_pairs(self, voices: Voices, first: Tensor, second: Tensor) -> Tensor:
        """Between the voices at two lists of indices: (P,), (P,) -> (P,)."""
        apart = self.in_other_bands(voices.cuts[first], voices.cuts[second])
        cosines = voices.means.new_empty(len(apart))
        for whitening, pairs in ((self.within_band, ~apart), (self.across_bands, apart)):
            if pairs.any():
                unit = normalize(voices.means @ whitening)
                for some in pairs.nonzero()[:, 0].split(ROWS_AT_ONCE):
                    cosines[some] = torch.linalg.vecdot(unit[first[some]], unit[second[some]])
        return _fisher(cosines)


class SpeakerIndex:
    """Probes against many speakers. The probe takes both whitenings, so the speakers' means are never copied."""

    def __init__(self, speakers: Voices, similarity: Similarity) -> None:
        self.speakers = speakers.to(similarity.device)
        self.similarity = similarity

    def __call__(self, probes: Voices) -> tuple[Tensor, Tensor]:
        """Similarities, and which pairs share no band: both (U, S)."""
        probes = probes.to(self.similarity.device)
        apart = self.similarity.in_other_bands(probes.cuts[:, None], self.speakers.cuts)
        cosines = self._cosines(probes, *self._within_band)
        if apart.any():
            cosines = cosines.where(~apart, self._cosines(probes, *self._across_bands))
        return _fisher(cosines), apart

    def _cosines(self, probes: Voices, whitening: Tensor, lengths: Tensor) -> Tensor:
        queries = normalize(probes.means @ whitening) @ whitening.T
        return (queries @ self.speakers.means.T).div_(lengths)

    @cached_property
    def _within_band(self) -> tuple[Tensor, Tensor]:
        return self._with_lengths(self.similarity.within_band)

    @cached_property
    def _across_bands(self) -> tuple[Tensor, Tensor]:
        return self._with_lengths(self.similarity.across_bands)

    def _with_lengths(self, whitening: Tensor) -> tuple[Tensor, Tensor]:
        lengths = [(some @ whitening).norm(dim=1) for some in self.speakers.means.split(ROWS_AT_ONCE)]
        return whitening, torch.cat(lengths).clamp_(min=torch.finfo().tiny)
