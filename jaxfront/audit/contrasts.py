"""The largest difference and the smallest ratio between groups, with confidence limits.

A pair's limit combines the two groups' own margins, which keeps their skewness (Zou and Donner's method of variance
estimates recovery). The limit on the side of equality is simultaneous over all pairs, since the most distant of many
equal groups look unequal. The other limit needs to hold only for the pair that is truly the most distant.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxfront.audit.means import Estimates
from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import divide_no_nan

MAX_MARGIN = 1e50
"""It stands for an infinite margin, in units of the largest estimate, so that fourth powers stay finite."""


class Contrast(NamedTuple):
    """An estimate and its confidence interval."""

    estimate: float
    interval: tuple[float, float]


class _Pairs(NamedTuple):
    """For each ordered pair of groups: the first's value and lower margin, and the second's value and upper margin."""

    first: Floats
    first_margin: Floats
    second: Floats
    second_margin: Floats
    correlations: Floats


UNDEFINED = Contrast(np.nan, (np.nan, np.nan))


def compare_groups(
    estimates: Estimates, limits: Floats, tail_probability: float, has_ratio: bool
) -> tuple[Contrast, Contrast]:
    """Return max - min and, with `has_ratio`, min / max, over the groups that have a value.

    `limits` (2, K) are those of `estimates` at `tail_probability`.
    """
    is_defined = ~np.isnan(estimates.values)
    values = estimates.values[is_defined]
    if len(values) < 2:
        return UNDEFINED, UNDEFINED
    first, second = np.nonzero(np.outer(is_defined, is_defined) & ~np.eye(len(is_defined), dtype=bool))
    correlations = np.broadcast_to(estimates.correlations, 2 * is_defined.shape)[first, second]
    scale = np.abs(values).max() or 1.0
    scaled_values = estimates.values / scale

    def build_pairs(limits: Floats) -> _Pairs:
        below, above = np.minimum(np.abs(limits / scale - scaled_values), MAX_MARGIN)
        return _Pairs(scaled_values[first], below[first], scaled_values[second], above[second], correlations)

    pairs = simultaneous_pairs = build_pairs(limits)
    if len(values) > 2:
        simultaneous_pairs = build_pairs(estimates.compute_limits(2 * tail_probability / len(first)))

    def find_extremes(compute_lower_limits: Callable[[_Pairs], Floats]) -> tuple[float, float]:
        return float(compute_lower_limits(pairs).min()), float(compute_lower_limits(simultaneous_pairs).max())

    lowest, highest = find_extremes(_bound_differences)
    upper = float(abs(lowest) * scale) if -lowest < MAX_MARGIN / 2 else np.inf
    difference = Contrast(float(np.ptp(values)), (float(max(0.0, highest * scale)), upper))
    if not (has_ratio and values.any()):
        return difference, UNDEFINED
    lowest, highest = find_extremes(_bound_ratios)
    lower = lowest if lowest > 2 / MAX_MARGIN else 0.0
    return difference, Contrast(float(values.min() / values.max()), (lower, 1 / max(1.0, highest)))


def _bound_differences(pairs: _Pairs) -> Floats:
    """Return the lower limits of first - second. Margins a and b combine as sqrt(a^2 + b^2 - 2 correlation a b)."""
    first, first_margin, second, second_margin, correlations = pairs
    squares = (first_margin - second_margin) ** 2 + 2 * (1 - correlations) * first_margin * second_margin
    return first - second - np.sqrt(squares)


def _bound_ratios(pairs: _Pairs) -> Floats:
    """Return the lower limits of first / second: the r at which the lower limit of first - r second is 0."""
    first, first_margin, second, second_margin, correlations = pairs
    quadratic = second**2 - second_margin**2
    linear = first * second - correlations * first_margin * second_margin
    constant = np.maximum(first**2 - first_margin**2, 0)
    return divide_no_nan(constant, linear + np.sqrt(np.maximum(linear**2 - quadratic * constant, 0)))
