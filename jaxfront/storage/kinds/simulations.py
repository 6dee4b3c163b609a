"""Sweeps and survey plans. They hold summaries of simulated samples, and no row of a population."""

import dataclasses
from typing import Any

from jaxfront.storage.record import Record

RECORDS = {
    "Sweep": Record(
        "simulation.sweep_result:Sweep",
        "groups sizes group_weights replicates population estimators deficient_draws notes _moments n_clusters "
        "separated_draws risk_name",
    ),
    "Risks": Record(
        "simulation.sweep_result:Risks",
        "groups group_weights mean excess std stderr below risks coef intercept quantile_levels quantiles "
        "statistics failed_replicates",
    ),
    "Statistic": Record("simulation.statistic:Statistic", "mean stderr failed_replicates"),
    "ReplicateMoments": Record(
        "simulation.replicate_moments:ReplicateMoments",
        "replicate_count mean covariance negative_fraction deficient_count risk_unit separated_counts",
    ),
    "Study": Record("simulation.studies:Study", "sweeps"),
    "Plan": Record(
        "simulation.planning.plan:Plan",
        "groups sizes additional approaches n_clusters additional_clusters cost budget objective targets excess_risk "
        "stderr group_excess population_risks risk_name pilot_correction method _assessment",
    ),
    "Assessment": Record(
        "simulation.planning.plan:Assessment",
        "comparison comparison_clusters equivalent_budgets excess_risk_interval group_excess_intervals gain_intervals",
    ),
    "BudgetCurve": Record("simulation.planning.curve:BudgetCurve", "plans"),
}


def _keep_unchanged(result: Any, include_moments: bool) -> Any:
    return result


def _prepare_plan(plan: Any, include_moments: bool) -> Any:
    """Compute the plan's deferred figures, since what computes them holds the pilot's rows."""
    record = RECORDS["Assessment"]
    assessment = record.load_class()(**{name: getattr(plan, name) for name in record.fields.split()})
    return dataclasses.replace(plan, _assessment=assessment)


def _prepare_curve(curve: Any, include_moments: bool) -> Any:
    return dataclasses.replace(curve, plans=tuple(_prepare_plan(plan, include_moments) for plan in curve))


ROOTS = {"Sweep": _keep_unchanged, "Study": _keep_unchanged, "Plan": _prepare_plan, "BudgetCurve": _prepare_curve}


def migrate(version: int, name: str, fields: dict[str, Any], state: dict[str, Any]) -> None:
    """Do nothing: these records first appear in the current version."""
