"""The contents of a gallery, as one immutable value."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from torchvq.core.ragged import Speech
from torchvq.features.views import WIDE, Views, views_of
from torchvq.gallery.fitting import Fitter, Observer, find_bands
from torchvq.gallery.kept import KeptSpeech
from torchvq.kernels import Compute
from torchvq.models import SpeakerModels
from torchvq.systems.calibration import COHORT, FALSE_ACCEPT, Calibration, calibrate
from torchvq.systems.recipe import Recipe

# Shared parts and thresholds are refitted once this share of the speech is new to them.
UNSETTLED = 0.05


@dataclass(frozen=True, eq=False)
class Roster:
    """`models` and `calibrations` have an entry for each view that some speaker has the band for."""

    recipe: Recipe
    kept: KeptSpeech
    models: dict[str, SpeakerModels]
    bands: Tensor  # (S,), each speaker's widest
    noise_detector: Tensor
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    false_accept: float = FALSE_ACCEPT
    unsettled_frames: int = 0

    @staticmethod
    def of(recipe: Recipe, kept: KeptSpeech, models: SpeakerModels) -> Roster:
        """Around ready models, of features that have one view."""
        return Roster(recipe, kept, {Views.all[0].name: models}, torch.full((len(models),), WIDE), torch.zeros(0))

    @staticmethod
    def fit(
        recipe: Recipe,
        kept: KeptSpeech,
        compute: Compute,
        false_accept: float | None = None,
        observe: Observer | None = None,
    ) -> Roster:
        """Without a `false_accept` rate it is not calibrated, and its scores are raw. `observe` follows one view."""
        bands, models, calibrations = find_bands(recipe, kept), dict[str, SpeakerModels](), {}
        for fitter in _fitters(recipe, kept, bands, compute):
            first, view = not models, fitter.view.name
            models[view] = fitter.fit(torch.arange(len(kept.names)), observe=observe if first else None)
            if false_accept is not None:
                calibrations[view] = calibrate(fitter, models[view], first)
        detector = views_of(recipe.feature).fit_noise_detector(kept.speech, compute)
        return Roster(recipe, kept, models, bands[1], detector, calibrations, false_accept or FALSE_ACCEPT)

    def _recalibrated(self, compute: Compute) -> Roster:
        fitters = enumerate(_fitters(self.recipe, self.kept, find_bands(self.recipe, self.kept), compute))
        calibrations = {f.view.name: calibrate(f, self.models[f.view.name], not index) for index, f in fitters}
        return replace(self, calibrations=calibrations, unsettled_frames=0)

    @property
    def names(self) -> list[str]:
        return self.kept.names

    def extended(self, new: KeptSpeech, compute: Compute) -> Roster:
        """With more speakers, or more recordings of known ones."""
        kept = KeptSpeech.merge([self.kept, new], self.recipe.kept_frames)
        unsettled = self.unsettled_frames + len(new.speech.recordings.rows)
        bands, due = find_bands(self.recipe, kept), unsettled > UNSETTLED * len(kept.speech.recordings.rows)
        if (due and self._shares_parts) or not self.models or bands[1].min() != self.bands.min():
            return Roster.fit(self.recipe, kept, compute, self.false_accept)
        places = {name: place for place, name in enumerate([*self.names, *new.names])}  # A new model wins.
        order = torch.tensor([places[name] for name in kept.names])
        changed, models = (order >= len(self.names)).nonzero()[:, 0], {}
        for fitter, old in zip(_fitters(self.recipe, kept, bands, compute), self.models.values()):
            models[fitter.view.name] = old.concatenate([fitter.fit(changed, old.shared)]).select(order)
        roster = replace(self, kept=kept, models=models, bands=bands[1], unsettled_frames=unsettled)
        return roster._recalibrated(compute) if due else roster

    def without(self, names: Collection[str], compute: Compute) -> Roster:
        """Nothing learned from these speakers remains, in shared parts or thresholds either."""
        staying = torch.tensor([place for place, name in enumerate(self.names) if name not in names], dtype=torch.int64)
        kept = self.kept.select(staying)
        if not len(staying):
            return Roster(self.recipe, kept, {}, self.bands[:0], torch.zeros(0), false_accept=self.false_accept)
        if self._shares_parts:
            return Roster.fit(self.recipe, kept, compute, self.false_accept)
        models = {view: own.select(staying) for view, own in self.models.items()}
        return replace(self, kept=kept, models=models, bands=self.bands[staying])._recalibrated(compute)

    @property
    def _shares_parts(self) -> bool:
        return bool(self.noise_detector.numel()) or any(models.shared for models in self.models.values())

    def widest_common_view(self, compute: Compute) -> Fitter:
        """The view in which every speaker can be compared with every other."""
        view = views_of(self.recipe.feature).all[int(self.bands.max())]
        return Fitter(self.recipe, self.kept, view, *find_bands(self.recipe, self.kept), compute, thorough=False)

    @property
    def trials_at_once(self) -> int:
        """As many as keep a matrix of scores small."""
        return max(1, (1 << 24) // len(self.names))

    def score(self, trials: Speech, compute: Compute, top: int | None = None) -> Tensor:
        """(U, S), higher for a better match. Each pair is compared in the best view that both have.

        Every recording has at least one frame. With `top`, only that many of a trial's best scores need be exact.
        """
        chosen = views_of(self.recipe.feature).choose(trials, self.noise_detector, compute.kernels)
        if (chosen == chosen[0]).all():
            return self._score_from(int(chosen[0]), trials, compute, top)
        scores = trials.recordings.rows.new_empty(len(trials), len(self.names))
        for index in chosen.unique().tolist():
            which = (chosen == index).nonzero()[:, 0]
            scores[which] = self._score_from(index, trials.select(which), compute, top)
        return scores

    def _score_from(self, index: int, trials: Speech, compute: Compute, top: int | None) -> Tensor:
        """Trials of one view. Speakers with a narrower band are met in the view of theirs."""
        views, parts = views_of(self.recipe.feature), list[Tensor]()
        meeting = torch.where(self.bands > views.all[index].band, self.bands, index)
        for view, theirs in ((views.all[i], meeting == i) for i in meeting.bincount().nonzero()[:, 0].tolist()):
            speech = views.of_trials(view, trials)
            models, members = self.models[view.name], self.bands <= view.band
            if top:
                wanted = max(top, COHORT + 1 if self.calibrations else 1)  # The cohort's scores must be exact too.
                scores = _search(models, speech, compute, wanted, members, theirs)
            else:
                scores = models.score(speech, compute.kernels)
            if self.calibrations:
                scores = self.calibrations[view.name].apply(scores, speech.joined, members)
            parts.append(scores.where(theirs.to(scores.device), parts[-1]) if parts else scores)
        return parts[-1]


def _search(models: SpeakerModels, trials: Speech, compute: Compute, top: int, members: Tensor, met: Tensor) -> Tensor:
    """Scores that are exact for the `top` of the `members`, and for the `top` of those among them who are `met`."""
    gains = torch.where(members, 1.0, torch.inf)
    if not torch.equal(members, met):
        gains[met], top = 0, top + int(met.sum())  # Put first, so none is dropped.
    return models.search(trials, compute.kernels, top, gains.to(compute.device))


def _fitters(recipe: Recipe, kept: KeptSpeech, bands: tuple[Tensor, Tensor], compute: Compute) -> Iterator[Fitter]:
    """One at a time, as each holds its view of the speech."""
    views = views_of(recipe.feature).all
    return (Fitter(recipe, kept, view, *bands, compute) for view in views if view.band >= bands[1].min())
