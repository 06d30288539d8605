"""Keeping a caller's torch settings out of our results."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def isolated() -> Iterator[None]:
    """Around every public entry point, as a block or a decorator. Never held across a `yield`."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
