"""What every layout is read into: who speaks in which recording, and on which side of the split."""

from __future__ import annotations

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torchvq.audio import AudioFile, Source

# What people call the two sides of a split, in a folder's name or a manifest's cell.
SIDES = {
    **dict.fromkeys(("enroll", "enrol", "enrollment", "enrolment", "train", "training"), "enroll"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# A third split. It is the test side where there is no other.
VALIDATION = ("validation", "valid", "val", "dev", "development")


def speaker_name(typed: str) -> str:
    """As typed, but composed and decomposed accents are one spelling."""
    return unicodedata.normalize("NFC", typed)


class Recording(NamedTuple):
    speaker: str
    source: Source
    session: str = ""  # A chapter or video. A split keeps one session on one side where it can.


class Trial(NamedTuple):
    speaker: str
    sources: list[Source]


@dataclass(frozen=True)
class Corpus:
    enroll: list[Recording] = field(default_factory=list)
    test: list[Recording] = field(default_factory=list)
    unassigned: list[Recording] = field(default_factory=list)

    @staticmethod
    def of_sides(sides: dict[str, list[Recording]]) -> Corpus:
        """An `enroll` side with no `test` beside it is still to be split."""
        return Corpus(**sides) if "test" in sides else Corpus(unassigned=sides["enroll"])

    def split(self, test_share: float, seed: int) -> Corpus:
        """Deal each speaker's unassigned recordings to the two sides. A lone recording is enrolled."""
        enroll = list(self.enroll)
        test = list(self.test)
        for speaker, recordings in group(self.unassigned, lambda recording: recording.speaker).items():
            units = list(group(recordings, lambda recording: recording.session).values())
            if len(units) == 1:
                units = [[recording] for recording in recordings]
            order = _shuffled(len(units), seed, speaker)
            wanted = max(1, round(test_share * len(units))) if test_share else 0
            tested = set(order[: min(wanted, len(units) - 1)])
            for index, unit in enumerate(units):
                (test if index in tested else enroll).extend(unit)
        return Corpus(enroll, test)


def _shuffled(count: int, seed: int, speaker: str) -> list[int]:
    """By hashes, so that a split depends on neither other speakers, the folder's path nor a library."""
    return sorted(range(count), key=lambda index: hashlib.sha256(ascii((seed, speaker, index)).encode()).digest())


def on_track(recordings: Iterable[Recording], track: int | None) -> list[Recording]:
    """With that sound track of each file."""
    return [
        recording._replace(source=replace(recording.source, track=track))
        if track is not None and isinstance(recording.source, AudioFile)
        else recording
        for recording in recordings
    ]


def group(recordings: Iterable[Recording], key: Callable[[Recording], str]) -> dict[str, list[Recording]]:
    groups = defaultdict(list)
    for recording in recordings:
        groups[key(recording)].append(recording)
    return dict(sorted(groups.items()))


def join_trials(recordings: Iterable[Recording], join: int) -> list[Trial]:
    """Each speaker's recordings, `join` at a time. The last trial of a speaker may have fewer."""
    return [
        Trial(speaker, [recording.source for recording in own[start : start + join]])
        for speaker, own in group(recordings, lambda recording: recording.speaker).items()
        for start in range(0, len(own), join)
    ]
