"""A survey plan as sections of text and tables, for the person who pays for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.results import format_values
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.report.tables import Section, build_table, format_cell
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.simulation.planning.plan import Plan

OBJECTIVE_NAMES = {
    "weighted": "weighted excess risk",
    "average": "weighted excess risk, averaged over the weightings,",
    "worst": "largest excess risk of any group",
}
SPLIT_NAMES = {"even": "An even split", "proportional": "A split in proportion to the groups' shares"}


def describe_plan(plan: "Plan", wording: Wording) -> dict[str, Section]:
    """Return what to collect and what it achieves, and the comparison with simpler rules."""
    return {"finding": _describe_finding(plan, wording), "rules": _describe_rules(plan)}


def describe_budgets(plans: Sequence["Plan"]) -> Section:
    """Return a section with a table row for each of `plans`."""
    columns: dict[str, Any] = {
        "rows in all": [format_values(plan.sizes) for plan in plans],
        "clusters": None if plans[0].n_clusters is None else [plan.n_clusters for plan in plans],
        "excess risk": [plan.excess_risk for plan in plans],
        "95% interval": [" to ".join(map(format_cell, plan.excess_risk_interval)) for plan in plans],
        "largest share of a group's error": [_format_share(plan.relative_excess.max()) for plan in plans],
    }
    paragraph = f"The best plan for each budget. Rows are for the groups {format_values(plans[0].groups)}."
    return Section("Budgets", [paragraph], build_table([f"{plan.budget:,.10g}" for plan in plans], columns, "budget"))


def _describe_finding(plan: "Plan", wording: Wording) -> Section:
    has_nonresponse = (plan.approaches != plan.additional).any()
    action = f"collect {plan.additional.sum():,} rows"
    if has_nonresponse:
        action = f"approach {plan.approaches.sum():,} rows to {action.removesuffix(' rows')}"
    if plan.n_clusters is not None:
        action = f"visit {plan.additional_clusters:,} clusters, and {action}"
    intervals = [
        " to ".join(map(_format_share, limits))
        for limits in divide_no_nan(plan.group_excess_intervals, plan.population_risks[:, None])
    ]
    worst = plan.relative_excess.argmax()
    paragraphs = [
        f"For {plan.cost:,.10g}, {action}.",
        f"The group {wording.name_group(plan.groups[worst])} then loses most to the limited sample: its "
        f"{plan.risk_name} is expected to be {_format_share(plan.relative_excess[worst])} higher than with unlimited "
        f"rows (95% interval {intervals[worst]}). That difference is a group's excess risk.",
        " ".join(_describe_equivalent_budget(plan, name) for name in plan.equivalent_budgets),
    ]
    columns: dict[str, Any] = {
        "approach": plan.approaches if has_nonresponse else None,
        "collect": plan.additional,
        "rows in all": plan.sizes if (plan.sizes != plan.additional).any() else None,
        "excess risk": plan.group_excess,
        "target": None if plan.targets is None else [value if value < np.inf else "none" for value in plan.targets],
        "share of its error": list(map(_format_share, plan.relative_excess)),
        "95% interval": intervals,
    }
    return Section("Plan", paragraphs, wording.build_table(plan.groups, columns))


def _describe_equivalent_budget(plan: "Plan", rule: str) -> str:
    budget = plan.equivalent_budgets[rule]
    goal = "do as well" if plan.targets is None else "meet the targets"
    if budget == np.inf:
        return f"{SPLIT_NAMES[rule]} could not {goal} within the limits, at any cost."
    if budget < 1.005 * plan.budget:
        return f"{SPLIT_NAMES[rule]} would {goal} for about the same cost."
    increase = f", or {budget / plan.budget - 1:.0%} more," if plan.budget else ""
    return f"{SPLIT_NAMES[rule]} would need {format_cell(budget)}{increase} to {goal}."


def _describe_rules(plan: "Plan") -> Section:
    lower, upper = plan.excess_risk_interval
    paragraphs = [
        f"The plan's {OBJECTIVE_NAMES[plan.objective]} is {format_cell(plan.excess_risk)} (95% interval "
        f"{format_cell(lower)} to {format_cell(upper)}). Each rule gets the same budget and limits, and the plan's "
        "gain is the share of the rule's excess risk that it removes. Rows are for the groups "
        f"{format_values(plan.groups)}."
    ]
    if "proportional" not in plan.comparison:
        paragraphs.append("The pilot's groups are of equal size, so a proportional split needs the real --shares.")
    sizes, excess_risks = zip(*plan.comparison.values(), strict=True)
    columns: dict[str, Any] = {
        "rows in all": list(map(format_values, sizes)),
        "clusters": None if plan.n_clusters is None else list(plan.comparison_clusters.values()),
        "excess risk": excess_risks,
        "plan's gain": ["", *(f"{gain:z.1%}" for gain in plan.gains.values())],
        "95% interval": ["", *(f"{lower:z.1%} to {upper:z.1%}" for lower, upper in plan.gain_intervals.values())],
    }
    return Section("Other rules", paragraphs, build_table(list(plan.comparison), columns, "rule"))


def _format_share(share: float) -> str:
    """Return a percentage with two significant digits, since a large sample's share is far below 1%."""
    return f"{np.format_float_positional(100 * share, precision=2, fractional=False, trim='-')}%"
