"""Settings classes from a user's own module, which Hydra's `_target_` names as `module.Class`.

Only a name that the user typed is imported. One from a file is looked up among the modules that are loaded.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from importlib import import_module
from typing import Any, TypeVar, get_type_hints

from torchvq.core.errors import TorchVQError

Settings = TypeVar("Settings")

TARGET = "_target_"


class ModuleNotNamed(TorchVQError):
    """A file needs a module of the user's, which they have not named."""


def import_named(module: str) -> None:
    """A module that the user typed: an installed one, or one under the current folder."""
    if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        raise TorchVQError(f"{module} is not a module's name: write it as in Python, such as examples.mine")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise TorchVQError(f"{module} needs the module {error.name}: install it") from None
        raise TorchVQError(f"there is no module {module}: run from its folder, or add that to PYTHONPATH") from None


def loaded_settings(target: str, base: type[Settings]) -> Settings:
    """The defaults of the class `target`, which must be a subclass of `base`. This imports nothing."""
    module, _, name = target.rpartition(".")
    if module not in sys.modules:
        remedy = f"if you trust that module, add --module {module} (module={module} to evaluate), or import it"
        raise ModuleNotNamed(f"it was made with {target}, which is never imported unasked: {remedy}")
    kind = vars(sys.modules[module]).get(name)
    if not isinstance(kind, type) or not issubclass(kind, base):
        raise ModuleNotNamed(f"{module} has no subclass of {base.__name__} called {name}: name one in {TARGET}")
    if "__dataclass_fields__" not in vars(kind) and vars(kind).get("__annotations__"):
        raise TorchVQError(f"{target} has settings of its own: put @dataclass(frozen=True) above it")
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise TorchVQError(f"{target} lacks the method {missing[0]}: add it")
    for field in fields(kind):  # type: ignore[arg-type]
        if field.default is MISSING and field.default_factory is MISSING:
            raise TorchVQError(f"{target} has no default for its field {field.name}: give it one")
    settings = kind()
    if missing := [name for name in get_type_hints(base) if not hasattr(settings, name)]:
        raise TorchVQError(f"{target} lacks the attribute {missing[0]}: add it")
    return settings


def target_of(settings: object) -> dict[str, str]:
    """The `_target_` entry that names its class, or nothing for one of ours."""
    kind = type(settings)
    is_ours = kind.__module__.partition(".")[0] == "torchvq"
    return {} if is_ours else {TARGET: f"{kind.__module__}.{kind.__qualname__}"}


def declared_type(settings: object, field: str) -> type:
    return get_type_hints(type(settings))[field]


def as_values(settings: Any) -> dict[str, Any]:
    """`dataclasses.asdict`, with a `_target_` in each part that is the user's own."""
    parts = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {name: target_of(part) | as_values(part) if is_dataclass(part) else part for name, part in parts.items()}


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """The reverse of `as_values`. What `values` lacks stays as in `settings`."""
    changes = {}
    for name, value in values.items():
        part = getattr(settings, name, None)
        if is_dataclass(part):
            defaults: Any = loaded_settings(value[TARGET], declared_type(settings, name)) if TARGET in value else part
            changes[name] = with_values(defaults, value)
        elif name != TARGET:
            changes[name] = tuple(value) if isinstance(part, tuple) else value
    return replace(settings, **changes)  # type: ignore[type-var]
