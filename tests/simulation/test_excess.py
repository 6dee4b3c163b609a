import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf
from jaxfront import core
from tests.oracles import compute_finite_difference, make_figure_5_population, make_random_model

FIRST_ORDER = {
    "a": [(0.05517, 0.34483), (0.01225, 0.07658), (-0.06433, 0.06433)],
    "b": [(0.16, 0.16), (0.13271, 0.13271), (-0.06635, 0.06635)],
}
SIMULATED = {
    "a": [(0.0804, 0.5027), (0.0297, 0.1857), (-0.0802, 0.0802)],
    "b": [(0.1890, 0.1890), (0.1564, 0.1564), (-0.0655, 0.0655)],
}


@pytest.mark.parametrize("panel", "ab")
def test_figure_5_terms_match_reference_values(panel):
    for method, expected, tolerance in (("first_order", FIRST_ORDER, 1e-5), ("auto", SIMULATED, 2.5e-3)):
        excess = jf.excess_risk(*make_figure_5_population(panel), method=method, replicates=100_000)
        assert_allclose([excess.variance, excess.bias, excess.cross], expected[panel], atol=tolerance)
    exact = jf.excess_risk(*make_figure_5_population(panel), estimator="known_covariance")
    assert exact.method == "exact"
    assert_allclose(exact.total, {"a": (0.09736, 0.60852), "b": 0.257552}[panel], atol=1e-5)


def make_population(kind, rng):
    if kind == "example":
        X, y, black = jf.load_example()
        return jf.EmpiricalPopulation(X[["coins", "xage", "female"]], y, sensitive_features=black)
    location = {"means": rng.normal(size=(3, 3)), "intercepts": rng.normal(size=3)}
    return jf.GaussianPopulation(*make_random_model(rng, 3, 3), **location, fit_intercept=kind == "intercept")


@pytest.mark.parametrize("kind", ["intercept", "misspecified", "example"])
def test_terms_sum_to_sweep_excess_and_approach_first_order(rng, kind):
    population = make_population(kind, rng)
    group_count = len(population.groups)
    grid = rng.dirichlet(np.full(group_count, 3), 2)
    sizes = np.array([20, 30, 25][:group_count])
    sweep_result = jf.sweep(population, sizes, grid, 20_000, seed=1)
    for estimator, risks in sweep_result.estimators.items():
        excess = jf.excess_risk(population, sizes, grid, estimator, replicates=20_000)
        assert (np.abs(excess.total - risks.excess) < 4 * np.hypot(excess.stderr, risks.stderr)).all()
        assert (excess.variance is None) == (kind != "intercept")
        assert_allclose(np.vecdot(grid, excess.cross), 0, atol=1e-12)
        simulated, formula = (
            jf.excess_risk(population, 30 * sizes, grid, estimator, method=method)
            for method in ("simulation", "first_order")
        )
        for term in ("variance_plus_bias", "cross"):
            tolerance = 4 * simulated.stderrs[term] + 0.01 * simulated.variance_plus_bias
            assert (np.abs(getattr(simulated, term) - getattr(formula, term)) < tolerance).all()


def test_too_few_rows_give_infinity_or_an_error():
    population, _ = make_figure_5_population("a")
    assert np.isinf(jf.excess_risk(population, (13, 30), estimator="known_covariance").total).all()
    with pytest.raises(ValueError, match="short of rows by 2"):
        jf.excess_risk(population, (10, 30), estimator="known_covariance")


def test_bound_rates_are_unit_free_and_match_first_order():
    excess = jf.excess_risk(*make_figure_5_population("a"), method="first_order")
    rates = excess.rates().groupby(["result", "side"]).rate.apply(np.array)
    assert_allclose(rates["Corollary 2", "upper"], excess.variance)
    for side in ("lower", "upper"):
        assert_allclose(rates["Theorem 2", side], excess.variance)
        assert_allclose(rates["Theorem 3", side], excess.bias * 12 / 13)
    assert (rates["Proposition 4", "upper"] >= np.abs(excess.cross)).all()
    rescaled = jf.GaussianPopulation([100 * np.eye(12), 625 * np.eye(12)], [np.eye(12)[0] / 10, np.zeros(12)])
    assert_allclose(jf.excess_risk(rescaled, 30, method="first_order").rates().rate, excess.rates().rate)


@pytest.mark.parametrize("is_known_covariance", [False, True])
def test_core_excess_risk_matches_top_level_value_and_derivative(rng, x64, is_known_covariance):
    population = jf.GaussianPopulation(*make_random_model(rng, 3), means=rng.normal(size=(2, 3)))
    estimator = "known_covariance" if is_known_covariance else "empirical"

    def compute_core_excess(n):
        key = jax.random.key(0)
        return core.excess_risk(key, population.moments, [n, 40.0], 0.3, 30_000, True, is_known_covariance).total.sum()

    def compute_top_level_excess(n):
        return jf.excess_risk(population, (n, 40), 0.3, estimator, replicates=300_000).total.sum()

    value, slope = jax.value_and_grad(compute_core_excess)(24.0)
    assert value == pytest.approx(compute_top_level_excess(24), rel=1e-10 if is_known_covariance else 0.01)
    assert slope == pytest.approx(compute_finite_difference(compute_top_level_excess, 24, 1, 2), rel=0.05)


@pytest.mark.parametrize("d", [40, 70])
def test_high_dimensional_simulation_matches_exact_formula(rng, d):
    population = jf.GaussianPopulation(*make_random_model(rng, d))
    grid = np.linspace(0, 1, 21)
    simulated = jf.excess_risk(population, 200, grid, "known_covariance", method="simulation", replicates=1000)
    exact = jf.excess_risk(population, 200, grid, "known_covariance")
    assert (np.abs(simulated.total - exact.total) < 4 * simulated.stderr).all()


def test_cross_term_rate_has_the_groups_ratio_of_the_cross_term():
    excess = jf.excess_risk(*make_figure_5_population("a"), 0.2, method="first_order")
    rates = excess.rates().query("result == 'Proposition 4'").rate.to_numpy()
    assert rates[0] / rates[1] == pytest.approx(-excess.cross[0] / excess.cross[1])
