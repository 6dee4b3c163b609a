"""Plots of a repair to demographic parity, its tradeoff, a disparity, and a sweep of repairs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.scalars import validate_choice
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.report.drawing import GRAY, draw_group_bars, escape_label, get_color, get_foreground_color

if TYPE_CHECKING:
    from jaxfront.parity.blind.result import BlindRepair
    from jaxfront.parity.conditional import ConditionalRepair
    from jaxfront.parity.disparity import Disparity
    from jaxfront.parity.drift import Drift
    from jaxfront.parity.result import Repair
    from jaxfront.parity.tradeoff import Tradeoff
    from jaxfront.simulation.parity.results import ParitySweep

MAX_LEGEND_GROUPS = 10
"""With more groups the default style's colors repeat, so the legend names none."""
METRIC_LABELS = {
    "map_error": "Mean squared distance from the true fair score",
    "ks": "KS distance left on the population",
    "cost": "Mean squared change in the scores",
}


def draw_repair(repair: "Repair", ax: Axes, kind: str = "distributions") -> None:
    """Draw the calibration scores' histograms, each group's map, or the tradeoff, according to `kind`."""
    validate_choice(kind, "kind", ("distributions", "maps", "tradeoff"))
    if kind == "tradeoff":
        draw_tradeoff(repair.tradeoff, ax)
    elif kind == "distributions":
        draw_histograms(ax, repair.groups, repair.bins, repair.histograms)
        ax.set_title("Calibration scores before (shaded) and after the repair")
    else:
        _draw_maps(ax, repair.groups, [repair])


def draw_conditional_repair(repair: "ConditionalRepair", ax: Axes, kind: str = "strata") -> None:
    """Draw each stratum's KS distance before and after, every stratum's maps, or the tradeoff, according to `kind`."""
    validate_choice(kind, "kind", ("strata", "maps", "tradeoff"))
    repairs = repair.by_stratum.values()
    if kind == "tradeoff":
        draw_tradeoff(repair.tradeoff, ax)
    elif kind == "strata":
        series = {
            "before": np.array([part.tradeoff.ks[0] for part in repairs]),
            "to expect on new rows": np.array([part.expected_ks for part in repairs]),
        }
        draw_group_bars(ax, tuple(repair.by_stratum), "KS distance between groups", series)
        ax.set(title="Disparity within each stratum", ylabel="Stratum")
    else:
        _draw_maps(ax, repair.groups, list(repairs))
        ax.set_title("Each group's map in each stratum")


def draw_blind_repair(repair: "BlindRepair", ax: Axes, kind: str = "tradeoff") -> None:
    """Draw the tradeoff, which is the only `kind`."""
    validate_choice(kind, "kind", ("tradeoff",))
    draw_tradeoff(repair.tradeoff, ax)
    ax.set(xlabel="KS distance on the calibration rows", title="The price of parity, by inferred group")


def draw_drift(drift: "Drift", ax: Axes) -> None:
    """Draw each group's KS distance from its calibration scores, and its share of scores outside their range."""
    series = {"KS distance from calibration": drift.group_ks, "out of range": drift.group_out_of_range_share}
    draw_group_bars(ax, drift.groups, "Share of the group's rows", series)
    ax.set_title(f"Drift {'detected' if drift.has_drifted else 'not detected'} (p = {drift.p_value:.2g})")


def draw_histograms(ax: Axes, groups: tuple[Any, ...], bins: Floats, histograms: Floats) -> None:
    """Draw each group's histogram before and after a repair. `histograms` is (2, K, B), and `bins` is (B + 1,)."""
    for index, (before, after) in enumerate(histograms.swapaxes(0, 1)):
        color = get_color(index)
        ax.stairs(before, bins, color=color, fill=True, alpha=0.2)
        ax.stairs(after, bins, color=color, linewidth=1.8, label=_format_legend_label(groups, index))
    ax.set(xlabel="Score", ylabel="Share of the group's rows")


def draw_tradeoff(tradeoff: "Tradeoff", ax: Axes) -> None:
    """Draw the added risk of each group and of all rows against the expected KS distance."""
    for index in range(len(tradeoff.groups)):
        label = _format_legend_label(tradeoff.groups, index)
        ax.plot(tradeoff.ks, tradeoff.price[:, index], "--", color=get_color(index), label=label)
    ax.plot(
        tradeoff.ks,
        tradeoff.added_error,
        color=get_foreground_color(),
        linewidth=2,
        marker="o",
        markevery=5,
        label="all rows",
    )
    for index in range(0, len(tradeoff.ks), 10) if np.ptp(tradeoff.ks) else ():
        text = f"strength {tradeoff.strengths[index]:g}"
        position = (tradeoff.ks[index], tradeoff.added_error[index])
        ax.annotate(text, position, (4, 6), textcoords="offset points", fontsize="small")
    ax.margins(x=0.14)
    ax.set_xlim(left=0)
    ax.set(
        xlabel="KS distance to expect on new rows",
        ylabel=f"Added {SQUARED_ERROR.risk_name}",
        title="The price of parity",
    )


