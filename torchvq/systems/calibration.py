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

from torchvq.core import limits
from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged, Speech
from torchvq.models import SpeakerModels
from torchvq.models.base import Tensors
from torchvq.systems.fitting import Fitter
from torchvq.systems.sampling import spread_over

FALSE_ACCEPT = 0.05
LEAST_FALSE_ACCEPT = 1e-6
# Of the standard Gumbel distribution, whose mean is Euler's constant.
GUMBEL_DEVIATION = math.pi / math.sqrt(6)
# The mean of the higher of two standard normal scores.
BETTER_OF_TWO = 1 / math.sqrt(math.pi)
# A held-out voice needs two others, to be an impostor among several.
LEAST_SPEAKERS_TO_HOLD_OUT = 3
# Multiples of these irrational steps cover the lengths and the starts of probes evenly.
LENGTH_STEP = 0.618034
START_STEP = 0.414214
SMOOTHING_FRAMES = 8
# A ridge on a line's slope, for each probe. It keeps the line flat where the probes' lengths cannot show a slope.
SLOPE_RIDGE = 1e-3
TINY_ERROR = 1e-6
LEAST_SPREAD = 1e-3
# A spread as the median absolute deviation shows it, with room for the long upper tail of a best score.
SPREAD_PER_MEDIAN_ERROR = 2
# Probes of a speaker's own speech are one part in this many, of that speech and of all probes.
OWN_PARTS = 3


@dataclass(frozen=True)
class CalibrationSettings:
    cohort: int = 5  # The runners-up whose mean score tells how hard a probe is.
    speakers_for_cohort: int = 4
    probes: int = 160
    shortest_probe_seconds: float = 0.7
    longest_probe_seconds: float = 10  # A longer probe counts as several of this length.
    half_seconds: float = 3  # Scores level off for probes well over this.
    speaker_seconds: float = 40
    folds: int = 5
    refitted_speakers: int = 200  # The most who are refitted to hear impostors.
    refitted_speakers_if_rare: int = 40  # The same, in a condition that takes fewer frames.
    enough_impostors: int = 20
    guess_impostors: int = 5  # What a guess from the speakers' own unheard speech counts for.
    least_spread_share: float = 0.6  # Of the mean spread, at any length of probe.
    most_spread_share: float = 1.6
    duplicate_deviations: float = 3.2  # A held-out voice that averages this far above the others is no impostor.
    steady_share: float = 0.15  # Of the variation of speech. A sound that varies less is noise or a tone.
    steady_score: float = -3.0  # The best that such a sound gets.

    def __post_init__(self) -> None:
        for name in ("cohort", "probes", "refitted_speakers", "refitted_speakers_if_rare", "guess_impostors"):
            require_range(f"calibration.{name}", getattr(self, name), 1, limits.SPEAKERS)
        require_range("calibration.folds", self.folds, 2, limits.SPEAKERS)


def threshold(false_accept: float) -> float:
    """The score that this share of impostors exceed. The best of many scores has about a Gumbel distribution."""
    require_range("false_accept", false_accept, LEAST_FALSE_ACCEPT, 1)
    if false_accept == 1:
        return -math.inf
    quantile = -math.log(-math.log1p(-false_accept))
    return (quantile - np.euler_gamma) / GUMBEL_DEVIATION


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

    def longest_frames(self, settings: CalibrationSettings) -> int:
        frames_per_second = self.half_frames / settings.half_seconds
        return round(settings.longest_probe_seconds * frames_per_second)

    def apply(self, raw: Tensor, probes: Ragged, members: Tensor, settings: CalibrationSettings) -> Tensor:
        """(U, S) -> (U, S). The cohort is drawn from the speakers in the mask `members`."""
        design = _design(probes.lengths.clamp(max=self.longest_frames(settings)), self.half_frames)
        lines = design @ torch.tensor([self.mean, self.spread]).T
        mean, spread = lines.to(raw).T[..., None]
        theirs = raw if members.all() else raw[:, members.to(raw.device)]
        usual = mean + self.cohort_share * _cohort_mean(theirs, settings.cohort)
        best = (theirs.amax(1, keepdim=True) - usual) / spread
        steady = _variation(probes) < self.least_variation
        excess = (best[:, 0] - settings.steady_score).clamp_(min=0) * steady
        return (raw - usual).div_(spread).sub_(excess[:, None])


