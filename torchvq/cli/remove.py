"""`torchvq remove`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("names", metavar="NAME", nargs="+", help=flags.DASHED_NAME)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    gallery.remove(*options.names)
    note(f"{options.gallery}: removed {', '.join(options.names)}; speakers left: {len(gallery.list())}")
    return SUCCESS


COMMAND = Command(
    summary="delete speakers and all that was kept from their recordings",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.safetensors Ada"],
)
