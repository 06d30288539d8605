"""A whole gallery in memory, as training makes it and evaluation reads it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from torchvq.systems.base import Change, Enrolled, Scorer, System
from torchvq.systems.calibration import FALSE_ACCEPT
from torchvq.systems.enrollment import EnrollmentFeatures, revise, train


@dataclass(frozen=True, eq=False)
class Contents:
    system: System
    speakers: EnrollmentFeatures
    enrolled: Enrolled
    false_accept: float = FALSE_ACCEPT

    @property
    def names(self) -> list[str]:
        return self.speakers.names

    @cached_property
    def scorer(self) -> Scorer:
        return self.system.scorer(self.enrolled)

    def without(self, names: Collection[str]) -> Contents:
        """As if they had never been enrolled. Somebody must stay."""
        leaving = torch.tensor([name in names for name in self.names])
        speakers = self.speakers.select((~leaving).nonzero()[:, 0])
        gone = self.speakers.features.select(leaving.nonzero()[:, 0])
        change = Change(gone, gone.select(slice(0, 0)), forgets=True)
        revised = revise(self.system, self.enrolled.shared, self.enrolled.calibration, change)
        if revised is None:
            return replace(self, speakers=speakers, enrolled=train(self.system, speakers))
        stacked = {name: rows[~leaving] for name, rows in self.enrolled.stacked.items()}
        enrolled = replace(revised, stacked=stacked, features_of=speakers.features.select)
        return replace(self, speakers=speakers, enrolled=enrolled)
