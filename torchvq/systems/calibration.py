"""Raw scores to one scale: standard deviations above the best score that a stranger usually gets.

The strangers are enrolled speakers, held out in turn. Shared parts are refitted without them, since a
background that has heard a voice scores it too low.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchvq.core.errors import require_range
from torchvq.core.ragged import Ragged, Speech
from torchvq.gallery.fitting import Fitter, spread_over
from torchvq.models import SpeakerModels

FALSE_ACCEPT = 0.05
# The runners-up whose mean score tells how hard a trial is, and the speakers needed before it is used.
COHORT, SPEAKERS_FOR_COHORT = 5, 4
# Clips for calibration: how many, and their seconds. Scores level off for clips well over HALF_SECONDS.
CLIPS, SHORTEST, LONGEST, HALF_SECONDS = 160, 0.7, 10, 3
# Held-out voices that are enough, and the most speakers that are refitted to hear them: in the first view, and others.
VOICES, REFITTED = 20, (200, 40)
# Few voices say little, so a guess from the speakers' own unheard speech counts as this many more.
GUESS_VOICES = 5
# The mean of the higher of two standard normal scores.
BETTER_OF_TWO = 1 / math.sqrt(math.pi)
# A held-out voice that averages this many deviations above the others is no stranger.
NO_STRANGER = 3.2
# A sound that varies less than this share of what speech does is noise or a tone, and gets this score at best.
STEADY, NO_VOICE = 0.15, -3.0


def threshold(false_accept: float) -> float:
    """The score that this share of strangers exceed. The best of many scores has about a Gumbel distribution."""
    require_range("false_accept", false_accept, 1e-6, 1)
    if false_accept == 1:
        return -math.inf
    return -(math.log(-math.log1p(-false_accept)) + np.euler_gamma) * math.sqrt(6) / math.pi


@dataclass(frozen=True)
class Calibration:
    """`mean` and `spread` are lines, given by their values for an empty clip and an endless one."""

    mean: list[float]
    spread: list[float]
    cohort_share: float
    half_frames: float
    least_variation: float

    def apply(self, raw: Tensor, trials: Ragged, members: Tensor) -> Tensor:
        """(U, S) -> (U, S). The cohort is drawn from the speakers in the mask `members`."""
        lines = _design(trials.lengths, self.half_frames) @ torch.tensor([self.mean, self.spread]).T
        mean, spread = lines.to(raw).T[..., None]
        theirs = raw if members.all() else raw[:, members.to(raw.device)]
        usual = mean + _cohort(theirs, self.cohort_share)
        scores, best = (raw - usual).div_(spread), (theirs.amax(1, keepdim=True) - usual) / spread
        excess = (best[:, 0] - NO_VOICE).clamp_(min=0) * (_variation(trials) < self.least_variation)
        return scores.sub_(excess[:, None])


def _design(frames: Tensor, half_frames: float) -> Tensor:
    fullness = frames / (frames + half_frames)
    return torch.stack([1 - fullness, fullness], 1)


def _cohort(raw: Tensor, share: float, absent: int = 0) -> Tensor:
    count = min(COHORT + 1, raw.shape[1] - absent)
    return share * raw.topk(count).values[:, min(1, count - 1) :].mean(1, keepdim=True)


def _variation(trials: Ragged) -> Tensor:
    """The variance of each trial's features, smoothed over a few frames so that the flutter of noise is gone."""
    pieces = trials.pieces(8)
    smooth = pieces.by_group(pieces.recordings.reduce("mean"))
    centred = smooth.rows - smooth.reduce("mean")[smooth.owners]
    return smooth.with_rows(centred.square().sum(1)).reduce("mean")


