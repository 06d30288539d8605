"""Hydra's overrides, to checked settings.

Hydra's compose API is used in place of `@hydra.main`, so that an error is one line and paths need no quoting.
"""

import argparse
import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, make_dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchvq.core import limits
from torchvq.core.distributed import join_team
from torchvq.core.errors import TorchVQError, require_choice, require_range
from torchvq.corpora import DataSettings
from torchvq.features.cache import FeatureCache
from torchvq.features.frontend import FeatureSettings
from torchvq.kernels import Compute
from torchvq.models import TRAINERS
from torchvq.systems.recipe import Recipe

Config = dict[str, Any]
Settings = TypeVar("Settings")

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # A wheel, or a checkout.
# These bypass Hydra's grammar, which rejects or rewrites ordinary paths.
PATH_KEYS = ("run", "data.root", "cache.folder")


class Job(NamedTuple):
    config: Config
    swept: dict[str, str]  # The overrides that tell this job from the rest of its sweep.


def compose_jobs(name: str, arguments: Sequence[str], description: str) -> list[Job]:
    """The jobs that a command line asks of `conf/<name>.yaml`: one, or with `--multirun` every combination."""
    groups = [
        f"  {group.name}: {', '.join(_options(group.name))}" for group in sorted(CONF.iterdir()) if group.is_dir()
    ]
    epilog = "\n".join(["groups:", *groups, "", "settings:", (CONF / f"{name}.yaml").read_text()])
    parser = argparse.ArgumentParser(
        f"torchvq {name.replace('_', ' ')}",
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination, as of codebook=16,64")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print every setting and exit")
    options = parser.parse_intermixed_args(arguments)
    try:
        choices = dict(_choices(override, options.multirun) for override in options.overrides)
        if math.prod(map(len, choices.values())) > limits.SWEEP_JOBS:
            swept = " and ".join(key for key, values in choices.items() if len(values) > 1)
            raise TorchVQError(f"the sweep over {swept} has over {limits.SWEEP_JOBS:,} runs: list fewer values")
        with initialize_config_dir(str(CONF), version_base="1.3"):
            jobs = [_job(name, dict(zip(choices, values)), choices) for values in itertools.product(*choices.values())]
    except (HydraException, OmegaConfBaseException) as error:
        raise TorchVQError(_explain(error)) from None
    if options.cfg:
        print(yaml.safe_dump_all([job.config for job in jobs], sort_keys=False, allow_unicode=True), end="")
        parser.exit()
    return jobs


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def _choices(override: str, multirun: bool) -> tuple[str, list[str]]:
    key, equals, value = override.partition("=")
    if not equals or key.startswith("~"):
        raise TorchVQError(f"{override} is not a setting: write KEY=VALUE, and quote a path that has spaces")
    if (path_key := key.lstrip("+")) in PATH_KEYS:
        return path_key, _paths(path_key, value, multirun)
    try:
        parsed = OverridesParser.create().parse_overrides([override])[0]
        listed = parsed.sweep_string_iterator() if parsed.is_sweep_override() else [value]
        values = list(itertools.islice(listed, limits.SWEEP_JOBS + 1))
    except (HydraException, ValueError):
        values = []
    if not values:
        raise TorchVQError(f"{override} cannot be parsed: use a plain number or name, or list the values to sweep")
    if parsed.is_sweep_override() and not multirun:
        raise TorchVQError(f"{override} lists several values: add --multirun to run them all")
    for value in values if key.isidentifier() and (CONF / key).is_dir() else ():
        require_choice(key, value, _options(key))
    return key, list(dict.fromkeys(values))


def _paths(key: str, value: str, multirun: bool) -> list[str]:
    if key != "data.root" and re.search("[\ud800-\udfff]", value):  # TensorBoard and safetensors cannot write there.
        raise TorchVQError(f"{key}={value} is not valid UTF-8: choose another name")
    if len(value) > 1 and value[0] == value[-1] in "'\"":  # Quoted for Hydra, out of habit.
        return [value[1:-1]]
    several = multirun and key == "data.root" and not os.path.exists(os.path.expanduser(value))
    return value.split(",") if several else [value]


