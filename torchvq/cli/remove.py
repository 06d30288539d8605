"""`torchvq remove`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.core.errors import TorchVQError
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("names", metavar="NAME", nargs="+", help=flags.DASHED_NAME)
    parser.add_argument(
        "--recording", action="append", metavar="FILE_OR_ID", help="remove only this recording (may be repeated)"
    )
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    if options.recording and len(options.names) > 1:
        raise TorchVQError("--recording takes one speaker's NAME; repeat the flag for each recording")
    gallery = flags.open_gallery(options)
    removed = ", ".join(options.names)
    if options.recording:
        gallery.remove_recordings(options.names[0], *options.recording)
        removed = f"{', '.join(options.recording)} from {removed}"
    else:
        gallery.remove(*options.names)
    note(f"{options.gallery}: removed {removed}; speakers left: {gallery.count()}")
    return SUCCESS


COMMAND = Command(
    summary="delete speakers or recordings, and all that was kept from them",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db Ada", "voices.db Ada --recording call-7.wav"],
    details="`torchvq list GALLERY NAME` shows the files and ids of a speaker's recordings.",
)
