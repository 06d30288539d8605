"""Scoring a list of pairs of recordings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchvq.audio import Source
from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.core.workers import ALONE, Workers
from torchvq.evaluation.detection import Detection
from torchvq.evaluation.trial_list import TrialList
from torchvq.features.extraction import Extracted, Extractor, plan_batches
from torchvq.gallery.contents import Contents


@dataclass(frozen=True, eq=False)
class Verification:
    trials: TrialList
    scores: Tensor  # (P,). Minus infinity, a refusal, for a pair with an unusable recording.
    errors: list[UnusableAudio]
    trained_on: int  # How many of the list's recordings the run enrolled.

    @cached_property
    def detection(self) -> Detection:
        detection = Detection()
        if self.trials.is_target is not None:
            detection.add(self.scores, self.trials.is_target)
        return detection

    def right(self) -> list[bool]:
        """Whether each pair is decided rightly at the threshold of the EER. Empty if there is no EER."""
        if self.trials.is_target is None or not self.detection.has_both:
            return []
        accepted = self.scores >= self.detection.equal_error_threshold()
        return (accepted == self.trials.is_target).tolist()

    def summary(self) -> dict[str, Any]:
        is_target = self.trials.is_target
        return {
            **self.detection.summary(),
            "trials": len(self.scores),
            "target_trials": None if is_target is None else int(is_target.sum()),
            "recordings": len(self.trials.sources),
            "unusable_trials": int(self.scores.isneginf().sum()),
            "enrolled_recordings": self.trained_on,
        }


def verify(contents: Contents, trials: TrialList, extractor: Extractor, workers: Workers = ALONE) -> Verification:
    """Each recording is extracted once. Of the run, only the system and what its speakers share are used."""
    recordings = _extract(trials.sources, extractor, workers)
    errors = recordings.errors(trials.sources)
    usable = torch.tensor([not cause for cause in recordings.causes])
    pairs = (usable[trials.first] & usable[trials.second]).nonzero()[:, 0]
    if not len(pairs):
        raise TorchVQError(f"no pair of the list is usable, as {errors[0]}")

    def compare(own: Tensor) -> Tensor:
        shared = contents.enrolled.shared
        return contents.system.compare(shared, recordings.features, trials.first[own], trials.second[own]).cpu()

    # A worker takes all the pairs of one first recording, which may be costly to enroll.
    shares = [pairs[trials.first[pairs] % workers.count == worker] for worker in range(workers.count)]
    shares = [own for own in shares if len(own)]
    scores = torch.full(trials.first.shape, -torch.inf)
    with extractor.stopwatch.stage("scoring"):
        scores[torch.cat(shares)] = torch.cat(workers.map(compare, shares)).float()
    trained_on = int(torch.isin(recordings.digests[usable], contents.speakers.digests).sum())
    return Verification(trials, scores, errors, trained_on)


def _extract(sources: Sequence[Source], extractor: Extractor, workers: Workers) -> Extracted:
    def extract(span: slice) -> Extracted:
        batch = extractor(sources[span])
        return replace(batch, features=batch.features.to("cpu"))

    return Extracted.concatenate(workers.map(extract, plan_batches([[source] for source in sources])))
