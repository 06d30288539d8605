"""Similarities to the common scale, by a rule for the bar that 5% of impostors reach.

The bar starts at that of one speaker and a short probe, and only rises: with the number of speakers, with the probe's
length, and with the runners-up's similarity, as in adaptive score normalisation (Matejka et al., 2017).
"""

from statistics import NormalDist

from torch import Tensor

from torchvq.systems.calibration import threshold
from torchvq.systems.neural.settings import ScoringSettings

BAR_FALSE_ACCEPT = 0.05


def cohort_means(similarities: Tensor, cohort: int) -> Tensor:
    """Of the runners-up, or zero if there are none: (U, S) -> (U,)."""
    runners_up = similarities.topk(min(cohort + 1, similarities.shape[1])).values[:, 1:]
    return runners_up.sum(1).div_(max(1, runners_up.shape[1]))


def bars(cohorts: Tensor, seconds: Tensor, speakers: int, settings: ScoringSettings) -> Tensor:
    """For each probe, from its cohort's mean and its length: (U,), (U,) -> (U,)."""
    quantile = NormalDist().inv_cdf
    passing_none = 1 - BAR_FALSE_ACCEPT
    crowding = quantile(passing_none ** (1 / speakers)) - quantile(passing_none)
    length = (1 - settings.short_seconds / seconds.to(cohorts)).clamp_(min=0)
    least = settings.bar + settings.bar_per_deviation * crowding
    resemblance = cohorts.clamp(min=settings.least_cohort)
    return least + settings.bar_when_long * length + settings.bar_per_cohort * resemblance


def calibrated(similarities: Tensor, bar: Tensor, settings: ScoringSettings) -> Tensor:
    """(U, S), (U,) -> (U, S)."""
    return (similarities - bar[:, None]).div_(settings.deviation).add_(threshold(BAR_FALSE_ACCEPT))
