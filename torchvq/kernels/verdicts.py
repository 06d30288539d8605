"""Whether each compiled kernel matched the reference, kept beside the compiled code."""

import hashlib
from contextlib import suppress
from pathlib import Path

import torch

from torchvq.core.sources import digest_of_sources
from torchvq.kernels.examples import Variant

NAME_DIGITS = 16


class Verdicts:
    """One small file for each. A file that is missing, torn or of other sources is no verdict, so none needs a lock."""

    def __init__(self, cache_folder: Path | None, compiled_for: str) -> None:
        machine = hashlib.sha256(f"{compiled_for} {torch.__version__}".encode()).hexdigest()[:NAME_DIGITS]
        self._folder = cache_folder and cache_folder / f"torchvq-verdicts-{machine}"
        sources = digest_of_sources("torchvq.kernels", "torchvq.core.jit")
        self._texts = {True: f"right {sources}".encode(), False: f"wrong {sources}".encode()}

    def recall(self, primitive: str, variant: Variant) -> bool | None:
        if self._folder:
            with suppress(OSError):
                stored = (self._folder / _file_name(primitive, variant)).read_bytes()
                return next((right for right, text in self._texts.items() if text == stored), None)
        return None

    def remember(self, primitive: str, variant: Variant, right: bool) -> None:
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / _file_name(primitive, variant)).write_bytes(self._texts[right])

    def forget_faults(self) -> None:
        """So that they are checked again: a new driver may have mended them."""
        with suppress(OSError):
            for file in self._folder.iterdir() if self._folder else ():
                if file.read_bytes() == self._texts[False]:
                    file.unlink()


def _file_name(primitive: str, variant: Variant) -> str:
    return "-".join(map(str, [primitive, *variant]))
