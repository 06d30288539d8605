"""Things that are chosen by name, such as features and recipes."""

import pkgutil
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TypeVar

from torchvq.core.errors import require_choice

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Any module of `package` may `add` an entry, so a new one needs no edit elsewhere.

    A name is only ever looked up. It never says what to import.
    """

    def __init__(self, setting: str, package: str) -> None:
        self.setting = setting
        self._package = package
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        self._entries[name] = entry

    def choose(self, name: str) -> Entry:
        """The entry that a user named."""
        require_choice(self.setting, name, self)
        return self[name]

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            self._import_package()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._import_package()
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        self._import_package()
        return len(self._entries)

    def _import_package(self) -> None:
        for module in pkgutil.iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
