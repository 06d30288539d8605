"""The inner loops. Each back end overrides methods of the reference, `Kernels`."""

import logging
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import torch

from torchvq.core.errors import TorchVQError, require_choice
from torchvq.kernels.reference import Kernels

__all__ = ["Compute", "Kernels", "choose_device", "choose_kernels"]

BACKENDS = ("auto", "torch")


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


def choose_device(name: str | torch.device = "auto") -> torch.device:
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (name == "cuda" or (kind == "cuda" and index.isdecimal())):
        raise TorchVQError(f"device={name} is unknown: use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise TorchVQError(f"device={name}: PyTorch finds {torch.cuda.device_count()} CUDA GPUs; use device=cpu")
    return torch.device(name)


@cache
def choose_kernels(device: torch.device, backend: str = "auto") -> Kernels:
    require_choice("backend", backend, BACKENDS)
    if backend == "auto" and device.type == "cpu":
        from torchvq.kernels.cpu.backend import CpuKernels

        return CpuKernels()
    if backend == "auto" and device.type == "cuda":
        if find_spec("triton"):
            from torchvq.kernels.cuda.backend import CudaKernels

            return CudaKernels()
        logging.getLogger(__name__).warning("Triton is not installed, so CUDA uses the slower torch back end")
    return Kernels()
