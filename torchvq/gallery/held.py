"""One list of speakers, held through work that cannot start again, such as a live stream."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core.errors import TorchVQError
from torchvq.features.streams import Features
from torchvq.gallery.snapshot import Outdated, Snapshot
from torchvq.gallery.store import Store
from torchvq.systems.base import Scorer, System

# Far below any threshold, yet finite, so that sums and differences of scores stay numbers.
REMOVED_SCORE = -100.0


@dataclass(frozen=True, eq=False)
class Held:
    system: System
    names: list[str]
    scorer: Scorer  # Column i is `names[i]`, whatever changes the gallery meanwhile.
    false_accept: float

    @staticmethod
    def of(store: Store, snapshot: Snapshot) -> Held:
        return Held(snapshot.system, snapshot.names, _LastingScorer(store, snapshot), snapshot.false_accept)


@dataclass(frozen=True, eq=False)
class _LastingScorer(Scorer):
    """Where what it must read has been changed, it gives the same speakers' scores in the latest gallery."""

    store: Store
    snapshot: Snapshot

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        try:
            return self.snapshot.scorer.score(probes, top)
        except Outdated:
            return self.store.ask(lambda latest: self._score_in(latest, probes, top))

    def _score_in(self, latest: Snapshot, probes: Features, top: int | None) -> Tensor:
        if latest.header.recipe != self.snapshot.header.recipe:
            raise TorchVQError(f"{self.store}: was replaced by a gallery of another recipe; start again")
        places = {name: place for place, name in enumerate(latest.names)}
        scores = latest.scorer.score(probes, top) if places else torch.empty(len(probes), 0)
        with_removed = torch.nn.functional.pad(scores, (0, 1), value=REMOVED_SCORE)
        return with_removed[:, [places.get(name, len(places)) for name in self.snapshot.names]]
