"""Raw scores to one scale: standard deviations above the best score that an impostor usually gets.

The impostors are enrolled speakers, held out in turn. Shared parts are refitted without them, since a UBM that has
heard a voice scores it too low. The cohort term is adaptive T-norm's mean (Sturim and Reynolds, 2005).
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged, Speech
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.systems.fitting import Fitter
from torchvq.systems.sampling import spread_over

FALSE_ACCEPT = 0.05
LEAST_FALSE_ACCEPT = 1e-6
# The mean of the higher of two standard normal scores.
BETTER_OF_TWO = 1 / math.sqrt(math.pi)
# Multiples of these irrational steps cover the lengths and the starts of probes evenly.
LENGTH_STEP = 0.618034
START_STEP = 0.414214
FOLDS = 5
# The most speakers who are refitted to hear impostors.
REFITTED_SPEAKERS = 200
SMOOTHING_FRAMES = 8


@dataclass(frozen=True)
class CalibrationSettings:
    cohort: int = 5  # The runners-up whose mean score tells how hard a probe is.
    speakers_for_cohort: int = 4
    probes: int = 160
    shortest_probe_seconds: float = 0.7
    longest_probe_seconds: float = 10
    half_seconds: float = 3  # Scores level off for probes well over this.
    speaker_seconds: float = 40
    enough_impostors: int = 20
    guess_impostors: int = 5  # What a guess from the speakers' own unheard speech counts for.
    duplicate_deviations: float = 3.2  # A held-out voice that averages this far above the others is no impostor.
    steady_share: float = 0.15  # Of the variation of speech. A sound that varies less is noise or a tone.
    steady_score: float = -3.0  # The best that such a sound gets.


def threshold(false_accept: float) -> float:
    """The score that this share of impostors exceed. The best of many scores has about a Gumbel distribution."""
    require_range("false_accept", false_accept, LEAST_FALSE_ACCEPT, 1)
    if false_accept == 1:
        return -math.inf
    return -(math.log(-math.log1p(-false_accept)) + np.euler_gamma) * math.sqrt(6) / math.pi


@dataclass(frozen=True)
class Calibration:
    """`mean` and `spread` are lines, given by their values for an empty probe and an endless one."""

    mean: list[float]
    spread: list[float]
    cohort_share: float
    half_frames: float
    least_variation: float

    @staticmethod
    def of(tensors: Tensors) -> Calibration | None:
        return Calibration(**{name: tensor.tolist() for name, tensor in tensors.items()}) if tensors else None  # type: ignore[arg-type]

    def as_tensors(self) -> Tensors:
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in asdict(self).items()}

    def apply(self, raw: Tensor, probes: Ragged, members: Tensor, settings: CalibrationSettings) -> Tensor:
        """(U, S) -> (U, S). The cohort is drawn from the speakers in the mask `members`."""
        lines = _design(probes.lengths, self.half_frames) @ torch.tensor([self.mean, self.spread]).T
        mean, spread = lines.to(raw).T[..., None]
        theirs = raw if members.all() else raw[:, members.to(raw.device)]
        usual = mean + self.cohort_share * _cohort_mean(theirs, settings.cohort)
        best = (theirs.amax(1, keepdim=True) - usual) / spread
        steady = _variation(probes) < self.least_variation
        excess = (best[:, 0] - settings.steady_score).clamp_(min=0) * steady
        return (raw - usual).div_(spread).sub_(excess[:, None])


def _design(frames: Tensor, half_frames: float) -> Tensor:
    fullness = frames / (frames + half_frames)
    return torch.stack([1 - fullness, fullness], 1)


def _cohort_mean(raw: Tensor, cohort: int, absent: int = 0) -> Tensor:
    count = min(cohort + 1, raw.shape[1] - absent)
    return raw.topk(count).values[:, min(1, count - 1) :].mean(1, keepdim=True)


def _variation(probes: Ragged) -> Tensor:
    """The variance of each probe's features, smoothed over a few frames so that the flutter of noise is gone."""
    pieces = probes.pieces(SMOOTHING_FRAMES)
    smooth = pieces.by_group(pieces.recordings.reduce("mean"))
    centred = smooth.rows - smooth.reduce("mean")[smooth.owners]
    return smooth.with_rows(centred.square().sum(1)).reduce("mean")


class _Estimate(NamedTuple):
    voices: int
    mean: Tensor
    spread: Tensor


