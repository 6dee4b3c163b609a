"""Plots of survey plans."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxfront.data.scalars import validate_choice
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.report.drawing import GRAY, draw_group_bars, escape_label, get_color, set_up_group_axis

if TYPE_CHECKING:
    from jaxfront.simulation.planning.curve import BudgetCurve
    from jaxfront.simulation.planning.plan import Plan

OBJECTIVE_LABELS = {"weighted": "Weighted", "average": "Average weighted", "worst": "Largest"}


def draw_plan(plan: "Plan", ax: Axes, kind: str = "sizes") -> None:
    """Draw the sizes of `plan` beside those of simpler rules, or each group's excess risk with its interval."""
    validate_choice(kind, "kind", ("sizes", "excess"))
    if kind == "excess":
        _draw_relative_excess(plan, ax)
        return
    series = {}
    for name, (sizes, excess) in plan.comparison.items():
        clusters = "" if plan.n_clusters is None else f", {plan.comparison_clusters[name]:,} clusters"
        series[f"{name}{clusters}: excess risk {excess:.3g}"] = sizes
    draw_group_bars(ax, plan.groups, "Rows", series)
    ax.set_title(f"How to spend a budget of {plan.budget:,.10g}")


def _draw_relative_excess(plan: "Plan", ax: Axes) -> None:
    positions = set_up_group_axis(ax, plan.groups, f"Excess, as a share of the group's {plan.risk_name}")
    limits = divide_no_nan(plan.group_excess_intervals.T, plan.population_risks)
    ax.hlines(positions, *limits, color=get_color(0), label="95% interval")
    ax.plot(plan.relative_excess, positions, "o", color=get_color(0), label="expected under the plan")
    if plan.targets is not None:
        has_target = np.isfinite(plan.targets)
        targets = divide_no_nan(plan.targets[has_target], plan.population_risks[has_target])
        ax.plot(
            targets, positions[has_target], "|", color=get_color(3), markersize=18, markeredgewidth=2, label="target"
        )
    ax.axvline(0, color=GRAY, linewidth=0.8)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title("What the limited sample costs each group")


def draw_budget_curve(curve: "BudgetCurve", ax: Axes, kind: str = "excess") -> None:
    """Draw the objective with its interval, or each group's size or relative excess, against the budget."""
    validate_choice(kind, "kind", ("excess", "groups", "sizes"))
    plans = sorted(curve, key=lambda plan: plan.budget)
    budgets, first = [plan.budget for plan in plans], plans[0]
    if kind == "excess":
        lower, upper = np.transpose([plan.excess_risk_interval for plan in plans])
        ax.plot(
            budgets, [plan.excess_risk for plan in plans], "o-", color=get_color(0), markersize=4, label="best plan"
        )
        if (lower < upper).any():
            ax.fill_between(budgets, lower, upper, color=get_color(0), alpha=0.2, linewidth=0, label="95% interval")
        ax.set_ylabel(f"{OBJECTIVE_LABELS[first.objective]} excess {first.risk_name}")
    else:
        columns = np.transpose([plan.sizes if kind == "sizes" else plan.relative_excess for plan in plans])
        for index, (group, values) in enumerate(zip(first.groups, columns, strict=True)):
            ax.plot(budgets, values, "o-", color=get_color(index), markersize=4, label=escape_label(group))
        ax.set_ylabel("Rows" if kind == "sizes" else f"Excess, as a share of the group's {first.risk_name}")
        if kind == "groups":
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.axhline(0, color=GRAY, linewidth=0.8)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.set(xlabel="Budget", title="What each budget achieves")
