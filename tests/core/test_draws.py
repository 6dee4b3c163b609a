import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from jaxfront import core
from jaxfront.core.sampling.draws import compute_gamma_derivative, derive_replicate_streams, draw_bartlett_factors
from tests.oracles import compute_finite_difference, make_model_moments, make_random_model, make_random_rows

pytestmark = pytest.mark.usefixtures("x64")


def draw_factors(sizes, dimension, replicate_count):
    streams = derive_replicate_streams(jnp.array([1, 2], jnp.uint32), jnp.arange(replicate_count))
    return jnp.moveaxis(jax.jit(draw_bartlett_factors, static_argnums=(2, 3))(streams, sizes, dimension, False), -1, 0)


def test_bartlett_entries_are_independent_chi_and_normal():
    sizes = np.array([3.6, 200])
    samples = np.asarray(draw_factors(sizes, 5, 40_000))
    columns = []
    for k, i, j in np.ndindex(2, 5, 5):
        if j > i or j >= sizes[k]:
            assert not samples[:, k, i, j].any()
        else:
            columns.append((stats.chi(sizes[k] - j) if i == j else stats.norm).cdf(samples[:, k, i, j]))
            assert stats.kstest(columns[-1], "uniform").pvalue > 1e-4
    for values in (np.array(columns), np.abs(np.array(columns) - 0.5)):
        assert np.abs(np.corrcoef(values) - np.eye(len(columns))).max() < 4.5 / 200
        assert abs(np.corrcoef(values[:, 1:].ravel(), values[:, :-1].ravel())[0, 1]) < 0.005


def test_draws_are_differentiable_in_the_size():
    def compute_mean_trace(n):
        return jnp.mean(jnp.sum(jnp.linalg.inv(draw_factors(n[None], 4, 20_000)[:, 0]) ** 2, axis=(1, 2)))

    value, gradient = jax.value_and_grad(compute_mean_trace)(jnp.array(20.5))
    assert_allclose([value, gradient], [4 / 15.5, -4 / 15.5**2], rtol=0.01)


def test_size_gradient_is_finite_for_an_empty_group_with_intercept(rng):
    population = make_model_moments(*make_random_model(rng, 3))

    def sum_moments(sizes):
        return core.draw_moments(jax.random.key(0), population, sizes, intercept=True).joint.sum()

    assert np.isfinite(jax.grad(sum_moments)(jnp.array([5.0, 0.0]))).all()


def test_drawn_moments_average_to_the_population(rng):
    population = make_model_moments(*make_random_model(rng, 3))
    keys = jax.random.split(jax.random.key(0), 5000)
    samples = jax.vmap(lambda key: core.draw_moments(key, population, jnp.array([8, 20])))(keys)
    error = samples.joint.mean(axis=0) - population.joint
    assert (np.abs(error) < 4.5 * samples.joint.std(axis=0) / 5000**0.5).all()


def test_core_sweep_differentiates_through_draw_fit_and_risk(rng):
    population = make_model_moments(*make_random_model(rng, 3))
    direction = make_model_moments(*make_random_model(rng, 3))

    @jax.jit
    def compute_risk(t):
        perturbed = jax.tree.map(lambda a, b: a + t * b, population, direction)
        result = core.sweep(jax.random.key(0), perturbed, 15, jnp.array([0.2, 0.7]), replicates=8)
        return result.empirical.mean() + result.known_covariance.mean()

    assert_allclose(jax.grad(compute_risk)(0.0), compute_finite_difference(compute_risk, 0.0, 1), rtol=1e-6)


@pytest.mark.parametrize(("shape", "tolerance"), [(2, 1e-2), (20, 1e-4), (1e9, 1e-5)])
def test_gamma_derivative_equals_finite_difference_of_quantile(shape, tolerance):
    ranks = np.linspace(0.001, 0.999, 101)
    expected = compute_finite_difference(lambda a: stats.gamma.ppf(ranks, a), shape, 1, 1e-4 * shape)
    assert_allclose(compute_gamma_derivative(shape, stats.gamma.ppf(ranks, shape)), expected, rtol=tolerance)


@pytest.mark.parametrize("intercept", [False, True])
def test_merging_an_empty_draw_is_the_identity(rng, intercept):
    population = make_model_moments(*make_random_model(rng, 3))
    first, second = (core.draw_moments(jax.random.key(n), population, [5, n], intercept) for n in (9, 0))
    assert not second.joint[1].any()
    assert_allclose(first.merge(second).joint[1], first.joint[1])
    assert_allclose(first.merge(second).joint[0], (first.joint[0] + second.joint[0]) / 2)
    gradient = jax.grad(lambda p: core.draw_moments(jax.random.key(0), p, [5, 0], intercept).joint.sum())(population)
    assert np.isfinite(gradient.joint).all()


def test_intercept_is_inferred_from_moments(rng):
    X, y, groups = make_random_rows(rng)
    with_intercept = jf.GaussianPopulation([np.eye(4)] * 2, np.eye(4)[:2], fit_intercept=True).moments
    cases = [
        (with_intercept, True),
        (core.moments(np.column_stack([np.ones(100), X]), y, groups), True),
        (core.moments(X, y, groups), False),
        (core.Moments(*with_intercept)._replace(count=np.array([100.0, 100])), False),
    ]
    for moments, intercept in cases:
        inferred, explicit, opposite = (
            core.excess_risk(jax.random.key(0), moments, 12, 0.5, 4, flag, True).total
            for flag in (None, intercept, not intercept)
        )
        assert_allclose(inferred, explicit)
        assert not np.allclose(inferred, opposite)


def test_gaussian_kernels_raise_on_non_gaussian_moments(rng):
    X, y, groups = make_random_rows(rng)
    uncentered = jf.GaussianPopulation(*make_random_model(rng, 3), means=np.ones((2, 3)), fit_intercept=False)
    for population in (jf.EmpiricalPopulation(X, y, sensitive_features=groups), uncentered):
        for kernel, arguments in ((core.excess_risk, (0.5,)), (core.sweep, ([0.5],)), (core.draw_moments, ())):
            with pytest.raises(TypeError, match=r"Use jaxfront\.sweep"):
                kernel(jax.random.key(0), population.moments, 20, *arguments)
        assert np.isfinite(core.path(population.moments, 0.5)).all()
