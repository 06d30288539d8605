"""`torchvq rename`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("old", metavar="OLD", help=flags.DASHED_NAME)
    parser.add_argument("new", metavar="NEW")
    parser.add_argument("--merge", action="store_true", help="if NEW is enrolled too, give it the recordings of OLD")
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    gallery.rename(options.old, options.new, merge=options.merge)
    note(f"{options.gallery}: {options.old} is now {options.new}; speakers: {gallery.count()}")
    return SUCCESS


COMMAND = Command(
    summary="give a speaker another name, or merge two speakers",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db speaker_1 Ada", "voices.db ada Ada --merge"],
)
