"""One thread pool, as wide as `torch.get_num_threads()`, for work that releases the interpreter lock.

Torch's own OpenMP threads spin for milliseconds after each operation, and so starve the pool, or each other on a busy
machine. So torch is confined to the thread that calls it, and cores are filled with whole tasks by `parallel_map`.
Numba's `parallel=True` is not used either: it aborts under threads or after a fork.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# In a forked child, OpenMP would wait for ever on threads that only the parent has.
_IMPORTING_PROCESS = os.getpid()


class _ThreadState(threading.local):
    allowed = 0  # While torch is confined, the threads that the caller had given it.
    in_task = False


_state = _ThreadState()


def thread_count() -> int:
    """The threads that the user allows: `torch.get_num_threads()`, as it is outside `one_torch_thread`."""
    return _state.allowed or torch.get_num_threads()


@cache
def _runtime_function(name: str) -> Callable[[int], int]:
    """From the OpenMP or MKL that torch is linked to. A build without it gets a function that does nothing."""
    with suppress(OSError, AttributeError):
        return getattr(ctypes.PyDLL("libiomp5md.dll" if sys.platform == "win32" else torch._C.__file__), name)
    return lambda count: 0


@contextmanager
def _torch_threads(count: int, allowed: int, in_task: bool) -> Iterator[None]:
    """For this thread alone. `torch.set_num_threads` would also reach every thread that starts meanwhile."""
    set_openmp_threads = _runtime_function("omp_set_num_threads")
    swap_mkl_threads = _runtime_function("MKL_Set_Num_Threads_Local")
    state_before = (_state.allowed, _state.in_task)
    openmp_before = torch.get_num_threads()
    mkl_before = swap_mkl_threads(count)
    try:
        set_openmp_threads(count)
        _state.allowed = allowed
        _state.in_task = in_task
        yield
    finally:
        _state.allowed, _state.in_task = state_before
        set_openmp_threads(openmp_before)
        swap_mkl_threads(mkl_before)


def one_torch_thread() -> AbstractContextManager[None]:
    """A block whose torch operations stay on the calling thread. `parallel_map` keeps its width."""
    return _torch_threads(1, thread_count(), _state.in_task)


def all_torch_threads() -> AbstractContextManager[None]:
    """Lifts `one_torch_thread` for operations that each take many milliseconds, but not in a task or after a fork."""
    alone = _state.in_task or os.getpid() != _IMPORTING_PROCESS
    return _torch_threads(1 if alone else thread_count(), thread_count(), _state.in_task)


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, "torchvq")


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Results in order. The caller works too, so a busy pool never stalls it.

    Where items are shared out, each one's torch operations stay on its thread. Torch's gradient and inference modes
    belong to a thread, so `work` sets its own.
    """
    threads = thread_count()
    if threads == 1 or len(items) <= 1:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
            with _torch_threads(1, threads, in_task=True):
                for index in waiting:
                    results[index] = work(items[index])
        finally:
            for _ in waiting:  # After an error or Ctrl-C, leave nothing for the other threads.
                pass

    pool = _pool(os.getpid(), threads - 1)
    helpers = []
    with suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
        for _ in range(min(threads, len(items)) - 1):
            helpers.append(pool.submit(drain))
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


def map_on(device: torch.device, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`parallel_map` for work on the CPU. A GPU takes one item at a time, as its memory is planned for one."""
    return parallel_map(work, items) if device.type == "cpu" else [work(item) for item in items]
