import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxfront as jf
from jaxfront import core
from tests.oracles import (
    compute_true_risks,
    make_figure_5_population,
    make_model_moments,
    make_random_model,
    make_random_rows,
    simulate_rows,
    solve_path,
)

FIGURE_5_VALUES = {
    "a": ((1.74316, 1.11891), (0.09736, 0.60852), (0.0299, 0.7686)),
    "b": ((1.765625, 1.765625), (0.257552, 0.257552), (0.2799, 0.4108)),
}


@pytest.mark.parametrize("panel", "ab")
def test_figure_5_matches_reference_values(panel):
    population, known_covariance, empirical = FIGURE_5_VALUES[panel]
    result = jf.sweep(*make_figure_5_population(panel), lambdas=3, replicates=100_000)
    assert_allclose(result.population[1], population, atol=1e-5)
    assert (np.abs(result.known_covariance.excess[1] - known_covariance) < 4 * result.known_covariance.stderr[1]).all()
    # The reference is a simulation of the same length.
    assert (np.abs(result.empirical.excess[1] - empirical) < 4 * 2**0.5 * result.empirical.stderr[1]).all()


def test_share_below_the_population_risk_follows_proposition_2():
    population, _ = make_figure_5_population("a")
    assert_allclose(jf.sweep(population, 100, 3).known_covariance.below[1], (0.40, 0.06), atol=0.02)
    assert_allclose(jf.sweep(population, 10**9, 3).empirical.below[1], 0.5, atol=0.02)
    equal_coef_population = jf.GaussianPopulation([np.eye(12), 6.25 * np.eye(12)], np.ones((2, 12)))
    assert not jf.sweep(equal_coef_population, 100, 3).empirical.below.any()


def assert_same_distribution(result, simulated):
    for actual, expected in zip((result.empirical, result.known_covariance), simulated, strict=True):
        assert stats.ks_2samp(actual.risks, expected).pvalue.min() > 1e-4


@pytest.mark.parametrize(
    ("group_count", "has_location", "intercept"),
    [(2, False, False), (2, True, True), (2, True, False), (3, True, True)],
)
def test_risk_distribution_matches_simulation_that_draws_rows(rng, group_count, has_location, intercept):
    covariances, coefs, noise = make_random_model(rng, 3, group_count)
    means = rng.normal(size=(group_count, 3))
    intercepts = rng.normal(size=group_count)
    if not has_location:
        means[:] = intercepts[:] = 0
    location = {"means": means, "intercepts": intercepts, "fit_intercept": intercept} if has_location else {}
    population = jf.GaussianPopulation(covariances, coefs, noise, **location)
    sizes = [9, 14, 11][:group_count]

    def draw_rows(k, shape):
        x = rng.multivariate_normal(means[k], covariances[k], shape)
        y = intercepts[k] + x @ coefs[k] + noise[k] ** 0.5 * rng.normal(size=shape)
        return np.concatenate([np.ones((*shape, int(intercept))), x], axis=-1), y

    rows = np.column_stack(draw_rows(1, (400_000,)))
    assert_allclose(population.moments.joint[1], rows.T @ rows / len(rows), atol=0.04)
    result = jf.sweep(population, sizes, 10 if group_count == 3 else 4, 6000, keep=True)
    assert_same_distribution(result, simulate_rows(draw_rows, population.moments, sizes, result.group_weights, 6000))
    kept = result.empirical
    coef = np.concatenate([kept.intercept[..., None], kept.coef], axis=-1)[..., 0 if intercept else 1 :]
    assert_allclose(kept.risks, compute_true_risks(population.moments, coef), rtol=1e-8)
    assert_allclose([kept.mean, kept.std], [kept.risks.mean(axis=0), kept.risks.std(axis=0, ddof=1)], rtol=1e-8)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_empirical_population_resamples_its_rows(rng, is_weighted):
    X, y, groups = make_random_rows(rng, (500, 300), 2)
    sample_weight = np.exp(X[:, 0] / 2) if is_weighted else np.ones(800)
    inputs = {"X": X, "y": y, "sensitive_features": groups, "sample_weight": sample_weight}
    population = jf.EmpiricalPopulation(**inputs)

    def draw_rows(k, shape):
        rows = rng.choice(800, shape, p=(p := sample_weight * (groups == k)) / p.sum())
        return np.column_stack([np.ones(800), X])[rows], y[rows]

    result = jf.sweep(population, (45, 90), 3, 4000, keep=True)
    assert_allclose(result.population, jf.fit_frontier(**inputs, lambdas=3).risks)
    assert_same_distribution(result, simulate_rows(draw_rows, population.moments, (45, 90), result.group_weights, 4000))


def test_missed_category_is_counted_and_has_zero_coefficient(rng):
    X, y, groups = make_random_rows(rng, (500, 500), 1)
    is_rare = np.isin(np.arange(1000), [np.flatnonzero(groups == k)[:10] for k in (0, 1)])
    population = jf.EmpiricalPopulation(np.column_stack([X, is_rare]), y + 50 * is_rare, sensitive_features=groups)
    result = jf.sweep(population, 40, 3, 4000, keep=True)
    miss_probability = 0.98**40
    assert result.deficient_draws / 4000 == pytest.approx(1 - (1 - miss_probability) ** 2, abs=0.03)
    assert np.mean(np.abs(result.empirical.coef[:, 1, 1]) < 1e-6) == pytest.approx(miss_probability**2, abs=0.03)
    assert np.isfinite(result.empirical.mean).all()
    assert "missed category" in result.notes[0]