def _design(frames: Tensor, half_frames: float) -> Tensor:
    """(U, 2): the weights of a line's two ends, at each probe's length."""
    fullness = frames / (frames + half_frames)
    return torch.stack([1 - fullness, fullness], 1)


def _cohort_mean(raw: Tensor, cohort: int, absent: int = 0) -> Tensor:
    """(U, 1), of the runners-up, or of the best if it is alone. `absent` scores in each row are minus infinity."""
    leaders = raw.topk(min(cohort + 1, raw.shape[1] - absent)).values
    runners_up = leaders[:, 1:] if leaders.shape[1] > 1 else leaders
    return runners_up.mean(1, keepdim=True)


def _variation(probes: Ragged) -> Tensor:
    """The variance of each probe's features, smoothed over a few frames so that the flutter of noise is gone."""
    pieces = probes.pieces(SMOOTHING_FRAMES)
    smooth = pieces.by_group(pieces.recordings.reduce("mean"))
    centred = smooth.rows - smooth.reduce("mean")[smooth.owners]
    return smooth.with_rows(centred.square().sum(1)).reduce("mean")


def _mean_of_voice(values: Tensor, voices: Tensor) -> Tensor:
    """For each probe, the mean over all those of its voice."""
    return (voices.bincount(values.double()) / voices.bincount())[voices]


class _Lines(NamedTuple):
    """The mean and the spread of an impostor's best score, and how many voices they rest on."""

    mean: Tensor
    spread: Tensor
    voices: int


class _Heard(NamedTuple):
    """Of each probe of a held-out voice."""

    frames: Tensor
    scores: Tensor
    voices: Tensor


