"""`torchvq list`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.cli.shared.printing import show, speaker_row
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    speakers = flags.open_gallery(options).list()
    records = [
        {"speaker": speaker.name, "seconds": round(speaker.seconds, 2), "recordings": speaker.recordings}
        for speaker in speakers
    ]
    show(options.form, records, map(speaker_row, speakers))
    if not speakers:
        note(f"{options.gallery} has no speakers.")
    return SUCCESS


COMMAND = Command(
    summary="show the enrolled speakers",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.safetensors", "voices.safetensors --json"],
)
