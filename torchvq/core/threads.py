"""One thread pool, as wide as `torch.get_num_threads()`, for work that releases the interpreter lock.

Numba's own `parallel=True` is not used: it aborts under threads or after a fork.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, "torchvq")


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Results in order. The caller works too, so a busy pool never stalls it."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) <= 1:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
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
