"""What maximum-likelihood training shares: its settings, its loop, floored probabilities and standard units."""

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
        active, losses = torch.arange(len(lengths), device=lengths.device), [lengths.double() + torch.inf]
        for _ in range(self.iterations):
            better, totals = step(models.select(active), speech)
            for name, tensor in better.stacked.items():
                models.stacked[name][active] = tensor
            losses.append(losses[-1].index_put((active,), -totals.double() / lengths[active]))
            gaining = (losses[-1] < losses[-2] - self.tolerance)[active].nonzero()[:, 0]
            if not len(gaining):
                break
            if len(gaining) < len(active):
                active, speech = active[gaining], speech.select(gaining)
        return losses[1:]


def floored_shares(counts: Tensor, floor: float) -> Tensor:
    """The likeliest probabilities, along the last axis, with none under `floor` times an even share.

    Clamping and renormalising could lower the likelihood. This is the exact maximum. No counts give even shares.
    """
    counts, size = counts.double() + 1e-30, counts.shape[-1]
    left_over = 1 - floor / size * torch.arange(size - 1, -1, -1, device=counts.device, dtype=counts.dtype)
    divisor = (counts.sort(descending=True).values.cumsum(-1) / left_over).amax(-1, keepdim=True)
    return (counts / divisor).clamp_(min=floor / size).float()


class Units(NamedTuple):
    """Each speaker's mean and deviation, both (S, d). Training in these units keeps float32 precise."""

    means: Tensor
    deviations: Tensor

    @staticmethod
    def standardise(frames: Ragged, kernels: Kernels) -> tuple[Ragged, Units]:
        means = kernels.moments(frames)[0]
        centred = frames.rows - means[frames.owners]
        deviations = kernels.moments(frames.with_rows(centred.square()))[0].clamp(min=LEAST_VARIANCE).sqrt()
        return frames.with_rows(centred.div_(deviations[frames.owners])), Units(means, deviations)

    def restore(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        """Of Gaussians (S, ..., d), in the features' own units."""
        centre, scale = (values.view(len(means), *[1] * (means.dim() - 2), -1) for values in self)
        return centre + means * scale, variances * scale.square()

    def restore_losses(self, losses: list[Tensor]) -> list[Tensor]:
        volumes = self.deviations.double().log().sum(1)
        return [loss + volumes for loss in losses]
