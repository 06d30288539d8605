"""Scoring probes against one set of frame models."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.features.streams import FRAMES, Features
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels
from torchvq.models.supervector.voiceprints import Voiceprints
from torchvq.systems.base import Scorer
from torchvq.systems.calibration import Calibration, CalibrationSettings


@dataclass(frozen=True, eq=False)
class ModelScorer(Scorer):
    models: SpeakerModels
    calibration: Calibration | None
    settings: CalibrationSettings
    compute: Compute
    members: Tensor  # (S,), whose models are of use

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        return self.score_frames(self.prepared(probes[FRAMES]), top, self.members)

    def prepared(self, probes: Speech) -> Speech:
        """A voiceprint hears long probes in windows as long as those that it was calibrated on."""
        if self.calibration is None or not isinstance(self.models, Voiceprints):
            return probes
        return self.models.embedded(probes, self.calibration.longest_frames(self.settings), self.compute.kernels)

    def score_frames(self, probes: Speech, top: int | None, wanted: Tensor) -> Tensor:
        """With `top`, exact for that many of the members, and of those among them who are `wanted`."""
        raw = self._search(probes, top, wanted) if top else self.models.score(probes, self.compute.kernels)
        if self.calibration is None:
            return raw
        return self.calibration.apply(raw, probes.joined, self.members, self.settings)

    def _search(self, probes: Speech, top: int, wanted: Tensor) -> Tensor:
        if self.calibration:
            top = max(top, self.settings.cohort + 1)  # The cohort's scores must be exact too.
        gains = torch.where(self.members, 1.0, torch.inf)
        if not torch.equal(self.members, wanted):
            gains[wanted] = 0  # Put first, so none is dropped.
            top += int(wanted.sum())
        return self.models.search(probes, self.compute.kernels, top, gains.to(self.compute.device))
