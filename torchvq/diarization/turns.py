"""Turns, and what is read from a list of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

# A speaker's turn goes on across a pause up to this long.
LONGEST_PAUSE_SECONDS = 1.0
# The speech detector misses weak first and last sounds, so a turn reaches this far beyond what it found.
MARGIN_SECONDS = 0.2
TIME_DECIMALS = 3


@dataclass(frozen=True)
class Turn:
    start: float  # Seconds.
    end: float
    speaker: str | None  # None for an unknown voice.
    score: float


def joined(turns: Iterable[Turn]) -> list[Turn]:
    """One speaker's neighbouring turns become one, with the mean of their scores over time."""
    result: list[Turn] = []
    for turn in turns:
        if result and result[-1].speaker == turn.speaker and turn.start - result[-1].end <= LONGEST_PAUSE_SECONDS:
            earlier = result.pop()
            share = (turn.end - turn.start) / (turn.end - earlier.start)
            score = earlier.score + share * (turn.score - earlier.score)
            turn = Turn(earlier.start, turn.end, turn.speaker, score)
        result.append(turn)
    return result


def with_margins(turn: Turn, earliest: float, latest: float) -> Turn:
    start = max(turn.start - MARGIN_SECONDS, earliest)
    end = min(turn.end + MARGIN_SECONDS, latest)
    return replace(turn, start=round(start, TIME_DECIMALS), end=round(end, TIME_DECIMALS))


def finished(pieces: Iterable[Turn], duration: float) -> list[Turn]:
    """The pieces of a whole recording, joined and given margins. Neighbours share a short pause equally."""
    turns = joined(pieces)
    midpoints = [(before.end + after.start) / 2 for before, after in pairwise(turns)]
    return list(map(with_margins, turns, [0.0, *midpoints], [*midpoints, duration]))


def talk_time(turns: Sequence[Turn]) -> dict[str | None, float]:
    """Each speaker's seconds, the longest first."""
    seconds: dict[str | None, float] = defaultdict(float)
    for turn in turns:
        seconds[turn.speaker] += turn.end - turn.start
    longest_first = sorted(seconds, key=lambda speaker: -seconds[speaker])
    return {speaker: round(seconds[speaker], TIME_DECIMALS) for speaker in longest_first}
