"""The papers' system: a front end's frames, and one codebook, mixture or HMM for each speaker."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.core.tensor_file import prefixed, section
from torchvq.features.streams import FRAMES, Features
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.systems.base import Change, Enrolled, Scorer, System
from torchvq.systems.calibration import Calibration, CalibrationSettings, Calibrator
from torchvq.systems.fitting import Fitter, model_frames, on_device
from torchvq.systems.likeness import alike_speakers

# Everyone is trained anew once the speech, or the speakers, have changed by this share since the last time.
UNSETTLED_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class ModelScorer(Scorer):
    models: SpeakerModels
    calibration: Calibration | None
    settings: CalibrationSettings
    compute: Compute
    members: Tensor  # (S,), whose models are of use

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        return self.score_frames(probes[FRAMES], top, self.members)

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


class FrameSystem(System):
    def extract_windows(self, waveform: Tensor, starts: Tensor, stops: Tensor) -> Features:
        """A group for each span of samples of one waveform, whose frames are computed once. Some may be empty."""
        frames, places = self.frontend.placed([waveform])
        first_samples = places.cpu() * self.frontend.framing.hop
        firsts = torch.searchsorted(first_samples, starts.contiguous())
        lengths = torch.searchsorted(first_samples, stops.contiguous()) - firsts
        seconds = lengths.double() / self.recipe.feature.frames_per_second
        return Features.of({FRAMES: frames.excerpts(firsts, lengths)}, seconds)

    def fit_shared(self, speakers: Features) -> Tensors:
        return self._fitter(Enrolled({}, {}, speakers.select), len(speakers)).fit_shared()

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        return self.fit(model_frames(speakers[FRAMES], self.compute.device), shared, losses)

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        calibrator = Calibrator(self._fitter(enrolled, len(enrolled)), self.recipe.calibration)
        calibration = calibrator.calibrate(self.restore(enrolled.stacked, enrolled.shared))
        return prefixed("scale/", calibration.as_tensors()) | settled(enrolled)

    def scorer(self, enrolled: Enrolled) -> Scorer:
        everyone = torch.ones(len(enrolled), dtype=torch.bool)
        return self.model_scorer(enrolled.stacked, enrolled.shared, section(enrolled.calibration, "scale/"), everyone)

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors] | None:
        if change.forgets and shared:
            return None
        seconds = float(change.after.seconds.sum() - change.before.seconds.sum())
        speakers = len(change.after) - len(change.before)
        unsettled = calibration["unsettled"] + torch.tensor([seconds, speakers]).abs()
        if (unsettled > UNSETTLED_SHARE * calibration["settled"]).any():
            return None
        return shared, calibration | {"unsettled": unsettled}

    def alike(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int]]:
        scorer = self.scorer(enrolled)
        assert isinstance(scorer, ModelScorer) and scorer.calibration
        fitter = self._fitter(enrolled, len(enrolled))
        return alike_speakers(fitter, scorer.models, scorer.calibration, scorer.settings, speakers)

    def fit(self, speech: Speech, shared: Tensors, losses: list[Tensor]) -> Tensors:
        return self.recipe.model.fit(
            speech, on_device(shared, self.compute.device), self.compute.kernels, losses
        ).stacked

    def restore(self, stacked: Tensors, shared: Tensors) -> SpeakerModels:
        return self.recipe.model.restore(stacked, shared).to(self.compute.device)

    def model_scorer(self, stacked: Tensors, shared: Tensors, scale: Tensors, members: Tensor) -> ModelScorer:
        models = self.restore(stacked, shared)
        return ModelScorer(models, Calibration.of(scale), self.recipe.calibration, self.compute, members)

    def _fitter(self, enrolled: Enrolled, count: int) -> Fitter:
        def speech(speakers: Tensor, most: int | None) -> Speech:
            return model_frames(enrolled.features_of(speakers)[FRAMES], self.compute.device, most)

        rate = self.recipe.feature.frames_per_second
        return Fitter(self.recipe.model, self.compute, speech, torch.arange(count), rate)


def settled(enrolled: Enrolled) -> Tensors:
    """The seconds and speakers that a training heard, and that have changed since."""
    seconds = float(enrolled.features_of(torch.arange(len(enrolled))).seconds.sum())
    return {"settled": torch.tensor([seconds, len(enrolled)]), "unsettled": torch.zeros(2)}
