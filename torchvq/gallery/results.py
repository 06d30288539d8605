"""What a gallery answers. A score is in standard deviations above the best that a stranger usually gets."""

from dataclasses import dataclass

from torchvq.core.errors import UnusableAudio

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
class Enrollment:
    speakers: list[Speaker]  # Those whom the call named, as they now stand.
    added: int  # Recordings that were new.
    repeated: int  # Recordings that their speaker already had.
    skipped: list[UnusableAudio]
    left_out: list[str]  # Speakers with no usable recording.
    alike: list[tuple[str, str]]  # Pairs of names that sound like one person.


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


@dataclass(frozen=True)
class Turn:
    start: float  # Seconds.
    end: float
    speaker: str | None  # None for an unknown voice.
    score: float
