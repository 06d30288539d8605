"""Errors that users can mend. Each message is one line: what is wrong, where, and the remedy."""

from collections.abc import Collection
from numbers import Integral


class TorchVQError(ValueError):
    """Bad input or a bad setting."""


class UnusableAudio(TorchVQError):
    """A recording that cannot be read or holds no speech."""

    def __init__(self, source: str, cause: str) -> None:
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class DigitalSilence(UnusableAudio):
    """A recording that was read whole, and holds no sound at all."""


def require_range(setting: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise TorchVQError(f"{setting}={value} is out of range: use a value from {low:,} to {high:,}")


def require_count(setting: str, value: int, most: int) -> None:
    if not isinstance(value, Integral):
        raise TorchVQError(f"{setting}={value!r} is not a whole number: use one from 1 to {most:,}")
    require_range(setting, value, 1, most)


def require_choice(setting: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise TorchVQError(f"{setting}={value} is unknown: use one of {', '.join(choices)}")
