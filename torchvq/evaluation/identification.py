"""Running trials against enrolled speakers, and counting the outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.ragged import offsets_of
from torchvq.core.timing import Stopwatch
from torchvq.core.workers import ALONE, Workers
from torchvq.corpora.corpus import Trial
from torchvq.evaluation import metrics
from torchvq.evaluation.detection import Detection
from torchvq.features.extraction import Extracted, Extractor, plan_batches
from torchvq.features.streams import Features
from torchvq.gallery.contents import Contents
from torchvq.systems.base import probes_at_once


@dataclass
class Outcome:
    trial: Trial
    enrolled: bool
    predicted: str | None = None
    score: float | None = None
    rank: int | None = None  # Of the true speaker. An unusable trial, or a stranger's, has none.
    errors: list[UnusableAudio] = field(default_factory=list)
    scores: NDArray | None = None  # (S,), if the evaluation keeps them

    @property
    def probe(self) -> str:
        return " + ".join(map(str, self.trial.sources))


class Evaluation:
    """Feed it batches of trials with `add`. Trials that hold an enrolled recording go to `leaked`, uncounted."""

    def __init__(self, contents: Contents, stopwatch: Stopwatch, keeps_scores: bool = False) -> None:
        self.keeps_scores = keeps_scores
        self.contents = contents
        self.stopwatch = stopwatch
        self.places = {name: place for place, name in enumerate(contents.names)}
        self.enrolled_digests = set(contents.speakers.digests.tolist())
        self.outcomes: list[Outcome] = []
        self.leaked: list[Trial] = []
        self.detection = Detection()

    def add(self, trials: Sequence[Trial], batch: Extracted) -> None:
        groups = offsets_of([len(trial.sources) for trial in trials])
        usable = {}
        digests = batch.digests.tolist()
        for index, (trial, first) in enumerate(zip(trials, groups.tolist())):
            own = slice(first, first + len(trial.sources))
            if not self.enrolled_digests.isdisjoint(digests[own]):
                self.leaked.append(trial)
                continue
            errors = [UnusableAudio(str(s), cause) for s, cause in zip(trial.sources, batch.causes[own]) if cause]
            self.outcomes.append(Outcome(trial, trial.speaker in self.places, errors=errors))
            if errors:
                self._refuse(trial)
            else:
                usable[index] = self.outcomes[-1]
        if usable:
            for indices in torch.tensor(list(usable)).split(probes_at_once(len(self.places))):
                self._score(batch.features.grouped(groups).select(indices), [usable[i] for i in indices.tolist()])

    def _refuse(self, trial: Trial) -> None:
        """Leaving it out would lower the EER just where noise hides the speech."""
        is_target = torch.arange(len(self.places)) == self.places.get(trial.speaker, -1)
        self.detection.add(torch.full(is_target.shape, -torch.inf), is_target)

    def _score(self, probes: Features, outcomes: list[Outcome]) -> None:
        if "warm-up" not in self.stopwatch.seconds:
            # The first call loads or compiles kernels, which is no part of an identification's time.
            with self.stopwatch.stage("warm-up"):
                self.contents.scorer.score(probes.select(slice(0, 1)))
        with self.stopwatch.stage("scoring"):
            scores = self.contents.scorer.score(probes)
            best = scores.max(1)
        truth = torch.tensor([self.places.get(o.trial.speaker, -1) for o in outcomes], device=scores.device)
        self.detection.add(scores, truth[:, None] == torch.arange(scores.shape[1], device=scores.device))
        truth = truth.clamp(min=0)
        rows = zip(outcomes, best.indices.tolist(), best.values.tolist(), metrics.ranks(scores, truth).tolist())
        for outcome, place, score, rank in rows:
            outcome.predicted = self.contents.names[place]
            outcome.score = score
            outcome.rank = rank if outcome.enrolled else None
        if self.keeps_scores:
            for outcome, row in zip(outcomes, scores.cpu().numpy()):
                outcome.scores = row

    def score_matrix(self) -> dict[str, NDArray]:
        """The kept scores (U, S) with their labels. An unusable probe's are NaN, and a stranger's `truth` is -1."""
        unusable = np.full(len(self.places), np.nan, np.float32)
        trials = [outcome.trial for outcome in self.outcomes]
        return {
            "scores": np.stack([unusable if o.scores is None else o.scores for o in self.outcomes]),
            "speakers": np.array(self.contents.names),
            "probes": np.array([outcome.probe for outcome in self.outcomes]),
            "probe_speakers": np.array([trial.speaker for trial in trials]),
            "truth": np.array([self.places.get(trial.speaker, -1) for trial in trials]),
        }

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
        correct = sum(o.rank == 1 for o in trials)
        scored = sum(not o.errors for o in self.outcomes)
        accuracy = {
            "accuracy": correct / len(trials),
            "correct": correct,
            "accuracy_interval": metrics.wilson_interval(correct, len(trials)),
            "top5": self.rank_curve(5)[-1],
        }
        return {
            **(accuracy if len(self.places) > 1 else dict.fromkeys(accuracy)),  # One speaker cannot be mistaken.
            "trials": len(trials),
            "speakers": len(self.places),
            "seconds_per_trial": self.stopwatch.seconds["scoring"] / max(1, scored),
            "unusable_trials": sum(bool(outcome.errors) for outcome in trials),
            "leaked_trials": len(self.leaked),
            "stranger_trials": len(self.outcomes) - len(trials),
        }

    def open_set(self, threshold: float) -> dict[str, float | None]:
        """What calibrated scores add. A rate with no trials to measure it on is None."""
        known = self.closed_set
        strangers = [o.score >= threshold for o in self.outcomes if not o.enrolled and o.score is not None]
        named = [o.rank == 1 for o in known if o.score is not None and o.score >= threshold]
        return {
            **self.detection.summary(),
            "named_right": sum(named) / len(known),
            "named_wrong": (len(named) - sum(named)) / len(known),
            "strangers_named": sum(strangers) / len(strangers) if strangers else None,
        }


def evaluate(
    contents: Contents,
    trials: Sequence[Trial],
    extractor: Extractor,
    workers: Workers = ALONE,
    keeps_scores: bool = False,
) -> Evaluation:
    """Workers share the batches. Their times add up, so a trial's is still that of one worker."""
    stopwatch = extractor.stopwatch
    plan = plan_batches([trial.sources for trial in trials])

    def run(worker: int) -> tuple[list[Outcome], list[Trial], Detection, Counter]:
        own = Evaluation(contents, stopwatch, keeps_scores)
        for span in plan[len(plan) * worker // workers.count : len(plan) * (worker + 1) // workers.count]:
            own.add(trials[span], extractor([source for trial in trials[span] for source in trial.sources]))
        return own.outcomes, own.leaked, own.detection, Counter(stopwatch.seconds)

    evaluation = Evaluation(contents, stopwatch)
    seconds = Counter[str]()
    for outcomes, leaked, detection, spent in workers.map(run, range(workers.count)):
        evaluation.outcomes += outcomes
        evaluation.leaked += leaked
        evaluation.detection.merge(detection)
        seconds += spent
    stopwatch.seconds.update(seconds)
    return evaluation
