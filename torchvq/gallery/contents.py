"""The contents of a gallery, as one immutable value."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from torchvq.systems.base import Change, Enrolled, Scorer, System
from torchvq.systems.calibration import FALSE_ACCEPT
from torchvq.systems.enrollment import EnrollmentFeatures, enroll_each, train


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

    def extended(self, new: EnrollmentFeatures) -> Contents:
        """With more speakers, or more recordings of known ones."""
        return self._changed(EnrollmentFeatures.merge([self.speakers, new], self.system), set(new.names), False)

    def without(self, names: Collection[str]) -> Contents:
        return self._changed(self.speakers.filter([name not in names for name in self.speakers.owners]), names, True)

    def _changed(self, speakers: EnrollmentFeatures, touched: Collection[str], forgets: bool) -> Contents:
        if not speakers.names:
            return replace(self, speakers=speakers, enrolled=Enrolled({}, {}, speakers.features.select))
        before, after = (side.select(_places(side.names, touched)) for side in (self.speakers, speakers))
        change = Change(before.features, after.features, forgets)
        revised = self.names and self.system.revise(self.enrolled.shared, self.enrolled.calibration, change)
        if not revised:
            return replace(self, speakers=speakers, enrolled=train(self.system, speakers))
        shared, calibration = revised
        stacked = self.enrolled.stacked
        if after.names:
            fresh = enroll_each(self.system, after.features, shared)
            stacked = {name: torch.cat([rows, fresh[name]]) for name, rows in stacked.items()}
        places = {name: place for place, name in enumerate([*self.names, *after.names])}  # A new model wins.
        order = torch.tensor([places[name] for name in speakers.names])
        stacked = {name: rows[order] for name, rows in stacked.items()}
        return replace(
            self, speakers=speakers, enrolled=Enrolled(stacked, shared, speakers.features.select, calibration)
        )


def _places(names: list[str], wanted: Collection[str]) -> torch.Tensor:
    return torch.tensor([place for place, name in enumerate(names) if name in wanted], dtype=torch.int64)
