"""Running trials against a roster, and counting the outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch

from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.ragged import Speech, offsets_of
from torchvq.core.timing import Stopwatch
from torchvq.corpora.corpus import Trial
from torchvq.evaluation import metrics
from torchvq.features.extraction import Extracted
from torchvq.gallery.roster import Roster
from torchvq.kernels import Compute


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
        self.detection = metrics.Detection()
        # The first call loads or compiles kernels, which is no part of an identification's time.
        with stopwatch.stage("warm-up"):
            roster.score(roster.kept.for_training(slice(0, 1), compute.device).shortened(20), compute)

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
            for indices in torch.tensor(list(usable)).split(self.roster.trials_at_once):
                self._score(Speech(batch.frames, groups).select(indices), [usable[i] for i in indices.tolist()])

    def _score(self, speech: Speech, outcomes: list[Outcome]) -> None:
        with self.stopwatch.stage("scoring"):
            scores = self.roster.score(speech, self.compute)
            best = scores.max(1)
        truth = torch.tensor([self.places.get(o.trial.speaker, -1) for o in outcomes], device=scores.device)
        self.detection.add(scores, truth[:, None] == torch.arange(scores.shape[1], device=scores.device))
        truth = truth.clamp(min=0)
        rows = zip(outcomes, best.indices.tolist(), best.values.tolist(), metrics.ranks(scores, truth).tolist())
        for outcome, place, score, rank in rows:
            outcome.predicted, outcome.score = self.roster.names[place], score
            outcome.rank = rank if outcome.enrolled else None

    def gather(self) -> None:
        """Take in the trials of the team's other processes. Times add up, so a trial's is still one process's."""
        parts = self.compute.team.gather((self.outcomes, self.leaked, self.detection.counts, self.stopwatch.seconds))
        outcomes, leaked, counts, seconds = zip(*parts)
        self.outcomes, self.leaked = list(chain(*outcomes)), list(chain(*leaked))
        self.detection.counts = torch.stack(counts).sum(0)
        self.stopwatch.seconds.update(sum(map(Counter, seconds), Counter()))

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

    def open_set(self, threshold: float) -> dict[str, float | None]:
        """What calibrated scores add. A rate with no trials to measure it on is None."""
        known, both = self.closed_set, self.detection.has_both
        strangers = [o.score >= threshold for o in self.outcomes if not o.enrolled and o.score is not None]
        named = [o.rank == 1 for o in known if o.score is not None and o.score >= threshold]
        return {
            "eer": self.detection.equal_error_rate() if both else None,
            "min_dcf": self.detection.min_dcf() if both else None,
            "named_right": sum(named) / len(known),
            "named_wrong": (len(named) - sum(named)) / len(known),
            "strangers_named": sum(strangers) / len(strangers) if strangers else None,
        }
