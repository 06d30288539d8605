"""`torchvq listen`."""

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.output.escaping import for_terminal

if TYPE_CHECKING:
    from torchvq.diarization.turns import Turn


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("source", metavar="SOURCE", help="- for standard input, or a pipe or file")
    parser.add_argument("--rate", type=int, metavar="HZ", help="of raw 16-bit mono samples, which have no header")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    listener = gallery.listen(options.source, rate=options.rate, channel=options.channel, track=options.track)
    try:
        for turn in listener:
            _print(turn, options.json)
    except KeyboardInterrupt:  # The usual way to stop, and it should not lose the last turn.
        for turn in listener.finish():
            _print(turn, options.json)
        raise
    return SUCCESS


def _print(turn: "Turn", as_json: bool) -> None:
    from torchvq.cli.shared.turns import as_record, as_row

    line = "{start}  {end}  {speaker} ({score})".format_map(as_row(turn))
    print(json.dumps(as_record(turn)) if as_json else for_terminal(line), flush=True)


COMMAND = Command(
    summary="name the voices in a live stream",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db -", "voices.db - --rate 16000 --json"],
    details="Pipe audio in, as from `arecord -f S16_LE -r 16000` or `ffmpeg -i INPUT -f wav -`. Ctrl-C stops it.",
)
