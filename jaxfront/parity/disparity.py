"""How far scores are from demographic parity."""

import dataclasses
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError
from jaxfront.data.labels import Labels, index_labels
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import derive_seed_words, validate_level
from jaxfront.formulas.distances import compute_distances_to_pooled, compute_ks_distance, compute_max_wasserstein
from jaxfront.parity.resampling import compute_error_margins
from jaxfront.parity.samples import Scores
from jaxfront.parity.strata import LabeledRows, concatenate_strata, locate_error, raise_no_mixed_stratum, split_strata
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Disparity(Result):
    """Distances between the groups' score distributions.

    Attributes:
        groups: The K labels, sorted.
        sizes: (K,) each group's effective number of rows.
        ks: The largest Kolmogorov-Smirnov distance between two groups.
        wasserstein: The largest W2 distance between two groups, in the scores' units.
        mean_gap: The highest group mean minus the lowest.
        means: (K,) each group's mean.
        group_ks: (K,) each group's KS distance from the pooled rows.
        group_wasserstein: (K,) each group's W2 distance from the pooled rows.
        group_mean_gap: (K,) each group's mean minus the pooled mean.
        level: The confidence level of the intervals, or None if there are none.
        ks_interval: The lower and upper limits for `ks`, or None.
        wasserstein_interval: The lower and upper limits for `wasserstein`, or None.
        mean_gap_interval: The lower and upper limits for `mean_gap`, or None.
        by_stratum: With control features, the `Disparity` of each stratum that holds two groups, and otherwise None.
            `ks`, `wasserstein` and `mean_gap` are then the largest in any stratum. Each group's distances are from
            the rows of one stratum, and are the largest in magnitude, or NaN if it never meets another group.

    Example:
        >>> import jaxfront as jf
        >>> result = jf.disparity([1, 2, 3, 4, 3, 4, 5, 6], sensitive_features=list("aaaabbbb"))
        >>> result.ks, result.group_mean_gap.tolist()
        (0.5, [-1.0, 1.0])
    """

    groups: tuple[Any, ...]
    sizes: Floats
    ks: float
    wasserstein: float
    mean_gap: float
    means: Floats
    group_ks: Floats
    group_wasserstein: Floats
    group_mean_gap: Floats
    level: float | None = None
    ks_interval: tuple[float, float] | None = None
    wasserstein_interval: tuple[float, float] | None = None
    mean_gap_interval: tuple[float, float] | None = None
    by_stratum: "dict[Any, Disparity] | None" = None

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group, or per stratum and group, and its distances from the pool."""
        if self.by_stratum:
            return concatenate_strata({label: result.to_frame() for label, result in self.by_stratum.items()})
        columns = {"ks": self.group_ks, "wasserstein": self.group_wasserstein, "mean_gap": self.group_mean_gap}
        return build_long_frame(self.groups, size=self.sizes, mean=self.means, **columns)

    def __repr__(self) -> str:
        distances = (
            ("ks", self.ks, self.ks_interval),
            ("wasserstein", self.wasserstein, self.wasserstein_interval),
            ("mean_gap", self.mean_gap, self.mean_gap_interval),
        )
        descriptions = [
            f"{name} {value:.4g} in {format_values(interval)}" if interval else f"{name} {value:.4g}"
            for name, value, interval in distances
        ]
        within = f", largest within {format_values(self.by_stratum)}" if self.by_stratum else ""
        return f"Disparity(groups {format_values(self.groups)}{within}: {', '.join(descriptions)})"


def disparity(
    scores: Any,
    *,
    sensitive_features: Any = None,
    control_features: Any = None,
    sample_weight: Any = None,
    level: float | None = None,
    seed: int = 0,
) -> Disparity:
    """Measure how the distribution of scores differs between groups.

    Args:
        scores: One number per row.
        sensitive_features: Each row's group. Several columns mean their intersections.
        control_features: Each row's stratum, such as a region or a grade. Groups are then compared only within a
            stratum, and the intervals hold for all strata at once.
        sample_weight: Non-negative sampling weights.
        level: A confidence level such as 0.95 adds intervals, from resampling within groups. If the groups have the
            same distribution, the intervals contain 0 at that rate.
        seed: The seed of the resampling.

    Returns:
        A `Disparity`.

    Raises:
        ValueError: If an argument is invalid or there is only one group. With `level`, also if a group has fewer than
            20 effective rows, in a stratum if there are any, or there are more than 200 groups.

    Example:
        >>> import jaxfront as jf
        >>> jf.disparity([1, 2, 3, 4, 3, 4, 5, 6], sensitive_features=list("aaaabbbb"))
        Disparity(groups (a, b): ks 0.5, wasserstein 2, mean_gap 2)
    """
    rows = LabeledRows.validate(RowValidator(), scores, "scores", sensitive_features, control_features, sample_weight)
    if level is None:
        return measure_within_strata(rows.scores, rows.strata)
    return measure_within_strata(rows.scores, rows.strata, validate_level(level), derive_seed_words(seed))


def measure_within_strata(
    scores: Scores, strata: Labels | None, level: float | None = None, seed: Integers | None = None
) -> Disparity:
    """Return the disparity within `strata` or, if that is None, over all rows. `level` adds intervals, from `seed`."""

    def measure_stratum(stratum_scores: Scores, stratum_count: int) -> Disparity:
        result = measure_disparity(stratum_scores)
        if level is None or seed is None:
            return result
        # The strata are independent, so their intervals all hold with the product of their levels (Sidak).
        return _add_intervals(result, level, compute_error_margins(stratum_scores, level ** (1 / stratum_count), seed))

    if strata is None:
        return measure_stratum(scores, 1)
    mixed_strata = [stratum for stratum in split_strata(scores, strata) if len(stratum.scores.groups) > 1]
    if not mixed_strata:
        raise_no_mixed_stratum()
    by_stratum = {}
    for stratum in mixed_strata:
        try:
            by_stratum[stratum.label] = measure_stratum(stratum.scores, len(mixed_strata))
        except InputError as error:
            raise locate_error(error, stratum.label) from None
    return _combine_strata(scores, by_stratum, level)


def _combine_strata(scores: Scores, by_stratum: dict[Any, Disparity], level: float | None) -> Disparity:
    """Return the largest of each distance, and of each limit of its interval, over the strata."""
    results = by_stratum.values()
    group_indices = index_labels(scores.groups)
    fields: dict[str, Any] = {}
    for name in ("ks", "wasserstein", "mean_gap"):
        fields[name] = max(getattr(result, name) for result in results)
        if level is not None:
            intervals = [getattr(result, f"{name}_interval") for result in results]
            fields[f"{name}_interval"] = tuple(np.max(intervals, axis=0).tolist())
        largest = fields[f"group_{name}"] = np.full(len(scores.groups), np.nan)
        for result in results:
            indices = [group_indices[group] for group in result.groups]
            distances = getattr(result, f"group_{name}")
            largest[indices] = np.where(np.abs(largest[indices]) > np.abs(distances), largest[indices], distances)
    means = scores.compute_means(scores.values)
    return Disparity(scores.groups, scores.sizes, means=means, level=level, by_stratum=by_stratum, **fields)


def measure_disparity(scores: Scores) -> Disparity:
    """Return the disparity of validated scores, without intervals."""
    samples = [group.sample for group in scores.samples]
    means = np.array([sample.probabilities @ sample.values for sample in samples])
    tasks: Any = (
        lambda: compute_distances_to_pooled(scores.sort_rows(scores.codes >= 0).sample, samples),
        lambda: compute_ks_distance(*samples),
        lambda: compute_max_wasserstein(samples),
    )
    map_tasks = map_on_threads if len(scores.values) > ROWS_PER_TASK else map
    distances_to_pooled, ks, wasserstein = map_tasks(operator.call, tasks)
    return Disparity(
        groups=scores.groups,
        sizes=scores.sizes,
        ks=ks,
        wasserstein=wasserstein,
        mean_gap=float(np.ptp(means)),
        means=means,
        group_ks=distances_to_pooled[:, 0],
        group_wasserstein=distances_to_pooled[:, 1],
        group_mean_gap=means - scores.shares @ means,
    )


def _add_intervals(result: Disparity, level: float, margins: Floats) -> Disparity:
    def build_interval(estimate: float, margin: float, maximum: float = np.inf) -> tuple[float, float]:
        return max(estimate - margin, 0.0), min(estimate + margin, maximum)

    ks_margin, wasserstein_margin, mean_gap_margin = margins.tolist()
    return dataclasses.replace(
        result,
        level=level,
        ks_interval=build_interval(result.ks, ks_margin, 1.0),
        wasserstein_interval=build_interval(result.wasserstein, wasserstein_margin),
        mean_gap_interval=build_interval(result.mean_gap, mean_gap_margin),
    )
