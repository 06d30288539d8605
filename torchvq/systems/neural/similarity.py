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

    def gaps(self, first: Tensor, second: Tensor) -> Tensor:
        """`band_gaps`, but zero within one band."""
        gaps = band_gaps(first, second)
        return gaps.masked_fill_(gaps <= self.settings.same_band_octaves, 0)

    def of_cosines(self, cosines: Tensor, gaps: Tensor) -> Tensor:
        return cosines.clamp_(-HIGHEST_COSINE, HIGHEST_COSINE).atanh_().mul_(1 + self.settings.gain_per_octave * gaps)

    def of_pairs(self, voices: Voices, first: Tensor, second: Tensor) -> Tensor:
        """Between the voices at two lists of indices: (P,), (P,) -> (P,)."""
        gaps = self.gaps(voices.cuts[first], voices.cuts[second])
        cosines = torch.empty_like(gaps)
        for whitening, pairs in ((self.within_band, gaps == 0), (self.across_bands, gaps > 0)):
            if pairs.any():
                unit = normalize(voices.means @ whitening)
                for some in pairs.nonzero()[:, 0].split(ROWS_AT_ONCE):
                    cosines[some] = torch.linalg.vecdot(unit[first[some]], unit[second[some]])
        return self.of_cosines(cosines, gaps)


class SpeakerIndex:
    """Probes against many speakers. The probe takes both whitenings, so the speakers' means are never copied."""

    def __init__(self, speakers: Voices, similarity: Similarity) -> None:
        self.speakers = speakers.to(similarity.device)
        self.similarity = similarity

    def __call__(self, probes: Voices) -> tuple[Tensor, Tensor]:
        """Similarities, and the gaps between bands: both (U, S)."""
        probes = probes.to(self.similarity.device)
        gaps = self.similarity.gaps(probes.cuts[:, None], self.speakers.cuts)
        cosines = self._cosines(probes, *self._within_band)
        if gaps.any():
            cosines = cosines.where(gaps == 0, self._cosines(probes, *self._across_bands))
        return self.similarity.of_cosines(cosines, gaps), gaps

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
