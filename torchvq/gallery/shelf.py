"""Where a gallery is held: in memory, or in a file that other threads and processes may change."""

import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from torchvq.errors import TorchVQError
from torchvq.files import scratch_prefix
from torchvq.gallery import storage
from torchvq.gallery.roster import Roster


class Shelf:
    """Readers never wait for a change: they get the whole roster from before it, or from after."""

    def __init__(self, path: str | os.PathLike | None, device: torch.device) -> None:
        self.typed, self.device, self.path = path, device, None
        if path is not None:
            self.path = Path(os.path.realpath(os.path.expanduser(path)))  # A link stays a link to the new file.
            if (self.path / storage.IN_A_RUN).is_file():
                self.path /= storage.IN_A_RUN
            if self.path.is_dir() or re.search("[\ud800-\udfff]", str(self.path)):
                raise TorchVQError(f"{path}: is a folder, or no valid name; give a file, such as voices.safetensors")
        self._held: tuple[object, Roster | None] = (None, None)
        self._changing = threading.Lock()

    def __str__(self) -> str:
        return "the gallery" if self.typed is None else os.fspath(self.typed)

    def _stamp(self) -> object:
        if self.path is None or not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def read(self) -> Roster | None:
        while True:
            (known, roster), stamp = self._held, self._stamp()
            if stamp == known or self.path is None:
                return roster
            try:
                self._held = (stamp, storage.load(self.path, self.device) if stamp else None)
            except TorchVQError:
                if self._stamp() == stamp:  # Otherwise it was replaced while we read it.
                    raise

    def read_existing(self) -> Roster:
        if (roster := self.read()) is None:
            raise TorchVQError(f"{self}: does not exist yet; check the path, or enroll speakers to create it")
        return roster

    @contextmanager
    def changing(self) -> Iterator[Roster | None]:
        """The latest roster, which nobody else can change until the block ends."""
        with self._changing, ExitStack() as locks:
            if self.path is not None:
                from filelock import FileLock  # Slow to import, and queries do not need it.

                try:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    locks.enter_context(FileLock(self.path.with_name(f".{self.path.name}.lock"), mode=0o600))
                except OSError as error:
                    raise TorchVQError(f"{self}: cannot be changed ({error.strerror}); check its folder") from None
                for entry in self.path.parent.iterdir():
                    if entry.name.startswith(scratch_prefix(self.path)):  # A killed writer's, with voices in it.
                        shutil.rmtree(entry, ignore_errors=True)
            yield self.read()

    def write(self, roster: Roster) -> None:
        if self.path is not None:
            storage.save(roster, self.path)
        self._held = (self._stamp(), roster)
