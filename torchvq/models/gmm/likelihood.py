"""What maximum-likelihood training shares: its settings, its loop and standard units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged, Speech
from torchvq.kernels import Kernels
from torchvq.models.base import SpeakerModels, Trainer

Models = TypeVar("Models", bound=SpeakerModels)

MOST_COMPONENTS = 4096
# A feature that varies less, as for a pure tone, would give densities too sharp for float32.
LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class LikelihoodTrainer(Trainer):
    """The floors are shares: of the speaker's own variance in each feature, and of an even probability.

    They are high because half a minute of speech overfits. With many minutes, lower them.
    """

    loss = "negative_log_likelihood"

    size: int = 32
    iterations: int = 30
    tolerance: float = 1e-3
    variance_floor: float = 0.4
    weight_floor: float = 0.1

    def __post_init__(self) -> None:
        require_range("codebook", self.size, 1, MOST_COMPONENTS)
        super().__post_init__()
        require_range("model.iterations", self.iterations, 1, limits.ITERATIONS)
        require_range("model.tolerance", self.tolerance, 0, 1)
        require_range("model.variance_floor", self.variance_floor, 1e-4, 1)
        require_range("model.weight_floor", self.weight_floor, 1e-6, 0.9)

    def converge(
        self, models: Models, speech: Speech, step: Callable[[Models, Speech], tuple[Models, Tensor]]
    ) -> list[Tensor]:
        """Improve `models` in place, and return each speaker's loss per frame, (S,), at every step.

        `step` gives better models, and the log-likelihoods under those it was given. Each speaker stops on its own.
        """
        lengths = speech.joined.device_offsets.diff()
        active = torch.arange(len(lengths), device=lengths.device)
        loss = torch.full_like(lengths, torch.inf, dtype=torch.float64)
        losses = []
        for _ in range(self.iterations):
            better, log_likelihoods = step(models.select(active), speech)
            for name, tensor in better.stacked.items():
                models.stacked[name][active] = tensor
            previous_loss = loss
            loss = loss.index_put((active,), -log_likelihoods.double() / lengths[active])
            losses.append(loss)
            gaining = (loss < previous_loss - self.tolerance)[active].nonzero()[:, 0]
            if not len(gaining):
                break
            if len(gaining) < len(active):
                active = active[gaining]
                speech = speech.select(gaining)
        return losses


class Units(NamedTuple):
    """Each speaker's mean and deviation, both (S, d). Training in these units keeps float32 precise."""

    means: Tensor
    deviations: Tensor

    @staticmethod
    def standardise(frames: Ragged, kernels: Kernels) -> tuple[Ragged, Units]:
        means, _ = kernels.moments(frames)
        centred = frames.rows - means[frames.owners]
        variances, _ = kernels.moments(frames.with_rows(centred.square()))
        deviations = variances.clamp(min=LEAST_VARIANCE).sqrt()
        return frames.with_rows(centred.div_(deviations[frames.owners])), Units(means, deviations)

    def restore(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """Of Gaussians (S, ..., d), in the features' own units."""
        shape = (len(means), *[1] * (means.dim() - 2), -1)
        centre = self.means.view(shape)
        scale = self.deviations.view(shape)
        return centre + means * scale, variances * scale.square()

    def restore_losses(self, losses: list[Tensor]) -> list[Tensor]:
        """Negative log-likelihoods (S,), in the features' own units."""
        log_jacobians = self.deviations.double().log().sum(1)
        return [loss + log_jacobians for loss in losses]
