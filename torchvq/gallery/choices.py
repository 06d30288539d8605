"""What a user may ask of a new gallery."""

from dataclasses import dataclass, replace

from torchvq.core import limits
from torchvq.core.errors import TorchVQError, require_count
from torchvq.models import TRAINERS
from torchvq.systems.recipe import BEST, Recipe, recipe_named


@dataclass(frozen=True)
class Choices:
    """None leaves a choice to the gallery, or for a new one to the best recipe."""

    recipe: str | None = None
    model: str | None = None
    codebook: int | None = None

    def for_new(self) -> Recipe:
        customised = self.model is not None or self.codebook is not None
        return self._applied_to(recipe_named(self.recipe or BEST, customised))

    def check(self, existing: Recipe | None) -> None:
        """Refuses a wrong value, or one that an existing gallery was not made with."""
        named = self.recipe and recipe_named(self.recipe, customised=True)
        asked = self._applied_to(existing or named or recipe_named(BEST, customised=True))
        if existing is None:
            return
        other_recipe = named and named.name != existing.name and named.feature != existing.feature
        if other_recipe or asked.model != existing.model:
            made = f"{existing.feature.name} and {existing.model.name} of size {existing.model.size}"
            raise TorchVQError(
                f"the gallery was made with {made}: leave out recipe, model and codebook, or start a new one"
            )

    def _applied_to(self, recipe: Recipe) -> Recipe:
        model = recipe.model if self.model in (None, recipe.model.name) else TRAINERS.choose(self.model or "")()
        if self.codebook is not None:
            require_count("codebook", self.codebook, limits.CODEBOOK_SIZE)
            model = replace(model, size=int(self.codebook))
        return replace(recipe, model=model)
