"""`recipe=classic`: supervectors and codebooks, in several bands."""

from dataclasses import dataclass, replace
from typing import Self

from torchvq.features.cepstral import SIGNS, CepstralSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.systems.paper import FrameRecipe
from torchvq.systems.recipe import RECIPES

PAPER_FEATURES = CepstralSettings(width=20, sample_rate=16_000, frame_ms=32, hop_ms=10, filters=40, silence=0.003)


@dataclass(frozen=True)
class ClassicRecipe(FrameRecipe):
    def with_feature(self, name: str) -> Self:
        """The papers' features get this recipe's finer frames."""
        if name in SIGNS:
            return replace(self, feature=replace(PAPER_FEATURES, name=name))
        return super().with_feature(name)


RECIPES.add("classic", ClassicRecipe("classic", WidebandSettings(), Voiceprint(), kept_seconds=120))