class Calibrator:
    """`most` bounds the speakers who are refitted to hear impostors."""

    def __init__(self, fitter: Fitter, settings: CalibrationSettings, most: int = REFITTED_SPEAKERS) -> None:
        self.fitter = fitter
        self.settings = settings
        self.rate = fitter.kept_per_second / fitter.step
        self.half_frames = settings.half_seconds * self.rate
        self.cohort_share = fitter.trainer.cohort_share * (len(fitter.members) >= settings.speakers_for_cohort)
        self.chosen = spread_over(fitter.members, most)
        self.speech = fitter.speech(self.chosen, round(settings.speaker_seconds * fitter.kept_per_second))

    def calibrate(self, models: SpeakerModels) -> Calibration:
        settings = self.settings
        count = len(self.fitter.members)
        estimates = []
        if count < settings.enough_impostors:
            mean, spread = self.fitter.trainer.guess_strangers(*self._hear_own())
            estimates.append(_Estimate(settings.guess_impostors, mean + BETTER_OF_TWO * spread * (count == 2), spread))
        if count > 2:
            frames, scores, voices = self._hear_impostors(models)
            true = ~self._enrolled_twice(frames, scores, voices, estimates)
            if true.any():
                estimates.append(_Estimate(len(voices[true].unique()), *self._lines(frames[true], scores[true])))
        pooled = torch.stack([e.voices * e.spread**2 for e in estimates]).sum(0) / sum(e.voices for e in estimates)
        spread = (pooled * (1 + 1 / estimates[-1].voices)).sqrt().clamp(min=1e-3)  # The mean is uncertain too.
        variation = float(_variation(self._probes(self.speech, settings.probes)[0].joined).median())
        least_variation = settings.steady_share * variation
        return Calibration(
            estimates[-1].mean.tolist(), spread.tolist(), self.cohort_share, self.half_frames, least_variation
        )

    def _probes(self, speech: Speech, count: int) -> tuple[Speech, Tensor]:
        """About `count` probes of all lengths, as many of each speaker, and whose they are."""
        frames = speech.joined
        shortest = self.settings.shortest_probe_seconds
        owners = torch.arange(len(frames)).repeat_interleave(max(1, count // len(speech)))
        draws = (torch.arange(len(owners)) + 0.5) * torch.tensor([[LENGTH_STEP], [START_STEP]]) % 1
        wanted = self.rate * shortest * (self.settings.longest_probe_seconds / shortest) ** draws[0]
        lengths = wanted.ceil().long().minimum(frames.lengths[owners])
        starts = frames.offsets[owners] + (draws[1] * (frames.lengths[owners] - lengths)).long()
        return Speech.ungrouped(frames.excerpts(starts, lengths)), owners

    def _lines(self, frames: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the spread of `scores` against probe length. Slopes that the lengths cannot show stay flat."""
        design = _design(frames, self.half_frames).double()
        flatness = 1e-3 * len(frames) * torch.tensor([[1, -1], [-1, 1]])

        def line(values: Tensor) -> Tensor:
            return torch.linalg.solve(design.T @ design + flatness, design.T @ values)

        mean = line(scores := scores.double().cpu())
        errors = (scores - design @ mean).abs() + 1e-6
        shape = (line(errors) / errors.mean()).clamp(0.6, 1.6)
        return mean, shape * (errors / (design @ shape)).square().mean().sqrt()

    def _cohort(self, raw: Tensor, absent: int = 0) -> Tensor:
        return self.cohort_share * _cohort_mean(raw, self.settings.cohort, absent)[:, 0]

    def _hear_impostors(self, models: SpeakerModels) -> list[Tensor]:
        """Probes of held-out voices: their lengths, their best scores, and whose they are."""
        fitter = self.fitter
        kernels = fitter.compute.kernels
        everyone = torch.arange(len(self.chosen))
        few = len(everyone) < 2 * self.settings.enough_impostors
        folds = [everyone[start::FOLDS] for start in range(min(FOLDS, len(everyone)) if few else 1)]
        # In a large gallery one voice hardly moves the shared parts, and its size matters more.
        refit = bool(models.shared) and len(fitter.members) <= 2 * REFITTED_SPEAKERS
        parts = []
        for held in folds:
            probes, owners = self._probes(self.speech.select(held), self.settings.probes // len(folds))
            if refit:
                others = self.speech.select(everyone[~torch.isin(everyone, held)])
                raw = fitter.fit_alone(others).score(probes, kernels).cpu()
            else:
                raw = models.score(probes, kernels).cpu()
                raw[torch.arange(len(raw)), self.chosen[held][owners]] = -torch.inf
                raw = raw[:, fitter.members]
            parts.append((probes.joined.lengths, raw.amax(1) - self._cohort(raw, absent=not refit), held[owners]))
        return [torch.cat(column) for column in zip(*parts)]

    def _enrolled_twice(self, frames: Tensor, scores: Tensor, voices: Tensor, guess: list[_Estimate]) -> Tensor:
        """The probes of voices that are there under another name too. As impostors they would raise the threshold."""
        deviations = self.settings.duplicate_deviations
        if guess:
            line = guess[0].mean + deviations * guess[0].spread
            excess = scores - _design(frames, self.half_frames).double() @ line
        else:
            excess = scores - scores.median() - 2 * deviations * (scores - scores.median()).abs().median()
        return (voices.bincount(excess.double()) > 0)[voices]

    def _hear_own(self) -> tuple[Tensor, Tensor]:
        """The lines of the scores that the last third of each speaker's speech gets from a model of the rest."""
        frames = self.speech.joined
        third = (frames.lengths // 3).clamp(min=1)
        heard = frames.excerpts(frames.offsets[:-1], (frames.lengths - third).clamp(min=1))
        unheard = frames.excerpts(frames.offsets[1:] - third, third)
        probes, owners = self._probes(Speech.ungrouped(unheard), self.settings.probes // 3)
        raw = self.fitter.fit_alone(Speech.ungrouped(heard)).score(probes, self.fitter.compute.kernels).cpu()
        own = raw[torch.arange(len(raw)), owners] - self._cohort(raw)
        return self._lines(probes.joined.lengths, own)
