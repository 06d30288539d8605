"""Whether two systems differ by more than chance, when both answer the same trials."""

from collections.abc import Sequence

LEVEL = 0.05


def mcnemar(first: Sequence[bool], second: Sequence[bool]) -> float:
    """The exact two-sided p-value, from the trials that only one of them gets right."""
    wins, losses = (sum(a and not b for a, b in zip(*pair, strict=True)) for pair in ((first, second), (second, first)))
    term = tail = 1
    for k in range(min(wins, losses)):
        term = term * (wins + losses - k) // (k + 1)
        tail += term
    return min(1.0, 2 * tail / 2 ** (wins + losses))


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant at LEVEL, allowing for there being several tests."""
    ordered = sorted(p_values)
    first_failure = next((p for rank, p in enumerate(ordered) if p * (len(ordered) - rank) > LEVEL), 2.0)
    return [p < first_failure for p in p_values]
