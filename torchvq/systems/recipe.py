"""A recipe is every setting that decides how recordings become scores. A gallery or run stores its own."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from torchvq.core.errors import TorchVQError, require_choice, require_range
from torchvq.core.registry import Registry
from torchvq.core.targets import TARGET, as_values, with_values
from torchvq.features.base import FEATURES, FeatureSettings
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.models import TRAINERS, Trainer
from torchvq.models.encoder.weights import is_installed
from torchvq.systems import ubm
from torchvq.systems.calibration import CalibrationSettings

if TYPE_CHECKING:
    from torchvq.systems.base import System

BEST = "best"
LEAST_KEPT_SECONDS = 5
MOST_KEPT_SECONDS = 1_000_000


@dataclass(frozen=True)
class Recipe(ABC):
    name: str
    feature: FeatureSettings
    model: Trainer
    kept_seconds: float  # Speech kept for each speaker, and so the most that a model is trained on.
    ubm: str = "auto"  # The shipped UBM that a voiceprint starts from, or "none" to train one from scratch.
    calibration: CalibrationSettings = field(default_factory=CalibrationSettings)

    def __post_init__(self) -> None:
        require_range("kept_seconds", self.kept_seconds, LEAST_KEPT_SECONDS, MOST_KEPT_SECONDS)
        require_choice("ubm", self.ubm, ("auto", ubm.SHIPPED, "none"))

    @abstractmethod
    def build(self, compute: Compute) -> System: ...

    @property
    def kept_frames(self) -> int:
        return round(self.kept_seconds * self.feature.frames_per_second)

    def with_feature(self, name: str) -> Self:
        """With another feature, at this recipe's settings for it."""
        return self if name == self.feature.name else replace(self, feature=FEATURES.choose(name))

    def resolved(self) -> Self:
        """With `ubm` settled, as it is stored."""
        if self.ubm == "none" or not ubm.is_used_by(self.model):
            return replace(self, ubm="none")
        misfit = self.ubm_misfit()
        if misfit and self.ubm != "auto":
            raise TorchVQError(f"ubm={self.ubm} was not trained for {misfit}: leave that out, or use ubm=none")
        if misfit and isinstance(self.feature, WidebandSettings):
            message = "the shipped UBM does not fit %s, so one is trained from scratch; compare such runs at ubm=none"
            logging.getLogger(__name__).warning(message, misfit)
        return replace(self, ubm="none" if misfit else ubm.SHIPPED)

    def ubm_misfit(self) -> str | None:
        """A setting that the shipped UBMs were not trained with, if there is one."""
        return ubm.misfit(self.feature)

    def summary(self) -> dict[str, Any]:
        """How reports describe it."""
        return {
            "recipe": self.name,
            "feature": self.feature.name,
            "width": self.feature.width,
            "model": self.model.name,
            "codebook": self.model.size,
        }

    def to_dict(self) -> dict[str, Any]:
        values = as_values(self)
        return values | {"model": {"name": self.model.name} | values["model"]}

    @staticmethod
    def from_dict(values: dict[str, Any]) -> Recipe:
        model = dict(values["model"])
        kind = model.pop("name")
        defaults = RECIPES.choose(values["name"])
        if TARGET not in values["feature"]:
            defaults = defaults.with_feature(values["feature"]["name"])
        if TARGET not in model:
            defaults = replace(defaults, model=TRAINERS.choose(kind)())
        return with_values(defaults, values | {"model": model})


RECIPES = Registry[Recipe]("recipe", "torchvq.systems")


def recipe_named(name: str, customised: bool = False) -> Recipe:
    """`customised` says that a feature, model or codebook is asked for too."""
    if name == BEST:
        return RECIPES["neural" if is_installed() and not customised else "classic"]
    if name not in RECIPES:
        require_choice("recipe", name, [BEST, *RECIPES])
    return RECIPES[name]
