"""A part of an open file, as a file of its own."""

import io
import os
import threading
from typing import IO, Any

FARTHEST = 1 << 62
# Windows on one file share its position. One window may lie on another.
_moving = threading.RLock()


class Window(io.RawIOBase):
    """`file` from `start` on. It never raises on a seek, since a decoder would print the exception."""

    def __init__(self, file: IO[bytes] | io.RawIOBase, start: int = 0) -> None:
        self._file = file
        self._start = start
        self._position = 0
        with _moving:
            self._size = file.seek(0, os.SEEK_END) - start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if not 0 <= origin + offset < FARTHEST:
            return -1
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        if self._position >= self._size:
            return 0
        with _moving:
            self._file.seek(self._start + self._position)
            contents = self._file.read(len(buffer)) or b""
        buffer[: len(contents)] = contents
        self._position += len(contents)
        return len(contents)
