"""Winsorizing the few extreme calibration scores that would otherwise dominate the barycenter."""

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.distances import Sample

MAX_OUTLIERS = 3
"""Distinct scores at each end of a group. A larger limit would catch more errors, and clip more real tails."""
NEIGHBOR_COUNT = 5
"""The scores next to the outliers, whose probability is the reference for theirs. Chosen empirically."""


def winsorize_scores(sample: Sample) -> Sample:
    """Return `sample` with each outlier moved to the nearest score that is not one.

    Up to `MAX_OUTLIERS` distinct scores at each end are outliers if the gap to the rest exceeds the range of the rest.
    An extreme value that many rows share, such as a cap, is not an outlier.
    """
    values, cumulative = sample
    if len(values) < 4 * MAX_OUTLIERS:
        return sample
    tail = np.arange(MAX_OUTLIERS + NEIGHBOR_COUNT)
    low_count = _count_outliers(values[tail], cumulative[tail], values[-1 - MAX_OUTLIERS])
    high_count = _count_outliers(values[-1 - tail], 1 - cumulative[-2 - tail], values[MAX_OUTLIERS])
    if not low_count and not high_count:
        return sample
    inliers = slice(low_count, len(values) - high_count)
    return Sample(values[inliers], np.append(cumulative[inliers][:-1], 1))


def _count_outliers(tail_values: Floats, tail_probabilities: Floats, opposite_end: float) -> int:
    """Return the number of outliers at one end of a sample.

    Args:
        tail_values: The scores at that end, the most extreme first.
        tail_probabilities: The probability at or beyond each.
        opposite_end: The most extreme score at the other end that cannot be an outlier.
    """

    def are_outliers(count: int) -> bool:
        gap = abs(tail_values[count - 1] - tail_values[count])
        probability = tail_probabilities[count - 1]
        neighbor_probability = tail_probabilities[count - 1 + NEIGHBOR_COUNT] - probability
        return gap > abs(tail_values[count] - opposite_end) and probability <= 2 * neighbor_probability

    return max(filter(are_outliers, range(1, MAX_OUTLIERS + 1)), default=0)
