"""The frame system in several conditions, so that two recordings are compared on what both of them have."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from torchvq.core.ragged import Ragged, Speech
from torchvq.core.tensor_file import prefixed, section
from torchvq.core.threads import map_on, thread_count
from torchvq.features.bandwidth import measure_band
from torchvq.features.streams import FRAMES, Features
from torchvq.features.vad import VadSettings
from torchvq.features.warping import warp_spectra
from torchvq.features.wideband import Spectra
from torchvq.kernels import Compute
from torchvq.models.base import Tensors
from torchvq.models.supervector.contrast import ContrastSettings, contrast_scores, fit_contrasts
from torchvq.models.supervector.voiceprints import Embedded, Voiceprint, Voiceprints
from torchvq.systems import ubm
from torchvq.systems.base import Change, Enrolled, Scorer
from torchvq.systems.calibration import Calibrator
from torchvq.systems.cepstra import Cepstra
from torchvq.systems.conditions import BANDS, MEDIUM, NAMES, NARROW, NOISY, TELEPHONE, ConditionSettings, band_of
from torchvq.systems.fitting import Fitter, model_frames, on_device
from torchvq.systems.frames import FrameSystem, settled
from torchvq.systems.likeness import Decoys, alike_speakers
from torchvq.systems.misfiling import MisfilingSearch
from torchvq.systems.noise import Noise
from torchvq.systems.recipe import Recipe
from torchvq.systems.scoring import ModelScorer

# A stream of one row for each recording.
BAND = "band"
# The conditions that a gallery has for its probes' sake. Medium would be little better than narrow.
FOR_PROBES = (NARROW, TELEPHONE, NOISY)
# Probes whose supervectors are held at once.
PROBES_AT_ONCE = 256
# Fewer probes than this do not repay a thread of their own.
LEAST_PROBES = 8
# The best score of a probe that has too little band to be judged: what an impostor usually gets.
UNJUDGED_SCORE = 0.0


class BandedSystem(FrameSystem):
    """Every speaker has a model in each of the gallery's conditions.

    Those are its speakers' own bands, and the rare ones that probes may come in. `shared["strides"]` has, for each
    condition, how many kept frames make one of the model's, or 0 if the gallery lacks it.
    """

    def __init__(
        self,
        recipe: Recipe,
        compute: Compute,
        vad: VadSettings | None,
        conditions: ConditionSettings,
        contrast: ContrastSettings,
    ) -> None:
        super().__init__(recipe, compute, vad)
        self.conditions = conditions
        self.contrast = contrast
        self.spectra = Spectra(recipe.feature)
        self.noise = Noise(conditions.noise, self.spectra, conditions.noisy.filters(self.spectra))
        self.cepstra = [Cepstra(conditions[index], self.spectra, recipe.feature.width) for index in range(len(NAMES))]

    def keep(self, speakers: Features) -> Features:
        if BAND not in speakers.streams:
            frames = speakers.streams[FRAMES]
            as_kept = frames.with_rows(frames.rows.half())
            bands = self.conditions.bands_within(measure_band(as_kept, self.spectra), self.spectra)
            speakers = speakers.with_stream(BAND, Ragged(bands, torch.arange(len(bands) + 1)))
        return super().keep(speakers)

    def fit_shared(self, speakers: Features) -> Tensors:
        bands = self._speaker_bands(speakers)
        for_probes = [condition for condition in FOR_PROBES if bands.min() <= band_of(condition)]
        strides = torch.zeros(len(NAMES), dtype=torch.int64)
        strides[[*bands.unique().tolist(), *for_probes]] = self.conditions.rare_stride
        strides[bands.bincount().argmax()] = 1
        detector = self.noise.fit_detector(speakers[FRAMES], self.compute.device, self.compute.kernels)
        shared = {"strides": strides, "noise_detector": detector}

        def fit(condition: int) -> Tensors:
            return self._fitter_in(condition, shared, speakers.select, bands).fit_shared()

        return shared | self._in_each_condition(shared, fit)

    def enroll(self, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        stacked = {"bands": _nearest_available(self._speaker_bands(speakers), shared)}
        widest = _available(shared)[0]

        def enroll(condition: int) -> Tensors:
            return self._enroll_in(condition, speakers, shared, losses if condition == widest else [])

        return stacked | self._in_each_condition(shared, enroll)

    def calibrate(self, enrolled: Enrolled) -> Tensors:
        settings = self.recipe.calibration

        def calibrate(condition: int) -> Tensors:
            fitter = self._fitter_in(condition, enrolled.shared, enrolled.features_of, enrolled.stacked["bands"])
            most = settings.refitted_speakers_if_rare if fitter.step > 1 else settings.refitted_speakers
            return Calibrator(fitter, settings, most).calibrate(self.scorer_in(condition, enrolled).models).as_tensors()

        return settled(enrolled) | self._in_each_condition(enrolled.shared, calibrate)

    def _in_each_condition(self, shared: Tensors, work: Callable[[int], Tensors]) -> Tensors:
        conditions = _available(shared)
        tensors = Tensors()
        for condition, own in zip(conditions, map_on(self.compute.device, work, conditions)):
            tensors |= prefixed(_prefix(condition), own)
        return tensors

    def scorer(self, enrolled: Enrolled) -> Scorer:
        return BandedScorer(self, enrolled)

    def revise(self, shared: Tensors, calibration: Tensors, change: Change) -> tuple[Tensors, Tensors] | None:
        if len(change.after) and self._speaker_bands(change.after).min() < _available(shared)[0]:
            return None
        return super().revise(shared, calibration, change)

    def alike(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int]]:
        if not isinstance(self.recipe.model, Voiceprint):
            return []  # Other models have no decoys, and would pair different people.
        bands = enrolled.stacked["bands"]
        common = int(bands.max())
        fitter = self._fitter_in(common, enrolled.shared, enrolled.features_of, bands)

        def contrasts(models: Voiceprints, theirs: Tensor, most: int) -> Tensors:
            spectra = self.spectra_in(common, enrolled.features_of(theirs), most)
            return self._contrasts_in(common, fitter.step, spectra, models)

        return alike_speakers(fitter, self.scorer_in(common, enrolled), speakers, Decoys(contrasts, self.contrast))

    def misfiled(self, enrolled: Enrolled, speakers: Tensor) -> list[tuple[int, int, int | None]]:
        bands = enrolled.stacked["bands"]
        common = int(bands.max())
        fitter_of = partial(self._fitter_in, common, enrolled.shared, bands=bands)
        return MisfilingSearch(enrolled.features_of, fitter_of, self.scorer_in(common, enrolled)).among(speakers)

    def spectra_in(self, condition: int, speakers: Features, most: int | None = None) -> Speech:
        """Of the recordings that have the condition's band, or else the speaker's widest."""
        bands = speakers[BAND].joined
        needed = self._speaker_bands(speakers).clamp(min=band_of(condition))
        kept = speakers[FRAMES].filter(bands.rows <= needed[bands.owners])
        spectra = model_frames(kept, self.compute.device, most)
        return self.noise.added_to(spectra) if condition == NOISY else spectra

    def scorer_in(self, condition: int, enrolled: Enrolled) -> ModelScorer:
        prefix = _prefix(condition)
        stacked = section(enrolled.stacked, prefix + "models/")
        return self.model_scorer(
            {name: rows.float() if rows.is_floating_point() else rows for name, rows in stacked.items()},
            section(enrolled.shared, prefix),
            section(enrolled.calibration, prefix),
            members=enrolled.stacked["bands"] <= band_of(condition),
        )

    def _enroll_in(self, condition: int, speakers: Features, shared: Tensors, losses: list[Tensor]) -> Tensors:
        kernels = self.compute.kernels
        spectra = self.spectra_in(condition, speakers)
        stride = int(shared["strides"][condition])
        own_shared = on_device(section(shared, _prefix(condition)), self.compute.device)
        models = self.recipe.model.fit(self.cepstra[condition](spectra, stride), own_shared, kernels, losses)
        if not isinstance(models, Voiceprints):
            return prefixed("models/", models.stacked)
        contrasts = self._contrasts_in(condition, stride, spectra, models)
        return prefixed("models/", models.stacked | {"vectors": models.vectors.half()}) | prefixed(
            "contrast/", contrasts
        )

    def _contrasts_in(self, condition: int, stride: int, spectra: Speech, models: Voiceprints) -> Tensors:
        filters = self.conditions[condition].filters(self.spectra)
        warped = (warp_spectra(spectra.recordings, self.spectra.centres, filters, warp) for warp in self.contrast.warps)
        decoys = [self.cepstra[condition](Speech(frames, spectra.groups), stride) for frames in warped]
        return fit_contrasts(models, decoys, self.contrast, self.compute.kernels)

    def _speaker_bands(self, speakers: Features) -> Tensor:
        """Each speaker's widest: (S,)."""
        has_band = speakers.streams[BAND].rows[:, None] <= torch.tensor(BANDS)
        lengths = speakers.streams[FRAMES].lengths[:, None].float()
        frames_in_band = speakers.by_group(has_band * lengths).reduce("sum")
        half_of_all = frames_in_band[:, -1:] / 2
        enough = half_of_all.clamp(max=self.conditions.band_seconds * self.recipe.feature.frames_per_second)
        return (frames_in_band < enough).sum(1)

    def _fitter_in(
        self, condition: int, shared: Tensors, features_of: Callable[[Tensor], Features], bands: Tensor
    ) -> Fitter:
        stride = int(shared["strides"][condition])

        def speech(speakers: Tensor, most: int | None) -> Speech:
            return self.cepstra[condition](self.spectra_in(condition, features_of(speakers), most), stride)

        return Fitter(
            self.recipe.model,
            self.compute,
            speech,
            members=(bands <= band_of(condition)).nonzero()[:, 0],
            kept_per_second=self.recipe.feature.frames_per_second,
            step=stride,
            ubm=ubm.shipped(NAMES[condition]) if self.recipe.ubm == ubm.SHIPPED else None,
        )