class Calibrator:
    """`most` bounds the speakers who are refitted to hear impostors."""

    def __init__(self, fitter: Fitter, settings: CalibrationSettings, most: int) -> None:
        self.fitter = fitter
        self.settings = settings
        self.rate = fitter.kept_per_second / fitter.step
        self.half_frames = settings.half_seconds * self.rate
        has_cohort = len(fitter.members) >= settings.speakers_for_cohort
        self.cohort_share = fitter.trainer.cohort_share if has_cohort else 0.0
        self.chosen = spread_over(fitter.members, most)
        self.speech = fitter.speech(self.chosen, round(settings.speaker_seconds * fitter.kept_per_second))

    def calibrate(self, models: SpeakerModels) -> Calibration:
        settings = self.settings
        count = len(self.fitter.members)
        guess = self._guess() if count < max(settings.enough_impostors, LEAST_SPEAKERS_TO_HOLD_OUT) else None
        estimates = [guess] if guess else []
        if count >= LEAST_SPEAKERS_TO_HOLD_OUT:
            heard = self._hear_impostors(models)
            impostors = ~self._enrolled_twice(heard, guess)
            if impostors.any():
                voices = len(heard.voices[impostors].unique())
                estimates.append(_Lines(*self._fit_lines(heard.frames[impostors], heard.scores[impostors]), voices))

        all_voices = sum(estimate.voices for estimate in estimates)
        variance = torch.stack([estimate.voices * estimate.spread**2 for estimate in estimates]).sum(0) / all_voices
        best = estimates[-1]
        variance_of_mean = variance / best.voices
        spread = (variance + variance_of_mean).sqrt().clamp(min=LEAST_SPREAD)
        probes, _ = self._probes(self.speech, settings.probes)
        return Calibration(
            best.mean.tolist(),
            spread.tolist(),
            self.cohort_share,
            self.half_frames,
            least_variation=settings.steady_share * float(_variation(probes.joined).median()),
        )

    def _probes(self, speech: Speech, count: int) -> tuple[Speech, Tensor]:
        """About `count` probes of all lengths, as many of each speaker, and whose they are."""
        frames = speech.joined
        shortest = self.settings.shortest_probe_seconds
        longest = self.settings.longest_probe_seconds
        owners = torch.arange(len(frames)).repeat_interleave(max(1, count // len(speech)))
        middles = torch.arange(len(owners)) + 0.5
        wanted = self.rate * shortest * (longest / shortest) ** (middles * LENGTH_STEP % 1)
        lengths = wanted.ceil().long().minimum(frames.lengths[owners])
        room = frames.lengths[owners] - lengths
        starts = frames.offsets[owners] + (middles * START_STEP % 1 * room).long()
        return Speech.ungrouped(frames.excerpts(starts, lengths)), owners

    def _fit_lines(self, frames: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the spread of `scores` against the probes' lengths, by ridge regression."""
        design = _design(frames, self.half_frames).double()
        scores = scores.double().cpu()
        slope = torch.tensor([1.0, -1.0])
        normal_matrix = design.T @ design + SLOPE_RIDGE * len(frames) * slope.outer(slope)

        mean = torch.linalg.solve(normal_matrix, design.T @ scores)
        errors = (scores - design @ mean).abs() + TINY_ERROR
        error_line = torch.linalg.solve(normal_matrix, design.T @ errors)
        shape = (error_line / errors.mean()).clamp(self.settings.least_spread_share, self.settings.most_spread_share)
        scale = (errors / (design @ shape)).square().mean().sqrt()
        return mean, shape * scale

    def _cohort(self, raw: Tensor, absent: int = 0) -> Tensor:
        return self.cohort_share * _cohort_mean(raw, self.settings.cohort, absent)[:, 0]

    def _hear_impostors(self, models: SpeakerModels) -> _Heard:
        fitter = self.fitter
        settings = self.settings
        kernels = fitter.compute.kernels
        everyone = torch.arange(len(self.chosen))
        one_fold_will_do = len(everyone) >= 2 * settings.enough_impostors
        fold_count = 1 if one_fold_will_do else min(settings.folds, len(everyone))
        # In a large gallery one voice hardly moves the shared parts, and its size matters more.
        refit = bool(models.shared) and len(fitter.members) <= 2 * settings.refitted_speakers
        parts = []
        for fold in range(fold_count):
            held = everyone[fold :: settings.folds]
            probes, owners = self._probes(self.speech.select(held), settings.probes // fold_count)
            if refit:
                others = self.speech.select(everyone[~torch.isin(everyone, held)])
                raw = fitter.fit_alone(others).score(probes, kernels).cpu()
            else:
                raw = models.score(probes, kernels).cpu()
                raw[torch.arange(len(raw)), self.chosen[held][owners]] = -torch.inf
                raw = raw[:, fitter.members]
            best = raw.amax(1) - self._cohort(raw, absent=not refit)
            parts.append(_Heard(probes.joined.lengths, best, held[owners]))
        return _Heard(*map(torch.cat, zip(*parts)))

    def _enrolled_twice(self, heard: _Heard, guess: _Lines | None) -> Tensor:
        """The probes of voices that are there under another name too. As impostors they would raise the threshold."""
        if guess:
            design = _design(heard.frames, self.half_frames).double()
            deviations = _mean_of_voice((heard.scores - design @ guess.mean) / (design @ guess.spread), heard.voices)
            # Where the guess would name even the least alike voice, it is the guess that is wrong.
            deviations -= (deviations.min() - threshold(FALSE_ACCEPT)).clamp(min=0)
        else:
            errors = heard.scores - heard.scores.median()
            spread = SPREAD_PER_MEDIAN_ERROR * errors.abs().median() + TINY_ERROR
            deviations = _mean_of_voice(errors / spread, heard.voices)
        return deviations > self.settings.duplicate_deviations

    def _guess(self) -> _Lines:
        """From the scores that the last part of each speaker's speech gets from a model of the rest."""
        fitter = self.fitter
        frames = self.speech.joined
        unheard_lengths = (frames.lengths // OWN_PARTS).clamp(min=1)
        heard = frames.excerpts(frames.offsets[:-1], (frames.lengths - unheard_lengths).clamp(min=1))
        unheard = frames.excerpts(frames.offsets[1:] - unheard_lengths, unheard_lengths)
        probes, owners = self._probes(Speech.ungrouped(unheard), self.settings.probes // OWN_PARTS)
        raw = fitter.fit_alone(Speech.ungrouped(heard)).score(probes, fitter.compute.kernels).cpu()
        own = raw[torch.arange(len(raw)), owners] - self._cohort(raw)
        mean, spread = fitter.trainer.guess_strangers(*self._fit_lines(probes.joined.lengths, own))
        if len(fitter.members) == 2:
            mean = mean + BETTER_OF_TWO * spread
        return _Lines(mean, spread, self.settings.guess_impostors)
