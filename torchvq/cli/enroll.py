"""`torchvq enroll`."""

from argparse import ArgumentParser, Namespace

from torchvq.cli.shared import flags
from torchvq.cli.shared.advice import command_line, note_misfiled
from torchvq.cli.shared.command import SUCCESS, Command
from torchvq.cli.shared.printing import files_bar, show, speaker_row
from torchvq.output.terminal import note


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="audio")
    parser.add_argument(
        "--speaker", metavar="NAME", help="who speaks in all of the paths (--speaker=NAME, if it starts with a dash)"
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="who speaks when: RTTM, Audacity labels or a table (--speaker picks one label)"
    )
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_compute(parser)
    new = parser.add_argument_group("for a new gallery")
    new.add_argument("--recipe", help="best (default), neural, classic or paper")
    new.add_argument("--model", help="voiceprint, lbg, kmeans, gmm or hmm (default: the recipe's)")
    new.add_argument("--codebook", type=int, metavar="SIZE", help="codewords or components a speaker")


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    with files_bar("enrolling") as advance:
        done = gallery.enroll(
            options.paths,
            options.speaker,
            labels=options.labels,
            channel=options.channel,
            track=options.track,
            progress=advance,
        )
    show(None, map(speaker_row, done.speakers))
    for error in done.skipped:
        note(f"skipped {error}")
    for name in done.left_out:
        note(f"Speaker {name} has no usable recording, and is not enrolled.")
    for label, name in done.kept_apart:
        note(f"{label} is a voice of another recording, so this one is enrolled as {name}.")
    for first, second in done.alike:
        merge = command_line("rename", options.gallery, second, first, flags=["--merge"])
        note(f"{first} and {second} sound like one person. If they are: {merge}")
    note_misfiled(options.gallery, done.misfiled)
    counts = {"added": done.added, "already enrolled": done.repeated, "skipped": len(done.skipped)}
    totals = ", ".join(f"{what}: {count}" for what, count in counts.items() if count)
    note(f"{options.gallery}: recordings {totals}")
    return SUCCESS


COMMAND = Command(
    summary="create a gallery, add speakers, or add recordings to a speaker",
    add_arguments=add_arguments,
    run=run,
    examples=[
        "voices.db people/",
        "voices.db ada-1.wav ada-2.m4a --speaker Ada",
        "voices.db episode1.mp3 --labels episode1.rttm",
    ],
    details="Without --speaker or --labels, each PATH is a folder that holds one folder for each speaker.",
)
