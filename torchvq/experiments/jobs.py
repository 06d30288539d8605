"""A command line's jobs: composed by Hydra, all checked first, and swept by its multirun.

`@hydra.main` is not used, as it reads the arguments itself and reports an error in many lines.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException, ValidationError

from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import TorchVQError, require_choice
from torchvq.experiments.overrides import combinations, quoted, read_settings, values_of
from torchvq.experiments.runs import finish_sweep, job_folder, new_folder
from torchvq.experiments.schema import OWN_PARTS, Config, as_node, store_groups, store_own

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # A wheel, or a checkout.
SYSTEM_KEYS = ("feature", "model", "codebook")  # Typing one of these customises a recipe.
PLUGIN_GROUPS = frozenset({"hydra/launcher", "hydra/sweeper"})
# What to ask for, by the words of OmegaConf's refusal.
TYPE_NAMES = {
    "to Integer": "a whole number",
    "to Float": "a number",
    "valid bool": "true or false",
}


@dataclass(frozen=True)
class Job:
    config: Config
    swept: dict[str, str]  # The overrides that tell this job from the rest of its sweep.
    number: int = 0


Objective = float | None  # What a sweeper plugin optimises.


class Jobs:
    """What a command line asks of `conf/<name>.yaml`, which gets its typed settings from `defaults`."""

    def __init__(self, name: str, defaults: Any, overrides: Sequence[str], multirun: bool) -> None:
        self._name = name
        self._defaults = defaults
        self._settings = read_settings(overrides, multirun)
        self._group = ProcessGroup.from_environment()
        keys = self.typed_keys = [setting.key for setting in self._settings]
        self._customised = any(key.partition(".")[0] in SYSTEM_KEYS for key in keys)
        self._swept_keys = [setting.key for setting in self._settings if setting.swept]
        has_plugin = not PLUGIN_GROUPS.isdisjoint(keys)
        if has_plugin and not multirun:
            raise TorchVQError("hydra/launcher and hydra/sweeper are for sweeps: add --multirun")
        if has_plugin and self._group.count > 1:
            raise TorchVQError("hydra/launcher and hydra/sweeper cannot run under torchrun: use one or the other")
        self.is_sweep = bool(self._swept_keys) or has_plugin
        with self._hydra():
            self.configs = [_compose(name, own) for own in combinations(self._settings)]

    def print_configs(self) -> None:
        print(yaml.safe_dump_all(self.configs, sort_keys=False, allow_unicode=True), end="")

    def run(self, work: Callable[[Job], Objective], folder: Path) -> None:
        """`work` may be pickled. Hydra and its plugins keep their own files in `folder`."""
        if not self.is_sweep:
            work(Job(self.configs[0], {}))
            return
        overrides = [f"hydra.sweep.dir={quoted(str(folder))}", *(setting.line for setting in self._settings)]
        try:
            with self._hydra():
                task = partial(_run_in_sweep, work, self._swept_keys)
                _running_hydra().multirun(self._name, task, overrides, with_log_configuration=False)
        except _Failed as failed:
            raise failed.args[0] from None

    def run_in_folders(self, work: Callable[[Job, Path], Objective]) -> None:
        """Each job gets a new folder: the one that `run` names, or in a sweep one inside that.

        Only rank 0 has anything to keep, so the other ranks get temporary ones.
        """
        with new_folder(self.configs[0]["run"]) if self._group.rank == 0 else scratch_folder() as folder:
            if not self.is_sweep:
                self.run(lambda job: work(job, folder), folder)
                return
            self.run(partial(_run_in_subfolder, work, folder), folder)
            finish_sweep(folder)

    @contextmanager
    def _hydra(self) -> Iterator[None]:
        ConfigStore.instance().store("settings", as_node(self._defaults))
        store_groups(self._customised)
        for setting in self._settings:
            if setting.key in OWN_PARTS:
                store_own(setting.key, [choice.partition("=")[2] for choice in setting.choices])
        try:
            with initialize_config_dir(str(CONF), version_base="1.3"):
                yield
        except (HydraException, OmegaConfBaseException) as error:
            raise TorchVQError(_explain(error)) from None


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    with TemporaryDirectory(prefix=".torchvq-", dir=parent) as folder:
        yield Path(folder)


class _Failed(BaseException):
    """Carries a job's error past Hydra, which would hold an `Exception` back until every other job had run."""


def _run_in_sweep(work: Callable[[Job], Objective], swept_keys: Sequence[str], config: DictConfig) -> Objective:
    hydra = HydraConfig.get()
    overrides = cast(list[str], OmegaConf.to_container(hydra.overrides.task))
    searched = [key.lstrip("+") for key in hydra.sweeper.get("params") or ()]
    swept = {key: value for key, value in values_of(overrides).items() if key in (*swept_keys, *searched)}
    try:
        return work(Job(_plain(config), swept, hydra.job.num))
    except Exception as error:
        raise _Failed(error) from error


def _run_in_subfolder(work: Callable[[Job, Path], Objective], sweep: Path, job: Job) -> Objective:
    with new_folder(job_folder(sweep, job.number, job.swept)) as folder:
        return work(job, folder)


def _compose(name: str, overrides: list[str]) -> Config:
    loader = _running_hydra().config_loader
    for override in overrides:
        key, _, option = override.partition("=")
        if key.isidentifier() and (options := loader.get_group_options(key)):
            require_choice(key, option, options)
    return _plain(compose(name, overrides))


def _running_hydra() -> Hydra:
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None
    return hydra


def _plain(config: DictConfig) -> Config:
    return cast(Config, OmegaConf.to_container(config, resolve=True))


def _explain(error: Exception) -> str:
    """Hydra's or OmegaConf's error, in one line that names the setting."""
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} is unknown: use one of {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.*?)'", first_line):
        if unknown[1].partition(".")[0] == "encoder" and "defaults list" in str(error):
            return "encoder is a setting of training under recipe=neural: add that, or leave it out"
        return f"{unknown[1]} is not a setting here: --cfg job lists them"
    if isinstance(error.__cause__, ValidationError):
        cause = str(error.__cause__).splitlines()[0]
        wanted = next((name for word, name in TYPE_NAMES.items() if word in cause), "a plain number or name")
        return f"{first_line.removeprefix('Error merging override ')} is not valid: use {wanted}"
    return f"{first_line.rstrip('.')}; --cfg job lists the settings"
