"""How large a chunk of work may be, and what happens when a GPU has no room for it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import torch

from torchvq.core.errors import TorchVQError

Result = TypeVar("Result")

CPU_CACHE_FLOATS = 1 << 20
MOST_GPU_FLOATS = 1 << 28
GPU_BYTES_PER_WORKSPACE_FLOAT = 128
# Each retry divides the workspace by the first, until it has been divided by the second.
SHRINK_STEP = 4
MOST_SHRINKAGE = 1024

_shrinkage = ContextVar("shrinkage", default=1)


class OutOfMemory(TorchVQError, torch.OutOfMemoryError):
    def __str__(self) -> str:
        return "the GPU is out of memory: stop other programs that use it, or use device=cpu"


def workspace(device: torch.device) -> int:
    """Floats that one temporary may hold: the cache on a CPU, a small share of a GPU's memory."""
    floats = CPU_CACHE_FLOATS
    if device.type == "cuda":
        total_bytes = torch.cuda.get_device_properties(device).total_memory
        floats = min(MOST_GPU_FLOATS, total_bytes // GPU_BYTES_PER_WORKSPACE_FLOAT)
    return floats // _shrinkage.get()


def retry_in_smaller_chunks(work: Callable[[], Result]) -> Result:
    """`work()`, which sizes its chunks by `workspace`, repeated with less of it while the GPU runs out of memory."""
    try:
        return work()
    except torch.OutOfMemoryError as error:
        if _shrinkage.get() >= MOST_SHRINKAGE:
            raise OutOfMemory from error
    # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
    torch.cuda.empty_cache()
    before = _shrinkage.set(_shrinkage.get() * SHRINK_STEP)
    try:
        return retry_in_smaller_chunks(work)
    finally:
        _shrinkage.reset(before)
