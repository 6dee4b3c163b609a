"""`allocate` beside a NumPy search, and the minimax model beside SLSQP."""

from functools import partial

import jax
import numpy as np
from scipy.optimize import minimize

import jaxfront as jf
from bench import inputs
from bench.numpy_plans import make_weighted_excess, search_budget_split
from bench.numpy_surveys import make_survey
from bench.timing import build_row, format_duration, measure_median_seconds, measure_speedup
from jaxfront import core


def solve_minimax_with_slsqp(moments):
    """Return the minimax risk, by SLSQP on the epigraph form with exact Jacobians, from the equal-weight model."""

    def compute_slack(variables):
        return variables[-1] - moments.yy - (moments.xx @ variables[:-1] - 2 * moments.xy) @ variables[:-1]

    def compute_jacobian(variables):
        return np.column_stack([2 * (moments.xy - moments.xx @ variables[:-1]), np.ones(len(moments.yy))])

    start = np.append(np.linalg.solve(moments.xx.sum(0), moments.xy.sum(0)), 0)
    start[-1], objective_gradient = -compute_slack(start).min(), np.eye(len(start))[-1]
    constraint = {"type": "ineq", "fun": compute_slack, "jac": compute_jacobian}
    return minimize(
        lambda variables: variables[-1],
        start,
        jac=lambda _: objective_gradient,
        constraints=constraint,
        method="SLSQP",
        tol=1e-10,
    ).fun


def measure_five_group_plans():
    X, y, labels = inputs.make_rows(5000, 10, 5)
    survey = make_survey(np.random.default_rng(0), group_count=5)
    clustered = jf.EmpiricalPopulation(survey.X, survey.y, sensitive_features=survey.groups, clusters=survey.clusters)
    gaussian = jf.GaussianPopulation(*inputs.make_model(10, 5))
    pilot = jf.EmpiricalPopulation(X, y, sensitive_features=labels)
    cases = {
        "Gaussian, d 10": (gaussian, 2000, {}),
        "Gaussian, d 10, small samples": (gaussian, 200, {}),
        "a pilot of 5,000 rows, d 10": (pilot, 2000, {}),
        "the same, small samples": (pilot, 200, {}),
        "the same, for the worst group": (pilot, 2000, {"objective": "worst"}),
        "two stages, d 2": (clustered, 4000, {"cluster_cost": 20}),
    }
    for name, (population, budget, options) in cases.items():
        allocate = partial(jf.allocate, population, costs=(1, 2, 3, 1, 2), **options)
        budgets = budget * np.linspace(1, 10, 20)
        plan_seconds, curve_seconds = measure_median_seconds(
            partial(allocate, budget), partial(allocate, budgets), rounds=3
        )
        job = f"allocate, five groups, {name}, budget {budget:,}"
        yield build_row(job, format_duration(plan_seconds), "", "", "", "50 ms", plan_seconds < 0.05)
        ratio = curve_seconds / plan_seconds
        yield build_row(
            "20 budgets, up to ten times that",
            format_duration(curve_seconds),
            "one plan",
            format_duration(plan_seconds),
            f"{ratio:.1f}x as long",
            "at most 3x",
            ratio <= 3,
        )


def run():
    model, group_weights = inputs.make_model(12), np.array([0.7, 0.3])
    population = jf.GaussianPopulation(*model)

    def search_sizes():
        return search_budget_split(make_weighted_excess(*model, group_weights, (186, 186), 1500), 200, 14)

    yield measure_speedup(
        "allocate, two groups, d 12, budget 200",
        partial(jf.allocate, population, 200, 0.7),
        "NumPy search, 1,500 draws",
        search_sizes,
        10,
    )
    yield from measure_five_group_plans()
    moments = jf.GaussianPopulation(*inputs.make_model(12, 10)).moments
    with jax.enable_x64():
        device_moments = jax.device_put(moments)
        assert np.isclose(core.minimax(device_moments).risks.max(), solve_minimax_with_slsqp(moments), rtol=1e-7)
        yield measure_speedup(
            "minimax, 10 groups, d 12",
            lambda: core.minimax(device_moments).coef.block_until_ready(),
            "SLSQP",
            partial(solve_minimax_with_slsqp, moments),
            10,
        )
