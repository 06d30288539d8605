from dataclasses import dataclass, field
from typing import Any

from torchvq.features.vad import VadSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.systems.base import System
from torchvq.systems.neural.settings import EncoderSettings, ScoringSettings
from torchvq.systems.recipe import RECIPES, Recipe


@dataclass(frozen=True)
class NeuralRecipe(Recipe):
    """`feature`, `model` and `kept_seconds` are those of the second opinion."""

    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    vad: VadSettings = field(default_factory=lambda: VadSettings(margin_seconds=0.25))
    scoring: ScoringSettings = field(default_factory=ScoringSettings)

    def build(self, compute: Compute) -> System:
        from torchvq.systems.neural.system import NeuralSystem

        return NeuralSystem(self, compute)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"feature": self.encoder.name}


RECIPES.add("neural", NeuralRecipe("neural", WidebandSettings(), Voiceprint(), kept_seconds=24))
