"""Notes and progress, which go to standard error. Results go to standard output."""

import sys
import threading
from typing import TYPE_CHECKING

from torchvq.output.escaping import for_terminal

if TYPE_CHECKING:
    from tqdm import tqdm


def note(message: object) -> None:
    print(for_terminal(message), file=sys.stderr)


def progress(title: str, total: int, unit: str, shown: bool = True) -> "tqdm":
    """A bar, shown only on a terminal."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which some systems report as leaked at exit.
    return tqdm(desc=title, total=total, unit=f" {unit}", disable=None if shown else True, leave=False)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
