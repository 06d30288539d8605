"""Writing a file so that a crash or a full disk leaves the old one or the new one, whole."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OWNER_ONLY = 0o600
UNCHANGED = -1


@contextmanager
def replacing(path: Path, access: os.stat_result | None = None) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which then takes its place.

    It is readable by its owner only, or takes the owner, group and mode of `access`.
    """
    with tempfile.TemporaryDirectory(prefix=scratch_prefix(path), dir=path.parent) as folder:
        scratch = Path(folder, "new")
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if access and hasattr(os, "chown"):
            with suppress(PermissionError):  # Members may pass a file to a group, but only root to another user.
                os.chown(scratch, UNCHANGED, access.st_gid)
                os.chown(scratch, access.st_uid, UNCHANGED)
        scratch.chmod(stat.S_IMODE(access.st_mode) if access else OWNER_ONLY)
        scratch.replace(path)


def scratch_prefix(path: Path) -> str:
    return f".{path.name}.partial-"
