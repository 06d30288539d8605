"""`torchvq compare`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.cli.shared.printing import show_verdict


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="audio")
    parser.add_argument("second", metavar="B", help="audio")
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    from torchvq.embeddings import compare

    keys = ("channel", "track", "false_accept", "device", "backend")
    settings = {key: value for key in keys if (value := getattr(options, key)) is not None}
    answer = compare(options.first, options.second, **settings)
    files = {"first": options.first, "second": options.second}
    show_verdict(options.form, files, answer, "match" if answer.match else "no match")
    return SUCCESS if answer.match else NEGATIVE


COMMAND = Command(
    summary="say whether two recordings are of one person",
    add_arguments=add_arguments,
    run=run,
    examples=["monday.wav friday.m4a"],
    details="Needs the encoder, and no gallery. Exit status: 0 match, 1 no match, 2 error.",
)
