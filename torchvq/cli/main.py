"""The `torchvq` command: finding the one that was asked for, and ending with its exit status."""

import argparse
import ctypes
import gc
import io
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from torchvq import cli
from torchvq.cli.shared.command import ERROR, INTERRUPTED, Command
from torchvq.core.errors import TorchVQError
from torchvq.output.terminal import note

# From malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
KEPT_FREE_BYTES = 1 << 29
LARGEST_REUSED_BYTES = 1 << 27
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def find_commands() -> dict[str, Command]:
    modules = pkgutil.iter_modules(cli.__path__)
    names = [module.name for module in modules if not module.ispkg and module.name != "main"]
    return {name: import_module(f"{cli.__name__}.{name}").COMMAND for name in names}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TorchVQError(f"{message}; see {self.prog} --help")


class _CommandParser(_Parser):
    """Takes options between file names, which argparse's own subparsers do not."""

    _intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:  # Some versions of argparse come back here for each of their two passes.
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        return self.parse_intermixed_args(args, namespace), []


def _examples(lines: Sequence[str]) -> str:
    return "\n".join(["examples:", *(f"  torchvq {line}".rstrip() for line in lines)])


def _parser(commands: dict[str, Command]) -> argparse.ArgumentParser:
    parser = _Parser(
        "torchvq",
        description="Tell who is speaking. Start with enroll, then identify. Each command has its own --help.",
        epilog=_examples([f"{name} {command.examples[0]}" for name, command in commands.items()]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True, parser_class=_CommandParser
    )
    for name, command in commands.items():
        subparser = subparsers.add_parser(
            name,
            help=command.summary,
            description=f"{command.summary[0].upper()}{command.summary[1:]}.\n{command.details}",
            epilog=_examples([f"{name} {example}" for example in command.examples]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
    return parser


class _Notes(logging.Handler):
    """Says each thing once, though every job of a sweep may log it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._said:
            self._said.add(message)
            note(message)


def run(arguments: Sequence[str]) -> int:
    """The exit status of a command."""
    logger = logging.getLogger("torchvq")
    notes = _Notes()
    logger.addHandler(notes)
    try:
        commands = find_commands()
        options = _parser(commands).parse_args(arguments or ["--help"])
        status = commands[options.command].run(options)
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # From --help.
        return int(stop.code or 0)
    except (TorchVQError, OSError) as error:
        if not isinstance(error, BrokenPipeError):  # Then the reader, such as `head`, has all it wants.
            note(f"error: {error}")
        _flush_or_discard()
        return ERROR
    except KeyboardInterrupt:
        note("interrupted")
        return INTERRUPTED
    finally:
        logger.removeHandler(notes)


def _flush_or_discard() -> None:
    """Output that cannot be written would fail again at exit, and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(*command: str) -> NoReturn:
    """Run as a process of its own."""
    _tune_process()
    sys.excepthook = _crash
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the output's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run([*command, *sys.argv[1:]])
    if status == INTERRUPTED:
        os._exit(status)  # Without waiting for threads that are decoding.
    # Unloading torch takes a tenth of a short command. Our files are closed, but these libraries tidy up at exit.
    if "torch" in sys.modules and not sys.modules.keys() & {"matplotlib", "hydra"}:
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def _tune_process() -> None:
    """Before torch loads, which is when it reads these."""
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # Its idle threads would spin for long, and starve our kernels'.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)  # Imports make many objects and little garbage.
    if sys.platform == "linux":  # Fresh memory is slow to fault in, so take huge pages, and reuse what is freed.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
            set_option(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)


def _crash(*error: Any) -> None:
    """Python's own status for a crash is 1, which `verify` keeps for "no match"."""
    sys.__excepthook__(*error)
    os._exit(ERROR)
