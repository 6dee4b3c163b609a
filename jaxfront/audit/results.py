"""The results of `audit_predictions`."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.labels import format_label
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.formulas.losses import Loss

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroupMetric(Result):
    """One figure of an `Audit` for each group, and how far the groups are apart.

    Attributes:
        name: Its key in `Audit.metrics`.
        groups: The K group labels, sorted.
        estimate: (K,). NaN where it is undefined, such as the true positive rate of a group with no positive row.
        lower: (K,) the lower limit of each group's own interval.
        upper: (K,) the upper limit. It is infinite where the rows cannot bound the figure.
        overall: The groups' average, each weighted by the rows that its figure is measured on.
        difference: The highest estimate minus the lowest.
        difference_interval: Its limits. If all groups are equal, the lower one is 0 at the audit's level.
        ratio: The lowest estimate over the highest. NaN for a figure that can be negative, or if all are 0.
        ratio_interval: Its limits. If all groups are equal, the upper one is 1 at the audit's level.

    Example:
        >>> import jaxfront as jf
        >>> y, scores = [0, 1, 1, 1], [0.2, 0.7, 0.6, 0.9]
        >>> audit = jf.audit_predictions(y, scores, sensitive_features=list("aabb"), threshold=0.5)
        >>> rate = audit.metrics["selection_rate"]
        >>> rate.estimate.tolist(), rate.difference, rate.ratio
        ([0.5, 1.0], 0.5, 0.5)
    """

    name: str
    groups: tuple[Any, ...]
    estimate: Floats
    lower: Floats
    upper: Floats
    overall: float
    difference: float
    difference_interval: tuple[float, float]
    ratio: float
    ratio_interval: tuple[float, float]

    @property
    def label(self) -> str:
        """`name` as it reads in a sentence."""
        return self.name.replace("_", " ")

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group."""
        return build_long_frame(self.groups, estimate=self.estimate, lower=self.lower, upper=self.upper)

    def __repr__(self) -> str:
        ratio = "" if np.isnan(self.ratio) else f", ratio {self.ratio:.4g} in {format_values(self.ratio_interval)}"
        return (
            f"GroupMetric({self.name} {format_values(self.estimate)}: "
            f"difference {self.difference:.4g} in {format_values(self.difference_interval)}{ratio})"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """Each group's mean target in B bins of the score, from `Audit.calibration`.

    A bin with under 5 of a group's rows has NaN, since its means would reveal those rows.

    Attributes:
        groups: The K group labels, sorted.
        edges: (B - 1,) quantiles of all groups' scores. A score equal to an edge is in the bin below it.
        sizes: (K, B) rows used.
        mean_scores: (K, B).
        mean_targets: (K, B). For a calibrated model they equal `mean_scores`, up to noise.
        lower: (K, B) the lower limits of `mean_targets`.
        upper: (K, B) their upper limits.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.audit_predictions(y, 3 + X.xage / 50, sensitive_features=group, bins=3).calibration.sizes.shape
        (2, 3)
    """

    groups: tuple[Any, ...]
    edges: Floats
    sizes: Integers
    mean_scores: Floats
    mean_targets: Floats
    lower: Floats
    upper: Floats

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per bin and group."""
        return build_long_frame(
            self.groups,
            bin=np.arange(len(self.edges) + 1)[:, None],
            size=self.sizes.T,
            mean_score=self.mean_scores.T,
            mean_target=self.mean_targets.T,
            lower=self.lower.T,
            upper=self.upper.T,
        )

    def __repr__(self) -> str:
        return f"Calibration(groups {format_values(self.groups)}, {len(self.edges) + 1} bins)"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """How well a model's predictions serve each group, from `audit_predictions`.

    Attributes:
        groups: The K group labels, sorted.
        sizes: (K,) rows used.
        effective_sizes: (K,) independent rows, or clusters, allowing for their sample weights.
        loss: The loss that the risks are means of.
        level: The confidence level of every interval.
        threshold: The lowest score that is selected, or None.
        pos_label: The label of `y` whose probability the scores are. None if `y` was taken as numbers.
        metrics: A `GroupMetric` by name: "risk", "mean_residual" and "calibration_slope". A threshold adds
            "selection_rate" and, for a yes/no target, "error_rate", "true_positive_rate", "false_positive_rate",
            "false_negative_rate" and "precision".
        calibration: The calibration curves.
        notes: Why any figure is missing or any limit is open.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> audit = jf.audit_predictions(y, 3 + X.xage / 50, sensitive_features=group)
        >>> audit.risks.round(2), audit.mean_residuals.round(2)
        (array([3.74, 6.38]), array([ 0.  , -1.36]))
    """

    groups: tuple[Any, ...]
    sizes: Integers
    effective_sizes: Floats
    loss: Loss
    level: float
    threshold: float | None
    pos_label: Any
    metrics: Mapping[str, GroupMetric]
    calibration: Calibration
    notes: tuple[str, ...]

    @property
    def risks(self) -> Floats:
        """(K,) mean losses."""
        return self.metrics["risk"].estimate

    @property
    def mean_residuals(self) -> Floats:
        """(K,) mean of y minus the score. Positive means that the group is under-predicted."""
        return self.metrics["mean_residual"].estimate

    @property
    def calibration_slopes(self) -> Floats:
        """(K,) the least-squares slope of y on the score: 1 if calibrated, and less if scores are too spread out."""
        return self.metrics["calibration_slope"].estimate

    @property
    def selection_rates(self) -> Floats | None:
        """(K,) the share of rows whose score is at least `threshold`. None without one."""
        return None if self.threshold is None else self.metrics["selection_rate"].estimate

    @property
    def equalized_odds_difference(self) -> float | None:
        """The larger difference of the true and the false positive rates. None if the audit has no error rates."""
        rates = self._odds_rates
        return float(np.max([rate.difference for rate in rates])) if rates else None

    @property
    def equalized_odds_ratio(self) -> float | None:
        """The smaller ratio of the true and the false positive rates. None if the audit has no error rates."""
        rates = self._odds_rates
        return float(np.fmin(*(rate.ratio for rate in rates))) if rates else None

    @property
    def _odds_rates(self) -> list[GroupMetric]:
        return [self.metrics[name] for name in ("true_positive_rate", "false_positive_rate") if name in self.metrics]

    @property
    def finding(self) -> str:
        """In a sentence, whether the groups' risks differ by more than chance."""
        risk = self.metrics["risk"]
        worst, best = (format_label(self.groups[index]) for index in (self.risks.argmax(), self.risks.argmin()))
        lower, upper = risk.difference_interval
        limits = f"{lower:.4g} to {upper:.4g}" if upper < np.inf else f"{lower:.4g} or more"
        interval = f"{100 * self.level:g}% interval {limits}"
        if not lower:
            return (
                f"These rows show no clear difference in {self.loss.risk_name} between the groups. The largest is "
                f"{risk.difference:.4g} ({interval})."
            )
        return (
            f"The {self.loss.risk_name} is highest for group {worst}, and {risk.difference:.4g} lower for group {best} "
            f"({interval})."
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group. Each metric has a column, and two more for its limits."""
        columns: dict[str, Floats] = {}
        for name, metric in self.metrics.items():
            columns |= {name: metric.estimate, f"{name}_lower": metric.lower, f"{name}_upper": metric.upper}
        return build_long_frame(self.groups, size=self.sizes, **columns)

    def __repr__(self) -> str:
        rates = "" if self.selection_rates is None else f", selection rates {format_values(self.selection_rates)}"
        summary = (
            f"Audit(groups {format_values(self.groups)}, rows {format_values(self.sizes)}: risks "
            f"{format_values(self.risks)}, mean residuals {format_values(self.mean_residuals)}{rates})"
        )
        return "\n".join([summary, self.finding, *self.notes])
