"""What every kind of model is: a trainer of frozen settings, and the stacked tensors that it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.core.ragged import Speech
from torchvq.core.registry import Registry
from torchvq.kernels import Kernels

Tensors = dict[str, Tensor]

LARGEST_SEED = 2**63 - 1
# With no impostors to hear, they are taken to score this many deviations under the targets.
IMPOSTOR_DEVIATIONS = 4
# A moment of speech shows no deviation, so it is at least this share of the mean score.
LEAST_RELATIVE_DEVIATION = 0.02


@dataclass(frozen=True, eq=False)
class SpeakerModels(ABC):
    """Every tensor field has speakers on its first axis. `shared` holds what is common to all of them."""

    shared: Tensors = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def score(self, trials: Speech, kernels: Kernels) -> Tensor:
        """(U, S), higher for a better match, and per frame, so that long and short probes compare."""

    def search(self, trials: Speech, kernels: Kernels, top: int, gains: Tensor) -> Tensor:
        """`score`, but only each probe's `top` best need be exact. The others may be minus infinity.

        For that ranking, costs are multiplied by `gains`, (S,) or (U, S): 0 puts a speaker first, and infinity last.
        """
        return self.score(trials, kernels)

    @property
    def stacked(self) -> Tensors:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def __len__(self) -> int:
        return len(next(iter(self.stacked.values())))

    def select(self, speakers: Tensor | slice) -> Self:
        return self._replace({name: tensor[speakers] for name, tensor in self.stacked.items()})

    def concatenate(self, others: Sequence[Self]) -> Self:
        """These speakers, then the others', who must have the same shared parts."""
        if not others:
            return self
        parts = [models.stacked for models in (self, *others)]
        return self._replace({name: torch.cat([part[name] for part in parts]) for name in self.stacked})

    def to(self, device: torch.device) -> Self:
        shared = {name: tensor.to(device) for name, tensor in self.shared.items()}
        stacked = {name: tensor.to(device) for name, tensor in self.stacked.items()}
        return self._replace({"shared": shared, **stacked})

    def _replace(self, changes: dict[str, Any]) -> Self:
        return replace(self, **changes)


@dataclass(frozen=True)
class Trainer(ABC):
    """`size` is the codewords or components of one speaker."""

    name: ClassVar[str]
    loss: ClassVar[str]  # What `fit` lowers.
    # The share of the runners-up's mean score to take off a probe's scores, to make probes comparable.
    cohort_share: ClassVar[float] = 0.8

    size: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("codebook", self.size, 1, limits.CODEBOOK_SIZE)
        require_range("seed", self.seed, 0, LARGEST_SEED)

    def fit_shared(self, speech: Speech, kernels: Kernels) -> Tensors:
        """The parts that all speakers have in common, such as a whitening. Most models have none."""
        return {}

    def adapt_shared(self, prior: Tensors, speech: Speech, kernels: Kernels) -> Tensors:
        """`fit_shared`, given a prior, such as a UBM of many other speakers."""
        return self.fit_shared(speech, kernels)

    def guess_strangers(self, own_mean: Tensor, own_spread: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation of impostor scores, from those of target scores on held-out speech."""
        deviation = own_spread.maximum(LEAST_RELATIVE_DEVIATION * own_mean.abs())
        return own_mean - IMPOSTOR_DEVIATIONS * deviation, deviation

    @abstractmethod
    def fit(self, speech: Speech, shared: Tensors, kernels: Kernels, losses: list[Tensor]) -> SpeakerModels:
        """One model for each group of `speech`. Appends each speaker's loss per frame, (S,), at every step."""

    @abstractmethod
    def restore(self, stacked: Tensors, shared: Tensors) -> SpeakerModels:
        """The models whose tensors were stored."""


# A module of `torchvq.models` that calls `TRAINERS.add` is found by itself.
TRAINERS = Registry[type[Trainer]]("model", "torchvq.models")
