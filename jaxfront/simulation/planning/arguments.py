"""Validation of the arguments of `allocate`."""

import dataclasses
from typing import Any, NamedTuple, cast

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_grid, validate_group_values, validate_point, validate_point_or_grid
from jaxfront.data.results import describe_design, format_values
from jaxfront.data.scalars import validate_integer, validate_number
from jaxfront.simulation.empirical import EmpiricalPopulation
from jaxfront.simulation.evaluator import ExcessEvaluator
from jaxfront.simulation.planning.constraints import COST_TOLERANCE, ClusterLimits, Constraints
from jaxfront.simulation.populations import Population, validate_positive_values
from jaxfront.simulation.sample_size import DOF_FOR_FINITE_MEAN, MAX_SAMPLE_SIZE, validate_sizes

MIN_DEFAULT_SIZE = 10
"""From n Gaussian residuals, a risk has a relative standard error of sqrt(2 / n). At 10 rows that is below a half."""
MIN_TARGET = 1e-300
"""It keeps a target's inverse finite."""
MAX_BUDGETS = 10_000


class ClusterArguments(NamedTuple):
    """The arguments of `allocate` that require a population with clusters."""

    cluster_cost: Any
    n_clusters: Any
    max_clusters: Any
    collected_clusters: Any


def validate_lam(lam: Any, objective: str, groups: tuple[Any, ...]) -> Floats:
    """Return the grid (L, K). It has one point unless `objective` is "average"."""
    if objective == "average" and lam is None:
        return validate_grid(max(11, len(groups) + 1), groups)
    if objective != "average" and np.ndim(lam) == 1 and len(lam) > 1:
        return validate_point(lam, groups, "lam")[None]
    grid = np.atleast_2d(validate_point_or_grid(0.5 if lam is None else lam, groups))
    if objective != "average" and len(grid) > 1:
        raise InputError(
            Parameter("lam"), f" is a grid of {len(grid)} points, which needs ", Parameter("objective", "average"), "."
        )
    return grid


def validate_targets(target: Any, groups: tuple[Any, ...]) -> Floats:
    """Return each group's target (K,), which is infinite for a group that a mapping omits."""
    has_target = np.array([not hasattr(target, "keys") or group in target for group in groups])
    targets = validate_positive_values(_fill_missing_groups(target, groups, 1), groups, "target")
    if not has_target.any():
        raise InputError(Parameter("target"), " is empty. Give an excess risk for at least one group.")
    return np.where(has_target, np.maximum(targets, MIN_TARGET), np.inf)


def validate_budgets(budget: Any, constraints: Constraints) -> list[float]:
    """Return the budgets in a number or a sequence. Raise `InputError` if one cannot pay for the minimum sizes."""
    if not 0 < np.size(budget) <= MAX_BUDGETS or np.ndim(budget) > 1:
        raise InputError(Parameter("budget"), f" must be a number, or a sequence of 1 to {MAX_BUDGETS:,} numbers.")
    budgets = [validate_number(value, "budget", 0) for value in (budget if np.ndim(budget) else [budget])]
    min_budget = constraints.compute_budget_range()[0]
    if min(budgets) < min_budget * (1 - COST_TOLERANCE):
        design = describe_design(constraints.min_sizes.astype(int), constraints.count_min_clusters())
        raise InputError(
            Parameter("budget"),
            f" {min(budgets):,.10g} is too small. The smallest is {min_budget:,.10g}, for {design}. See ",
            Parameter("min_sizes"),
            ".",
        )
    return budgets


def build_constraints(
    evaluator: ExcessEvaluator,
    costs: Any,
    response_rates: Any,
    collected: Any,
    min_sizes: Any,
    caps: Any,
    cluster_arguments: ClusterArguments,
) -> Constraints:
    """Return the constraints of these arguments. Every design within them has a finite excess risk."""
    population = evaluator.population
    groups = population.groups
    costs = validate_positive_values(_fill_missing_groups(costs, groups, 1), groups, "costs")
    response_rates = _validate_response_rates(response_rates, groups)
    is_pilot_collected = isinstance(collected, str)
    collected = _validate_collected(collected, population)
    caps = _validate_caps(caps, collected, groups)
    clusters = _validate_clusters(cluster_arguments, population, collected, is_pilot_collected)
    constraints = Constraints(costs, response_rates, collected, collected.astype(float), caps.astype(float), clusters)

    max_sizes = constraints.compute_max_sizes(clusters and clusters.max_count)
    limit_name = (
        "caps" if (max_sizes == caps).all() else "n_clusters" if cluster_arguments.n_clusters else "max_clusters"
    )
    limit = Parameter(limit_name), f" allows at most {format_values(max_sizes.astype(int))} rows"
    default_sizes = np.minimum(np.maximum(evaluator.ranks + DOF_FOR_FINITE_MEAN, MIN_DEFAULT_SIZE), max_sizes)
    min_sizes = validate_sizes(_fill_missing_groups(min_sizes, groups, default_sizes), groups, "min_sizes", 0)
    if (min_sizes > max_sizes).any():
        raise InputError(Parameter("min_sizes"), f" is {format_values(min_sizes)}, but ", *limit, ".")
    min_sizes = _raise_to_finite_risk(evaluator, np.maximum(min_sizes, collected), constraints.row_costs, max_sizes)
    if (min_sizes > max_sizes).any() or (evaluator.compute_residual_dof(min_sizes) < DOF_FOR_FINITE_MEAN).any():
        raise InputError(*limit, f": too few rows for the {evaluator.estimator} estimator to have a finite risk.")
    return dataclasses.replace(constraints, min_sizes=min_sizes)


