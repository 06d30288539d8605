"""Where a gallery is held: in memory, or in a file that other threads and processes may change.

Nobody holds a lock while they work. A reader or writer who finds the gallery changed starts again.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from torchvq.core.errors import TorchVQError
from torchvq.gallery import updates, version2
from torchvq.gallery.contents import Contents
from torchvq.gallery.database import Database, MemoryDatabase, damaged, in_turn
from torchvq.gallery.file import GalleryFile, Stamp
from torchvq.gallery.runs import run_gallery
from torchvq.gallery.snapshot import Outdated, Snapshot
from torchvq.gallery.tables import SETUP, Header, Tables
from torchvq.gallery.updates import Update
from torchvq.kernels import Compute
from torchvq.systems.base import System
from torchvq.systems.recipe import Recipe

__all__ = ["Store", "create", "read_all", "run_gallery", "write_new"]

Answer = TypeVar("Answer")


class Store:
    def __init__(self, path: str | os.PathLike | None, compute: Compute) -> None:
        self.file = None if path is None else GalleryFile(path)
        self.compute = compute
        self._memory: MemoryDatabase | None = None  # The gallery, if it has no file.
        self._converted: tuple[Stamp, MemoryDatabase] | None = None  # What a file of version 2 holds.
        self._snapshot: Snapshot | None = None

    def __str__(self) -> str:
        return self.file.name if self.file else "the gallery"

    def __getstate__(self) -> dict[str, object]:
        """For worker processes, which read the file themselves."""
        return vars(self) | {"_converted": None, "_snapshot": None}

    def latest(self) -> Snapshot | None:
        """The same object until the gallery changes, so what it has loaded is kept. None if there is none yet."""
        database = self._database()
        if database is None:
            return None
        with database.transaction() as connection:
            header = Tables(connection).header()
        known = self._snapshot
        if known is None or known.header != header or known.database is not database:
            same_recipe = known is not None and known.header.recipe == header.recipe
            known = Snapshot(database, header, known.system if known and same_recipe else self._system(header))
            self._snapshot = known
        return known

    def ask(self, question: Callable[[Snapshot], Answer]) -> Answer:
        """Its answer from one whole state of the gallery, which must exist."""
        while True:
            with suppress(Outdated):
                return question(self.existing(self.latest()))

    def change(self, plan: Callable[[Snapshot | None], Update | None]) -> None:
        """Write what `plan` makes of the latest state, if anything. It is asked again if another change lands first."""
        while True:
            with suppress(Outdated):
                snapshot = self.latest()
                if self.file:
                    self.file.require_writable()
                if snapshot and snapshot.is_small:
                    snapshot.all_speakers()  # Refuses damage before anything is written.
                if update := plan(snapshot):
                    self._commit(snapshot, update)
                return

    def existing(self, snapshot: Snapshot | None) -> Snapshot:
        if snapshot is None:
            absent = "does not exist; check the path, or" if self.file else "has no speakers;"
            raise TorchVQError(f"{self}: {absent} enroll some speakers first")
        return snapshot

    def _database(self) -> Database | None:
        if self.file is None:
            return self._memory
        while stamp := self.file.stamp():
            if self.file.is_database():
                self._converted = None
                return self.file.database
            converted = self._converted
            if converted and converted[0] == stamp:
                return converted[1]
            try:
                self._converted = stamp, _in_memory(str(self), updates.creation(version2.read(self.file, self.compute)))
            except TorchVQError:
                if self.file.stamp() == stamp:  # Otherwise it was converted while we read it.
                    raise
        return None

    def _system(self, header: Header) -> System:
        try:
            return Recipe.from_dict(header.recipe).build(self.compute)
        except TorchVQError as error:
            raise type(error)(f"{self}: {error}") from None
        except (KeyError, TypeError) as error:
            raise damaged(str(self), error) from None

    def _commit(self, snapshot: Snapshot | None, update: Update) -> None:
        if snapshot is None:
            self._create(update)
        elif self.file is None or snapshot.database is self.file.database:
            _apply(update, snapshot.database)
        else:
            self._convert(self.file, snapshot, update)

    def _create(self, update: Update) -> None:
        if self.file:
            self.file.replace(None, partial(_fill, update))
            return
        with in_turn():
            if self._memory:
                raise Outdated
            self._memory = _in_memory(str(self), update)

    def _convert(self, file: GalleryFile, snapshot: Snapshot, update: Update) -> None:
        def fill(database: Database) -> None:
            snapshot.database.copy_to(database)
            _apply(update, database)

        converted = self._converted
        if converted is None or converted[1] is not snapshot.database:
            raise Outdated
        file.replace(converted[0], fill)


def _fill(update: Update, database: Database) -> None:
    database.set_up(SETUP)
    with database.transaction(write=True) as connection:
        update.write(Tables(connection))


def _in_memory(name: str, update: Update) -> MemoryDatabase:
    database = MemoryDatabase(name)
    _fill(update, database)
    return database


def _apply(update: Update, database: Database) -> None:
    with database.transaction(write=True) as connection:
        tables = Tables(connection)
        if tables.header().revision != update.header.revision:
            raise Outdated
        update.write(tables)


def create(path: str | os.PathLike, fill: Callable[[Database], object]) -> None:
    """A new file, which never takes the place of another."""
    file = GalleryFile(path)
    try:
        file.replace(None, fill)
    except Outdated:
        raise TorchVQError(f"{file.name}: already exists; choose another name, or delete it first") from None


def write_new(path: Path, contents: Contents) -> None:
    create(path, partial(_fill, updates.creation(contents)))


def read_all(path: Path, compute: Compute) -> Contents:
    def read(snapshot: Snapshot) -> Contents:
        speakers = snapshot.kept(snapshot.all_speakers())
        enrolled = replace(snapshot.enrolled, features_of=speakers.features.select)
        return Contents(snapshot.system, speakers, enrolled, snapshot.header.false_accept)

    return Store(path, compute).ask(read)
