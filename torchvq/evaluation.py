"""Running trials against a roster, and counting the outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torchvq import metrics
from torchvq.corpora.corpus import Trial
from torchvq.errors import TorchVQError, UnusableAudio
from torchvq.features.extraction import Extracted
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute
from torchvq.ragged import Speech, offsets_of
from torchvq.timing import Stopwatch

# Scores held at once, which bounds memory for large galleries.
SCORES = 1 << 25


@dataclass
class Outcome:
    trial: Trial
    enrolled: bool
    predicted: str | None = None
    score: float | None = None
    rank: int | None = None  # Of the true speaker. An unusable trial, or a stranger's, has none.
    errors: list[UnusableAudio] = field(default_factory=list)


class Evaluation:
    """Feed it batches of trials with `add`. Trials that hold an enrolled recording go to `leaked`, uncounted."""

    def __init__(self, roster: Roster, compute: Compute, stopwatch: Stopwatch) -> None:
        self.roster, self.compute, self.stopwatch = roster, compute, stopwatch
        self.places = {name: place for place, name in enumerate(roster.names)}
        self.enrolled_digests = set(roster.kept.digests.tolist())
        self.outcomes: list[Outcome] = []
        self.leaked: list[Trial] = []
        # The first call loads or compiles kernels, which is no part of an identification's time.
        with stopwatch.stage("warm-up"):
            speech = roster.kept.for_training(slice(0, 1), compute.device)
            roster.models.select(slice(0, 2)).score(speech, compute.kernels)

    def add(self, trials: Sequence[Trial], batch: Extracted) -> None:
        groups, usable = offsets_of([len(trial.sources) for trial in trials]), {}
        digests = batch.digests.tolist()
        for index, (trial, first) in enumerate(zip(trials, groups.tolist())):
            own = slice(first, first + len(trial.sources))
            if not self.enrolled_digests.isdisjoint(digests[own]):
                self.leaked.append(trial)
                continue
            errors = [UnusableAudio(str(s), cause) for s, cause in zip(trial.sources, batch.causes[own]) if cause]
            self.outcomes.append(Outcome(trial, trial.speaker in self.places, errors=errors))
            if not errors:
                usable[index] = self.outcomes[-1]
        if usable:
            for indices in torch.tensor(list(usable)).split(max(1, SCORES // len(self.places))):
                self._score(Speech(batch.frames, groups).select(indices), [usable[i] for i in indices.tolist()])

    def _score(self, speech: Speech, outcomes: list[Outcome]) -> None:
        with self.stopwatch.stage("scoring"):
            scores = self.roster.score(speech, self.compute)
            best = scores.max(1)
        truth = torch.tensor([self.places.get(outcome.trial.speaker, 0) for outcome in outcomes], device=scores.device)
        rows = zip(outcomes, best.indices.tolist(), best.values.tolist(), metrics.ranks(scores, truth).tolist())
        for outcome, place, score, rank in rows:
            outcome.predicted, outcome.score = self.roster.names[place], score
            outcome.rank = rank if outcome.enrolled else None

    @property
    def closed_set(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.enrolled]

    def rank_curve(self, longest: int) -> list[float]:
        """The share of trials whose speaker is among the best k, for k from 1."""
        trials = self.closed_set
        found = torch.bincount(torch.tensor([outcome.rank or 0 for outcome in trials]), minlength=longest + 1)
        return (found[1 : longest + 1].cumsum(0).double() / len(trials)).tolist()

    def confusions(self, most: int) -> list[tuple[str, str, int]]:
        """(speaker, who they were taken for, how often), commonest first."""
        pairs = Counter((o.trial.speaker, o.predicted) for o in self.closed_set if o.predicted and o.rank != 1)
        return [(*pair, count) for pair, count in pairs.most_common(most)]

    def summary(self) -> dict[str, Any]:
        trials = self.closed_set
        if not trials:
            cause = (
                "every test recording was also enrolled" if self.leaked else "no test file is of an enrolled speaker"
            )
            raise TorchVQError(f"nothing to evaluate: {cause}; give other test data with data.root=PATH")
        correct, scored = sum(o.rank == 1 for o in trials), sum(not o.errors for o in self.outcomes)
        return {
            "accuracy": correct / len(trials),
            "correct": correct,
            "trials": len(trials),
            "speakers": len(self.places),
            "accuracy_interval": metrics.wilson_interval(correct, len(trials)),
            "top5": self.rank_curve(5)[-1],
            "seconds_per_trial": self.stopwatch.seconds["scoring"] / max(1, scored),
            "unusable_trials": sum(bool(outcome.errors) for outcome in trials),
            "leaked_trials": len(self.leaked),
            "stranger_trials": len(self.outcomes) - len(trials),
        }