@pytest.mark.parametrize("has_moments", [True, False])
def test_sampled_population_matches_equivalent_gaussian(has_moments):
    def make_sampler(spread, slope):
        def draw_rows(key, n):
            x, noise = jax.random.normal(key, (2, n))
            return spread * x[:, None], slope * spread * x + noise

        return draw_rows

    gaussian = jf.GaussianPopulation([[[1]], [[4]]], [[1], [0]], fit_intercept=True)
    sampled = jf.SampledPopulation(
        [make_sampler(1, 1), make_sampler(2, 0)], moments=gaussian.moments if has_moments else None
    )
    actual, expected = (jf.sweep(population, 20, 3, 10_000).empirical for population in (sampled, gaussian))
    assert (np.abs(actual.excess - expected.excess) < 4 * np.hypot(actual.stderr, expected.stderr)).all()


def test_custom_estimators_share_draws(rng):
    population = jf.GaussianPopulation(*make_random_model(rng, 3), means=rng.normal(size=(2, 3)))
    estimators = {"same": core.path, "zero": lambda _, grid: jnp.zeros((len(grid), 4))}
    result = jf.sweep(population, 20, 4, 3000, keep=True, estimators=estimators, ridge=0.3)
    assert_allclose(result["same"].risks, result.empirical.risks, rtol=1e-8)
    assert_allclose(result["zero"].mean, np.tile(population.moments.yy, (4, 1)))
    differences = result["ridge"].risks - result.empirical.risks
    paired = result.difference("ridge", "empirical")
    assert_allclose([paired.mean, paired.stderr], [differences.mean(axis=0), stats.sem(differences)], rtol=1e-7)


def test_ridge_runs_with_fewer_rows_than_features(rng):
    population = jf.GaussianPopulation(*make_random_model(rng, 12), intercepts=3.0)
    with pytest.raises(ValueError, match="does not exist"):
        jf.sweep(population, 5)
    result = jf.sweep(population, 5, [0.5], 4000, ridge="loo")
    assert np.isnan(result.empirical.mean).all()
    assert (result.population < result["ridge"].mean).all()
    assert (result["ridge"].mean < 0.5 * population.moments.yy).all()


def test_insufficient_sizes_give_nan_or_infinity():
    population, _ = make_figure_5_population("a")
    result = jf.sweep(population, (11, 13), 3, 1000)
    assert np.isinf(result.empirical.mean[0]).all()
    assert np.isfinite(result.empirical.stderr[1]).all()
    assert np.isnan(result.empirical.mean[2]).all()
    assert np.isnan(result.known_covariance.mean[1:]).all()
    result = jf.sweep(population, 15, 3, 1000)
    assert np.isfinite(result.known_covariance.mean).all()
    assert np.isinf(result.known_covariance.stderr).all()
    assert "infinite variance" in result.notes[-1]


def test_longer_sweep_extends_shorter_and_float32_shares_draws(rng):
    model = make_random_model(rng, 3)
    population = jf.GaussianPopulation(*model)
    short, long, other = (jf.sweep(population, 20, 4, *run, keep=True) for run in ((70, 1), (999, 1), (70, 2)))
    assert_array_equal(short.empirical.risks, long.empirical.risks[:70])
    assert not np.isin(other.empirical.risks, long.empirical.risks).any()
    assert_allclose(jf.sweep(population, 20, 4, 999, 1).empirical.std, long.empirical.std, rtol=1e-10)
    assert_allclose(jf.sweep(population, 20, 4, 999, 1, dtype="float32").empirical.mean, long.empirical.mean, rtol=1e-5)
    moments = make_model_moments(*model)
    assert_allclose(long.population, compute_true_risks(moments, solve_path(moments, long.group_weights)))


def test_new_values_do_not_recompile(rng, compilations):
    jf.sweep(*make_figure_5_population("a"), 3, 100)
    compilations.clear()
    jf.sweep(jf.GaussianPopulation(*make_random_model(rng, 12)), (77, 1000), [0.1, 0.2, 0.9], 5000, seed=9)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: jf.sweep(p, (30, 30.5)), "whole number"),
        (lambda p: jf.sweep(p, {"a": 30, "b": 30}), "the groups are"),
        (lambda p: jf.sweep(p, 30, replicates=10**9, keep=True), "keep=False"),
        (lambda p: jf.sweep(p, 30, estimators={"bad": lambda _, grid: grid}), r"shape \(50, 12\)"),
        (lambda p: jf.GaussianPopulation([np.eye(2), np.ones((2, 2))], np.eye(2)), "group 1 is not positive definite"),
        (lambda p: jf.GaussianPopulation([np.eye(2), np.tri(2)], np.eye(2)), "not symmetric"),
        (lambda p: jf.GaussianPopulation([np.eye(2)] * 2, np.ones((2, 3))), "covariances must have shape"),
    ],
)
def test_invalid_settings_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_figure_5_population("a")[0])
