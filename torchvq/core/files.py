"""Writing a file so that a crash or a full disk leaves the old one or the new one, whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OWNER_ONLY = 0o600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which then takes its place, readable by its owner only."""
    with tempfile.TemporaryDirectory(prefix=scratch_prefix(path), dir=path.parent) as folder:
        scratch = Path(folder, "new")
        yield scratch
        scratch.chmod(OWNER_ONLY)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)


def scratch_prefix(path: Path) -> str:
    return f".{path.name}.partial-"
