"""Where a gallery is held: in memory, or in a file that other threads and processes may change."""

import logging
import os
import re
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torchvq.core.errors import TorchVQError
from torchvq.core.files import scratch_prefix
from torchvq.gallery import store
from torchvq.gallery.contents import Contents
from torchvq.gallery.inputs import as_path
from torchvq.kernels import Compute


class Shelf:
    """Readers never wait for a change: they get the whole contents from before it, or from after."""

    def __init__(self, path: str | os.PathLike | None, compute: Compute) -> None:
        self.typed = path
        self.compute = compute
        self.path = None if path is None else _gallery_file(path)
        self._held: tuple[object, Contents | None] = (None, None)
        self._changing = threading.Lock()

    def __str__(self) -> str:
        return "the gallery" if self.typed is None else os.fspath(self.typed)

    def __reduce__(self) -> tuple:
        """For worker processes, which read the file themselves."""
        return Shelf, (self.path, self.compute), None if self.path else {"_held": self._held}

    def _stamp(self) -> object:
        try:
            status = self.path.stat() if self.path else None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise TorchVQError(f"{self}: cannot be read ({error.strerror}); check the path and access") from None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    def read(self) -> Contents | None:
        while True:
            (known, contents), stamp = self._held, self._stamp()
            if stamp == known or self.path is None:
                return contents
            try:
                self._held = (stamp, store.read_all(self.path, self.compute) if stamp else None)
            except TorchVQError:
                if self._stamp() == stamp:  # Otherwise it was replaced while we read it.
                    raise

    def read_existing(self) -> Contents:
        if (contents := self.read()) is None:
            absent = "does not exist; check the path, or" if self.path else "has no speakers;"
            raise TorchVQError(f"{self}: {absent} enroll some speakers first")
        return contents

    @contextmanager
    def changing(self) -> Iterator[Contents | None]:
        """The latest contents, which nobody else can change until the block ends."""
        with self._changing, ExitStack() as locks:
            if self.path is not None:
                try:
                    locks.enter_context(_sole_writer(self.path))
                except OSError as error:
                    raise TorchVQError(f"{self}: cannot be changed ({error.strerror}); check its folder") from None
            yield self.read()

    def write(self, contents: Contents) -> None:
        if self.path is not None:
            store.write_new(self.path, contents)
        self._held = (self._stamp(), contents)


def _gallery_file(typed: str | os.PathLike) -> Path:
    path = os.path.realpath(as_path(typed))  # A link stays a link to the new file.
    if re.search("[\ud800-\udfff]", path):
        raise TorchVQError(f"{typed}: is not valid UTF-8; rename the gallery or its folder")
    if os.path.isfile(in_run := store.run_gallery(Path(path))):
        return in_run
    if os.path.isdir(path) or os.fspath(typed).endswith(("/", os.sep)):
        raise TorchVQError(f"{typed}: is a folder, not a gallery; name a file first, such as voices.safetensors")
    return Path(path)


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout  # Slow to import, and queries do not need it.

    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:  # Replacing a file would ignore this.
        raise TorchVQError(f"{path}: is read-only; make it writable, or change a copy")
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = path.with_name(f".{path.name}.lock")
    if not lock_file.exists():
        lock_file.touch(0o600)  # Where no file can be made, FileLock may try for ever.
    lock = FileLock(lock_file, mode=0o600)
    try:
        held = lock.acquire(timeout=2)
    except Timeout:
        logging.getLogger(__name__).warning("%s: waiting for another change to finish", path)
        held = lock.acquire()
    with held:
        for entry in path.parent.iterdir():
            if entry.name.startswith(scratch_prefix(path)):  # A killed writer's, with voices in it.
                shutil.rmtree(entry, ignore_errors=True)
        yield
