"""Compiling loops with Numba, and keeping the result for as long as its sources stay the same."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

from torchvq.core.sources import digest_of_sources


class _SubpackageCache(FunctionCache):
    """Numba's own cache watches the function's file alone, and not the steps and constants that it imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        subpackage = ".".join(function.__module__.split(".")[:2])
        stamp = digest_of_sources(subpackage, __name__)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, *overload: Any) -> None:
        with suppress(OSError):  # A full disk should cost the next run time, and not this one its result.
            super().save_overload(*overload)


def compiled(function: Callable[..., Any], fastmath: bool = False) -> Any:
    """A serial kernel that releases the interpreter lock, cached on disk where a folder is writable."""
    kernel = njit(nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):
        kernel._cache = _SubpackageCache(function)
    return kernel


def cache_folder(kernel: Any) -> Path | None:
    """Where a `compiled` kernel's code is kept."""
    folder = kernel.stats.cache_path
    return Path(folder) if folder else None
