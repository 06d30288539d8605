"""What a user may ask of a new gallery."""

import logging
from dataclasses import dataclass, replace

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_count
from torchvq.models import TRAINERS
from torchvq.models.encoder import weights
from torchvq.systems.neural.recipe import NeuralRecipe
from torchvq.systems.neural.settings import EncoderSettings
from torchvq.systems.recipe import BEST, Recipe, recipe_named

BEST_RECIPES = ("classic", "neural")


@dataclass(frozen=True)
class Choices:
    """None leaves a choice to the gallery, or for a new one to the best recipe."""

    recipe: str | None = None
    model: str | None = None
    codebook: int | None = None

    @property
    def _customised(self) -> bool:
        return self.model is not None or self.codebook is not None

    def for_new(self) -> Recipe:
        return self._applied_to(recipe_named(self.recipe or BEST, self._customised))

    def check(self, existing: Recipe | None) -> None:
        """Refuses a wrong value, or one that an existing gallery was not made with."""
        named = self.recipe if self.recipe and self.recipe != BEST else "classic"
        self._applied_to(recipe_named(named))
        if existing is None:
            return
        accepted = BEST_RECIPES if self.recipe == BEST else [self.recipe or existing.name]
        if existing.name not in accepted or self._applied_to(existing).model != existing.model:
            made = "recipe={recipe}, model={model} and codebook={codebook}".format(**existing.summary())
            raise TorchVQError(f"the gallery was made with {made}: leave those settings out, or start a new one")

    def note_missing_encoder(self) -> None:
        """For a new gallery that would have been neural."""
        if self.recipe in (None, BEST) and not self._customised and not weights.is_installed():
            message = (
                "This gallery is classic. For one that makes fewer mistakes, run `torchvq download` and start anew."
            )
            logging.getLogger(__name__).warning(message)

    def _applied_to(self, recipe: Recipe) -> Recipe:
        model = recipe.model if self.model in (None, recipe.model.name) else TRAINERS.choose(self.model or "")()
        if self.codebook is not None:
            require_count("codebook", self.codebook, limits.CODEBOOK_SIZE)
            model = replace(model, size=int(self.codebook))
        return replace(recipe, model=model)


def require_encoder(recipe: Recipe) -> None:
    """A gallery that cannot be used here is not changed here. A user's own encoder needs no download."""
    if isinstance(recipe, NeuralRecipe) and type(recipe.encoder) is EncoderSettings:
        weights.require_installed()
