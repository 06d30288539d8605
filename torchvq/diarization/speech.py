"""A long recording as stretches of bounded length, each with its spans of speech and the windows that cover them.

Times are counted in frames, which are the speech detector's chunks of 32 ms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from torch import Tensor

from torchvq.features.silero import CHUNK, SAMPLE_RATE
from torchvq.features.vad import ENERGY, VadSettings, find_spans, speech_evidence, speech_probability

FRAME_SECONDS = CHUNK / SAMPLE_RATE


def frames_in(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)


# Without margins, so that a short pause parts two spans. Turns get theirs later.
VAD = VadSettings(plausible=0.3, margin_seconds=0)
WINDOW_FRAMES = frames_in(1.5)
HOP_FRAMES = frames_in(0.75)
CLIP_MARGIN_FRAMES = frames_in(0.1)
STRETCH_FRAMES = frames_in(120)
# A stretch ends at the quietest moment of its last frames.
CUT_SEARCH_FRAMES = frames_in(20)
CUT_PAUSE_FRAMES = frames_in(0.5)
# A frame this far under the loudest of its neighbours is a pause.
PAUSE_DECIBELS = 30
NEIGHBOUR_FRAMES = frames_in(1)
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Speech:
    """Where one stretch of T frames holds speech."""

    first: int  # Its first frame in the recording. All else counts from there.
    spans: NDArray  # (K, 2)
    activity: NDArray  # (T,): 0 in a pause, where voices tend to change, and 1 in the middle of a loud syllable.

    @staticmethod
    def detect(first: int, evidence: NDArray) -> Speech:
        spans = find_spans(evidence, VAD) // CHUNK
        decibels = 10 * np.log10(evidence[:, ENERGY] + TINY)
        under_neighbours = maximum_filter1d(decibels, NEIGHBOUR_FRAMES) - decibels
        loudness = np.clip(1 - under_neighbours / PAUSE_DECIBELS, 0, 1)
        return Speech(first, spans, loudness * speech_probability(evidence))

    def seconds_at(self, frame: int) -> float:
        """In the recording."""
        return (self.first + frame) * FRAME_SECONDS

    @property
    def mask(self) -> NDArray:
        """(T,) true in the spans."""
        edges_passed = np.searchsorted(self.spans.ravel(), np.arange(len(self.activity)), side="right")
        return edges_passed % 2 == 1

    def windows(self) -> NDArray:
        """(W, 2): evenly spread over each span, and never across a pause. A short span is one window."""
        windows = [np.zeros((0, 2), int)]
        for start, end in self.spans:
            length = min(WINDOW_FRAMES, end - start)
            hops = -(-(end - start - length) // HOP_FRAMES)
            starts = np.linspace(start, end - length, hops + 1).round().astype(int)
            windows.append(np.column_stack([starts, starts + length]))
        return np.concatenate(windows)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Mono float32 audio from frame `first` of a recording."""

    first: int
    samples: NDArray
    rate: int

    @property
    def end_seconds(self) -> float:
        return self.first * FRAME_SECONDS + len(self.samples) / self.rate

    def sample_at(self, frame: int) -> int:
        return sample_at(self.first + frame, self.rate) - sample_at(self.first, self.rate)

    def excerpt(self, start: int, end: int) -> NDArray:
        return self.samples[self.sample_at(start) : self.sample_at(end)]

    def clip(self, start: int, end: int) -> Tensor:
        """As a system takes a recording. Its own speech detector needs a little of what comes before and after."""
        return peak_normalised(self.excerpt(max(0, start - CLIP_MARGIN_FRAMES), end + CLIP_MARGIN_FRAMES))

    def from_frame(self, start: int) -> Stretch:
        return Stretch(self.first + start, self.samples[self.sample_at(start) :], self.rate)

    def speech(self) -> Speech:
        wideband = for_detector(self.samples, self.rate)
        (evidence,) = speech_evidence([peak_normalised(wideband)])
        return Speech.detect(self.first, evidence)


def sample_at(frame: int, rate: int) -> int:
    return frame * CHUNK * rate // SAMPLE_RATE


def for_detector(samples: NDArray, rate: int) -> NDArray:
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def peak_normalised(samples: NDArray) -> Tensor:
    return torch.from_numpy(samples / np.abs(samples).max(initial=TINY))


def stretches(blocks: Iterable[NDArray], rate: int) -> Iterator[Stretch]:
    """Mono blocks, cut anew at quiet moments. The cuts do not depend on the blocks' sizes."""
    longest = sample_at(STRETCH_FRAMES, rate)
    first = 0
    held: list[NDArray] = []
    held_samples = 0
    for block in blocks:
        held.append(block)
        held_samples += len(block)
        while held_samples > longest:
            whole = Stretch(first, np.concatenate(held), rate)
            cut = _quiet_moment(whole)
            yield Stretch(first, whole.excerpt(0, cut), rate)
            rest = whole.from_frame(cut)
            first = rest.first
            held = [rest.samples]
            held_samples = len(rest.samples)
    if held_samples:
        yield Stretch(first, np.concatenate(held), rate)


def _quiet_moment(stretch: Stretch) -> int:
    earliest = STRETCH_FRAMES - CUT_SEARCH_FRAMES
    energies = [np.square(stretch.excerpt(frame, frame + 1)).sum() for frame in range(earliest, STRETCH_FRAMES)]
    smoothed = uniform_filter1d(energies, CUT_PAUSE_FRAMES)
    return earliest + int(smoothed.argmin())
