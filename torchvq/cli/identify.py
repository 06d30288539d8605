"""`torchvq identify`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from torchvq.cli.shared import flags
from torchvq.cli.shared.command import NEGATIVE, SUCCESS, Command
from torchvq.cli.shared.printing import SCORE_DECIMALS, STRANGER, Record, files_bar, show
from torchvq.core.errors import UnusableAudio
from torchvq.output.terminal import note

if TYPE_CHECKING:
    from torchvq.gallery.results import Identification


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_gallery(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="audio")
    parser.add_argument("--top", type=int, default=3, metavar="K", help="candidates to show (default: 3)")
    parser.add_argument(
        "--exhaustive", action="store_true", help="score every speaker in full, even in a large gallery"
    )
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


def run(options: Namespace) -> int:
    gallery = flags.open_gallery(options)
    as_record = {"json": _as_json, "csv": _as_csv}.get(options.form, _as_table)
    streaming = options.form == "json" and not sys.stdout.isatty()  # On a terminal, lines would tear the bar.
    records: list[Record] = []
    unusable: list[UnusableAudio] = []
    with files_bar("identifying") as advance:
        answers = gallery.identify_all(
            options.paths, top=options.top, channel=options.channel, track=options.track, progress=advance
        )
        for answer in answers:
            if isinstance(answer, UnusableAudio):
                unusable.append(answer)
            if streaming:
                show("json", [as_record(answer)])
            else:
                records.append(as_record(answer))
    show(options.form, records)
    for error in unusable:
        note(f"unusable {error}")
    return NEGATIVE if unusable else SUCCESS


def _as_json(answer: "Identification | UnusableAudio") -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "error": answer.cause}
    candidates = [
        {"speaker": candidate.speaker, "score": round(candidate.score, SCORE_DECIMALS)}
        for candidate in answer.candidates
    ]
    return {"file": answer.source, "speaker": answer.speaker, "candidates": candidates}


def _as_csv(answer: "Identification | UnusableAudio") -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "speaker": None, "error": answer.cause}
    row: Record = {"file": answer.source, "speaker": answer.speaker}
    for rank, candidate in enumerate(answer.candidates, 1):
        row[f"candidate_{rank}"] = candidate.speaker
        row[f"score_{rank}"] = round(candidate.score, SCORE_DECIMALS)
    return row | {"error": None}


def _as_table(answer: "Identification | UnusableAudio") -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "speaker": "(unusable)", "candidates": ""}
    listed = ", ".join(f"{candidate.speaker} ({candidate.score:.1f})" for candidate in answer.candidates)
    return {"file": answer.source, "speaker": answer.speaker or STRANGER, "candidates": listed}


COMMAND = Command(
    summary="say who speaks in files and folders",
    add_arguments=add_arguments,
    run=run,
    examples=["voices.db message.opus", "voices.db calls/ *.wav --top 5 --json"],
    details="The exit status is 1 if some file could not be used.",
)
