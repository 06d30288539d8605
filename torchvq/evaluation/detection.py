"""The detection error trade-off (Martin et al., 1997), and the two figures that sum it up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# Past this many, impostor scores are thinned evenly by rank, so that memory does not grow with probes x speakers.
MOST_IMPOSTOR_SCORES = 1 << 25
TARGET_PRIOR = 0.01


class Curve(NamedTuple):
    """Both rates at every corner, as the threshold rises. Tied scores are joined by a straight line."""

    false_accepts: NDArray
    misses: NDArray

    def equal_error_rate(self) -> float:
        return float(np.interp(0, self.misses - self.false_accepts, self.misses))

    def min_dcf(self) -> float:
        """The least detection cost, for equal costs and TARGET_PRIOR. Refusing every trial costs 1."""
        odds_against = (1 - TARGET_PRIOR) / TARGET_PRIOR
        return float((self.misses + odds_against * self.false_accepts).min())


class Detection:
    """The scores of target and impostor trials, of any range."""

    def __init__(self) -> None:
        self.targets = [np.empty(0, np.float32)]
        self.impostors = [np.empty(0, np.float32)]
        self.stride = 1  # The impostor scores that each one held stands for.

    def add(self, scores: Tensor, is_target: Tensor) -> None:
        """Both have one shape."""
        self.targets.append(scores[is_target].cpu().numpy())
        self._add_impostors(scores[~is_target].cpu().numpy(), 1)

    def merge(self, other: Detection) -> None:
        self.targets += other.targets
        self._add_impostors(np.concatenate(other.impostors), other.stride)

    def _add_impostors(self, scores: NDArray, stride: int) -> None:
        while self.stride < stride:
            self._halve()
        self.impostors.append(_thinned(scores, self.stride // stride))
        while sum(map(len, self.impostors)) > MOST_IMPOSTOR_SCORES:
            self._halve()

    def _halve(self) -> None:
        self.impostors = [_thinned(np.concatenate(self.impostors), 2)]
        self.stride *= 2

    @property
    def has_both(self) -> bool:
        return any(map(len, self.targets)) and any(map(len, self.impostors))

    def curve(self) -> Curve:
        return self._curve_and_thresholds()[0]

    def equal_error_threshold(self) -> float:
        """The highest target score at which, as a threshold, misses are no commoner than false accepts."""
        curve, thresholds = self._curve_and_thresholds()
        excess_misses = (curve.misses - curve.false_accepts)[1:-1:2]
        return float(thresholds[np.searchsorted(excess_misses, 0, "right") - 1])

    def summary(self) -> dict[str, float | None]:
        """Both are None without trials of both kinds."""
        if not self.has_both:
            return {"eer": None, "min_dcf": None}
        curve = self.curve()
        return {"eer": curve.equal_error_rate(), "min_dcf": curve.min_dcf()}

    def _curve_and_thresholds(self) -> tuple[Curve, NDArray]:
        """The curve turns only at target scores: just below each one, and just above it."""
        targets = np.sort(np.concatenate(self.targets))
        impostors = np.sort(np.concatenate(self.impostors))
        thresholds = np.unique(targets)

        def share_refused(scores: NDArray) -> NDArray:
            below = np.searchsorted(scores, thresholds, "left")
            up_to = np.searchsorted(scores, thresholds, "right")
            return np.concatenate([[0], np.stack([below, up_to], 1).ravel() / len(scores), [1]])

        return Curve(1 - share_refused(impostors), share_refused(targets)), thresholds


def _thinned(scores: NDArray, stride: int) -> NDArray:
    return scores if stride == 1 else np.sort(scores)[stride // 2 :: stride].copy()
