"""`recipe=paper`: the system of Afzal et al., with any of the papers' features and any kind of model."""

from dataclasses import dataclass

from torchvq.features.cepstral import CepstralSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.models.supervector.contrast import ContrastSettings
from torchvq.models.vq.codebooks import LBG
from torchvq.systems.bands import BandedSystem
from torchvq.systems.base import System
from torchvq.systems.conditions import ConditionSettings
from torchvq.systems.frames import FrameSystem
from torchvq.systems.recipe import RECIPES, Recipe


@dataclass(frozen=True)
class FrameRecipe(Recipe):
    def build(self, compute: Compute) -> System:
        if isinstance(self.feature, WidebandSettings):
            return BandedSystem(self, compute, None, ConditionSettings(), ContrastSettings())
        return FrameSystem(self, compute)


RECIPES.add("paper", FrameRecipe("paper", CepstralSettings(), LBG(), kept_seconds=1200))
