"""Raw scores to one scale: standard deviations above the best score that a stranger usually gets.

The strangers are enrolled speakers, held out in turn. Shared parts are refitted without them, since a
background that has heard a voice scores it too low.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchvq.errors import require_range
from torchvq.gallery.fitting import Fitter, spread_over
from torchvq.models import SpeakerModels
from torchvq.ragged import Ragged, Speech

FALSE_ACCEPT = 0.05
# The runners-up whose mean score tells how hard a trial is, and the speakers needed before it is used.
COHORT, SPEAKERS_FOR_COHORT = 5, 4
# Clips for calibration: how many, and their seconds. Scores level off for clips well over HALF_SECONDS.
CLIPS, SHORTEST, LONGEST, HALF_SECONDS = 160, 0.7, 10, 3
# Held-out voices that are enough, and the most speakers that are refitted to hear them: in the first view, and others.
VOICES, REFITTED = 20, (200, 40)
# Few voices say little, so a guess from the speakers' own unheard speech counts as this many more.
GUESS_VOICES = 5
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
        cohort = _cohort(raw if members.all() else raw[:, members.to(raw.device)], self.cohort_share)
        scores = (raw - (mean + cohort)).div_(spread)
        excess = (scores.amax(1) - NO_VOICE).clamp_(min=0) * (_variation(trials) < self.least_variation)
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


def calibrate(fitter: Fitter, models: SpeakerModels, first_view: bool) -> Calibration:
    members, trainer = fitter.members, fitter.recipe.model
    rate = fitter.recipe.feature.frames_per_second / fitter.view.step
    share = trainer.cohort_share if len(members) >= SPEAKERS_FOR_COHORT else 0.0
    chosen = spread_over(members, REFITTED[not first_view])
    speech = fitter.speech(chosen, round(40 * fitter.recipe.feature.frames_per_second))
    heard = [_hear_strangers(fitter, models, chosen, speech, share, rate)] if len(members) > 2 else []
    if len(members) < VOICES:
        heard.append((GUESS_VOICES, *trainer.guess_strangers(*_hear_own(fitter, speech, share, rate))))
    voices, mean, _ = heard[0]
    variances = torch.stack([count * spread**2 for count, _, spread in heard])
    variance = variances.sum(0) / sum(count for count, _, _ in heard) * (1 + 1 / voices)  # The mean is uncertain too.
    variation = float(_variation(_clips(speech, CLIPS, rate)[0].joined).median())
    return Calibration(mean.tolist(), (variance**0.5).tolist(), share, HALF_SECONDS * rate, STEADY * variation)


def _hear_strangers(
    fitter: Fitter, models: SpeakerModels, chosen: Tensor, speech: Speech, share: float, rate: float
) -> tuple[int, Tensor, Tensor]:
    """How many voices were held out, and the lines of their best scores."""
    kernels, everyone = fitter.compute.kernels, torch.arange(len(chosen))
    folds = [everyone[start::5] for start in range(min(5, len(chosen), -(-5 * VOICES // len(chosen))))]
    folds = folds[: None if len(chosen) < 2 * VOICES else 1]
    frames, best = [], []
    for held in folds:
        clips, owners = _clips(speech.select(held), CLIPS // len(folds), rate)
        # In a large gallery one voice hardly moves the shared parts, and its size matters more.
        if refit := bool(models.shared) and len(fitter.members) <= 2 * REFITTED[0]:
            raw = fitter.fit_alone(speech.select(everyone[~torch.isin(everyone, held)])).score(clips, kernels)
        else:
            raw = models.score(clips, kernels)
            raw[torch.arange(len(raw)), chosen[held][owners]] = -torch.inf
            raw = raw[:, fitter.members.to(raw.device)]
        frames.append(clips.joined.lengths)
        best.append(raw.amax(1) - _cohort(raw, share, absent=not refit)[:, 0])
    return sum(map(len, folds)), *_lines(torch.cat(frames), torch.cat(best), HALF_SECONDS * rate)


def _hear_own(fitter: Fitter, speech: Speech, share: float, rate: float) -> tuple[Tensor, Tensor]:
    """The lines of the scores that the last third of each speaker's speech gets from a model of the rest."""
    frames = speech.joined
    unheard = (frames.lengths // 3).clamp(min=1)
    models = fitter.fit_alone(
        Speech.ungrouped(frames.excerpts(frames.offsets[:-1], (frames.lengths - unheard).clamp(min=1)))
    )
    clips, owners = _clips(Speech.ungrouped(frames.excerpts(frames.offsets[1:] - unheard, unheard)), CLIPS // 3, rate)
    raw = models.score(clips, fitter.compute.kernels)
    own = raw[torch.arange(len(raw)), owners] - _cohort(raw, share)[:, 0]
    return _lines(clips.joined.lengths, own, HALF_SECONDS * rate)
