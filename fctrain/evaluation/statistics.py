"""How sure a figure is. The case is the unit throughout: asking it again is no new evidence about other cases."""

import math
from collections.abc import Sequence

Z_95 = 1.959964


def wilson_interval(share: float, cases: int) -> tuple[float, float]:
    """The 95% interval, which stays honest near 0 and 1 and on few cases."""
    pull = Z_95**2 / cases
    centre = (share + pull / 2) / (1 + pull)
    radius = Z_95 * math.sqrt(share * (1 - share) / cases + pull / cases / 4) / (1 + pull)
    return (max(0.0, centre - radius) if share else 0.0), (min(1.0, centre + radius) if share < 1 else 1.0)


def sign_test(fixed: int, broken: int) -> float:
    """The chance of a split this uneven between equally good models. Without repeats, it is McNemar's exact test."""
    changed, ways, tail = fixed + broken, 1, 0
    for count in range(min(fixed, broken) + 1):
        tail += ways
        ways = ways * (changed - count) // (count + 1)
    return min(1.0, 2 * tail / 2**changed)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a value that was seen."""
    return sorted(values)[max(math.ceil(share * len(values)) - 1, 0)]
