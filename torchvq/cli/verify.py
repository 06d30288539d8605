"""`torchvq verify`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.cli.shared.printing import SCORE_DECIMALS, show

LOWEST_THRESHOLD = -1e9  # Shown for minus infinity, which JSON lacks.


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
    claim = {"file": options.path, "speaker": answer.speaker}
    threshold = max(answer.threshold, LOWEST_THRESHOLD)
    numbers = {"score": round(answer.score, SCORE_DECIMALS), "threshold": round(threshold, SCORE_DECIMALS)}
    record = claim | {"match": answer.match} | numbers
    row = claim | {"result": verdict} | numbers
    show(options.form, [record], [row])
    return SUCCESS if answer.match else NEGATIVE


COMMAND = Command(
    summary="check one claimed name",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db Ada message.opus"],
    details="Exit status: 0 match, 1 no match, 2 error.",
)
