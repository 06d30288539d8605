"""Whether two systems differ by more than chance, when both answer the same trials."""

import math
from collections.abc import Sequence

LEVEL = 0.05


def mcnemar(first: Sequence[bool], second: Sequence[bool]) -> float:
    """McNemar's (1947) exact two-sided p-value, from the trials that only one of the systems gets right."""
    pairs = list(zip(first, second, strict=True))
    wins = pairs.count((True, False))
    losses = pairs.count((False, True))
    discordant = wins + losses
    binomial = 1
    tail = 1
    for k in range(min(wins, losses)):
        binomial = binomial * (discordant - k) // (k + 1)
        tail += binomial
    return min(1.0, 2 * tail / 2**discordant)


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant at LEVEL, by Holm's (1979) step-down correction for several tests."""
    ordered = sorted(p_values)
    failures = (p for rank, p in enumerate(ordered) if p * (len(ordered) - rank) > LEVEL)
    first_failure = next(failures, math.inf)
    return [p < first_failure for p in p_values]
