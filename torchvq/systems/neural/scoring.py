"""Probes against the speakers of a neural gallery: similarity, second opinion, calibration."""

from torch import Tensor

from torchvq.features.streams import Features
from torchvq.systems.base import Scorer
from torchvq.systems.neural.calibration import bars, calibrated, cohort_means
from torchvq.systems.neural.second_opinion import SecondOpinion
from torchvq.systems.neural.similarity import SpeakerIndex
from torchvq.systems.neural.voices import Voices


class NeuralScorer(Scorer):
    def __init__(self, index: SpeakerIndex, second_opinion: SecondOpinion) -> None:
        self.index = index
        self.second_opinion = second_opinion
        self.settings = index.similarity.settings

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        settings = self.settings
        similarities, apart = self.index(Voices.of(probes))
        cohorts = cohort_means(similarities, settings.cohort)
        bar = bars(cohorts, probes.group_seconds, similarities.shape[1], settings)
        full_band = ~apart & (self.index.speakers.cuts[:, 1] <= settings.same_band_octaves)
        self.second_opinion.settle(similarities, full_band, probes)
        return calibrated(similarities, bar, settings)
