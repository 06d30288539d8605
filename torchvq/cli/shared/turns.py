"""Turns and talk time as records and table rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from torchvq.cli.shared.printing import SCORE_DECIMALS, STRANGER, Record
from torchvq.diarization.turns import Turn, talk_time

if TYPE_CHECKING:
    from torchvq.audio import Source

SHARE_DECIMALS = 3


class Timeline(NamedTuple):
    recording: Source
    turns: list[Turn]


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{seconds:04.1f}"


def as_record(turn: Turn) -> Record:
    return asdict(turn) | {"score": round(turn.score, SCORE_DECIMALS)}


def as_row(turn: Turn) -> Record:
    times = {"start": _clock(turn.start), "end": _clock(turn.end)}
    return times | {"speaker": turn.speaker or STRANGER, "score": f"{turn.score:.2f}"}


def talk_time_records(turns: Sequence[Turn]) -> list[Record]:
    times = talk_time(turns)
    total = sum(times.values())
    counts = Counter(turn.speaker for turn in turns)
    return [
        {"speaker": name, "seconds": seconds, "share": round(seconds / total, SHARE_DECIMALS), "turns": counts[name]}
        for name, seconds in times.items()
    ]


def talk_time_row(record: Record) -> Record:
    return {
        "speaker": record["speaker"] or STRANGER,
        "time": _clock(record["seconds"]),
        "share": f"{record['share']:.0%}",
        "turns": record["turns"],
    }
