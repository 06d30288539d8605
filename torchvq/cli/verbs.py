"""The everyday commands: each calls `Gallery` and prints what it says."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from torchvq.cli import turns
from torchvq.core.errors import UnusableAudio
from torchvq.gallery.gallery import Gallery, Progress
from torchvq.gallery.results import ENOUGH_SECONDS, Identification, Speaker
from torchvq.output.tables import as_text, write_csv
from torchvq.output.terminal import note, progress

Record = dict[str, Any]
Answer = Identification | UnusableAudio


def run(verb: str, options: Namespace) -> int:
    settings = ("recipe", "model", "codebook", "false_accept", "exhaustive", "device")
    gallery = Gallery(options.gallery, **{key: value for key, value in vars(options).items() if key in settings})
    verbs = {"enroll": _enroll, "identify": _identify, "verify": _verify, "timeline": _timeline, "list": _list}
    return verbs.get(verb, _remove)(gallery, options)


@contextmanager
def _files_bar(title: str) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with progress(title, 0, "files") as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done)

        yield advance


def _show(form: str | None, records: Iterable[Record], table: Iterable[Record] | None = None) -> None:
    """Records as JSON lines, as CSV, or else as a table: their own, unless one is given."""
    if form == "json":
        for record in records:
            print(json.dumps(record))
    elif rows := list(records if form == "csv" or table is None else table):
        header = max((list(row) for row in rows), key=len)
        cells = [[row.get(key) for key in header] for row in rows]
        write_csv(sys.stdout, header, cells) if form == "csv" else print(as_text(header, cells))
    sys.stdout.flush()  # So that notes come after it.


def _speaker_rows(speakers: list[Speaker]) -> list[Record]:
    return [
        {
            "speaker": speaker.name,
            "speech": f"{speaker.seconds:.1f} s",
            "recordings": speaker.recordings,
            "note": f"needs more: {ENOUGH_SECONDS} s at least, 30 s is good" if speaker.needs_more else "",
        }
        for speaker in speakers
    ]


def _enroll(gallery: Gallery, options: Namespace) -> int:
    with _files_bar("enrolling") as advance:
        done = gallery.enroll(options.paths, options.speaker, channel=options.channel, progress=advance)
    _show(None, _speaker_rows(done.speakers))
    for error in done.skipped:
        note(f"skipped {error}")
    for name in done.left_out:
        note(f"Speaker {name} has no usable recording, and is not enrolled.")
    for first, second in done.alike:
        note(f"{first} and {second} sound like one person. If they are, remove one and enroll the files as the other.")
    counts = {"added": done.added, "already enrolled": done.repeated, "skipped": len(done.skipped)}
    note(f"{options.gallery}: recordings " + ", ".join(f"{what}: {count}" for what, count in counts.items() if count))
    return 0


def _as_json(answer: Answer) -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "error": answer.cause}
    candidates = [{"speaker": found.speaker, "score": round(found.score, 3)} for found in answer.candidates]
    return {"file": answer.source, "speaker": answer.speaker, "candidates": candidates}


def _as_csv(answer: Answer) -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "speaker": None, "error": answer.cause}
    row: Record = {"file": answer.source, "speaker": answer.speaker}
    for rank, found in enumerate(answer.candidates, 1):
        row |= {f"candidate_{rank}": found.speaker, f"score_{rank}": round(found.score, 3)}
    return row | {"error": None}


def _as_table(answer: Answer) -> Record:
    if isinstance(answer, UnusableAudio):
        return {"file": answer.source, "speaker": "(unusable)", "candidates": ""}
    listed = ", ".join(f"{found.speaker} ({found.score:.1f})" for found in answer.candidates)
    return {"file": answer.source, "speaker": answer.speaker or turns.STRANGER, "candidates": listed}


def _identify(gallery: Gallery, options: Namespace) -> int:
    as_record = {"json": _as_json, "csv": _as_csv}.get(options.form, _as_table)
    streaming = options.form == "json" and not sys.stdout.isatty()  # On a terminal, lines would tear the bar.
    records, failed = list[Record](), list[UnusableAudio]()
    with _files_bar("identifying") as advance:
        for answer in gallery.identify_all(options.paths, top=options.top, channel=options.channel, progress=advance):
            if isinstance(answer, UnusableAudio):
                failed.append(answer)
            _show("json", [as_record(answer)]) if streaming else records.append(as_record(answer))
    _show(options.form, records)
    for error in failed:
        note(f"unusable {error}")
    return 1 if failed else 0


def _verify(gallery: Gallery, options: Namespace) -> int:
    answer = gallery.verify(*options.names, *options.paths, channel=options.channel)
    result = "match" if answer else "no match" + (": another speaker fits better" * (answer.score >= answer.threshold))
    numbers = {"score": round(answer.score, 3), "threshold": round(max(answer.threshold, -1e9), 3)}
    row = {"file": options.paths[0], "speaker": answer.speaker}
    _show(options.form, [row | {"match": answer.match} | numbers], [row | {"result": result} | numbers])
    return 0 if answer else 1


def _timeline(gallery: Gallery, options: Namespace) -> int:
    turns.check_outputs(options.rttm, options.plot)
    found = gallery.timeline(*options.paths, channel=options.channel)
    if options.rttm:
        turns.write_rttm(options.rttm, options.paths[0], found)
    if options.plot:
        turns.draw(options.plot, options.paths[0], found)
    _show(options.form, [asdict(turn) | {"score": round(turn.score, 3)} for turn in found], map(turns.as_row, found))
    return 0


def _list(gallery: Gallery, options: Namespace) -> int:
    speakers = gallery.list()
    records = [{"speaker": s.name, "seconds": round(s.seconds, 2), "recordings": s.recordings} for s in speakers]
    _show(options.form, records, _speaker_rows(speakers))
    if not speakers:
        note(f"{options.gallery} has no speakers.")
    return 0


def _remove(gallery: Gallery, options: Namespace) -> int:
    gallery.remove(*options.names)
    note(f"{options.gallery}: removed {', '.join(options.names)}; speakers left: {len(gallery.list())}")
    return 0
