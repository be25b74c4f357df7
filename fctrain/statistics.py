"""Confidence intervals and significance tests for accuracies.

The sample size is always the number of test cases. Sampling one case several times says nothing new about the other
cases, so repeats never narrow an interval.
"""

import math
from collections.abc import Sequence

Z_95 = 1.959964


def wilson_interval(share: float, cases: int) -> tuple[float, float]:
    """Returns Wilson's 95% confidence interval, as (low, high), for an accuracy of `share` on this many cases.

    Unlike the normal approximation, it stays sound near 0 or 1, and on few cases.
    """
    correction = Z_95**2 / cases
    centre = (share + correction / 2) / (1 + correction)
    radius = Z_95 * math.sqrt(share * (1 - share) / cases + correction / cases / 4) / (1 + correction)
    # Rounding would otherwise leave an end just short of an exact 0 or 1.
    low = max(0.0, centre - radius) if share > 0 else 0.0
    high = min(1.0, centre + radius) if share < 1 else 1.0
    return low, high


def sign_test(fixed: int, broken: int) -> float:
    """Returns the two-sided p-value for the hypothesis that two models, scored on the same cases, are equally good.

    `fixed` counts the cases on which the second did better, and `broken` those on which it did worse. With one attempt
    at each case, this is McNemar's exact test.
    """
    changed = fixed + broken
    tail, binomial = 0, 1  # `binomial` is "changed choose count"
    for count in range(min(fixed, broken) + 1):
        tail += binomial
        binomial = binomial * (changed - count) // (count + 1)
    return min(1.0, 2 * tail / 2**changed)


def percentile(values: Sequence[float], share: float) -> float:
    """Returns the value at quantile `share`, such as 0.95. It takes the nearest rank, and does not interpolate."""
    return sorted(values)[max(math.ceil(share * len(values)) - 1, 0)]
