"""Features kept between runs, under keys that cover everything they depend on."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor

from torchvq.core import tensor_file

SUFFIX = ".features"


@cache
def _code_fingerprint() -> bytes:
    """Our source and the libraries' versions, so that editing a feature or upgrading a decoder misses."""
    package = Path(__file__).parents[1]
    libraries = [version(name).encode() for name in ("av", "numpy", "soundfile", "soxr", "torch", "torchaudio")]
    return hashlib.sha256(b"\0".join([*libraries, *map(Path.read_bytes, sorted(package.rglob("*.py")))])).digest()


class FeatureCache:
    """Holds at most `limit` bytes, dropping the entries used longest ago. Its failures only cost time."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit

    def key(self, settings: object, fingerprints: Iterable[bytes]) -> str:
        return hashlib.sha256(b"".join([_code_fingerprint(), repr(settings).encode(), *fingerprints])).hexdigest()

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
            for scratch in self.folder.glob(f".*{SUFFIX}.partial-*"):
                if scratch.stat().st_mtime < time.time() - 3600:  # Left by a killed process.
                    shutil.rmtree(scratch)
