"""Features kept between runs, under keys that cover everything they depend on."""

import hashlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from torchvq.core import tensor_file

SUFFIX = ".features"
SCRATCH = f".*{SUFFIX}.partial-*"
# The tensor by which an entry says which recordings it holds.
DIGESTS = "digests"
# What every feature stands on, under the package.
FEATURE_CODE = (
    "audio/*.py",
    "features/**/*.py",
    "kernels/**/*.py",
    "core/ragged.py",
    "corpora/synthetic.py",
    "models/encoder/*.py",
    "systems/encoder.py",
    "systems/speech.py",
)
LIBRARIES = ("av", "numpy", "silero-vad", "soundfile", "soxr", "torch", "torchaudio")
# A scratch folder of this age was left by a killed process.
ABANDONED_SECONDS = 3600


@cache
def _code_fingerprint(classes: tuple[type, ...]) -> bytes:
    """Editing a feature, or the module of one of these classes, or upgrading a decoder, must miss."""
    package = Path(__file__).parents[1]
    files = [path for pattern in FEATURE_CODE for path in sorted(package.glob(pattern))]
    files += [Path(file) for kind in classes if (file := getattr(sys.modules[kind.__module__], "__file__", None))]
    versions = [version(name).encode() for name in LIBRARIES]
    return hashlib.sha256(b"\0".join([*versions, *map(Path.read_bytes, files)])).digest()


def folder_named(typed: str | None) -> Path:
    """By default `torchvq` in the user's cache folder."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torchvq")
    return Path(os.path.expanduser(typed or usual))


def empty(folder: Path) -> None:
    """Delete every entry, and nothing else in the folder."""
    _delete(folder, _entries(folder))


def purge(folder: Path, digests: Collection[int]) -> None:
    """Delete the entries that hold one of these recordings."""
    _delete(folder, [entry for entry in _entries(folder) if _holds_any(entry, set(digests))])


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.glob("*" + SUFFIX))
    return []


def _holds_any(entry: Path, digests: set[int]) -> bool:
    with suppress(OSError, ValueError, SafetensorError), safe_open(entry, "pt", backend="pread") as file:
        return not digests.isdisjoint(file.get_tensor(DIGESTS).tolist())
    return False


def _delete(folder: Path, entries: list[Path]) -> None:
    """With whatever killed writers left, as nothing tells whose voices that holds."""
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
        for scratch in folder.glob(SCRATCH):
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        message = "%s: features of the removed speech are still cached (%s); delete the %s files there"
        logging.getLogger(__name__).warning(message, folder, error.strerror, SUFFIX)


class FeatureCache:
    """Holds at most `limit` bytes, dropping the entries used longest ago. Its failures only cost time."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit

    def key(self, settings: tuple[object, ...], fingerprints: Iterable[bytes]) -> str:
        """A class among the `settings`, or the class of one, counts with its module's code."""
        code = _code_fingerprint(tuple(part if isinstance(part, type) else type(part) for part in settings))
        return hashlib.sha256(b"".join([code, repr(settings).encode(), *fingerprints])).hexdigest()

    def get(self, key: str) -> tuple[dict[str, Tensor], dict] | None:
        path = self.folder / (key + SUFFIX)
        with suppress(OSError, ValueError, SafetensorError):
            os.utime(path)
            return tensor_file.read(path)
        return None

    def put(self, key: str, tensors: dict[str, Tensor], notes: dict) -> None:
        with suppress(OSError, SafetensorError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            tensor_file.write(self.folder / (key + SUFFIX), tensors, notes)

    def trim(self) -> None:
        with suppress(OSError):
            entries = sorted(
                ((path.stat(), path) for path in self.folder.glob("*" + SUFFIX)), key=lambda e: -e[0].st_mtime
            )
            used = 0
            for status, path in entries:
                used += status.st_size
                if used > self.limit:
                    path.unlink()
            for scratch in self.folder.glob(SCRATCH):
                if scratch.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    shutil.rmtree(scratch)
