"""The grid points at which a band has no limits, because a few rows determine a coefficient."""

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.dataset import Dataset
from jaxfront.data.labels import format_label

MIN_INDICATOR_ROWS = 5
"""The usual minimum count for a normal approximation. Fewer rows cannot estimate their coefficient's variance."""
MAX_LISTED_CAUSES = 3


def find_open_points(
    dataset: Dataset, grid: Floats, indicator_counts: Floats, isolated_counts: Floats, is_separated: Mask
) -> tuple[Mask, list[str]]:
    """Return the mask (L,) of the points where few weighted rows set a coefficient that matters to an unweighted group.

    The second result is a note that gives the causes, if there are any.
    """
    is_weighted = grid > 0
    is_open = ~is_weighted.all(axis=1) & (isolated_counts > isolated_counts.min())
    causes = ["one row alone sets a coefficient"] if is_open.any() else []
    if is_separated.any():
        is_open |= is_separated
        causes.append("some rows are predicted perfectly")
    for condition, counts in _count_conditions(dataset, indicator_counts).items():
        is_rare = (is_weighted @ counts < MIN_INDICATOR_ROWS) & (~is_weighted @ counts >= MIN_INDICATOR_ROWS)
        if is_rare.any():
            is_open |= is_rare
            causes.append(f"under {MIN_INDICATOR_ROWS} rows have {format_label(condition)}")
    if not causes:
        return is_open, []
    remainder = f", and {len(causes) - MAX_LISTED_CAUSES} more like these" if len(causes) > MAX_LISTED_CAUSES else ""
    return is_open, [
        f"The band is open at {is_open.sum()} of {len(grid)} points, where among the weighted groups "
        f"{'; '.join(causes[:MAX_LISTED_CAUSES])}{remainder}."
    ]


def _count_conditions(dataset: Dataset, indicator_counts: Floats) -> dict[str, Floats]:
    """Return each group's rows (K,) that meet each condition "feature = value", for indicators and baseline labels."""
    zeros, ones = indicator_counts
    encoding = dataset.encoding
    names = encoding.feature_names
    is_indicator = (zeros + ones == dataset.sizes[:, None]).all(axis=0) & (zeros * ones).any(axis=0)
    conditions = {
        f"{names[feature]} = {value}": indicator_counts[value, :, feature]
        for feature in np.flatnonzero(is_indicator)
        for value in (0, 1)
    }
    for column, labels, features in zip(
        encoding.column_names, encoding.categories, encoding.feature_slices, strict=True
    ):
        if labels is not None and len(labels) > 2 and encoding.baseline:
            conditions[f"{column}={labels[0]} = 1"] = dataset.sizes - ones[:, features].sum(axis=1)
    return conditions
