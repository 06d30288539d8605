"""What a module of `torchvq.cli` says about its command."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass

SUCCESS = 0
NEGATIVE = 1  # The command worked, and its answer is no.
ERROR = 2
INTERRUPTED = 130


@dataclass(frozen=True)
class Command:
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], int]  # Returns the exit status.
    examples: Sequence[str]  # What follows the command's name. The first is also in `torchvq --help`.
    details: str = ""
