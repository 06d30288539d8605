"""Embeddings against enrolled speakers."""

import math

from torch import Tensor

from torchvq.features.streams import Features
from torchvq.systems.base import Enrolled, Scorer
from torchvq.systems.neural.settings import ScoringSettings
from torchvq.systems.neural.statistics import unit_means

EMBEDDINGS = "embeddings"


class NeuralScorer(Scorer):
    def __init__(self, enrolled: Enrolled, settings: ScoringSettings) -> None:
        self.means = enrolled.stacked["means"]
        self.settings = settings

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        cosines = unit_means(probes.to("cpu")[EMBEDDINGS].joined) @ self.means.T
        usual = self.settings.impostor_cosine + self.settings.cosine_per_log_speakers * math.log(len(self.means))
        return (cosines - usual) / self.settings.cosine_deviation
