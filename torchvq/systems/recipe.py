"""A recipe is everything that decides how recordings become models."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_choice, require_count, require_range
from torchvq.features.frontend import WIDEBAND, FeatureSettings
from torchvq.models import TRAINERS, Trainer
from torchvq.models.supervector.voiceprints import Voiceprint
from torchvq.models.vq.codebooks import LBG


@dataclass(frozen=True)
class Recipe:
    feature: FeatureSettings
    model: Trainer
    kept_seconds: float  # Speech kept for each speaker, and so the most that a model is trained on.

    def __post_init__(self) -> None:
        require_range("kept_seconds", self.kept_seconds, 5, 1_000_000)

    @property
    def kept_frames(self) -> int:
        return round(self.kept_seconds * self.feature.frames_per_second)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"model": {"name": self.model.name} | asdict(self.model)}

    @staticmethod
    def from_dict(values: dict[str, Any]) -> Recipe:
        model = dict(values["model"])
        require_choice("model", name := model.pop("name"), TRAINERS)
        return Recipe(FeatureSettings(**values["feature"]), TRAINERS[name](**model), values["kept_seconds"])


# `conf/` spells out the same values for Hydra, and a test holds the two together.
RECIPES = {
    "best": Recipe(
        FeatureSettings(WIDEBAND, 30, 16_000, frame_ms=32, hop_ms=10, filters=48, silence=1e-6), Voiceprint(), 120
    ),
    "paper": Recipe(FeatureSettings(), LBG(), kept_seconds=1200),
}


@dataclass(frozen=True)
class Choices:
    """What a user asked of a gallery. None leaves it to the gallery, or for a new one to the best recipe."""

    recipe: str | None = None
    model: str | None = None
    codebook: int | None = None

    def resolve(self, existing: Recipe | None) -> Recipe:
        require_choice("recipe", self.recipe or "best", RECIPES)
        recipe = existing or RECIPES[self.recipe or "best"]
        require_choice("model", name := self.model or recipe.model.name, TRAINERS)
        trainer = recipe.model if name == recipe.model.name else TRAINERS[name]()
        if self.codebook is not None:
            require_count("codebook", self.codebook, limits.CODEBOOK_SIZE)
            trainer = replace(trainer, size=int(self.codebook))
        feature = RECIPES[self.recipe].feature if self.recipe else recipe.feature
        if existing and (feature, trainer) != (existing.feature, existing.model):
            made = f"{existing.feature.name} and {existing.model.name} of size {existing.model.size}"
            raise TorchVQError(
                f"the gallery was made with {made}: leave out recipe, model and codebook, or start a new one"
            )
        return replace(recipe, model=trainer)
