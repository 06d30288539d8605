"""`torchvq study`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="fusion or classifiers")
    flags.add_overrides(parser)


def run(options: Namespace) -> int:
    from torchvq.experiments import study

    study.main(options.name, options.overrides, options.multirun, print_only=bool(options.cfg))
    return SUCCESS


COMMAND = Command(
    summary="reproduce the tables of a paper on any corpus",
    add_arguments=add_arguments,
    run=run,
    examples=["fusion", "classifiers data=folder data.root=voices 'sizes=[16,32]'"],
    details="fusion compares MFCC, LPC, their sum and their difference. classifiers compares k-means, GMM and HMM.",
)
