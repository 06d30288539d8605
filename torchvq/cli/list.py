"""`torchvq list`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from torchvq.cli.shared import flags
from torchvq.cli.shared.advice import likeness, note_misfiled
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.cli.shared.printing import Record, show, speaker_row
from torchvq.output.terminal import note

if TYPE_CHECKING:
    from torchvq.gallery.gallery import Gallery
    from torchvq.gallery.results import EnrolledRecording, Misfiled

SECONDS_DECIMALS = 2


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"show this speaker's recordings ({flags.DASHED_NAME})")
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    if options.name is None:
        _show_speakers(gallery, options)
    else:
        _show_recordings(gallery, options)
    return SUCCESS


def _show_speakers(gallery: "Gallery", options: Namespace) -> None:
    from torchvq.gallery.snapshot import SMALL_GALLERY_SPEAKERS

    speakers = gallery.list()
    records = [
        {"speaker": speaker.name, "seconds": round(speaker.seconds, SECONDS_DECIMALS), "recordings": speaker.recordings}
        for speaker in speakers
    ]
    show(options.form, records, map(speaker_row, speakers))
    if not speakers:
        note(f"{options.gallery} has no speakers.")
    elif len(speakers) <= SMALL_GALLERY_SPEAKERS:
        note_misfiled(options.gallery, gallery.misfiled())


def _show_recordings(gallery: "Gallery", options: Namespace) -> None:
    recordings = gallery.recordings(options.name)
    doubts = {doubt.recording: doubt for doubt in gallery.misfiled(options.name)}
    records = [_as_record(recording, doubts.get(recording)) for recording in recordings]
    show(options.form, records, [_as_row(recording, doubts.get(recording)) for recording in recordings])


def _as_record(recording: "EnrolledRecording", doubt: "Misfiled | None") -> Record:
    return {
        "id": recording.id,
        "file": recording.file,
        "start": recording.start,
        "end": recording.end,
        "seconds": round(recording.seconds, SECONDS_DECIMALS),
        "misfiled": doubt is not None,
        "sounds_like": doubt.sounds_like if doubt else None,
    }


def _as_row(recording: "EnrolledRecording", doubt: "Misfiled | None") -> Record:
    if recording.end is not None:
        span = f"{recording.start:.1f} to {recording.end:.1f} s"
    else:
        span = f"from {recording.start:.1f} s" if recording.start else "whole"
    return {
        "id": recording.id,
        "file": recording.file,
        "span": span if recording.file else "",
        "speech": f"{recording.seconds:.1f} s",
        "note": likeness(doubt) if doubt else "",
    }


COMMAND = Command(
    summary="show the enrolled speakers, or one speaker's recordings",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db", "voices.db Ada", "voices.db --json"],
)
