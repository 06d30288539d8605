"""Results as a table, JSON lines or CSV, and progress through files."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torchvq.output.tables import as_text, write_csv
from torchvq.output.terminal import progress

if TYPE_CHECKING:
    from torchvq.embeddings import Comparison
    from torchvq.gallery.results import Speaker, Verification

Record = dict[str, Any]

STRANGER = "(unknown)"
SCORE_DECIMALS = 3
LOWEST_THRESHOLD = -1e9  # Shown for minus infinity, which JSON lacks.


def show(form: str | None, records: Iterable[Record], table: Iterable[Record] | None = None) -> None:
    """Records as JSON lines, as CSV, or else as a table: their own, unless one is given."""
    if form == "json":
        for record in records:
            print(json.dumps(record))
    elif rows := list(records if form == "csv" or table is None else table):
        header = max((list(row) for row in rows), key=len)
        cells = [[row.get(key) for key in header] for row in rows]
        if form == "csv":
            write_csv(sys.stdout, header, cells)
        else:
            print(as_text(header, cells))
    sys.stdout.flush()  # So that notes come after it.


def show_verdict(form: str | None, subject: Record, answer: "Verification | Comparison", words: str) -> None:
    """`subject` says what was compared, and `words` stand for the match in a table."""
    threshold = max(answer.threshold, LOWEST_THRESHOLD)
    numbers = {"score": round(answer.score, SCORE_DECIMALS), "threshold": round(threshold, SCORE_DECIMALS)}
    show(form, [subject | {"match": answer.match} | numbers], [subject | {"result": words} | numbers])


def speaker_row(speaker: "Speaker") -> Record:
    from torchvq.gallery.results import ENOUGH_SECONDS

    return {
        "speaker": speaker.name,
        "speech": f"{speaker.seconds:.1f} s",
        "recordings": speaker.recordings,
        "note": f"needs more: {ENOUGH_SECONDS} s at least, 30 s is good" if speaker.needs_more else "",
    }


@contextmanager
def files_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """A gallery's `progress`, or None away from a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with progress(title, 0, "files") as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done)

        yield advance