def draw_disparity(disparity: "Disparity", ax: Axes) -> None:
    """Draw each group's KS distance from all rows, or each stratum's, and the largest between two groups."""
    if disparity.by_stratum:
        distances = np.array([result.ks for result in disparity.by_stratum.values()])
        draw_group_bars(ax, tuple(disparity.by_stratum), "KS distance", {"within the stratum": distances})
        ax.set_ylabel("Stratum")
    else:
        draw_group_bars(ax, disparity.groups, "KS distance", {"from all rows together": disparity.group_ks})
    if disparity.ks_interval:
        ax.axvspan(*disparity.ks_interval, color=GRAY, alpha=0.2, label=f"its {disparity.level:.0%} interval")
    ax.axvline(disparity.ks, color=get_foreground_color(), label="largest between two groups")
    ax.set_title("Distance from demographic parity")


def draw_parity_sweep(sweep: "ParitySweep", ax: Axes, kind: str = "map_error") -> None:
    """Draw a metric against the sample size with bars of two standard errors, or the sieve's levels, by `kind`."""
    validate_choice(kind, "kind", (*METRIC_LABELS, "levels") if sweep.level_shares else tuple(METRIC_LABELS))
    order = np.argsort(sweep.sizes)
    tick_labels = [f"{size:,.0f}" for size in sweep.sizes[order]]
    ax.set_xlabel(
        "Calibration rows in each group" + (" (harmonic mean)" if np.ptp(sweep.group_sizes, axis=1).any() else "")
    )
    if kind == "levels":
        _draw_level_shares(ax, sweep, order)
        ax.set_xticks(range(len(order)), tick_labels)
        return
    has_rate = kind != "cost" and len(set(tick_labels)) > 1
    for index, (method, means) in enumerate(getattr(sweep, kind).items()):
        label = method
        if has_rate:
            rate = sweep.fit_rate(method, kind)
            label += f": slope {rate.slope:.2f} ± {2 * rate.stderr:.2f}"
        if max_failure_share := sweep.failure_share[method].max():
            label += f", up to {100 * max_failure_share:.3g}% failed"
        points = sweep.sizes[order], means.mean[order], 2 * means.stderr[order]
        ax.errorbar(*points, marker="o", markersize=4, color=get_color(index), label=label)
    if kind == "cost":
        ax.axhline(sweep.true_cost, color=GRAY, linestyle=":", label="true fair map")
    ax.set(xscale="log", yscale="linear" if kind == "cost" else "log", ylabel=METRIC_LABELS[kind])
    ax.set_xticks(sweep.sizes[order], tick_labels)
    ax.set_xticks([], minor=True)
    ax.set_title(f"Means of {sweep.replicates:,} replicates, ± 2 standard errors")


def _draw_level_shares(ax: Axes, sweep: "ParitySweep", order: Integers) -> None:
    """Draw the shares of the sieve's levels and of its failures as stacked bars, at the sizes in `order`."""
    labels = [*(f"level {level}" for level in sweep.level_shares), "failed: plug-in"]
    colors = [*colormaps["Blues"](np.linspace(0.2, 1, len(sweep.level_shares))), get_color(3)]
    shares = np.stack([*sweep.level_shares.values(), sweep.failure_share["sieve"]])[:, order]
    for label, color, heights, bottoms in zip(labels, colors, shares, shares.cumsum(axis=0) - shares, strict=True):
        if heights.any():
            ax.bar(range(len(order)), heights, bottom=bottoms, color=color, label=label)
    ax.set(ylabel="Share of replicates", ylim=(0, 1), title="The sieve's levels")


def _draw_maps(ax: Axes, groups: tuple[Any, ...], repairs: list["Repair"]) -> None:
    """Draw each group's repaired score against its score. A tie that a repair splits is drawn at its median."""
    labels = {group: _format_legend_label(groups, index) for index, group in enumerate(groups)}
    for repair in repairs:
        scores = np.linspace(repair.bins[0], repair.bins[-1], 300)
        uniforms = np.full(len(scores), 0.5) if repair.splits_ties else None
        for index, group in enumerate(repair.groups):
            repaired_scores = repair.repair_group(index, scores, uniforms, repair.strength)
            ax.plot(scores, repaired_scores, color=get_color(groups.index(group)), label=labels.pop(group, None))
    ends = [min(repair.bins[0] for repair in repairs), max(repair.bins[-1] for repair in repairs)]
    ax.plot(ends, ends, ":", color=GRAY, label="unchanged")
    ax.set(xlabel="Score", ylabel="Repaired score", title="Each group's map")


def _format_legend_label(groups: tuple[Any, ...], index: int) -> str | None:
    return escape_label(groups[index]) if len(groups) <= MAX_LEGEND_GROUPS else None
