"""The `torchvq` command. Torch is imported only once a command needs it."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from torchvq.app.terminal import note
from torchvq.errors import TorchVQError

# These take Hydra overrides in place of flags, and parse them themselves.
EXPERIMENTS = {
    "train": "train a model of every speaker in a corpus",
    "evaluate": "test the latest run",
    "study": "reproduce the tables of a paper: fusion or classifiers",
}
ERROR, INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("torchvq", description="Tell who is speaking.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in EXPERIMENTS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] in EXPERIMENTS:
        import_module(f"torchvq.app.{arguments[0]}").main(arguments[1:])
        return 0
    _parser().parse_args(arguments)
    return 0


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = ERROR
    except (TorchVQError, OSError) as error:
        note(f"error: {error}")
        status = ERROR
    except KeyboardInterrupt:
        note("interrupted")
        status = INTERRUPTED
    sys.exit(status)
