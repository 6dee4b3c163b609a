"""Plots of a frontier, its held-out risks, its band and its dominance test.

Two groups are drawn in the risk plane, which has one group's risk on each axis. More groups get a row each.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from jaxfront.data.array_types import Floats
from jaxfront.data.grid import find_central_point
from jaxfront.data.scalars import validate_choice
from jaxfront.report.drawing import (
    GRAY,
    argsort_by_lambda,
    compute_group_positions,
    escape_label,
    format_point_label,
    format_risk_name,
    get_color,
    get_foreground_color,
    mask_infinite,
    set_up_group_axis,
    set_up_risk_plane,
)

if TYPE_CHECKING:
    from jaxfront.frontier.band import Band
    from jaxfront.frontier.dominance import DominanceTest
    from jaxfront.frontier.result import Frontier, Score

LANDMARK_STYLES: dict[str, dict[str, Any]] = {
    "pooled": {"marker": "s", "color": None, "s": 45},
    "base": {"marker": "P", "color": 3, "s": 70},
    "minimax": {"marker": "D", "color": 1, "s": 40},
    "fairest": {"marker": "x", "color": 4, "s": 60},
    "recommended": {"marker": "*", "color": 2, "s": 170},
}
"""A color is an index in the style's cycle, or None for the foreground."""
MAX_VIEW_RATIO = 4
"""The axes end at this multiple of the largest risk of a landmark. Chosen empirically."""


def draw_frontier(frontier: "Frontier", ax: Axes) -> None:
    """Draw the in-sample and leave-one-out risks over the grid, and the landmarks."""
    has_two_groups = len(frontier.groups) == 2
    curves = [frontier.risks] if frontier.loo_risks is None else [frontier.risks, frontier.loo_risks]
    if has_two_groups:
        _draw_frontier_curves(ax, frontier)
    else:
        _draw_risk_ranges(ax, frontier, curves[-1], "in sample" if frontier.loo_risks is None else "leave-one-out")
    visible_landmarks = []
    for name in LANDMARK_STYLES:
        if (point := getattr(frontier, name)) is None:
            continue
        # In the plane, minimax and fairest are defined by the in-sample curve, and lie on it.
        is_in_sample = point.loo_risks is None or (has_two_groups and name == "minimax")
        risks = point.risks if is_in_sample else point.loo_risks
        _draw_landmark(
            ax,
            name,
            frontier.model_name,
            risks,
            "in sample" if is_in_sample else "as given" if point.is_base else "leave-one-out",
        )
        if name != "fairest":
            visible_landmarks.append(risks)
    if has_two_groups:
        ax.margins(0.08)
        set_up_risk_plane(ax, frontier.groups, frontier.loss)
    _limit_view(ax, curves, visible_landmarks)
    ax.set_title("The fairness-accuracy frontier")


def draw_score(score: "Score", ax: Axes) -> None:
    """Draw the held-out risks over the grid, and those of the pooled, base and recommended models."""
    has_two_groups = len(score.groups) == 2
    if has_two_groups:
        ax.plot(*score.risks[argsort_by_lambda(score.group_weights)].T, color=get_color(3), label="held out")
    else:
        _draw_risk_ranges(ax, score, score.risks, "held out")
    for name in ("pooled", "base", "recommended"):
        if (risks := getattr(score, name)) is not None:
            _draw_landmark(ax, name, score.model_name, risks, "held out")
    if has_two_groups:
        set_up_risk_plane(ax, score.groups, score.loss)


def draw_band(band: "Band", ax: Axes, kind: str = "plane") -> None:
    """Draw the band in the risk plane or, for `kind="gap"`, the gap against lambda. More groups get intervals."""
    validate_choice(kind, "kind", ("plane", "gap"))
    label = f"{100 * band.level:g}% band"
    if band.gap_lower is None or band.gap_upper is None:
        _draw_band_intervals(ax, band, label)
    elif kind == "gap":
        _draw_gap_band(ax, band, band.gap_lower, band.gap_upper, label)
    else:
        _draw_band_boxes(ax, band, label)


