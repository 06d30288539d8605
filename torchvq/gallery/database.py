"""Short SQLite transactions on a file or in memory, whose failures are told in one line."""

from __future__ import annotations

import itertools
import logging
import os
import sqlite3
import struct
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torchvq.core.errors import TorchVQError

PATIENCE_SECONDS = 2
PAUSE_SECONDS = 0.2
PRIMARY_CODE = 0xFF
DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
ACCESS_FAULTS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)
# What reading raises where SQLite's pages are sound, and the values in them are not.
WRONG_VALUES = (ValueError, TypeError, LookupError, OverflowError, struct.error)

_turns = threading.RLock()


def in_turn() -> threading.RLock:
    """Held for as long as a gallery's file is open, by one thread of the process at a time.

    A forked child must not inherit SQLite's locks, and closing any handle on a file drops the process's locks on it.
    """
    _hold_over_forks()
    return _turns


@cache
def _hold_over_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_turns.acquire, after_in_parent=_turns.release, after_in_child=_turns.release)


def damaged(name: str, cause: object) -> TorchVQError:
    detail = " ".join(str(cause).split())
    return TorchVQError(f"{name}: is damaged ({detail}); restore a backup, or enroll into a new file")


def unwritten(name: str, cause: object) -> TorchVQError:
    return TorchVQError(f"{name}: could not be written ({cause}), and is unchanged; check the disk and folder")


class Database(ABC):
    name: str  # How messages call it.

    @abstractmethod
    def _connect(self) -> AbstractContextManager[sqlite3.Connection]: ...

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Commits if the block ends well. A writer shuts out everyone else, so it must have its rows ready."""
        for attempt in itertools.count():
            with in_turn(), self._explained(write), self._connect() as connection:
                if _begin(connection, write):
                    with connection:
                        yield connection
                    return
            if attempt == 0:
                logging.getLogger(__name__).warning("%s: waiting for another program to finish with it", self.name)
            time.sleep(PAUSE_SECONDS)

    def set_up(self, statements: Sequence[str]) -> None:
        """Run these on a new database that nobody else has."""
        with in_turn(), self._explained(write=True), self._connect() as connection:
            for statement in statements:
                connection.execute(statement)

    def copy_to(self, other: Database) -> None:
        with self.transaction() as source, other._explained(write=True), other._connect() as target:
            source.backup(target)

    @contextmanager
    def _explained(self, write: bool) -> Iterator[None]:
        try:
            yield
        except TorchVQError:
            raise
        except (sqlite3.Error, *WRONG_VALUES) as error:
            raise self._explain(error, write) from None

    def _explain(self, error: Exception, write: bool) -> TorchVQError:
        code = getattr(error, "sqlite_errorcode", 0)
        fault = code & PRIMARY_CODE
        if code == sqlite3.SQLITE_READONLY_ROLLBACK:
            return TorchVQError(f"{self.name}: a change was cut short; open it once as a user who may write to it")
        if write and fault in DISK_FAULTS:
            return unwritten(self.name, error)
        if write and fault in ACCESS_FAULTS:
            return TorchVQError(f"{self.name}: cannot be changed ({error}); make it and its folder writable")
        if fault in DISK_FAULTS + ACCESS_FAULTS:
            return TorchVQError(f"{self.name}: cannot be read ({error}); check the disk, the path and access")
        return damaged(self.name, error)


def _begin(connection: sqlite3.Connection, write: bool) -> bool:
    """Takes every lock that the transaction will need. False if another process keeps the file for too long."""
    try:
        connection.execute("PRAGMA trusted_schema = OFF")
        if write:
            connection.execute("PRAGMA secure_delete = ON")
        connection.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
        connection.execute("PRAGMA schema_version").fetchall()  # The first read takes the lock.
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & PRIMARY_CODE != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


@dataclass(frozen=True)
class FileDatabase(Database):
    """It is open only during a transaction, and its rollback journal exists only during a change."""

    name: str
    path: Path  # Absolute. The file must exist.

    def _connect(self) -> AbstractContextManager[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode=rw"  # SQLite settles for reading where it may not write.
        return closing(sqlite3.connect(address, PATIENCE_SECONDS, isolation_level=None, uri=True))


class MemoryDatabase(Database):
    def __init__(self, name: str, image: bytes | None = None) -> None:
        self.name = name
        with in_turn():
            self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            if image:  # By way of another, as a deserialised database cannot outgrow 1 GB.
                with closing(sqlite3.connect(":memory:")) as loaded:
                    loaded.deserialize(image)
                    loaded.backup(self._connection)

    def __reduce__(self) -> tuple:
        with self.transaction() as connection:
            return MemoryDatabase, (self.name, connection.serialize())

    def _connect(self) -> AbstractContextManager[sqlite3.Connection]:
        return nullcontext(self._connection)
