"""Settings dataclasses as Hydra's structured configs, and back. The registries fill the config groups."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from torchvq.core import targets
from torchvq.core.errors import TorchVQError, require_choice
from torchvq.core.targets import TARGET
from torchvq.features.base import FEATURES, FeatureSettings
from torchvq.models import TRAINERS, Trainer
from torchvq.systems.neural.settings import EncoderSettings
from torchvq.systems.recipe import BEST, RECIPES, Recipe, recipe_named

Config = dict[str, Any]
Settings = TypeVar("Settings")

RECIPE_GROUPS = ("name", "feature", "model")  # A recipe's other fields are settings of their own, as kept_seconds is.
SET_AT_THE_TOP = ("size", "seed")  # A model's, as codebook and seed.
# The groups in which `_target_` may name a user's class, and what that must be a subclass of.
OWN_PARTS: dict[str, Any] = {"feature": FeatureSettings, "model": Trainer, "encoder": EncoderSettings}


def as_node(settings: Any, without: Collection[str] = ()) -> Config:
    """A dataclass's fields with their types and values, open to overrides even if it is frozen."""
    typed = OmegaConf.structured(settings)
    node: Config = {}
    for name in _field_names(settings, without):
        value = getattr(settings, name)
        node[name] = as_node(value) if is_dataclass(value) else typed._get_node(name)
    return node


def filled(defaults: Settings, values: Any, key: str) -> Settings:
    """`defaults` with the values that a config holds under `key`."""
    if not isinstance(values, Mapping):
        raise TorchVQError(f"{key}={values} is not valid: set one of its parts, as {key}.KEY=VALUE")
    if TARGET in values:
        defaults = _own_defaults(key, values[TARGET])
    changes: Config = {}
    for name, value in values.items():
        if name == TARGET:
            continue
        inner_key = f"{key}.{name}".lstrip(".")
        if name not in _field_names(defaults):
            raise TorchVQError(f"{inner_key} is not a setting here: --cfg job lists them")
        default = getattr(defaults, name)
        if is_dataclass(default):
            changes[name] = filled(default, value, inner_key)
        else:
            changes[name] = tuple(value) if isinstance(value, list) else value
    return replace(defaults, **changes)  # type: ignore[type-var]


def settings_of(defaults: Settings, config: Config) -> Settings:
    """From the top of a config, where several dataclasses have their fields side by side."""
    return filled(defaults, {name: config[name] for name in _field_names(defaults)}, "")


def _field_names(settings: Any, without: Collection[str] = ()) -> list[str]:
    return [field.name for field in fields(settings) if field.name not in without]


def store_groups(customised: bool) -> None:
    """The groups recipe, feature, model and encoder. `customised` settles what `recipe=best` stands for."""
    store = ConfigStore.instance()
    for name in FEATURES:
        store.store(name, {"name": name}, group="feature")
    for name, trainer in TRAINERS.items():
        store.store(name, _model_node(trainer()), group="model")
    store.store(EncoderSettings.name, as_node(EncoderSettings()), group="encoder")
    for recipe in RECIPES.values():
        _store_variants(recipe)
    for name in (BEST, *RECIPES):
        store.store(name, _recipe_node(recipe_named(name, customised)), group="recipe", package="_global_")


def store_own(group: str, options: Sequence[str]) -> None:
    """Those of the options that a user typed which are classes, as `module.Class`."""
    for target in options:
        if "." in target:
            settings = _own_defaults(group, target)
            node = _model_node(settings) if group == "model" else as_node(settings)
            ConfigStore.instance().store(target, {TARGET: target} | node, group=group)


def _own_defaults(group: str, target: str) -> Any:
    """A config comes from the command line, never from a run, so its module is one that the user named."""
    require_choice(f"the part with a {TARGET}", group, OWN_PARTS)
    targets.import_named(target.rpartition(".")[0])
    return targets.loaded_settings(target, OWN_PARTS[group])


def _model_node(trainer: Trainer) -> Config:
    return {"name": trainer.name} | as_node(trainer, without=SET_AT_THE_TOP)


def _store_variants(recipe: Recipe) -> None:
    """What a recipe makes of each feature, and of its own model."""
    store = ConfigStore.instance()
    for name in FEATURES:
        node = as_node(recipe.with_feature(name).feature)
        store.store(f"{recipe.name}-{name}", node, group="recipe_feature", package="feature")
    node = _model_node(recipe.model)
    store.store(f"{recipe.name}-{recipe.model.name}", node, group="recipe_model", package="model")


def _recipe_node(recipe: Recipe) -> Config:
    defaults = [
        "_self_",
        {"/feature": recipe.feature.name},
        {"/model": recipe.model.name},
        {"optional /recipe_feature": recipe.name + "-${feature}"},
        {"optional /recipe_model": recipe.name + "-${model}"},
    ]
    if encoder := getattr(recipe, "encoder", None):
        defaults.append({"/encoder": encoder.name})
    return {"defaults": defaults, "recipe": recipe.name} | as_node(recipe, without=(*RECIPE_GROUPS, "encoder"))


def recipe_of(config: Config) -> Recipe:
    recipe = RECIPES.choose(config["recipe"])
    if TARGET not in config["feature"]:
        recipe = recipe.with_feature(str(config["feature"]["name"]))
    feature = filled(recipe.feature, config["feature"], "feature")
    own_settings = {name: config[name] for name in _field_names(recipe, RECIPE_GROUPS)}
    recipe = replace(recipe, feature=feature, model=trainer_of(config, "model", recipe))
    return filled(recipe, own_settings, "")


def trainer_of(config: Config, key: str, recipe: Recipe) -> Trainer:
    """The model under `key`, with the config's codebook and seed."""
    values = config[key] | {"seed": config["seed"]}
    if config.get("codebook") is not None:
        values["size"] = config["codebook"]
    name = str(values.pop("name"))
    if TARGET in values:
        return filled(recipe.model, values, key)
    require_choice(key, name, TRAINERS)
    defaults = recipe.model if name == recipe.model.name else TRAINERS[name]()
    return filled(defaults, values, key)
