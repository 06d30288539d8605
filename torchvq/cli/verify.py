"""`torchvq verify`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.cli.shared.printing import show_verdict


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("name", metavar="NAME", help=flags.DASHED_NAME)
    parser.add_argument("path", metavar="PATH", help="audio")
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    answer = gallery.verify(options.name, options.path, channel=options.channel, track=options.track)
    if answer.match:
        verdict = "match"
    elif answer.score >= answer.threshold:
        verdict = "no match: another speaker fits better"
    else:
        verdict = "no match"
    show_verdict(options.form, {"file": options.path, "speaker": answer.speaker}, answer, verdict)
    return SUCCESS if answer.match else NEGATIVE


COMMAND = Command(
    summary="check one claimed name",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db Ada message.opus"],
    details="Exit status: 0 match, 1 no match, 2 error.",
)
