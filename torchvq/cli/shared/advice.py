"""Notes that end in the command which would put things right."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from torchvq.output.terminal import note

if TYPE_CHECKING:
    from torchvq.gallery.results import Misfiled


def command_line(command: str, *arguments: str, flags: Sequence[str] = ()) -> str:
    """Safe to paste into a shell, whatever the names are."""
    if any(argument.startswith("-") for argument in arguments):
        return shlex.join(["torchvq", command, *flags, "--", *arguments])
    return shlex.join(["torchvq", command, *arguments, *flags])


def likeness(doubt: "Misfiled") -> str:
    if doubt.sounds_like is None:
        return f"is not recognised as {doubt.recording.speaker}"
    return f"sounds like {doubt.sounds_like}"


def note_misfiled(gallery: str, doubts: Iterable["Misfiled"]) -> None:
    for doubt in doubts:
        recording = doubt.recording
        remove = command_line("remove", gallery, recording.speaker, flags=["--recording", recording.id])
        which = f"{recording.speaker}'s recording {recording.file or recording.id}"
        note(f"{which} {likeness(doubt)}. If it is misfiled: {remove}")
