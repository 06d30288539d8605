"""The fastest path that is shown to work: fused kernels, else the reference on that device, else the CPU."""

import os
import shutil
import sys
import sysconfig
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from torchvq.core.errors import TorchVQError, require_choice
from torchvq.kernels.fused import FusedKernels
from torchvq.kernels.guard import GuardedKernels, first_line, say_once
from torchvq.kernels.reference import Kernels

BACKENDS = ("auto", "torch")
LEAST_TRITON_CAPABILITY = (8, 0)


class Unavailable(Exception):
    """Why a device has no fused kernels."""


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Only "auto" may settle for the CPU. A GPU that was named, and does not work, is an error."""
    name = str(name)
    if name == "auto":
        return _best_device()
    if name == "cpu":
        return torch.device(name)
    kind, colon, index = name.partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise TorchVQError(f"device={name} is unknown: use auto, cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise TorchVQError(f"device={name}: PyTorch finds {torch.cuda.device_count()} CUDA GPUs; use device=cpu")
    gpu = torch.device(kind, int(index)) if index else torch.device(kind)
    if fault := _fault_of(gpu):
        raise TorchVQError(f"device={name}: {fault}; use device=cpu, or a build of PyTorch for this GPU")
    return gpu


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        gpu = torch.device("cuda")
        fault = _fault_of(gpu)
        if not fault:
            return gpu
        say_once(f"using the CPU: {fault}")
    return torch.device("cpu")


def _fault_of(gpu: torch.device) -> str | None:
    """`is_available` is also true of cards that this build of torch has no code for, so run something."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Torch says the same in a dozen lines.
            torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"PyTorch {torch.__version__} cannot run on the GPU ({first_line(error)})"
    return None


@cache
def choose_kernels(device: torch.device, backend: str = "auto") -> Kernels:
    require_choice("backend", backend, BACKENDS)
    if backend == "auto":
        try:
            return GuardedKernels(device, fused_kernels(device))
        except Unavailable as reason:
            say_once(f"using the slower torch back end: {reason}")
    return GuardedKernels(device, None)


def fused_kernels(device: torch.device) -> FusedKernels:
    """The device's own back end, with no check or fallback around it. Raises `Unavailable`."""
    if device.type == "cuda":
        _require_triton(device)
    elif device.type != "cpu":
        raise Unavailable(f"there are no fused kernels for {device.type}")
    try:
        if device.type == "cuda":
            from torchvq.kernels.cuda.backend import CudaKernels

            return CudaKernels()
        from torchvq.kernels.cpu.backend import CpuKernels

        return CpuKernels()
    except Exception as error:
        compiler = "Triton" if device.type == "cuda" else "Numba"
        raise Unavailable(f"{compiler} fails to load ({first_line(error)})") from error


def _require_triton(gpu: torch.device) -> None:
    if torch.version.hip:
        raise Unavailable("the fused kernels are for NVIDIA's GPUs, and this PyTorch is for ROCm")
    if not find_spec("triton"):
        raise Unavailable("Triton is not installed")
    card = torch.cuda.get_device_properties(gpu)
    if (card.major, card.minor) < LEAST_TRITON_CAPABILITY:
        needed = ".".join(map(str, LEAST_TRITON_CAPABILITY))
        raise Unavailable(
            f"Triton needs compute capability {needed}, and the {card.name} has {card.major}.{card.minor}"
        )
    if sys.platform != "linux":  # Builds for other systems bring their own compiler.
        return
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise Unavailable("Triton needs a C compiler; install gcc")
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        raise Unavailable("Triton needs Python.h; install Python's headers, such as python3-dev")
