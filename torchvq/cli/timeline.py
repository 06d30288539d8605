"""`torchvq timeline`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from torchvq.cli.shared import flags, timelines
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("--speaker", metavar="NAME", help="find only this speaker's turns")
    timelines.add_arguments(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    report = timelines.Report(options, same_speakers=True)
    report.write(partial(gallery.timeline, speaker=options.speaker, channel=options.channel))
    if options.speaker is not None and not report.has_turns:
        note(f"{options.speaker} was not heard")
    return SUCCESS if report.has_turns and not report.unusable else NEGATIVE


COMMAND = Command(
    summary="say when each enrolled speaker spoke",
    add_arguments=add_arguments,
    run=run,
    examples=[
        "voices.db meeting.mp3 --rttm meeting.rttm --plot meeting.png",
        "voices.db episodes/ --talk-time",
        "voices.db archive/ --speaker Ada",
        "voices.db talk.mp4 --transcript talk.vtt --subtitles named.vtt",
    ],
    details="The exit status is 1 if one of several files could not be used, or --speaker was not heard.",
)
