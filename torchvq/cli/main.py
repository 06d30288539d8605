"""The `torchvq` command: its flags and exit statuses. Torch is imported only once a command needs it."""

import argparse
import ctypes
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from torchvq.core.errors import TorchVQError
from torchvq.output.terminal import note

ERROR, INTERRUPTED = 2, 130
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
# These take Hydra overrides in place of flags, and parse them themselves.
EXPERIMENTS = {
    "train": "train a model of every speaker in a corpus",
    "evaluate": "test the latest run",
    "study": "reproduce the tables of a paper: fusion or classifiers",
}
# Each verb's summary, examples and further help.
VERBS = {
    "enroll": (
        "create a gallery, add speakers, or add recordings to a speaker",
        ["people/", "ada-1.wav ada-2.m4a --speaker Ada"],
        "Without --speaker, each PATH is a folder that holds one folder for each speaker.",
    ),
    "identify": (
        "say who speaks in files and folders",
        ["message.opus", "calls/ *.wav --top 5 --json"],
        "The exit status is 1 if some file could not be used.",
    ),
    "verify": ("check one claimed name", ["Ada message.opus"], "Exit status: 0 match, 1 no match, 2 error."),
    "timeline": ("say who spoke when", ["meeting.mp3 --rttm meeting.rttm --plot meeting.png"], ""),
    "list": ("show the enrolled speakers", ["", "--json"], ""),
    "remove": ("delete speakers and all that was kept from their recordings", ["Ada"], ""),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TorchVQError(f"{message}; see {self.prog} --help")


def _examples(verb: str) -> list[str]:
    return [f"  torchvq {verb} voices.safetensors {example}".rstrip() for example in VERBS[verb][1]]


def _main_parser() -> argparse.ArgumentParser:
    summaries = {verb: summary for verb, (summary, _, _) in VERBS.items()} | EXPERIMENTS
    commands = [f"  {name:10}{summary}" for name, summary in summaries.items()]
    examples = [line for verb in VERBS for line in _examples(verb)[:1]]
    epilog = "\n".join(["commands:", *commands, "", "examples:", *examples, "  torchvq train feature=mfcc codebook=64"])
    parser = _Parser("torchvq", None, "Tell who is speaking.", epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=summaries, metavar="COMMAND", help="each has its own --help")
    return parser


def _verb_parser(verb: str) -> argparse.ArgumentParser:
    summary, _, more = VERBS[verb]
    description, epilog = f"{summary.capitalize()}.\n{more}", "\n".join(["examples:", *_examples(verb)])
    parser = _Parser(f"torchvq {verb}", None, description, epilog, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("gallery", metavar="GALLERY", help="a gallery file, or a training run's folder")
    if verb in ("verify", "remove"):
        add("names", metavar="NAME", nargs=1 if verb == "verify" else "+", help="after --, if it starts with a dash")
    if verb not in ("list", "remove"):
        add("paths", metavar="PATH", nargs="+" if verb in ("enroll", "identify") else 1, help="audio")
        add("--channel", type=int, metavar="N", help="use one channel, from 1 (default: mix them)")
        add("--false-accept", type=float, metavar="SHARE", help="of strangers who may get a name (at first 0.05)")
    if verb == "enroll":
        add(
            "--speaker",
            metavar="NAME",
            help="who speaks in all of the paths (--speaker=NAME, if it starts with a dash)",
        )
        add("--recipe", help="for a new gallery: best (default) or paper")
        add("--model", help="for a new gallery: voiceprint, lbg, kmeans, gmm or hmm (default: the recipe's)")
        add("--codebook", type=int, metavar="SIZE", help="for a new gallery: codewords or components a speaker")
    if verb == "identify":
        add("--top", type=int, default=3, metavar="K", help="candidates to show (default: 3)")
        add("--exhaustive", action="store_true", help="score every speaker in full, even in a large gallery")
    if verb == "timeline":
        add("--rttm", metavar="OUT", help="also write an RTTM file")
        add("--plot", metavar="OUT", help="also draw a picture: .png, .svg or .pdf")
    if verb not in ("enroll", "remove"):
        formats = parser.add_mutually_exclusive_group()
        formats.add_argument("--json", dest="form", action="store_const", const="json", help="print JSON lines")
        formats.add_argument("--csv", dest="form", action="store_const", const="csv", help="print CSV")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def run(arguments: Sequence[str]) -> int:
    """The exit status of a command."""
    logger, notes = logging.getLogger("torchvq"), _Notes()
    logger.addHandler(notes)
    try:
        command = _main_parser().parse_args(arguments[:1] or ["--help"]).command
        if command in EXPERIMENTS:
            status = import_module(f"torchvq.experiments.{command}").main(arguments[1:])
        else:
            options = _verb_parser(command).parse_intermixed_args(arguments[1:])
            status = import_module("torchvq.cli.verbs").run(command, options)
        sys.stdout.flush()
        return status or 0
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
    arguments = [*command, *sys.argv[1:]]
    status = run(arguments)
    if status == INTERRUPTED:
        os._exit(status)  # Without waiting for threads that are decoding.
    # Unloading torch takes a tenth of a short command. A verb has closed its files, but matplotlib tidies up at exit.
    if "torch" in sys.modules and "matplotlib" not in sys.modules and VERBS.keys() & arguments[:1]:
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def _tune_process() -> None:
    """Before torch loads, which is when it reads these."""
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # Its idle threads would spin for long, and starve our kernels'.
    gc.set_threshold(100_000)  # Imports make many objects and little garbage.
    if sys.platform == "linux":  # Fresh memory is slow to fault in, so take huge pages, and reuse what is freed.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(M_TRIM_THRESHOLD, 1 << 29)
            set_option(M_MMAP_THRESHOLD, 1 << 27)


def _crash(*error: Any) -> None:
    """Python's own status for a crash is 1, which `verify` keeps for "no match"."""
    sys.__excepthook__(*error)
    os._exit(ERROR)
