"""The papers' system: a front end's frames, and one codebook, mixture or HMM for each speaker."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchvq.core.ragged import Speech, offsets_of
from torchvq.core.tensor_file import prefixed, section
from torchvq.features.streams import FRAMES, Features
from torchvq.features.vad import VadSettings
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.systems.base import Change, Enrolled, Scorer, System
from torchvq.systems.calibration import Calibration, Calibrator
from torchvq.systems.fitting import Fitter, model_frames, on_device
from torchvq.systems.misfiling import MisfilingSearch
from torchvq.systems.recipe import Recipe
from torchvq.systems.scoring import ModelScorer
from torchvq.systems.speech import speech_parts

# Everyone is trained anew once the speech, or the speakers, have changed by this share since the last time.
UNSETTLED_SHARE = 0.05


class FrameSystem(System):
    """With `vad`, Silero decides what is speech, and the front end's own rule applies only within that."""

    def __init__(self, recipe: Recipe, compute: Compute, vad: VadSettings | None = None) -> None:
        super().__init__(recipe, compute)
        self.vad = vad

    @property
    def extraction_settings(self) -> tuple[object, ...]:
        return *super().extraction_settings, self.vad

    def extract(self, waveforms: Sequence[Tensor]) -> Features:
        if self.vad is None:
            return super().extract(waveforms)
        parts = speech_parts(waveforms, self.sample_rate, self.vad)
        frames_of_parts = self.frontend([part for own in parts for part in own])
        frames = Speech(frames_of_parts, offsets_of([len(own) for own in parts])).joined
        return Features.of({FRAMES: frames}, frames.lengths.double() / self.recipe.feature.frames_per_second)

    def fit_shared(self, speakers: Features) -> Tensors:
        return self._fitter(Enrolled({}, {}, speakers.select), len(speakers)).fit_shared()

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        speech = model_frames(speakers[FRAMES], self.compute.device)
        return self.recipe.model.fit(
            speech, on_device(shared, self.compute.device), self.compute.kernels, losses
        ).stacked

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        settings = self.recipe.calibration
        calibrator = Calibrator(self._fitter(enrolled, len(enrolled)), settings, settings.refitted_speakers)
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

    def misfiled(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int, int | None]]:
        def fitter_of(features_of: Callable[[Tensor], Features]) -> Fitter:
            return self._fitter(Enrolled({}, {}, features_of), len(enrolled))

        scorer = self.scorer(enrolled)
        assert isinstance(scorer, ModelScorer)
        return MisfilingSearch(enrolled.features_of, fitter_of, scorer).among(speakers)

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
