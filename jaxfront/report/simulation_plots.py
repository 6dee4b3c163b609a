"""Plots of simulations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from jaxfront.data.grid import find_central_point
from jaxfront.data.results import describe_design
from jaxfront.report.drawing import (
    GRAY,
    argsort_by_lambda,
    draw_group_bars,
    escape_label,
    format_point_label,
    format_risk_name,
    get_color,
    get_foreground_color,
    mask_infinite,
    set_up_risk_plane,
)

if TYPE_CHECKING:
    from jaxfront.simulation.excess import ExcessRisk
    from jaxfront.simulation.studies import Study
    from jaxfront.simulation.sweep_result import Sweep


def draw_sweep(
    sweep: "Sweep", ax: Axes, contraction: float | None = 0.5, estimators: Sequence[str] | None = None
) -> None:
    """Draw each estimator's expected frontier and the population's, joined by a segment at lambda `contraction`.

    More than two groups are drawn as bars, at the grid point nearest to equal weights.
    """
    ax.set_title(
        f"Expected risk with {describe_design(sweep.sizes, sweep.n_clusters)}, over {sweep.replicates:,} replicates"
    )
    selected = _select_estimators(sweep, estimators)
    if len(sweep.groups) > 2:
        index = find_central_point(sweep.group_weights)
        series = {_format_estimator_name(name): risks.mean[index] for name, risks in selected.items()}
        x_label = format_point_label(format_risk_name(sweep), sweep.group_weights[index])
        draw_group_bars(ax, sweep.groups, x_label, {"population": sweep.population[index], **series})
        return
    order = argsort_by_lambda(sweep.group_weights)
    marker_style: dict[str, Any] = {"marker": "o", "markersize": 4}
    ax.plot(
        *sweep.population[order].T,
        color=get_foreground_color(),
        linewidth=2,
        markevery=[0, -1],
        **marker_style,
        label="population",
    )
    for index, (name, risks) in enumerate(selected.items()):
        color = get_color(index)
        ax.plot(*mask_infinite(risks.mean[order]).T, color=color, label=_format_estimator_name(name))
        if contraction is not None and sweep.lambdas.min() <= contraction <= sweep.lambdas.max():
            endpoints = [
                [np.interp(contraction, sweep.lambdas[order], column) for column in mask_infinite(curve[order]).T]
                for curve in (sweep.population, risks.mean)
            ]
            label = f"{_format_estimator_name(name)}: at λ = {contraction:g}"
            ax.plot(*np.transpose(endpoints), color=color, linestyle="--", **marker_style, label=label)
    set_up_risk_plane(ax, sweep.groups, sweep)


def draw_excess_risk(excess: "ExcessRisk", ax: Axes) -> None:
    """Draw the terms of each group's excess risk: against lambda for a two-group grid, or else as bars at one point."""
    leading_names = ("variance_plus_bias",) if excess.variance is None else ("variance", "bias")
    terms = {
        name.replace("_", " "): np.atleast_2d(getattr(excess, name)) for name in (*leading_names, "cross", "total")
    }
    group_weights = np.atleast_2d(excess.group_weights)
    quantity = f"Excess {excess.risk_name}"
    estimator_name = _format_estimator_name(excess.estimator)
    ax.set_title(f"Excess risk with {describe_design(excess.sizes, excess.n_clusters)}, {estimator_name} estimator")
    if len(group_weights) == 1 or len(excess.groups) > 2:
        index = find_central_point(group_weights)
        series = {name: term[index] for name, term in terms.items()}
        draw_group_bars(ax, excess.groups, format_point_label(quantity, group_weights[index]), series)
        return
    order = argsort_by_lambda(group_weights)
    lambdas = group_weights[order, 0]
    for index, group in enumerate(excess.groups):
        for (name, term), line_style in zip(reversed(terms.items()), ("-", ":", "--", "-."), strict=False):
            label = f"{escape_label(group)}: {name}"
            ax.plot(lambdas, mask_infinite(term[order, index]), line_style, color=get_color(index), label=label)
    ax.axhline(0, color=GRAY, linewidth=0.8)
    ax.set(xlabel=f"λ, the weight on group {escape_label(excess.groups[0])}", ylabel=quantity)


def draw_study(study: "Study", ax: Axes, estimators: Sequence[str] | None = None) -> None:
    """Draw the weighted excess risk against the total sample size, at the grid point nearest to equal weights."""
    curves: dict[str, list[tuple[int, float]]] = {}
    population_count = len({population_name for population_name, _ in study.sweeps})
    for (population_name, sizes), sweep in study.sweeps.items():
        index = find_central_point(sweep.group_weights)
        prefix = f"{escape_label(population_name)}: " if population_count > 1 else ""
        for estimator_name, risks in _select_estimators(sweep, estimators).items():
            weighted_excess = sweep.group_weights[index] @ mask_infinite(risks.excess[index])
            curves.setdefault(prefix + _format_estimator_name(estimator_name), []).append((sum(sizes), weighted_excess))
    for index, (label, points) in enumerate(curves.items()):
        ax.loglog(*np.transpose(sorted(points)), marker="o", color=get_color(index), label=label)
    ax.set(
        xlabel="Rows in all",
        ylabel="Weighted excess risk, nearest to equal weights",
        title="Excess risk against sample size",
    )


def _select_estimators(sweep: "Sweep", names: Sequence[str] | None) -> dict[str, Any]:
    names = list(sweep.estimators) if names is None else [names] if isinstance(names, str) else names
    return {name: sweep[name] for name in names}


def _format_estimator_name(name: str) -> str:
    return escape_label(name.replace("known_covariance", "known covariance"))
