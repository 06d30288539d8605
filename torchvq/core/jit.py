"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any], fastmath: bool = False) -> Any:
    """A serial kernel that releases the interpreter lock, cached on disk where a folder is writable."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return njit(cache=True, no_cfunc_wrapper=True, **options)(function)
    except RuntimeError:
        return njit(**options)(function)
