"""The inner loops. Each back end overrides methods of the reference, `Kernels`."""

from typing import NamedTuple

import torch

from torchvq.core.errors import require_choice
from torchvq.kernels.choice import BACKENDS, choose_device, choose_kernels
from torchvq.kernels.reference import Kernels

__all__ = ["BACKENDS", "Compute", "Kernels", "choose_device", "choose_kernels"]


class Compute(NamedTuple):
    """Where work runs, and on which back end."""

    device: torch.device
    backend: str

    @staticmethod
    def choose(device: str | torch.device = "auto", backend: str = "auto") -> "Compute":
        require_choice("backend", backend, BACKENDS)
        return Compute(choose_device(device), backend)

    @property
    def kernels(self) -> Kernels:
        return choose_kernels(self.device, self.backend)
