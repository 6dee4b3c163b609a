import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxfront as jf
from bench.numpy_plans import make_weighted_excess, search_budget_split
from bench.planning_study import REGIMES, search_best_sizes
from tests.oracles import make_figure_5_population, make_random_model


@pytest.mark.parametrize(("lam", "spreads", "distance", "noise", "budget"), REGIMES[::2])
def test_plan_matches_search_over_drawn_rows(lam, spreads, distance, noise, budget):
    covariances = np.array([spread**2 * np.eye(12) for spread in spreads])
    model = covariances, np.array([distance * np.eye(12)[0], np.zeros(12)]), noise
    plan = jf.allocate(jf.GaussianPopulation(*model), budget, lam)
    excess = make_weighted_excess(*model, np.array([lam, 1 - lam]), (budget, budget), 1500)
    assert plan.sizes.sum() == budget
    assert excess(*plan.sizes) <= 1.005 * excess(*search_budget_split(excess, budget, 5))
    assert plan.excess_risk == pytest.approx(excess(*plan.sizes), abs=4 * plan.stderr + 0.02 * plan.excess_risk)


def test_known_covariance_plan_has_lower_excess_than_eq_17():
    plan = jf.allocate(make_figure_5_population("a")[0], 60, estimator="known_covariance")
    comparison = {name: (sizes[0], round(value, 3)) for name, (sizes, value) in plan.comparison.items()}
    assert comparison == {"plan": (23, 0.298), "even": (30, 0.353), "proportional": (30, 0.353), "eq 17": (17, 0.379)}


@given(st.integers(0, 10**6))
def test_costs_caps_and_collected_rows_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    covariances, coefs, noise = make_random_model(rng, 3, 3)
    group_weights = rng.dirichlet([2, 2, 2])
    costs = rng.choice([0.1, 0.3, 1, 2.5], 3)
    collected = rng.integers(0, 12, 3)
    budget = rng.uniform(40, 70)
    caps = collected + rng.integers(10, 60, 3)
    plan = jf.allocate(
        jf.GaussianPopulation(covariances, coefs, noise),
        budget,
        group_weights,
        costs,
        "known_covariance",
        collected=collected,
        caps=caps,
        min_sizes=0,
    )
    rates = (
        group_weights**2
        * noise
        * np.trace(np.linalg.solve(np.tensordot(group_weights, covariances, 1), covariances), axis1=1, axis2=2)
    )
    candidates = np.array(list(itertools.product(*map(range, np.maximum(collected, 5), caps + 1))))
    min_excess = np.min(np.sum(rates / (candidates[(candidates - collected) @ costs <= budget] - 4), axis=1))
    assert plan.additional @ costs <= budget
    assert ((collected <= plan.sizes) & (plan.sizes <= caps)).all()
    assert plan.excess_risk == pytest.approx(np.sum(rates / (plan.sizes - 4)))
    assert plan.excess_risk <= 1.005 * min_excess


@pytest.mark.parametrize("objective", ["weighted", "worst"])
def test_plan_from_pilot_sample_is_near_optimal(objective):
    X, y, black = jf.load_example()
    population = jf.EmpiricalPopulation(X[["coins", "xage"]], y, sensitive_features=black)
    plan = jf.allocate(population, 150, 0.6, {0: 2, 1: 1}, objective=objective)
    regret = search_best_sizes(
        population, np.array([0.6, 0.4]), np.array([2, 1]), 150, tuple(plan.sizes), objective, 40_000
    )[1]
    assert regret < 0.005


def test_average_objective_matches_brute_force():
    plan = jf.allocate(make_figure_5_population("a")[0], 80, objective="average", estimator="known_covariance")
    lambdas = np.linspace(0, 1, 11)
    results = [
        jf.excess_risk(make_figure_5_population("a")[0], (n, 80 - n), lambdas, "known_covariance")
        for n in range(14, 67)
    ]
    values = [np.vecdot(result.total, result.group_weights).mean() for result in results]
    assert plan.excess_risk == pytest.approx(min(values))


def test_target_gives_smallest_budget():
    population, _ = make_figure_5_population("a")
    plan = jf.allocate(population, target=0.05, estimator="known_covariance")
    assert plan.excess_risk <= 0.05 < jf.allocate(population, plan.budget - 1, estimator="known_covariance").excess_risk
    with pytest.raises(ValueError, match="cannot be reached"):
        jf.allocate(population, target=0.05, estimator="known_covariance", caps=50)


def test_infeasible_budget_error_reports_minimum():
    population, _ = make_figure_5_population("a")
    with pytest.raises(ValueError, match=r"The smallest is 42, for \(14, 14\)"):
        jf.allocate(population, 41, costs=(1, 2), estimator="known_covariance")
    assert_array_equal(jf.allocate(population, 42, costs=(1, 2), estimator="known_covariance").sizes, 14)
    assert_array_equal(jf.allocate(population, 50, lam=1, min_sizes=0).sizes, (50, 0))
    assert_array_equal(jf.allocate(population, 50, lam=1).sizes, (36, 14))
    assert jf.allocate(population, 1e9).sizes.sum() == 1e9


def test_lam_pair_is_group_weights_in_population_order():
    population = jf.GaussianPopulation({"w": np.eye(3), "b": np.eye(3)}, np.eye(3)[:2], (1, 9))
    plans = [
        jf.allocate(population, 200, lam, {"b": 1}, "known_covariance") for lam in ((0.9, 0.1), {"b": 1, "w": 9}, 0.9)
    ]
    assert [plan.sizes.tolist() for plan in plans] == [[148, 52]] * 3
    with pytest.raises(ValueError, match="average"):
        jf.allocate(population, 200, [[1, 0], [0, 1]])
