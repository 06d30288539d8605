"""The frame system in several bands, so that two recordings are compared on what both of them have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech
from torchvq.core.tensor_file import prefixed, section
from torchvq.features.streams import FRAMES, Features
from torchvq.features.wideband import WidebandSettings
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.systems import ubm
from torchvq.systems.base import Change, Enrolled, Scorer
from torchvq.systems.calibration import REFITTED_SPEAKERS, Calibrator
from torchvq.systems.conditions import CONDITIONS, TELEPHONE, Condition, Conditions
from torchvq.systems.fitting import Fitter, model_frames
from torchvq.systems.frames import FrameSystem, ModelScorer, settled
from torchvq.systems.likeness import alike_speakers
from torchvq.systems.recipe import Recipe

# A stream of one row for each recording.
BAND = "band"
# A speaker counts as having a band with this many seconds in it, or half of all they have.
BAND_SECONDS = 3
# The rarer conditions are calibrated on fewer speakers.
RARE_REFITTED_SPEAKERS = 40


class BandedSystem(FrameSystem):
    """Each speaker has a model in every condition that the widest speaker's band allows."""

    def __init__(self, recipe: Recipe, compute: Compute) -> None:
        super().__init__(recipe, compute)
        assert isinstance(recipe.feature, WidebandSettings)
        self.conditions = Conditions(recipe.feature)

    def keep(self, speakers: Features) -> Features:
        if BAND not in speakers.streams:
            frames = speakers.streams[FRAMES]
            bands = self.conditions.bands(frames.with_rows(frames.rows.half())) if len(frames) else frames.lengths
            speakers = speakers.with_stream(BAND, Ragged(bands, torch.arange(len(bands) + 1)))
        return super().keep(speakers)

    def fit_shared(self, speakers: Features) -> Tensors:
        bands = self._speaker_bands(speakers)
        detector = self.conditions.fit_noise_detector(speakers[FRAMES], self.compute.device, self.compute.kernels)
        shared = {"widest": bands.min(), "noise_detector": detector}
        for condition in _available(shared):
            shared |= prefixed(f"{condition.name}/", self._fitter_in(condition, speakers.select, bands).fit_shared())
        return shared

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        stacked = {"bands": self._speaker_bands(speakers).clamp(min=shared["widest"])}
        for index, condition in enumerate(_available(shared)):
            prefix = f"{condition.name}/"
            models = self.fit(self.speech_in(condition, speakers), section(shared, prefix), [] if index else losses)
            stacked |= prefixed(prefix, models)
        return stacked

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        calibration = settled(enrolled)
        for index, condition in enumerate(_available(enrolled.shared)):
            fitter = self._fitter_in(condition, enrolled.features_of, enrolled.stacked["bands"])
            most = RARE_REFITTED_SPEAKERS if index else REFITTED_SPEAKERS
            calibrator = Calibrator(fitter, self.recipe.calibration, most)
            scale = calibrator.calibrate(self._scorer_in(condition, enrolled).models)
            calibration |= prefixed(f"{condition.name}/", scale.as_tensors())
        return calibration

    def scorer(self, enrolled: Enrolled) -> Scorer:
        scorers = {condition: self._scorer_in(condition, enrolled) for condition in _available(enrolled.shared)}
        detector = enrolled.shared["noise_detector"].to(self.compute.device)
        return BandedScorer(scorers, enrolled.stacked["bands"], self.conditions, detector, self.compute)

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors] | None:
        if len(change.after) and self._speaker_bands(change.after).min() < shared["widest"]:
            return None
        return super().revise(shared, calibration, change)

    def alike(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int]]:
        bands = enrolled.stacked["bands"]
        common = CONDITIONS[int(bands.max())]
        scorer = self._scorer_in(common, enrolled)
        assert scorer.calibration
        fitter = self._fitter_in(common, enrolled.features_of, bands)
        return alike_speakers(fitter, scorer.models, scorer.calibration, scorer.settings, speakers)

    def speech_in(self, condition: Condition, speakers: Features, most: int | None = None) -> Speech:
        """From the recordings that have the condition's band, or else the speaker's widest."""
        bands = speakers[BAND].joined
        needed = self._speaker_bands(speakers).clamp(min=condition.band)
        spectra = speakers[FRAMES].filter(bands.rows <= needed[bands.owners])
        return self.conditions.of_enrollment(condition, model_frames(spectra, self.compute.device, most))

    def _speaker_bands(self, speakers: Features) -> Tensor:
        """Each speaker's widest: (S,)."""
        within = speakers.streams[BAND].rows[:, None] <= torch.arange(TELEPHONE + 1)
        frames = speakers.by_group(within * speakers.streams[FRAMES].lengths[:, None].float()).reduce("sum")
        enough = (frames[:, -1:] / 2).clamp(max=BAND_SECONDS * self.recipe.feature.frames_per_second)
        return (frames < enough).sum(1)

    def _fitter_in(self, condition: Condition, features_of: Callable[[Tensor], Features], bands: Tensor) -> Fitter:
        return Fitter(
            self.recipe.model,
            self.compute,
            speech=lambda speakers, most: self.speech_in(condition, features_of(speakers), most),
            members=(bands <= condition.band).nonzero()[:, 0],
            kept_per_second=self.recipe.feature.frames_per_second,
            step=condition.step,
            ubm=ubm.shipped(condition.name) if self.recipe.ubm == ubm.SHIPPED else None,
        )

    def _scorer_in(self, condition: Condition, enrolled: Enrolled) -> ModelScorer:
        parts = (enrolled.stacked, enrolled.shared, enrolled.calibration)
        stacked, shared, scale = (section(tensors, f"{condition.name}/") for tensors in parts)
        return self.model_scorer(stacked, shared, scale, enrolled.stacked["bands"] <= condition.band)


def _available(shared: Tensors) -> list[Condition]:
    return [condition for condition in CONDITIONS if condition.band >= shared["widest"]]


@dataclass(frozen=True, eq=False)
class BandedScorer(Scorer):
    """Each pair of probe and speaker meets in the best condition that both have."""

    scorers: dict[Condition, ModelScorer]
    bands: Tensor  # (S,)
    conditions: Conditions
    noise_detector: Tensor
    compute: Compute

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        spectra = probes[FRAMES]
        chosen = self.conditions.choose(spectra, self.noise_detector, self.compute.kernels)
        if (chosen == chosen[0]).all():
            return self._score_from(int(chosen[0]), spectra, top)
        scores = spectra.recordings.rows.new_empty(len(spectra), len(self.bands))
        for index in chosen.unique().tolist():
            which = (chosen == index).nonzero()[:, 0]
            scores[which] = self._score_from(index, spectra.select(which), top)
        return scores

    def _score_from(self, index: int, spectra: Speech, top: int | None) -> Tensor:
        """Probes of one condition. Speakers with a narrower band are met in theirs."""
        meeting = torch.where(self.bands > CONDITIONS[index].band, self.bands, index)
        parts = list[Tensor]()
        for met in meeting.bincount().nonzero()[:, 0].tolist():
            condition = CONDITIONS[met]
            theirs = meeting == met
            scores = self.scorers[condition].score_frames(self.conditions.cepstra(condition, spectra), top, theirs)
            parts.append(scores.where(theirs.to(scores.device), parts[-1]) if parts else scores)
        return parts[-1]
