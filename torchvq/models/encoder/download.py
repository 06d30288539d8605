"""Fetching the published weights. Nothing is installed until all of it has arrived and matched its checksum."""

from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing
from torchvq.models.encoder import weights

TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 16
READABLE_BY_ALL = 0o644


def download(advance: Callable[[int], object]) -> None:
    """`advance` is told the size of each chunk that arrives."""
    file = weights.weights_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as scratch:
            _fetch(scratch, advance)
        # The weights are public, and a service often runs as another user than the one who installed it.
        file.chmod(READABLE_BY_ALL)
    except OSError as error:
        raise TorchVQError(
            f"{file} cannot be written ({error.strerror}): set TORCHVQ_MODELS to another folder"
        ) from error


def _fetch(scratch: Path, advance: Callable[[int], object]) -> None:
    received = bytearray()
    try:
        with urlopen(weights.URL, timeout=TIMEOUT_SECONDS) as response:
            while len(received) <= weights.BYTES and (chunk := response.read(CHUNK_BYTES)):
                received += chunk
                advance(len(chunk))
    except (OSError, HTTPException) as error:
        raise _failure(f"the download failed ({getattr(error, 'reason', error)})") from error
    scratch.write_bytes(received)
    if not weights.is_intact(scratch):
        raise _failure("the download was cut short or is the wrong file, so nothing was installed")


def _failure(cause: str) -> TorchVQError:
    return TorchVQError(f"{cause}: try again, or fetch {weights.URL} yourself and save it as {weights.weights_file()}")
