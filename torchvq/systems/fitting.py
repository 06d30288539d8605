"""Fitting one kind of frame model to enrolled speakers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels, Trainer
from torchvq.models.base import Tensors
from torchvq.systems.sampling import spread_over

# Shared parts are fitted on at most this many speakers, and this many frames in all.
SHARED_SPEAKERS = 1000
SHARED_FRAMES = 500_000
# Nobody gives the shared parts more than twice the median speaker's frames, or than this.
FAIR_FRAMES = 500


def model_frames(kept: Speech, device: torch.device, most: int | None = None) -> Speech:
    """Kept frames as a model takes them, without the recordings that were thinned away."""
    speech = kept.filter(kept.recordings.lengths > 0)
    speech = speech.shortened(most) if most else speech
    return speech.with_rows(speech.recordings.rows.to(device).float())


@dataclass(frozen=True, eq=False)
class Fitter:
    trainer: Trainer
    compute: Compute
    speech: Callable[[Tensor, int | None], Speech]  # Some speakers' frames, from at most so many kept ones each.
    members: Tensor  # The speakers whose models are of use.
    kept_per_second: float
    step: int = 1  # Kept frames for each frame of `speech`.
    ubm: Tensors | None = None

    def fit_shared(self) -> Tensors:
        sample = spread_over(self.members, SHARED_SPEAKERS)
        return self._shared_of(self.speech(sample, SHARED_FRAMES // len(sample)))

    def fit_alone(self, speech: Speech) -> SpeakerModels:
        """A small gallery of its own."""
        return self.trainer.fit(speech, self._shared_of(speech), self.compute.kernels, [])

    def _shared_of(self, speech: Speech) -> Tensors:
        # Whoever dominated the shared parts would be scored as less special than the rest.
        speech = speech.shortened(max(FAIR_FRAMES, 2 * int(speech.joined.lengths.median())))
        if self.ubm is None:
            return self.trainer.fit_shared(speech, self.compute.kernels)
        return self.trainer.adapt_shared(on_device(self.ubm, self.compute.device), speech, self.compute.kernels)


def on_device(tensors: Tensors, device: torch.device) -> Tensors:
    return {name: tensor.to(device) for name, tensor in tensors.items()}
