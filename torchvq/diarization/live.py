"""Turns from audio that is still arriving, by Viterbi decoding with a fixed lag.

Audio is taken a block of the speech detector at a time, whatever sizes it comes in. Only the unfinished turn is held.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchvq.core.errors import TorchVQError
from torchvq.diarization.naming import Namer, ScoredWindows
from torchvq.diarization.resegmentation import LONGEST_PAUSE_FRAMES, Segment
from torchvq.diarization.speech import (
    FRAME_SECONDS,
    TINY,
    WINDOW_FRAMES,
    Speech,
    Stretch,
    for_detector,
    frames_in,
    sample_at,
)
from torchvq.diarization.turns import Turn, with_margins
from torchvq.features.vad import BLOCK, BLOCK_CHUNKS, COLUMNS, ENERGY, VadStream

# A turn is final this long after its end: the longest pause in one, and time to be sure that speech has resumed.
LAG_FRAMES = LONGEST_PAUSE_FRAMES + frames_in(0.15)
# A change that is noticed later than this is placed here, so that no turn is given over 2 s after its end.
LATEST_FRAMES = frames_in(1.8)
# A longer turn is given in parts.
LONGEST_TURN_FRAMES = frames_in(30)
# Before the unfinished turn, as speech that is not yet confirmed may lie there.
LOOKBACK_FRAMES = frames_in(2)
# Audio is scaled by its recent peak, which halves in about 30 s.
PEAK_DECAY = 0.988


class _Speaking(NamedTuple):
    """The unfinished turn, for any thread to identify."""

    namer: Namer
    stretch: Stretch
    segment: Segment
    earliest: float  # Where the turn before it ended.


class TurnTracker:
    """Takes mono audio at `rate`. `current_namer` is asked at each block, so that changes to the gallery count."""

    def __init__(self, current_namer: Callable[[], Namer]) -> None:
        self._current_namer = current_namer
        self._namer = current_namer()
        self.rate = self._namer.system.sample_rate
        self._vad = VadStream()
        self._peak = TINY
        self._waiting = np.zeros(0, np.float32)
        # The audio held, and what is known of each of its frames.
        self._held = Stretch(0, np.zeros(0, np.float32), self.rate)
        self._evidence = np.zeros((0, len(COLUMNS)), np.float32)
        self._scored = self._namer.score_windows(self._held, np.zeros((0, 2), int))
        self._scored_until = 0
        self._given_until_seconds = 0.0
        self._speaking: _Speaking | None = None

    def push(self, samples: NDArray) -> list[Turn]:
        """The turns that have ended."""
        self._waiting = np.concatenate([self._waiting, samples])
        turns = []
        while len(self._waiting) >= (length := self._next_block_length()):
            block, self._waiting = np.split(self._waiting, [length])
            turns += self._advance(block, last=False)
        return turns

    def finish(self) -> list[Turn]:
        return self._advance(self._waiting, last=True)

    def current(self) -> Turn | None:
        """The unfinished turn so far, or None in silence."""
        if (speaking := self._speaking) is None:
            return None
        turns = speaking.namer.turns(speaking.stretch, [speaking.segment])
        return with_margins(turns[0], speaking.earliest, speaking.stretch.end_seconds) if turns else None

    def _next_block_length(self) -> int:
        heard = self._held.first + len(self._evidence)
        return sample_at(heard + BLOCK_CHUNKS, self.rate) - sample_at(heard, self.rate)

    def _advance(self, block: NDArray, last: bool) -> list[Turn]:
        self._hear(block, last)
        self._follow_gallery()
        speech = Speech.detect(self._held.first, self._evidence)
        self._score_new_windows(speech)
        now = len(self._evidence)
        segments = _without_changes_before(now - LATEST_FRAMES, self._namer.segments(speech, self._scored))
        ended, unfinished = (segments, []) if last else _split_at(segments, now - LAG_FRAMES)
        turns = self._turns(ended, unfinished)
        self._speaking = (
            _Speaking(self._namer, self._held, unfinished[-1], self._given_until_seconds) if unfinished else None
        )
        needed_from = (unfinished[0].start if unfinished else now) - LOOKBACK_FRAMES
        self._forget(max(needed_from, ended[-1].end if ended else 0))
        return turns

    def _hear(self, block: NDArray, last: bool) -> None:
        wideband = for_detector(block, self.rate)[:BLOCK]
        if not last:
            wideband = np.pad(wideband, (0, BLOCK - len(wideband)))
        self._peak = float(np.abs(wideband).max(initial=max(PEAK_DECAY * self._peak, TINY)))
        evidence = self._vad.push(torch.from_numpy(wideband / self._peak), last)
        evidence[:, ENERGY] *= self._peak**2  # So that blocks of different peaks compare.
        self._evidence = np.concatenate([self._evidence, evidence])
        self._held = Stretch(self._held.first, np.concatenate([self._held.samples, block]), self.rate)

    def _follow_gallery(self) -> None:
        namer = self._current_namer()
        if namer.system.sample_rate != self.rate:
            raise TorchVQError("the gallery was replaced by one of another sample rate: start listening again")
        if namer.names != self._namer.names:
            self._scored = namer.score_windows(self._held, self._scored.windows)
        self._namer = namer

    def _score_new_windows(self, speech: Speech) -> None:
        """The newest window of each span that has grown. It replaces a shorter one with the same start."""
        starts, ends = speech.spans[speech.spans[:, 1] > self._scored_until].T
        if not len(ends):
            return
        new = self._namer.score_windows(self._held, np.column_stack([np.maximum(starts, ends - WINDOW_FRAMES), ends]))
        old = self._scored.select(~np.isin(self._scored.windows[:, 0], new.windows[:, 0]))
        self._scored = ScoredWindows(*map(np.concatenate, zip(old, new)))
        self._scored_until = ends[-1]

    def _turns(self, ended: list[Segment], unfinished: list[Segment]) -> list[Turn]:
        turns = []
        for segment, following in zip(ended, [*ended[1:], *unfinished, None]):
            latest = self._held.end_seconds
            if following:
                latest = (self._held.first + (segment.end + following.start) / 2) * FRAME_SECONDS
            for turn in self._namer.turns(self._held, [segment]):
                turns.append(with_margins(turn, self._given_until_seconds, latest))
                self._given_until_seconds = turns[-1].end
        return turns

    def _forget(self, frames: int) -> None:
        """The first so many."""
        self._held = self._held.from_frame(frames)
        self._evidence = self._evidence[frames:]
        windows, scores = self._scored.select(self._scored.windows.mean(1) > frames)
        self._scored = ScoredWindows(np.maximum(windows - frames, 0), scores)
        self._scored_until -= frames


def _without_changes_before(frame: int, segments: list[Segment]) -> list[Segment]:
    if not segments or segments[0].end >= frame:
        return segments
    later = [segment._replace(start=max(segment.start, frame)) for segment in segments if segment.end > frame]
    return [segments[0]._replace(end=frame), *later]


def _split_at(segments: list[Segment], settled: int) -> tuple[list[Segment], list[Segment]]:
    """Those that end by frame `settled`, and the rest. One that has grown too long is cut there."""
    ended = [segment for segment in segments if segment.end <= settled]
    unfinished = segments[len(ended) :]
    if unfinished and settled - unfinished[0].start >= LONGEST_TURN_FRAMES:
        ended.append(unfinished[0]._replace(end=settled))
        unfinished[0] = unfinished[0]._replace(start=settled)
    return ended, unfinished
