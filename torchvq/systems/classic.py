"""`recipe=classic`: supervectors and codebooks, in several bands."""

from dataclasses import dataclass, field, replace
from typing import Self

from torchvq.features.cepstral import SIGNS, CepstralSettings
from torchvq.features.vad import VadSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.models.supervector.contrast import ContrastSettings
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.systems.bands import BandedSystem
from torchvq.systems.base import System
from torchvq.systems.conditions import NAMES, ConditionSettings
from torchvq.systems.frames import FrameSystem
from torchvq.systems.recipe import RECIPES, Recipe

PAPER_FEATURES = CepstralSettings(width=20, sample_rate=16_000, frame_ms=32, hop_ms=10, filters=40, silence=0.003)
# Breaths and weak sounds next to speech tell voices apart.
VAD = VadSettings(margin_seconds=0.2)


@dataclass(frozen=True)
class ClassicRecipe(Recipe):
    vad: VadSettings = VAD
    conditions: ConditionSettings = field(default_factory=ConditionSettings)
    contrast: ContrastSettings = field(default_factory=ContrastSettings)

    def build(self, compute: Compute) -> System:
        if isinstance(self.feature, WidebandSettings):
            return BandedSystem(self, compute, self.vad, self.conditions, self.contrast)
        return FrameSystem(self, compute, self.vad)

    def ubm_misfit(self) -> str | None:
        trained = ConditionSettings()
        changed = (name for index, name in enumerate(NAMES) if self.conditions[index] != trained[index])
        return super().ubm_misfit() or next((f"this conditions.{name}" for name in changed), None)

    def with_feature(self, name: str) -> Self:
        """The papers' features get this recipe's finer frames."""
        if name in SIGNS:
            return replace(self, feature=replace(PAPER_FEATURES, name=name))
        return super().with_feature(name)


RECIPES.add("classic", ClassicRecipe("classic", WidebandSettings(), Voiceprint(), kept_seconds=120))
