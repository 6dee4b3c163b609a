"""Estimators of a replicate's rows see the sample of the built-in estimators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxfront as jf
from jaxfront.core.sampling.draws import derive_replicate_streams
from tests.oracles import compute_true_risks, make_random_model, make_random_rows


def fit_least_squares(key, x, y, groups, group_weights):
    row_weights = (group_weights / jnp.bincount(groups, length=group_weights.shape[1]))[:, groups]
    weighted = row_weights[:, None] * x.T
    return jnp.linalg.solve(weighted @ x, (weighted @ y)[..., None])[..., 0]


def compute_nonlinear_coef(xp, x, y):
    """Depends on the order and the tails of the rows (..., 16, 3), which their moments do not determine."""
    return xp.stack([xp.median(y, axis=-1), xp.abs(x[..., 1]).max(axis=-1), x[..., 0, 2] * y[..., -1]], axis=-1)


def make_population(kind, rng):
    model = make_random_model(rng, 2)
    if kind == "centered":
        return jf.GaussianPopulation(*model)
    if kind in ("intercept", "means without intercept"):
        return jf.GaussianPopulation(*model, means=rng.normal(size=(2, 2)), fit_intercept=kind == "intercept")
    if kind == "weighted rows":
        X, y, groups = make_random_rows(rng, (90, 60, 50), 2)
        return jf.EmpiricalPopulation(X + 10, y, sensitive_features=groups, sample_weight=rng.uniform(1, 9, 200))

    def draw_rows(key, n):
        x, noise = jax.random.uniform(key, (2, n), minval=-(3**0.5), maxval=3**0.5)
        return x[:, None], x + noise

    moments = jf.GaussianPopulation([[[1]]] * 2, [[1]] * 2, fit_intercept=True).moments
    return jf.SampledPopulation([draw_rows] * 2, moments=moments, reference_rows=2000)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("centered", (1, 3)),
        ("intercept", (2, 4)),
        ("means without intercept", (3, 50)),
        ("weighted rows", (3, 40, 85)),
        ("functions", (41, 7)),
    ],
)
def test_rows_have_the_moments_of_the_builtin_draw(rng, x64, kind, sizes):
    population = make_population(kind, rng)
    streams = derive_replicate_streams(jnp.array([1, 2], jnp.uint32), jnp.arange(50))

    @jax.jit
    def draw_both(sampler, raw_sampler):
        rows = jax.vmap(lambda stream: raw_sampler.draw_rows(stream, sizes), 1)(streams)
        return rows, jax.vmap(lambda sample: sample.joint, -1)(sampler.draw(streams, jnp.array(sizes, float)).moments)

    rows, joint = jax.device_get(draw_both(population.sampler, population.raw_sampler))
    actual = [block.mT @ block / block.shape[1] for block in np.split(rows, np.cumsum(sizes)[:-1], axis=1)]
    to_raw = population.basis.unshifted_inverse
    assert_allclose(np.stack(actual, axis=1), to_raw.T @ joint @ to_raw, rtol=1e-11, atol=1e-12)
    assert (rows[..., 0] == 1).all() == population.basis.intercept


def test_gaussian_rows_match_builtin_fit_and_numpy_simulation(rng):
    covariances, coefs, noise = make_random_model(rng, 2)
    means = rng.normal(size=(2, 2))
    population = jf.GaussianPopulation(covariances, coefs, noise, means=means)
    row_estimators = {
        "same": fit_least_squares,
        "nonlinear": lambda key, x, y, groups, grid: jnp.tile(compute_nonlinear_coef(jnp, x, y), (2, 1)),
        "random": lambda key, x, y, groups, grid: jnp.tile(jnp.append(jax.random.normal(key), x[0, 1:]), (2, 1)),
    }
    arguments = population, (3, 13), [0.2, 0.7], 4000, 0, True
    result = jf.sweep(*arguments, row_estimators=row_estimators)
    assert_allclose(result["same"].risks, result.empirical.risks, rtol=1e-9)
    assert_allclose(result.empirical.risks, jf.sweep(*arguments).empirical.risks, rtol=1e-12)

    groups = np.repeat([0, 1], (3, 13))
    x = means[groups] + np.matvec(np.linalg.cholesky(covariances)[groups], rng.normal(size=(4000, 16, 2)))
    y = np.vecdot(x, coefs[groups]) + np.sqrt(noise[groups]) * rng.normal(size=(4000, 16))
    expected = compute_nonlinear_coef(np, np.insert(x, 0, 1, axis=-1), y)
    nonlinear = result["nonlinear"]
    actual = np.column_stack([nonlinear.intercept[:, 0], nonlinear.coef[:, 0]])
    assert stats.ks_2samp(actual, expected).pvalue.min() > 1e-3
    assert stats.ks_2samp(nonlinear.risks[:, 0], compute_true_risks(population.moments, expected)).pvalue.min() > 1e-3

    key_normals = result["random"].intercept[:, 0]
    assert stats.kstest(key_normals, "norm").pvalue > 1e-3
    assert stats.pearsonr(key_normals[:, None], result["random"].coef[:, 0]).pvalue.min() > 1e-3


def test_resampled_rows_are_exact_and_match_builtin_fit(rng):
    X, y, groups = make_random_rows(rng, (90, 60), 1)
    X = np.column_stack([X, rng.random(150) < 0.4])
    population = jf.EmpiricalPopulation(X, y, sensitive_features=groups)

    def count_inexact_values(key, x, targets, _, grid):
        is_exact = jnp.isin(x[:, 2], jnp.array([0, 1])) & jnp.isin(targets, y) & (x[:, 0] == 1)
        return jnp.full((2, 3), jnp.sum(~is_exact))

    row_estimators = {"same": fit_least_squares, "inexact": count_inexact_values}
    result = jf.sweep(population, (45, 30), [0.2, 0.7], 50, keep=True, row_estimators=row_estimators)
    assert_allclose(result["same"].coef, result.empirical.coef, atol=1e-10)
    assert_array_equal(result["inexact"].coef.round(9), 0)


def test_rows_beyond_the_memory_are_refused(rng):
    with pytest.raises(ValueError, match=r"With row_estimators, one replicate at sizes .* GB"):
        jf.sweep(make_population("centered", rng), 10**12, row_estimators={"same": fit_least_squares})
