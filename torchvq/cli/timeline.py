"""`torchvq timeline`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.cli.shared.printing import SCORE_DECIMALS, show


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("path", metavar="PATH", help="audio")
    parser.add_argument("--rttm", metavar="OUT", help="also write an RTTM file")
    parser.add_argument("--plot", metavar="OUT", help="also draw a picture: .png, .svg or .pdf")
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    from torchvq.cli.shared.turns import as_row, check_outputs, draw, write_rttm

    gallery = flags.open_gallery(options)
    check_outputs(options.rttm, options.plot)
    turns = gallery.timeline(options.path, channel=options.channel)
    if options.rttm:
        write_rttm(options.rttm, options.path, turns)
    if options.plot:
        draw(options.plot, options.path, turns)
    records = [asdict(turn) | {"score": round(turn.score, SCORE_DECIMALS)} for turn in turns]
    show(options.form, records, map(as_row, turns))
    return SUCCESS


COMMAND = Command(
    summary="say who spoke when",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.safetensors meeting.mp3 --rttm meeting.rttm --plot meeting.png"],
)
