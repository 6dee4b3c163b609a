"""A simultaneous confidence band for the population frontier."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import GroupTooSmallError
from jaxfront.data.grid import find_central_point
from jaxfront.data.labels import format_label, quote_label
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.formulas.losses import Loss
from jaxfront.frontier.band_limits import BandLimits, choose_anchor_points, compute_critical_value
from jaxfront.frontier.influence import (
    InfluenceMeans,
    InfluenceVariances,
    SampleStatistics,
    run_first_pass,
    run_second_pass,
)
from jaxfront.frontier.model_path import GridFit, ModelPath
from jaxfront.frontier.open_points import find_open_points
from jaxfront.runtime.limits import require_memory

if TYPE_CHECKING:
    import pandas as pd

# Empirical minimum sizes of a group. Below them, variances are estimated too noisily for the band to hold its level.
MIN_ROWS = 100
MIN_EFFECTIVE_ROWS = 50
MIN_EFFECTIVE_CLUSTERS = 25
MIN_ROWS_PER_COEFFICIENT = 2.5
MAX_TAIL_INDEX = 1.0
"""Losses with a heavier tail have no finite mean, so no sample can bound their mean from above."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Band(Result):
    """Limits that hold the population frontier's risks at all points and groups at once, from `confidence_band`.

    They are about the best models for the population, not about the models fitted to these rows.

    Attributes:
        groups: The K group labels, sorted.
        sizes: (K,) rows used.
        loss: The loss that the risks are means of.
        group_weights: (L, K) the grid.
        level: The confidence level.
        estimate: (L, K) in-sample risks with their bias removed.
        lower: (L, K) the lower limits. An open one is 0.
        upper: (L, K) the upper limits. An open one is infinite.
        stderr: (L, K) each estimate's standard error.
        gap_lower: (L,) the lower limits of a separate band for the risk of `groups[0]` minus that of `groups[1]`.
            None for more than two groups.
        gap_upper: (L,) its upper limits.
        balance: "balanced", "skewed" or "undetermined", from the gap's band.
        notes: Why any limit is open, and any separation.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> band = jf.confidence_band(X, y, sensitive_features=group, lambdas=3)
        >>> band.lower[1].round(1), band.upper[1].round(1)
        (array([3.6, 4.1]), array([3.9, 4.8]))
    """

    groups: tuple[Any, ...]
    sizes: Integers
    loss: Loss
    group_weights: Floats
    level: float
    estimate: Floats
    lower: Floats
    upper: Floats
    stderr: Floats
    gap_lower: Floats | None
    gap_upper: Floats | None
    balance: str | None
    notes: tuple[str, ...]

    @property
    def lambdas(self) -> Floats:
        """(L,) the weight on `groups[0]`."""
        return self.group_weights[:, 0]

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per grid point and group."""
        columns = {"estimate": self.estimate, "lower": self.lower, "upper": self.upper}
        if self.gap_lower is not None and self.gap_upper is not None:
            columns |= {"gap_lower": self.gap_lower[:, None], "gap_upper": self.gap_upper[:, None]}
        return build_long_frame(self.groups, self.group_weights, **columns)

    def __repr__(self) -> str:
        width = np.median((self.upper - self.lower) / np.maximum(self.estimate, 1e-300))
        extent = f"median width {width:.0%} of the risk" if np.isfinite(width) else "no upper edge"
        balance = f", {self.balance}" if self.balance else ""
        summary = f"{100 * self.level:g}%, groups {format_values(self.groups)}, {len(self.lower)} points, {extent}"
        return "\n".join([f"Band({summary}{balance})", *self.notes])


def check_band_size(dataset: Dataset, grid: Floats) -> None:
    """Raise `ValueError` if the band cannot fit in memory, or `GroupTooSmallError`. It needs no fit."""
    point_count, group_count = grid.shape
    floats_per_point = 12 * group_count**2 + (0 if group_count == 2 else 3 * group_count * dataset.column_count**2)
    subject = f"A band over {point_count:,} points and {group_count} groups"
    require_memory(point_count * floats_per_point, subject, "Use fewer lambdas or groups.")
    _require_size(dataset, dataset.sizes, MIN_ROWS, "rows")


def compute_band(path: ModelPath, dataset: Dataset, grid: Floats, level: float, seed: Any) -> Band:
    """Return the band of an unpenalized `path` over `grid` (L, K), for a `dataset` that passed `check_band_size`."""
    fit = path.fit_grid(dataset, grid)
    min_size = np.ceil(MIN_ROWS_PER_COEFFICIENT * fit.rank)
    _require_size(dataset, dataset.sizes, min_size, "rows")
    influences = fit.build_influences()
    statistics, means = run_first_pass(fit, influences)
    _require_size(dataset, 1 / statistics.row_concentrations, max(MIN_EFFECTIVE_ROWS, min_size), "effective rows")
    _require_size(
        dataset, 1 / statistics.cluster_concentrations, max(MIN_EFFECTIVE_CLUSTERS, min_size), "effective clusters"
    )
    anchors = choose_anchor_points(grid)
    sums = run_second_pass(fit, influences, statistics, means, anchors)
    local_count = _insert_local_fits(fit, statistics, means, sums)

    risks, unit = fit.models.risks.T, fit.risk_unit
    limits = BandLimits.from_sums(risks / unit, means.bias, statistics, sums, level, path.loss.has_log_link)
    critical_value = compute_critical_value(sums.anchor_covariances, level, seed, len(dataset.groups) * local_count)
    lower, upper = np.array(limits.compute_risk_limits(critical_value)) * unit
    is_open, notes = find_open_points(
        dataset, grid, statistics.indicator_counts, means.isolated_counts, fit.find_separated_points()
    )
    central_point = find_central_point(grid)
    floor = fit.compute_risk_floor(central_point)
    lower[is_open | (risks <= floor)] = 0
    tail_indices = np.where(risks[:, central_point] > floor, statistics.tail_indices, 0)
    if tail_indices.max() > MAX_TAIL_INDEX:
        is_open[:] = True
        notes.append(
            f"A few rows hold so much of the {path.loss.name} of group "
            f"{format_label(dataset.groups[tail_indices.argmax()])} (tail index {tail_indices.max():.2f}) that this "
            "sample cannot bound any risk from above. The lower edges stand. For a skewed target, model its logarithm."
        )
    upper[:, is_open] = np.inf

    gap_lower = gap_upper = balance = None
    if len(dataset.groups) == 2:
        contrast = np.kron([1, -1], np.eye(len(anchors)))
        gap_covariances = contrast @ sums.anchor_covariances @ contrast.T
        gap_critical_value = min(compute_critical_value(gap_covariances, level, seed, local_count), critical_value)
        gap_lower, gap_upper = np.array(limits.compute_gap_limits(gap_critical_value)) * unit + [[-floor], [floor]]
        gap_lower[is_open], gap_upper[is_open] = -np.inf, np.inf
        balance = _classify_balance(grid[:, 0], gap_lower, gap_upper)
    return Band(
        groups=dataset.groups,
        sizes=dataset.sizes,
        loss=path.loss,
        group_weights=grid,
        level=level,
        estimate=limits.estimates.T * unit,
        lower=lower.T,
        upper=upper.T,
        stderr=limits.stderr.T * unit,
        gap_lower=gap_lower,
        gap_upper=gap_upper,
        balance=balance,
        notes=(*notes, *path.notes),
    )


def _require_size(dataset: Dataset, sizes: Any, min_size: float, unit_name: str) -> None:
    if sizes.min() < min_size * (1 - 1e-9):
        raise GroupTooSmallError(
            f"Group {quote_label(dataset.groups[np.argmin(sizes)])} has {int(sizes.min() + 1e-6):,} {unit_name}, "
            f"and a band needs {min_size:,.0f}."
        )


def _insert_local_fits(
    fit: GridFit, statistics: SampleStatistics, means: InfluenceMeans, sums: InfluenceVariances
) -> int:
    """Overwrite the models and the per-point sums at each placeholder of `fit`, and return how many there are."""

    def list_per_point(statistics: SampleStatistics, means: InfluenceMeans, sums: InfluenceVariances) -> list[Floats]:
        return [statistics.kurtosis, means.bias, means.isolated_counts, *sums[:3]]

    count = 0
    for index, local_fit in fit.iterate_local_fits():
        influences = local_fit.build_influences()
        local_statistics, local_means = run_first_pass(local_fit, influences)
        local_sums = run_second_pass(local_fit, influences, local_statistics, local_means, np.arange(1))
        replacements = list_per_point(local_statistics, local_means, local_sums)
        for values, replacement in zip(list_per_point(statistics, means, sums), replacements, strict=True):
            values[..., index] = replacement[..., 0]
        fit.models.set_model(index, local_fit.models)
        count += 1
    return count


def _classify_balance(lambdas: Floats, gap_lower: Floats, gap_upper: Floats) -> str:
    """The gap falls as lambda grows, so it cannot close if it is positive at lambda 1 or negative at lambda 0."""
    is_positive, is_negative = gap_lower > 0, gap_upper < 0
    if is_positive[lambdas == 1].any() or is_negative[lambdas == 0].any():
        return "skewed"
    return "balanced" if is_positive.any() and is_negative.any() else "undetermined"