def draw_incumbent(ax: Axes, risks: Floats) -> None:
    """Mark the incumbent's `risks` (K,)."""
    _draw_marker(ax, risks, marker="^", color=get_color(3), s=70, zorder=5, label="incumbent")


def draw_dominance_test(test: "DominanceTest", ax: Axes) -> None:
    """Draw an arrow from the incumbent's risks to the challenger's."""
    draw_incumbent(ax, test.incumbent_risks)
    label = f"challenger, out of sample (p = {test.p_value:.2g})"
    _draw_marker(ax, test.alternative_risks, marker="v", color=get_color(4), s=70, zorder=5, label=label)
    arrow_style = {"arrowstyle": "->", "color": GRAY, "shrinkA": 6, "shrinkB": 6}
    ax.annotate("", tuple(test.alternative_risks), tuple(test.incumbent_risks), arrowprops=arrow_style)
    set_up_risk_plane(ax, test.groups, test.loss)


def _draw_marker(ax: Axes, risks: Floats, **style: Any) -> None:
    """Mark one model's `risks` (K,), in the risk plane or in each group's row."""
    x, y = risks if len(risks) == 2 else (risks, compute_group_positions(len(risks)))
    ax.scatter(x, y, **style)


def _draw_landmark(ax: Axes, name: str, model_name: str, risks: Floats, risk_kind: str) -> None:
    label = {"pooled": f"pooled {model_name}", "base": "base model"}.get(name, name)
    color_index = LANDMARK_STYLES[name]["color"]
    style = LANDMARK_STYLES[name] | {"color": get_foreground_color() if color_index is None else get_color(color_index)}
    _draw_marker(ax, risks, **style, zorder=4, label=f"{label}, {risk_kind}")


def _draw_risk_ranges(ax: Axes, result: "Frontier | Score", risks: Floats, risk_kind: str) -> None:
    """Draw each group's range of `risks` (L, K) over the grid."""
    positions = set_up_group_axis(ax, result.groups, format_risk_name(result.loss))
    label = f"range over the grid, {risk_kind}"
    ax.hlines(positions, risks.min(axis=0), risks.max(axis=0), get_color(0), linewidth=4, alpha=0.35, label=label)


def _draw_frontier_curves(ax: Axes, frontier: "Frontier") -> None:
    """Draw the curves of a two-group frontier, and label each end that puts all the weight on one group."""
    order = argsort_by_lambda(frontier.group_weights)
    ax.plot(*frontier.risks[order].T, color=GRAY, linestyle="--", label="in sample")
    if frontier.loo_risks is not None:
        ax.plot(*frontier.loo_risks[order].T, color=get_color(0), linewidth=2, label="leave-one-out")
    for index, group, alignment in zip(order[[-1, 0]], frontier.groups, ("left", "right"), strict=True):
        if frontier.group_weights[index].max() == 1:
            text = f"best for {escape_label(group)}"
            offset = (6, 2) if alignment == "left" else (0, 7)
            ax.annotate(text, frontier.risks[index], offset, textcoords="offset points", ha=alignment, fontsize="small")
    if points := frontier.levelling_down():
        risks = np.array([point.risks for point in points])
        ax.plot(*risks.T, color=get_color(3), linestyle="-.", label="levelling down")


def _limit_view(ax: Axes, curves: list[Floats], landmark_risks: list[Floats]) -> None:
    """Clip the axis limits if `curves`, each (L, K), extend far beyond `landmark_risks`, each (K,).

    The risk at an end of the path can be extreme, as with a rare category, and would compress the rest of the plot.
    """
    risks = np.vstack(curves + landmark_risks)
    max_visible_risk = MAX_VIEW_RATIO * np.max(landmark_risks)
    if (risks > max_visible_risk).any():
        lower = risks.min(axis=0)
        upper = np.minimum(risks.max(axis=0), max_visible_risk)
        margin = 0.05 * (upper - lower)
        limits = np.array([lower - margin, upper + margin])
        if risks.shape[1] == 2:
            ax.set(xlim=limits[:, 0], ylim=limits[:, 1])
        else:
            ax.set_xlim(limits.min(), limits.max())


