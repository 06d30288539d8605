"""`torchvq diarize`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from torchvq.cli.shared import flags, timelines
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.core.errors import TorchVQError
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--speakers", type=int, metavar="N", help="how many voices there are (default: find out)")
    parser.add_argument("--gallery", metavar="GALLERY", help="give enrolled voices their names")
    flags.add_module(parser)
    timelines.add_arguments(parser)


def run(options: Namespace) -> int:
    from torchvq.gallery.diarize import diarize

    if options.gallery is None and options.false_accept is not None:
        raise TorchVQError("--false-accept is about names, so it needs --gallery")
    gallery = None if options.gallery is None else flags.open_gallery(options)
    settings = {key: getattr(options, key) for key in ("speakers", "channel", "device", "backend")}
    report = timelines.Report(options, same_speakers=False)
    report.write(partial(diarize, gallery=gallery, **settings))
    for recording, turns in report.timelines:
        voices = len({turn.speaker for turn in turns})
        if not voices:
            note(f"{recording}: holds no speech")
        elif voices < (options.speakers or 0):
            note(f"{recording}: only {voices} of the {options.speakers} voices could be told apart")
    return NEGATIVE if report.unusable else SUCCESS


COMMAND = Command(
    summary="tell the voices of a recording apart, with nobody enrolled",
    add_arguments=add_arguments,
    run=run,
    examples=[
        "episode1.mp3 --rttm episode1.rttm",
        "calls/ --speakers 2 --talk-time",
        "episode2.mp3 --gallery voices.db --plot episode2.png",
    ],
    details="Run torchvq download first. The exit status is 1 if one of several files could not be used.",
)