def _job(name: str, overrides: dict[str, str], choices: dict[str, list[str]]) -> Job:
    composed = compose(name, [f"{key}={value}" for key, value in overrides.items() if key not in PATH_KEYS])
    config = cast(Config, OmegaConf.to_container(composed, resolve=True))
    for key in overrides.keys() & PATH_KEYS:
        *parents, last = key.split(".")
        reduce(lambda node, parent: node.setdefault(parent, {}), parents, config)[last] = overrides[key] or None
    return Job(config, {key: value for key, value in overrides.items() if len(choices[key]) > 1})


def _explain(error: Exception) -> str:
    first = str(error).strip().splitlines()[0]
    if not isinstance(error, MissingConfigException) and (key := re.match(r"Could not override '(.*)'", first)):
        return f"{key[1]} is not a setting here: --help and --cfg job list them"
    return f"{first.rstrip('.')}; --help lists the settings"


def typed(kind: type[Settings], values: Any, prefix: str = "", renamed: dict[str, str] | None = None) -> Settings:
    """A settings dataclass from config values, each converted to its field's type or refused by its key."""
    if not isinstance(values, Mapping):
        raise TorchVQError(f"{prefix[:-1]}={values} is not valid: set one of its parts, as {prefix}KEY=VALUE")
    schema, made = OmegaConf.structured(kind), {}
    OmegaConf.set_readonly(schema, False)
    for key, value in values.items():
        try:
            if f"{prefix}{key}" not in PATH_KEYS:
                schema[key] = value
            made[key] = value if f"{prefix}{key}" in PATH_KEYS else schema[key]
        except OmegaConfBaseException:
            kinds = {
                entry.name: re.findall(r"int|float|bool|$", str(entry.type))[0] for entry in fields(cast(Any, kind))
            }
            wanted = {"int": "a whole number", "float": "a number", "bool": "true or false", "": "a name"}
            remedy = f"use {wanted[kinds[key]]}" if key in kinds else "there is no such setting"
            raise TorchVQError(f"{(renamed or {}).get(key, prefix + key)}={value} is not valid: {remedy}") from None
    return kind(**made)


@dataclass(frozen=True)
class _CacheSettings:
    folder: str | None
    gigabytes: float


def recipe_of(config: Config) -> Recipe:
    model = {**config["model"], "seed": config["seed"]}
    require_choice("model", name := str(model.pop("name")), TRAINERS)
    if config["codebook"] is not None:
        model["size"] = config["codebook"]
    trainer = typed(TRAINERS[name], model, "model.", {"size": "codebook", "seed": "seed"})
    seconds = number_of(config, "kept_seconds", float)
    return Recipe(typed(FeatureSettings, config["feature"], "feature."), trainer, seconds)


def data_of(config: Config) -> DataSettings:
    return typed(DataSettings, config["data"], "data.")


def compute_of(config: Config) -> Compute:
    return Compute.choose(config["device"], config["backend"])


def team_compute_of(config: Config) -> Compute:
    """Shared with the other processes that `torchrun` started, if it did."""
    alone = compute_of(config)
    team, device = join_team(alone.device)
    return Compute(device, alone.backend, team)


def number_of(config: Config, key: str, kind: type[float]) -> Any:
    """A setting that belongs to no group."""
    return getattr(typed(make_dataclass("Setting", [(key, kind)]), {key: config[key]}), key)


def cache_of(config: Config) -> FeatureCache | None:
    settings = typed(_CacheSettings, config["cache"], "cache.")
    require_range("cache.gigabytes", settings.gigabytes, 0, 1_000_000)
    folder = settings.folder or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torchvq")
    return FeatureCache(Path(os.path.expanduser(folder)), int(settings.gigabytes * 1e9)) if settings.gigabytes else None
