"""Whether two systems differ by more than chance, when both answer the same trials."""

import math
from collections.abc import Sequence

LEVEL = 0.05


def mcnemar(first: Sequence[bool], second: Sequence[bool]) -> float:
    """McNemar's (1947) exact two-sided p-value, from whether each system gets each trial right."""
    pairs = list(zip(first, second, strict=True))
    return mcnemar_of_counts(pairs.count((True, False)), pairs.count((False, True)))


def mcnemar_of_counts(wins: int, losses: int) -> float:
    """From the trials that only the first system gets right, and only the second."""
    from scipy.special import betainc  # Slow to import, and a lone run does without.

    if wins == losses:
        return 1.0
    lower_tail = betainc(max(wins, losses), min(wins, losses) + 1, 0.5)  # Of a fair coin's binomial distribution.
    return min(1.0, 2 * float(lower_tail))


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant at LEVEL, by Holm's (1979) step-down correction for several tests."""
    ordered = sorted(p_values)
    failures = (p for rank, p in enumerate(ordered) if p * (len(ordered) - rank) > LEVEL)
    first_failure = next(failures, math.inf)
    return [p < first_failure for p in p_values]