def _prefix(condition: int) -> str:
    return NAMES[condition] + "/"


def _available(shared: Tensors) -> list[int]:
    return shared["strides"].nonzero()[:, 0].tolist()


def _nearest_available(bands: Tensor, shared: Tensors) -> Tensor:
    """For each band, the widest of the gallery's that lies within it."""
    available = torch.tensor(_available(shared))
    return available[torch.searchsorted(available, bands)]


class BandedScorer(Scorer):
    """Each pair of probe and speaker meets in the best condition that both have.

    A calibrated probe's best score is at most its contrast with that speaker's decoys. Its others move with it.
    """

    def __init__(self, system: BandedSystem, enrolled: Enrolled) -> None:
        self.system = system
        self.enrolled = enrolled
        self.detector = enrolled.shared["noise_detector"].to(system.compute.device)
        self.scorer_in = cache(lambda condition: system.scorer_in(condition, enrolled))  # Most are never needed.

    def score(self, probes: Features, top: int | None = None) -> Tensor:
        spectra = probes[FRAMES]
        conditions, judged = self._conditions_of(spectra)
        scores = spectra.recordings.rows.new_empty(len(spectra), len(self.enrolled))
        ceilings = scores.new_empty(len(spectra))
        at_once = min(PROBES_AT_ONCE, max(LEAST_PROBES, -(-len(spectra) // thread_count())))
        alike = ((conditions == condition).nonzero()[:, 0] for condition in conditions.unique())
        batches = [some for probes_of_one in alike for some in probes_of_one.split(at_once)]

        def score(some: Tensor) -> tuple[Tensor, Tensor]:
            own = spectra if len(some) == len(spectra) else spectra.select(some)
            return self._score_from(int(conditions[some[0]]), own, top)

        for some, found in zip(batches, map_on(scores.device, score, batches)):
            scores[some], ceilings[some] = found
        if not self.enrolled.calibration:
            return scores
        ceilings = ceilings.where(judged.to(ceilings.device), ceilings.clamp(max=UNJUDGED_SCORE))
        excess = (scores.amax(1) - ceilings).clamp_(min=0)
        return scores.sub_(excess[:, None])

    def _conditions_of(self, spectra: Speech) -> tuple[Tensor, Tensor]:
        """Each probe's condition, and whether it has band enough to be judged: (U,) twice."""
        system = self.system
        shared = self.enrolled.shared
        measured = measure_band(spectra.recordings, system.spectra)
        bands = spectra.by_group(system.conditions.bands_within(measured, system.spectra).float()).reduce("max").long()
        conditions = _nearest_available(bands, shared)
        if NOISY in _available(shared):
            noisy = (bands <= MEDIUM) & system.noise.is_in(spectra, self.detector, system.compute.kernels)
            conditions[noisy] = NOISY
        return conditions, spectra.by_group(measured.high).reduce("min") >= system.conditions.least_hertz

    def _score_from(self, condition: int, spectra: Speech, top: int | None) -> tuple[Tensor, Tensor]:
        """Scores (U, S) and ceilings (U,) of probes in one condition. Speakers of a narrower band are met in theirs."""
        bands = self.enrolled.stacked["bands"]
        meeting = bands.where(bands > band_of(condition), condition)
        first, *others = meeting.bincount().nonzero()[:, 0].tolist()
        scores, ceilings = self._score_in(first, spectra, top, meeting == first)
        for met in others:
            more_scores, more_ceilings = self._score_in(met, spectra, top, meeting == met)
            ceilings = ceilings.where(scores.amax(1) >= more_scores.amax(1), more_ceilings)
            scores = scores.maximum(more_scores)
        return scores, ceilings

    def _score_in(self, condition: int, spectra: Speech, top: int | None, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The same, of the `wanted` speakers alone. The rest score minus infinity."""
        scorer = self.scorer_in(condition)
        stride = int(self.enrolled.shared["strides"][condition])
        probes = scorer.prepared(self.system.cepstra[condition](spectra, stride))
        scores = scorer.score_frames(probes, top, wanted)
        scores.masked_fill_(~wanted.to(scores.device), -torch.inf)
        if not isinstance(probes, Embedded):  # Uncalibrated, or another kind of model.
            return scores, scores.amax(1)
        contrasts = section(self.enrolled.stacked, _prefix(condition) + "contrast/")
        settings = self.system.contrast
        ceilings = contrast_scores(probes.vectors, scores.argmax(1), contrasts) / settings.spread_among(len(wanted))
        return scores.add_(settings.credit), ceilings