def _clips(speech: Speech, count: int, frames_per_second: float) -> tuple[Speech, Tensor]:
    """About `count` clips of all lengths, as many of each speaker, and whose they are."""
    frames, each = speech.joined, max(1, count // len(speech))
    owners = torch.arange(len(frames)).repeat_interleave(each)
    draws = (torch.arange(len(owners)) + 0.5) * torch.tensor([[0.618034], [0.414214]]) % 1
    lengths = (
        (frames_per_second * SHORTEST * (LONGEST / SHORTEST) ** draws[0]).ceil().long().minimum(frames.lengths[owners])
    )
    starts = frames.offsets[owners] + (draws[1] * (frames.lengths[owners] - lengths)).long()
    return Speech.ungrouped(frames.excerpts(starts, lengths)), owners


def _lines(frames: Tensor, scores: Tensor, half_frames: float) -> tuple[Tensor, Tensor]:
    """The mean and the spread of `scores` against clip length. Slopes that the lengths cannot show stay flat."""
    design, flatness = _design(frames, half_frames).double(), 1e-3 * len(frames) * torch.tensor([[1, -1], [-1, 1]])

    def line(values: Tensor) -> Tensor:
        return torch.linalg.solve(design.T @ design + flatness, design.T @ values)

    mean = line(scores := scores.double().cpu())
    errors = (scores - design @ mean).abs() + 1e-6
    shape = (line(errors) / errors.mean()).clamp(0.6, 1.6)
    return mean, shape * (errors / (design @ shape)).square().mean().sqrt()


class _Estimate(NamedTuple):
    voices: int
    mean: Tensor
    spread: Tensor


def calibrate(fitter: Fitter, models: SpeakerModels, first_view: bool) -> Calibration:
    members, trainer, per_second = fitter.members, fitter.recipe.model, fitter.recipe.feature.frames_per_second
    rate, share = per_second / fitter.view.step, trainer.cohort_share * (len(members) >= SPEAKERS_FOR_COHORT)
    chosen = spread_over(members, REFITTED[not first_view])
    speech, estimates = fitter.speech(chosen, round(40 * per_second)), []
    if len(members) < VOICES:
        mean, spread = trainer.guess_strangers(*_hear_own(fitter, speech, share, rate))
        estimates.append(_Estimate(GUESS_VOICES, mean + BETTER_OF_TWO * spread * (len(members) == 2), spread))
    if len(members) > 2:
        frames, scores, voices = _hear_strangers(fitter, models, chosen, speech, share, rate)
        true = ~_enrolled_twice(frames, scores, voices, estimates, HALF_SECONDS * rate)
        if true.any():
            lines = _lines(frames[true], scores[true], HALF_SECONDS * rate)
            estimates.append(_Estimate(len(voices[true].unique()), *lines))
    pooled = torch.stack([e.voices * e.spread**2 for e in estimates]).sum(0) / sum(e.voices for e in estimates)
    spread = (pooled * (1 + 1 / estimates[-1].voices)).sqrt().clamp(min=1e-3)  # The mean is uncertain too.
    variation = float(_variation(_clips(speech, CLIPS, rate)[0].joined).median())
    return Calibration(estimates[-1].mean.tolist(), spread.tolist(), share, HALF_SECONDS * rate, STEADY * variation)


def _hear_strangers(
    fitter: Fitter, models: SpeakerModels, chosen: Tensor, speech: Speech, share: float, rate: float
) -> list[Tensor]:
    """Clips of held-out voices: their lengths, their best scores, and whose they are."""
    kernels, everyone, parts = fitter.compute.kernels, torch.arange(len(chosen)), []
    folds = [everyone[start::5] for start in range(min(5, len(chosen)) if len(chosen) < 2 * VOICES else 1)]
    # In a large gallery one voice hardly moves the shared parts, and its size matters more.
    refit = bool(models.shared) and len(fitter.members) <= 2 * REFITTED[0]
    for held in folds:
        clips, owners = _clips(speech.select(held), CLIPS // len(folds), rate)
        if refit:
            raw = fitter.fit_alone(speech.select(everyone[~torch.isin(everyone, held)])).score(clips, kernels).cpu()
        else:
            raw = models.score(clips, kernels).cpu()
            raw[torch.arange(len(raw)), chosen[held][owners]] = -torch.inf
            raw = raw[:, fitter.members]
        parts.append((clips.joined.lengths, raw.amax(1) - _cohort(raw, share, absent=not refit)[:, 0], held[owners]))
    return [torch.cat(column) for column in zip(*parts)]


def _enrolled_twice(frames: Tensor, scores: Tensor, voices: Tensor, guess: list[_Estimate], half: float) -> Tensor:
    """The clips of voices that are there under another name too. As strangers they would raise the threshold."""
    if guess:
        excess = scores - _design(frames, half).double() @ (guess[0].mean + NO_STRANGER * guess[0].spread)
    else:
        excess = scores - scores.median() - 2 * NO_STRANGER * (scores - scores.median()).abs().median()
    return (voices.bincount(excess.double()) > 0)[voices]


def _hear_own(fitter: Fitter, speech: Speech, share: float, rate: float) -> tuple[Tensor, Tensor]:
    """The lines of the scores that the last third of each speaker's speech gets from a model of the rest."""
    frames = speech.joined
    unheard = (frames.lengths // 3).clamp(min=1)
    heard = frames.excerpts(frames.offsets[:-1], (frames.lengths - unheard).clamp(min=1))
    clips, owners = _clips(Speech.ungrouped(frames.excerpts(frames.offsets[1:] - unheard, unheard)), CLIPS // 3, rate)
    raw = fitter.fit_alone(Speech.ungrouped(heard)).score(clips, fitter.compute.kernels).cpu()
    own = raw[torch.arange(len(raw)), owners] - _cohort(raw, share)[:, 0]
    return _lines(clips.joined.lengths, own, HALF_SECONDS * rate)
