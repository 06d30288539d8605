"""What a user typed, as overrides that Hydra reads as they were meant."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from torchvq.core import limits
from torchvq.core.errors import TorchVQError
from torchvq.core.targets import TARGET

# Hydra's grammar rejects or rewrites ordinary paths and text, so these settings' values are quoted for it.
WRITTEN_PATHS = ("run", "against", "cache.folder")
READ_PATHS = ("data.root", "trials", "degrade.folder")  # A sweep may list several.
TEXTS = ("data.pattern", *(f"data.{role}_column" for role in ("path", "speaker", "split", "start", "end")))


@dataclass(frozen=True)
class Setting:
    """One KEY=VALUE of a command line."""

    key: str
    line: str  # For Hydra.
    choices: list[str]  # An override for each value that it lists.
    swept: bool


def quoted(path: str) -> str:
    """A value that Hydra and OmegaConf both take literally."""
    without_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", path)
    return QuotedString(without_interpolation, Quote.single).with_quotes()


def read_settings(typed: Sequence[str], multirun: bool) -> list[Setting]:
    """Of two values for one key, the last stands."""
    own_sweeper = any(override.startswith("hydra/sweeper=") for override in typed)
    by_key = {setting.key: setting for setting in (_read(override, multirun, own_sweeper) for override in typed)}
    settings = list(by_key.values())
    if math.prod(len(setting.choices) for setting in settings) > limits.SWEEP_JOBS:
        swept = " and ".join(setting.key for setting in settings if setting.swept)
        raise TorchVQError(f"the sweep over {swept} has over {limits.SWEEP_JOBS:,} runs: list fewer values")
    return settings


def combinations(settings: Sequence[Setting]) -> Iterator[list[str]]:
    return map(list, itertools.product(*(setting.choices for setting in settings)))


def values_of(overrides: Sequence[str]) -> dict[str, str]:
    """One job's overrides by key, as a user would type their values."""
    values = {}
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        is_text = isinstance(override.value(), str)
        values[override.key_or_group] = str(override.value()) if is_text else override.get_value_element_as_str()
    return values


def _read(typed: str, multirun: bool, own_sweeper: bool) -> Setting:
    target, equals, value = typed.partition("=")
    if not equals or target.startswith("~"):
        raise TorchVQError(f"{typed} is not a setting: write KEY=VALUE, and quote a path that has spaces")
    key = target.lstrip("+")
    line = typed
    if key.endswith(f".{TARGET}"):  # The class becomes an option of its config group.
        key = target = key.removesuffix(f".{TARGET}")
        line = f"{key}={value}"
        if "." not in value:
            raise TorchVQError(f"{typed} does not name a class: write MODULE.CLASS, as in mine.MySettings")
    if key in WRITTEN_PATHS + READ_PATHS + TEXTS:
        target = key
        line = f"{key}={','.join(quoted(path) if path else 'null' for path in _paths(key, value, multirun))}"
    try:
        override = OverridesParser.create().parse_overrides([line])[0]
        values = _values(override, own_sweeper)
    except (HydraException, ValueError):
        values = []
    if not values:
        raise TorchVQError(f"{typed} cannot be parsed: use a plain number or name, or list the values to sweep")
    swept = override.is_sweep_override()
    if swept and not multirun:
        raise TorchVQError(f"{typed} lists several values: add --multirun to run them all")
    return Setting(key, line, [f"{target}={value}" for value in values], swept)


def _values(override: Override, own_sweeper: bool) -> list[str]:
    """A sweeper plugin chooses its own values, so one stands for all of them."""
    if not override.is_sweep_override():
        return [override.get_value_string()]
    if own_sweeper and override.is_interval_sweep():
        return [str(override.value().start)]  # type: ignore[union-attr]
    return list(itertools.islice(override.sweep_string_iterator(), 1 if own_sweeper else limits.SWEEP_JOBS + 1))


def _paths(key: str, value: str, multirun: bool) -> list[str]:
    if key in WRITTEN_PATHS and re.search("[\ud800-\udfff]", value):  # TensorBoard and safetensors cannot write there.
        raise TorchVQError(f"{key}={value} is not valid UTF-8: choose another name")
    if len(value) > 1 and value[0] == value[-1] in "'\"":  # Quoted for Hydra, out of habit.
        return [value[1:-1]]
    several = multirun and key in READ_PATHS and not os.path.exists(os.path.expanduser(value))
    return value.split(",") if several else [value]
