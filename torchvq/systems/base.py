"""What every way of recognising a voice is. All that it learns is plain tensors, which others store and share out.

waveforms -> extract -> fit_shared -> enroll -> calibrate -> scorer -> (probes, speakers)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from torchvq.features.streams import FRAMES, Features
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems.calibration import threshold
from torchvq.systems.recipe import Recipe
from torchvq.systems.sampling import thinned

# The most scores in one matrix.
SCORES_AT_ONCE = 1 << 24
# The most recordings that `compare` holds models of.
MODELS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Enrolled:
    """What a system has learned of S speakers. The tensors are on the CPU."""

    stacked: Tensors  # Each is (S, ...).
    shared: Tensors
    features_of: Callable[[Tensor], Features]  # Reads what was kept of some speakers, one group each.
    calibration: Tensors = field(default_factory=dict)  # Without it, scores are raw.

    def __len__(self) -> int:
        return len(next(iter(self.stacked.values()), ()))


class Change(NamedTuple):
    """The speakers whom one change to a gallery touches, one group each. Either side may be empty."""

    before: Features
    after: Features
    forgets: bool  # Whether some speech must leave no trace.


class Scorer(ABC):
    """Enrolled speakers, ready on a device. Threads may share it."""

    @abstractmethod
    def score(self, probes: Features, top: int | None = None) -> Tensor:
        """(U, S) for U groups, higher for a better match. With `top`, only that many of a row's best need be exact."""


def probes_at_once(speakers: int) -> int:
    return max(1, SCORES_AT_ONCE // speakers)


class System(ABC):
    """A recipe on a device. It holds no speakers, so threads and galleries may share it."""

    def __init__(self, recipe: Recipe, compute: Compute) -> None:
        self.recipe = recipe.resolved()
        self.compute = compute
        self.frontend = recipe.feature.build(compute)

    def __reduce__(self) -> tuple:
        return self.recipe.build, (self.compute,)

    @property
    def sample_rate(self) -> int:
        return self.recipe.feature.sample_rate

    @property
    def extraction_settings(self) -> tuple[object, ...]:
        """All that `extract` depends on, for the feature cache."""
        return type(self), self.recipe.feature

    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        """Mono waveforms on the CPU, at `sample_rate` and with a peak of 1. Some may be empty."""
        frames = self.frontend(waveforms)
        return Features.of({FRAMES: frames}, frames.lengths.double() / self.recipe.feature.frames_per_second)

    def keep(self, speakers: Features) -> Features:
        """The bounded part of each speaker's features that is stored and trained on. Keeping twice changes nothing."""
        frames = thinned(speakers[FRAMES], self.recipe.kept_frames)
        return speakers.with_stream(FRAMES, frames.with_rows(frames.rows.half())).to("cpu")

    def fit_shared(self, speakers: Features) -> Tensors:
        """What all speakers' models have in common."""
        return {}

    @abstractmethod
    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        """Tensors (S, ...), where no speaker's depend on the others. May append each step's (S,) losses."""

    @abstractmethod
    def calibrate(self, enrolled: Enrolled) -> Tensors:
        """What puts scores in standard deviations above the best score that an impostor usually gets."""

    @abstractmethod
    def scorer(self, enrolled: Enrolled) -> Scorer: ...

    def threshold(self, false_accept: float) -> float:
        """The calibrated score that this share of impostors reach."""
        return threshold(false_accept)

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors] | None:
        """Both, after a change that leaves the other speakers' tensors valid. None asks to train everyone anew."""
        return None

    def alike(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int]]:
        """Pairs, with one of `speakers` in each, who sound like one person."""
        return []

    def misfiled(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int, int | None]]:
        """Recordings that are unlike the rest of their speaker's: whose, which, and whom it sounds like, if anyone."""
        return []

    def for_pairs(self) -> System:
        """A system whose `extract` gives only what `compare` reads."""
        return self

    def compare(self, shared: Tensors, recordings: Features, first: Tensor, second: Tensor) -> Tensor:
        """Raw scores of pairs of recordings, (P,), (P,) -> (P,): the mean of each scored against the other."""
        both_ways = self._score_against(shared, recordings, torch.cat([first, second]), torch.cat([second, first]))
        return both_ways.view(2, -1).mean(0)

    def _score_against(self, shared: Tensors, recordings: Features, first: Tensor, second: Tensor) -> Tensor:
        """Each `second` recording against its `first`, enrolled alone."""
        enrolling, counts = first.unique(return_counts=True)
        pairs_of = iter(first.argsort(stable=True).split(counts.tolist()))
        scores = torch.empty(len(first))
        for some in enrolling.split(MODELS_AT_ONCE):
            kept = self.keep(recordings.select(some))
            stacked = self.enroll(kept, shared, [])
            for place, pairs in zip(range(len(some)), pairs_of):
                one = slice(place, place + 1)
                alone = Enrolled({name: rows[one] for name, rows in stacked.items()}, shared, kept.select(one).select)
                probes = recordings.select(second[pairs]).to(self.compute.device)
                scores[pairs] = self.scorer(alone).score(probes)[:, 0].cpu()
        return scores