def _raise_to_finite_risk(evaluator: ExcessEvaluator, sizes: Integers, costs: Floats, max_sizes: Floats) -> Floats:
    """Return `sizes`, with the cheapest further rows that the estimator needs for a finite risk at each grid point."""
    is_weighted = evaluator.grid.any(axis=0)
    if evaluator.is_known_covariance:
        return np.maximum(sizes, is_weighted * (evaluator.ranks + DOF_FOR_FINITE_MEAN)).astype(float)
    raised = np.maximum(sizes, is_weighted).astype(float)
    # A point with fewer groups has fewer choices, and its rows also count for the others.
    for point in np.argsort(np.count_nonzero(evaluator.grid, axis=1), kind="stable"):
        deficit = DOF_FOR_FINITE_MEAN - evaluator.compute_residual_dof(raised)[point, 0]
        for group in np.argsort(costs):
            if evaluator.grid[point, group] > 0 and deficit > 0:
                row_count = np.clip(max_sizes[group] - raised[group], 0, deficit)
                raised[group] += row_count
                deficit -= row_count
    return raised


def _fill_missing_groups(values: Any, groups: tuple[Any, ...], default: Any) -> Any:
    """Return `values`, with `default`, one value or (K,), for None and for the groups that a mapping omits."""
    if values is None or hasattr(values, "keys"):
        defaults = dict(zip(groups, np.broadcast_to(default, len(groups)).tolist(), strict=True))
        return defaults | ({} if values is None else dict(values.items()))
    return values


def _validate_response_rates(response_rates: Any, groups: tuple[Any, ...]) -> Floats:
    rates = validate_group_values(_fill_missing_groups(response_rates, groups, 1), groups, "response_rates")
    if ((rates <= 0) | (rates > 1)).any():
        raise InputError(
            Parameter("response_rates"),
            f" must be above 0 and at most 1, not {format_values(rates)}. For a group that cannot be reached, set its ",
            Parameter("caps"),
            " to the rows already collected.",
        )
    return rates


def _validate_collected(collected: Any, population: Population) -> Integers:
    if isinstance(collected, str):
        if collected != "pilot" or not population.is_pilot:
            raise InputError(
                Parameter("collected"),
                f' must be row counts, or "pilot" for an EmpiricalPopulation; got {collected!r}.',
            )
        collected = cast(EmpiricalPopulation, population).sizes
    return validate_sizes(_fill_missing_groups(collected, population.groups, 0), population.groups, "collected", 0)


def _validate_caps(caps: Any, collected: Integers, groups: tuple[Any, ...]) -> Integers:
    """Return each group's maximum size (K,), which is `MAX_SAMPLE_SIZE` if its cap is omitted, None or infinite."""

    def replace_unlimited(cap: Any) -> Any:
        return MAX_SAMPLE_SIZE if cap is None or cap == np.inf else cap

    if hasattr(caps, "keys"):
        caps = {group: replace_unlimited(cap) for group, cap in _fill_missing_groups(caps, groups, np.inf).items()}
    else:
        caps = replace_unlimited(caps) if np.ndim(caps) == 0 else list(map(replace_unlimited, caps))
    caps = validate_sizes(caps, groups, "caps", 0)
    if (caps < collected).any():
        raise InputError(
            Parameter("caps"),
            f" {format_values(caps)} count all rows, so none may be below ",
            Parameter("collected"),
            f" {format_values(collected)}.",
        )
    return caps


def _validate_clusters(
    arguments: ClusterArguments, population: Population, collected: Integers, is_pilot_collected: bool
) -> ClusterLimits | None:
    provided_arguments = {name: value for name, value in arguments._asdict().items() if value is not None}
    frame = population.clusters
    if frame is None:
        if provided_arguments:
            raise InputError(
                Parameter(next(iter(provided_arguments))), " requires a population with ", Parameter("clusters"), "."
            )
        return None
    cost = validate_number(provided_arguments.pop("cluster_cost", 0), "cluster_cost", 0)
    counts = {
        name: validate_integer(value, name, int(name != "collected_clusters"), MAX_SAMPLE_SIZE)
        for name, value in provided_arguments.items()
    }
    if not cost and not {"n_clusters", "max_clusters"} & set(counts):
        raise InputError(
            "The population has clusters, so its rows are not independent, and a plan must limit their number.",
            remedies=[("pass a positive ", Parameter("cluster_cost")), ("pass ", Parameter("n_clusters"))],
        )
    collected_count = counts.get("collected_clusters", len(frame) if is_pilot_collected else 0)
    if bool(collected_count) != collected.any():
        raise InputError(
            Parameter("collected_clusters"),
            f" is {collected_count:,}, and must count the clusters in which the ",
            Parameter("collected"),
            f" {format_values(collected)} rows lie.",
        )
    max_name = "n_clusters" if "n_clusters" in counts else "max_clusters"
    max_count = counts.get(max_name, MAX_SAMPLE_SIZE)
    if not collected_count <= max_count <= counts.get("max_clusters", MAX_SAMPLE_SIZE):
        raise InputError(
            Parameter(max_name),
            f" {max_count:,} counts all clusters, so it must be from the {collected_count:,} collected ones to ",
            Parameter("max_clusters"),
            ".",
        )
    min_count = counts.get("n_clusters", max(collected_count, 1))
    return ClusterLimits(cost, collected_count, min_count, max_count, frame.mean_sizes)
