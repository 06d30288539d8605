"""A recipe is everything that decides how recordings become models."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from torchvq.errors import require_choice, require_range
from torchvq.features.frontend import FeatureSettings
from torchvq.models import TRAINERS, Trainer
from torchvq.models.codebooks import LBG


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
RECIPES = {"paper": Recipe(FeatureSettings(), LBG(), kept_seconds=1200)}
