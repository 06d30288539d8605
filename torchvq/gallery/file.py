"""The gallery's file as a whole: where it is, what kind it is, and putting a new one in its place."""

from __future__ import annotations

import os
import shutil
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing, scratch_prefix
from torchvq.gallery.database import Database, FileDatabase, in_turn, unwritten
from torchvq.gallery.inputs import as_path
from torchvq.gallery.runs import run_gallery
from torchvq.gallery.snapshot import Outdated
from torchvq.gallery.tables import APPLICATION_ID, VERSION

SQLITE = b"SQLite format 3\0"
# Of SQLite's header: the magic, the user version and the application's id.
HEADER = struct.Struct(">16s44xI4xI")
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

# Tells one file at a path from the next, and is None for no file.
Stamp = tuple[int, int, int] | None


def foreign(name: str) -> TorchVQError:
    return TorchVQError(
        f"{name}: is not a torchvq gallery, or is damaged; give the gallery's path first, or restore a backup"
    )


def unsupported(name: str, version: object) -> TorchVQError:
    return TorchVQError(f"{name}: has format version {version}, and only 2 to {VERSION} can be read; upgrade torchvq")


class GalleryFile:
    def __init__(self, typed: str | os.PathLike) -> None:
        path = as_path(typed)
        self.name = os.fsdecode(typed)
        if os.path.isfile(in_run := run_gallery(path)):
            path = in_run
        elif os.path.isdir(path) or self.name.endswith(("/", os.sep)):
            raise TorchVQError(f"{self.name}: is a folder, not a gallery; name a file first, such as voices.db")
        self.path = Path(os.path.realpath(path))  # A link stays a link.
        self.database = FileDatabase(self.name, self.path)

    def stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unreadable(error) from None
        if not stat.S_ISREG(status.st_mode):
            raise foreign(self.name)
        return status.st_ino, status.st_mtime_ns, status.st_size

    def is_database(self) -> bool:
        """Whether it is of today's format. Another program's database is refused before SQLite can touch it."""
        try:
            with in_turn(), self.path.open("rb") as file:
                start = file.read(HEADER.size)
        except OSError as error:
            raise self._unreadable(error) from None
        magic, version, application = HEADER.unpack(start.ljust(HEADER.size))
        if magic != SQLITE:
            return False
        if application != APPLICATION_ID:
            raise foreign(self.name)
        if version != VERSION:
            raise unsupported(self.name, version)
        return True

    def _unreadable(self, error: OSError) -> TorchVQError:
        return TorchVQError(f"{self.name}: cannot be read ({error.strerror}); check the path and access")

    def require_writable(self) -> None:
        """Root, or a rename, would ignore the file's mode."""
        if self.stamp() and not (self.path.stat().st_mode & WRITABLE and os.access(self.path, os.W_OK)):
            raise TorchVQError(f"{self.name}: is read-only; make it writable, or change a copy")

    def replace(self, expected: Stamp, fill: Callable[[Database], object]) -> None:
        """Put a new database here at one stroke, with the old file's owner and mode, unless another came first."""
        from filelock import FileLock  # Slow to import, and seldom needed.

        lock = self.path.with_name(f".{self.path.name}.creating")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not lock.exists():
                lock.touch()  # Where no file can be made, FileLock may try for ever.
            with FileLock(lock, mode=0o666):
                try:
                    self._replace_alone(expected, fill)
                finally:
                    lock.unlink(missing_ok=True)
        except OSError as error:
            raise unwritten(self.name, error.strerror) from None

    def _replace_alone(self, expected: Stamp, fill: Callable[[Database], object]) -> None:
        self._require_stamp(expected)
        self._clear_leftovers()
        with replacing(self.path, self.path.stat() if expected else None) as scratch:
            scratch.touch()
            fill(FileDatabase(self.name, scratch))
            self._require_stamp(expected)

    def _require_stamp(self, expected: Stamp) -> None:
        if self.stamp() != expected:
            raise Outdated

    def _clear_leftovers(self) -> None:
        """A killed writer's scratch holds voices, and a deleted gallery's journal would be played into ours."""
        folder = self.path.parent
        for entry in folder.iterdir():
            if entry.name.startswith(scratch_prefix(self.path)):
                shutil.rmtree(entry, ignore_errors=True)
        (folder / f"{self.path.name}-journal").unlink(missing_ok=True)
        with suppress(OSError):
            (folder / f".{self.path.name}.lock").unlink()  # Of version 2.
