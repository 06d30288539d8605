"""The settings of an evaluation, and which of them are its conditions."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from torchvq.core.errors import TorchVQError, require_range
from torchvq.corpora import DataSettings
from torchvq.evaluation.degradation import DegradeSettings
from torchvq.experiments.evaluations import Conditions
from torchvq.experiments.overrides import READ_PATHS
from torchvq.experiments.settings import CommonSettings
from torchvq.systems.calibration import LEAST_FALSE_ACCEPT

DATA_OF_A_LIST = ("name", "root", "channel", "track")


@dataclass(frozen=True)
class DataChoices(DataSettings):
    """What a command says of the data. What it leaves at None is the run's own."""

    name: str | None = None  # type: ignore[assignment]
    join: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        """They are checked once they are complete."""

    @property
    def typed(self) -> dict[str, Any]:
        defaults = asdict(DataChoices())
        return {key: value for key, value in asdict(self).items() if value != defaults[key]}


@dataclass(frozen=True)
class EvaluateSettings(CommonSettings):
    data: DataChoices = DataChoices()
    trials: str | None = None  # A list of pairs of recordings under data.root, scored in place of identification.
    degrade: DegradeSettings = DegradeSettings()  # noqa: RUF009
    strangers: int = 0  # Speakers to hold out of the gallery as impostors, for the open-set rates.
    false_accept: float | None = None  # By default the gallery's own.
    save_scores: bool = False  # Write the whole matrix of probes and speakers.
    against: str | None = None  # Another run or sweep, to test in the same way and compare with.
    module: Any = None  # The user's own module that a run was made with, or a list of them.

    def __post_init__(self) -> None:
        if self.false_accept is not None:
            require_range("false_accept", self.false_accept, LEAST_FALSE_ACCEPT, 1)
        if self.trials is None:
            return
        unread = [f"data.{key}" for key in self.data.typed if key not in DATA_OF_A_LIST]
        unread += [key for key in ("strangers", "false_accept") if getattr(self, key)]
        if unread:
            raise TorchVQError(f"{unread[0]} does not apply to a list of trials: leave one of them out")

    @property
    def modules(self) -> list[str]:
        named = self.module if isinstance(self.module, tuple) else [self.module]
        return [str(name) for name in named if name is not None]

    @property
    def conditions(self) -> Conditions:
        """Those that are set, with whole paths."""
        data = {f"data.{key}".removesuffix(".name"): value for key, value in self.data.typed.items()}
        open_set = {"strangers": self.strangers or None, "false_accept": self.false_accept}
        settings = {"trials": self.trials} | data | self.degrade.in_use | open_set
        if not self.degrade.seed:
            settings.pop("degrade.seed", None)
        return {key: _as_typed(key, value) for key, value in settings.items() if value is not None}


def _as_typed(key: str, value: object) -> str:
    if key in READ_PATHS:
        return os.path.abspath(os.path.expanduser(str(value)))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
