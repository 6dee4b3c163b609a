"""Plots of an `Audit` and of its parts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from jaxfront.data.scalars import validate_choice
from jaxfront.report.drawing import GRAY, escape_label, format_risk_name, get_color, set_up_group_axis

if TYPE_CHECKING:
    from jaxfront.audit.results import Audit, Calibration, GroupMetric

CALIBRATED_VALUES = {"mean_residual": 0, "calibration_slope": 1}
PLOTTED_RATES = ("selection_rate", "true_positive_rate", "false_positive_rate")
"""Those that demographic parity and equalized odds compare."""


def draw_audit(audit: "Audit", ax: Axes, kind: str = "risk") -> None:
    """Draw one metric by name, the calibration curves ("calibration"), or the rates at the threshold ("rates")."""
    validate_choice(kind, "kind", (*audit.metrics, "calibration", *(() if audit.threshold is None else ("rates",))))
    if kind == "calibration":
        draw_calibration(audit.calibration, ax)
    elif kind == "rates":
        rates = [audit.metrics[name] for name in PLOTTED_RATES if name in audit.metrics]
        _draw_intervals(ax, rates, f"Rate at the threshold {audit.threshold:g}")
    else:
        draw_group_metric(audit.metrics[kind], ax)
        if kind == "risk":
            ax.set_xlabel(format_risk_name(audit.loss))
    ax.set_title(f"Estimates and {100 * audit.level:g}% intervals")


def draw_group_metric(metric: "GroupMetric", ax: Axes) -> None:
    """Draw each group's estimate and interval, beside the calibrated value or else the overall one."""
    _draw_intervals(ax, [metric], metric.label.capitalize())
    label = "calibrated" if metric.name in CALIBRATED_VALUES else "all rows"
    ax.axvline(
        CALIBRATED_VALUES.get(metric.name, metric.overall), color=GRAY, linewidth=0.8, linestyle=":", label=label
    )


def draw_calibration(calibration: "Calibration", ax: Axes) -> None:
    """Draw each group's mean target against its mean score, by bin."""
    for index, group in enumerate(calibration.groups):
        is_shown = ~np.isnan(calibration.mean_scores[index])
        scores, targets, lower, upper = (
            values[index, is_shown]
            for values in (calibration.mean_scores, calibration.mean_targets, calibration.lower, calibration.upper)
        )
        ax.plot(scores, targets, "o-", color=get_color(index), markersize=4, label=escape_label(group))
        is_bounded = np.isfinite(upper - lower)
        ax.vlines(scores[is_bounded], lower[is_bounded], upper[is_bounded], color=get_color(index), alpha=0.4)
    if not np.isnan(calibration.mean_scores).all():
        ends = [np.nanmin(calibration.mean_scores), np.nanmax(calibration.mean_scores)]
        ax.plot(ends, ends, color=GRAY, linewidth=0.8, linestyle=":", label="calibrated")
    ax.set(xlabel="Mean score in the bin", ylabel="Mean target in the bin")


def _draw_intervals(ax: Axes, metrics: Sequence["GroupMetric"], x_label: str) -> None:
    """Draw a point and a segment for each group and metric. An open limit ends in an arrowhead past all others."""
    positions = set_up_group_axis(ax, metrics[0].groups, x_label)
    values = np.array([[metric.lower, metric.estimate, metric.upper] for metric in metrics])
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return
    padding = np.ptp(finite_values) / 10 or 1.0
    clipped = values.clip(finite_values.min() - padding, finite_values.max() + padding)
    for index, (metric, (lower, estimate, upper)) in enumerate(zip(metrics, clipped, strict=True)):
        centers = positions + 0.6 * ((len(metrics) - 1) / 2 - index) / len(metrics)
        style: dict[str, Any] = {"color": get_color(index)}
        ax.hlines(centers, lower, upper, **style)
        ax.plot(estimate, centers, "o", label=metric.label if len(metrics) > 1 else None, **style)
        for ends, is_open, marker in ((lower, np.isinf(metric.lower), "<"), (upper, np.isinf(metric.upper), ">")):
            ax.plot(ends[is_open], centers[is_open], marker, **style)
