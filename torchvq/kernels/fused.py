"""What a back end of compiled kernels tells the guard about itself."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch

from torchvq.kernels.examples import Variant
from torchvq.kernels.reference import Kernels


class FusedKernels(Kernels, ABC):
    primitives: frozenset[str]  # Those that do not run the reference's code.

    @abstractmethod
    def compiled_for(self, device: torch.device) -> str:
        """The hardware and the compiler. When they change, so may a verdict."""

    @abstractmethod
    def cache_folder(self) -> Path | None:
        """Where the compiled code is kept."""

    def variant(self, primitive: str, *arguments: Any, **options: Any) -> Variant:
        """The sizes in a call that get code of their own, as the leading arguments of the primitive's example."""
        return ()
