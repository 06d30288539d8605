"""Naming the speech of a stretch after enrolled speakers, with any system."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchvq.core import limits
from torchvq.diarization.resegmentation import ChangeCost, Segment, resegment
from torchvq.diarization.speech import FRAME_SECONDS, WINDOW_FRAMES, Speech, Stretch
from torchvq.diarization.turns import Turn
from torchvq.systems.base import Scorer, System

# A window scores lower than the whole turn, so the unknown voice competes from this far under the threshold:
# in the shortest window, and in a full one.
UNKNOWN_UNDER_THRESHOLD = (4.0, 0.5)
# Scores level off this far from the unknown voice's, or one sure window would outweigh all its neighbours.
SCORE_SATURATION = 2.0
CHANGE_COST = ChangeCost(in_pause=0.1, in_speech=0.6)


class Match(NamedTuple):
    speaker: str | None  # None unless the score reaches the threshold.
    score: float


class ScoredWindows(NamedTuple):
    windows: NDArray  # (W, 2) frames
    scores: NDArray  # (W, S)

    def select(self, wanted: NDArray) -> "ScoredWindows":
        return ScoredWindows(self.windows[wanted], self.scores[wanted])


@dataclass(frozen=True)
class Namer:
    """A gallery's speakers, as they stood at one moment."""

    system: System
    scorer: Scorer
    names: Sequence[str]
    threshold: float

    def score_windows(self, stretch: Stretch, windows: NDArray) -> ScoredWindows:
        """Without those in which the system finds no speech."""
        usable, scores = self._score([stretch.clip(start, end) for start, end in windows])
        return ScoredWindows(windows[usable], scores)

    def segments(self, speech: Speech, scored: ScoredWindows) -> list[Segment]:
        """Where the best match changes, with one more state for every unknown voice."""
        fullness = np.diff(scored.windows) / WINDOW_FRAMES
        unknown = self.threshold - np.interp(fullness, [0, 1], UNKNOWN_UNDER_THRESHOLD)
        evidence = fullness * np.tanh((scored.scores - unknown) / SCORE_SATURATION)
        with_unknown = np.pad(evidence, ((0, 0), (0, 1)))
        return resegment(speech, scored.windows, with_unknown, CHANGE_COST, self.system.compute)

    def turns(self, stretch: Stretch, segments: Sequence[Segment]) -> list[Turn]:
        """Each segment is identified as a whole, so a named turn always reaches the threshold."""
        matches = self.identify([stretch.clip(segment.start, segment.end) for segment in segments])
        return [
            Turn((stretch.first + start) * FRAME_SECONDS, (stretch.first + end) * FRAME_SECONDS, *match)
            for (start, end, _), match in zip(segments, matches)
            if match
        ]

    def identify(self, clips: Sequence[Tensor]) -> list[Match | None]:
        """None for a clip in which the system finds no speech."""
        matches: list[Match | None] = [None] * len(clips)
        for index, scores in zip(*self._score(clips)):
            best = float(scores.max())
            matches[index] = Match(self.names[scores.argmax()] if best >= self.threshold else None, best)
        return matches

    def _score(self, clips: Sequence[Tensor]) -> tuple[NDArray, NDArray]:
        """The indices (U,) of the clips that hold speech, and their scores (U, S)."""
        if clips:
            features = self.system.extract(clips)
            usable = (features.seconds >= limits.LEAST_SPEECH_SECONDS).nonzero()[:, 0].cpu()
            if len(usable):
                return usable.numpy(), self.scorer.score(features.select(usable)).cpu().numpy()
        return np.zeros(0, int), np.zeros((0, len(self.names)), np.float32)
