"""How many rows and clusters to collect from each group."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import format_values
from jaxfront.data.scalars import validate_choice, validate_integer, validate_number
from jaxfront.simulation.evaluator import build_evaluator
from jaxfront.simulation.planning.arguments import (
    MIN_TARGET,
    ClusterArguments,
    build_constraints,
    validate_budgets,
    validate_lam,
    validate_targets,
)
from jaxfront.simulation.planning.assessment import Assessor
from jaxfront.simulation.planning.budget_search import find_min_budget
from jaxfront.simulation.planning.curve import BudgetCurve
from jaxfront.simulation.planning.objective import Objective, build_group_coefficients
from jaxfront.simulation.planning.plan import Plan
from jaxfront.simulation.planning.planner import Planner
from jaxfront.simulation.populations import Population, require_population

MINIMAX_REPLICATE_FACTOR = 8
"""With a target or several losses, a Monte Carlo error becomes an error in the plan, so more replicates are drawn."""


def allocate(
    population: Population,
    budget: float | Sequence[float] | None = None,
    lam: Any = None,
    costs: Any = None,
    estimator: str = "empirical",
    *,
    objective: str = "weighted",
    collected: Any = 0,
    caps: Any = None,
    min_sizes: Any = None,
    response_rates: Any = None,
    cluster_cost: float | None = None,
    n_clusters: int | None = None,
    max_clusters: int | None = None,
    collected_clusters: int | None = None,
    target: Any = None,
    replicates: int | None = None,
    seed: int = 0,
) -> Any:
    """Find the sample sizes that spend a budget best, or the cheapest that reach a target.

    An argument for each group is one value for all, a sequence, or a mapping by label that may omit groups.

    Args:
        population: What the rows come from. An `EmpiricalPopulation` is taken as a pilot sample. If it has clusters,
            the plan has two stages: a number of clusters, and each group's rows among theirs.
        budget: The maximum cost of the new rows and clusters. A sequence gives a plan for each.
        lam: The model to be fitted: a lambda, or a weight for each group. By default equal weights. For
            "average" it is a grid, by default an even one.
        costs: Each group's cost of approaching one row, whether or not it responds. By default 1.
        estimator: "empirical" (eq 12) or "known_covariance" (eq 13).
        objective: The "weighted" excess risk, its "average" over a grid, or the "worst" group's excess risk.
        collected: Each group's rows already collected, or "pilot" for those of an `EmpiricalPopulation`. They cost
            nothing.
        caps: Each group's maximum total size. None, or infinity, is no limit.
        min_sizes: Each group's minimum total size. By default what estimating its own risk takes: two rows more than
            its coefficients, and at least 10, as far as `caps` allow.
        response_rates: Each group's share of approached rows that respond, at random. By default 1.
        cluster_cost: The cost of one new cluster. With clusters, this or a limit on their number is required.
        n_clusters: Fixes the total number of clusters.
        max_clusters: Limits the total number of clusters.
        collected_clusters: The clusters in which the `collected` rows lie. For "pilot", by default the pilot's.
        target: Instead of a budget, the objective to reach, or the excess risk to reach for each group.
        replicates: The number of draws that estimate a plan's objective. By default, enough for a standard error of
            about 1%, or 2% with clusters. Targets and comparisons of sizes use several times as many.
        seed: Fixes the draws.

    Returns:
        A `Plan`, with the sizes, their cost and their excess risk. For a sequence of budgets, a `BudgetCurve`.

    Raises:
        TypeError: If `population` is not a `Population`.
        ValueError: If an argument is invalid, both or neither of `budget` and `target` are given, `budget` cannot pay
            for the minimum sizes, or the limits allow no finite excess risk or do not allow `target`.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2), noise_variances=(1, 9))
        >>> plan = jf.allocate(population, budget=106, estimator="known_covariance")
        >>> plan.sizes.tolist(), round(plan.excess_risk, 3)
        ([28, 78], 0.08)
    """
    require_population(population)
    validate_choice(objective, "objective", ("weighted", "average", "worst"))
    if (budget is None) == (target is None):
        problem = "neither" if budget is None else "both"
        raise InputError("Give either ", Parameter("budget"), " or ", Parameter("target"), f"; got {problem}.")
    replicates = None if replicates is None else validate_integer(replicates, "replicates", 2)
    grid = validate_lam(lam, objective, population.groups)
    evaluator = build_evaluator(population, grid, estimator)
    cluster_arguments = ClusterArguments(cluster_cost, n_clusters, max_clusters, collected_clusters)
    constraints = build_constraints(evaluator, costs, response_rates, collected, min_sizes, caps, cluster_arguments)
    reported = Objective(
        evaluator,
        build_group_coefficients(grid.shape) if objective == "worst" else grid[None] / len(grid),
        replicates,
        MINIMAX_REPLICATE_FACTOR if objective == "worst" or target is not None else 1,
        validate_integer(seed, "seed", 0),
    )
    planner = Planner(reported, constraints)

    if target is None:
        budgets = validate_budgets(budget, constraints)
        plans, estimate = {}, None
        for amount in sorted(set(budgets)):
            estimate = planner.find_best(amount, anchor=estimate)
            plans[amount] = _build_plan(Assessor(planner, reported, amount, estimate), objective)
        return (
            BudgetCurve(tuple(plans[amount] for amount in budgets))
            if np.ndim(np.asarray(budget))
            else plans[budgets[0]]
        )
    if np.ndim(target) == 0 and not hasattr(target, "keys"):
        return _build_plan(_reach_target(planner, reported, validate_number(target, "target", MIN_TARGET)), objective)
    targets = validate_targets(target, population.groups)
    coefficients = (build_group_coefficients(grid.shape) / targets[:, None, None])[np.isfinite(targets)]
    planner = Planner(dataclasses.replace(reported, coefficients=coefficients), constraints)
    return _build_plan(_reach_target(planner, reported, 1.0), objective, targets)


def _reach_target(planner: Planner, reported: Objective, target: float) -> Assessor:
    """Return the cheapest plan whose corrected objective is at most `target`."""

    @functools.cache
    def assess(budget: float) -> Assessor:
        return Assessor(planner, reported, budget, planner.find_best(budget))

    constraints = planner.constraints
    budget = find_min_budget(lambda budget: planner.objective.compute_value(assess(budget).excess), target, constraints)
    if budget == np.inf:
        largest = assess(constraints.compute_budget_range()[1])
        design = largest.estimate.design
        is_capped = design.n_clusters is None or (design.sizes == constraints.caps).any()
        raise InputError(
            Parameter("target"),
            " cannot be reached within ",
            Parameter(
                "caps"
                if is_capped
                else "max_clusters"
                if constraints.count_min_clusters() != design.n_clusters
                else "n_clusters"
            ),
            f". The largest plan has an objective of {reported.compute_value(largest.excess):.4g}, and leaves the "
            f"groups excess risks of {format_values(largest.excess.mean(axis=0))}.",
        )
    design = assess(budget).estimate.design
    return dataclasses.replace(
        assess(budget), budget=min(constraints.compute_cost(design.sizes, design.n_clusters), budget)
    )


def _build_plan(assessor: Assessor, objective: str, targets: Floats | None = None) -> Plan:
    constraints, estimate = assessor.planner.constraints, assessor.estimate
    evaluator, design = assessor.reported.evaluator, estimate.design
    sizes = design.sizes.astype(np.int64)
    return Plan(
        groups=evaluator.population.groups,
        sizes=sizes,
        additional=sizes - constraints.collected,
        approaches=constraints.count_approaches(sizes).astype(np.int64),
        n_clusters=design.n_clusters,
        additional_clusters=design.n_clusters and design.n_clusters - design.collected_clusters,
        cost=min(constraints.compute_cost(sizes, design.n_clusters), assessor.budget),  # it can exceed only by rounding
        budget=assessor.budget,
        objective=objective,
        targets=targets,
        excess_risk=assessor.reported.compute_value(assessor.excess),
        stderr=assessor.correction
        * float(estimate.compute_stderr(assessor.reported.select_largest_loss(estimate.excess))),
        group_excess=assessor.excess.mean(axis=0),
        population_risks=evaluator.population_risks.mean(axis=0),
        risk_name=evaluator.population.loss.risk_name,
        pilot_correction=assessor.correction,
        method=estimate.method,
        _assessment=assessor,
    )