def _draw_band_intervals(ax: Axes, band: "Band", label: str) -> None:
    """Draw each group's interval at the grid point nearest to equal weights. An unbounded one ends in an arrowhead."""
    index = find_central_point(band.group_weights)
    label = format_point_label(label, band.group_weights[index])  # other marks on these axes are at other weights
    positions = set_up_group_axis(ax, band.groups, format_risk_name(band.loss))
    is_unbounded = np.isinf(band.upper[index])
    upper = np.where(is_unbounded, 2 * band.estimate[index].max(), band.upper[index])
    ax.hlines(positions, band.lower[index], upper, get_color(9), linewidth=6, label=label)
    if is_unbounded.any():
        ax.plot(
            upper[is_unbounded], positions[is_unbounded], ">", color=get_color(9), markersize=12, label="no upper edge"
        )
    ax.plot(band.estimate[index], positions, "o", color=get_color(0), label="its estimate")


def _draw_gap_band(ax: Axes, band: "Band", gap_lower: Floats, gap_upper: Floats, label: str) -> None:
    """Draw the first group's risk minus the second's against lambda, between `gap_lower` and `gap_upper` (L,)."""
    order = argsort_by_lambda(band.group_weights)
    lambdas = band.lambdas[order]
    if np.isfinite(gap_upper).any():
        lower, upper = mask_infinite(gap_lower[order]), mask_infinite(gap_upper[order])
        ax.fill_between(lambdas, lower, upper, color=get_color(9), alpha=0.3, label=label)
    ax.plot(lambdas, -np.diff(band.estimate[order]), color=get_color(0), label="estimate")
    ax.axhline(0, color=GRAY, linewidth=0.8)
    first_label, second_label = map(escape_label, band.groups)
    title_suffix = ", with no bounds" if np.isinf(gap_upper).all() else ""
    ax.set(
        xlabel=f"λ, the weight on group {first_label}",
        ylabel=f"Risk of {first_label} less risk of {second_label}",
        title=f"The gap: {band.balance}{title_suffix}",
    )


def _draw_band_boxes(ax: Axes, band: "Band", label: str) -> None:
    """Fill the union of the grid points' confidence rectangles in the risk plane. On empty axes, add the estimate."""
    was_empty = not ax.has_data()
    is_unbounded = np.isinf(band.upper).all()
    order = argsort_by_lambda(band.group_weights)
    is_drawn = (band.lower > 0).all(axis=1) if is_unbounded else np.isfinite(band.upper).all(axis=1)
    indices = order[is_drawn[order]]
    lower = band.lower[indices]
    upper = np.minimum(band.upper[indices], 100 * band.estimate.max())  # a finite vertex, far outside the view
    lower_right = np.column_stack([upper[:, 0], lower[:, 1]])
    upper_left = np.column_stack([lower[:, 0], upper[:, 1]])
    boxes = np.stack([lower, lower_right, upper, upper_left, lower], axis=1)
    # A compound path, so that overlapping boxes have uniform opacity.
    path = Path.make_compound_path(*(Path(box, closed=True) for box in boxes))
    patch = PathPatch(path, facecolor=to_rgba(get_color(9), 0.25), linewidth=0, zorder=0, label=label)
    if is_unbounded:  # it extends beyond the view, so only its lower edge sets the axis limits
        patch.set_label(f"{label}, no upper edge")
        ax.add_artist(patch)
        ax.update_datalim(lower)
    else:
        ax.add_patch(patch)
    if was_empty:
        ax.plot(*band.estimate[order].T, color=get_color(0), label="estimate")
        ax.set_title("The population frontier")
    ax.autoscale_view()
    set_up_risk_plane(ax, band.groups, band.loss)
