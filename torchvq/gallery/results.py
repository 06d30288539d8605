"""What a gallery answers. A score is in standard deviations above the best that a stranger usually gets."""

from dataclasses import dataclass, field

from torchvq.core.errors import UnusableAudio
from torchvq.diarization.turns import Turn as Turn

ENOUGH_SECONDS = 10


@dataclass(frozen=True)
class Speaker:
    name: str
    seconds: float  # Of speech heard, without silence.
    recordings: int

    @property
    def needs_more(self) -> bool:
        return self.seconds < ENOUGH_SECONDS


@dataclass(frozen=True)
class EnrolledRecording:
    speaker: str
    id: str  # From its audio, so it never changes.
    file: str  # Without its folders. Empty if it was enrolled in format version 2.
    start: float  # Seconds into the file.
    end: float | None  # None for the file's end.
    seconds: float  # Of speech heard.


@dataclass(frozen=True)
class Misfiled:
    """A recording that does not sound like the rest of its speaker's."""

    recording: EnrolledRecording
    sounds_like: str | None  # Another speaker, or None for nobody enrolled.


@dataclass(frozen=True)
class Enrollment:
    speakers: list[Speaker]  # Those whom the call named, as they now stand.
    added: int  # Recordings that were new.
    repeated: int  # Recordings that their speaker already had.
    skipped: list[UnusableAudio]
    left_out: list[str]  # Speakers with no usable recording.
    alike: list[tuple[str, str]]  # Pairs of names that sound like one person.
    misfiled: list[Misfiled] = field(default_factory=list)
    kept_apart: list[tuple[str, str]] = field(default_factory=list)  # Labels that were taken, and the names they got.


@dataclass(frozen=True)
class Candidate:
    speaker: str
    score: float


@dataclass(frozen=True)
class Identification:
    source: str
    speaker: str | None  # None for an unknown voice.
    candidates: list[Candidate]  # Best first.
    threshold: float


@dataclass(frozen=True)
class Verification:
    """True if the claimed speaker's score reaches the threshold and nobody else's is higher."""

    speaker: str
    match: bool
    score: float
    threshold: float

    def __bool__(self) -> bool:
        return self.match
