"""`make_gaussian_moments`, against `GaussianPopulation` and finite differences."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxfront as jf
from jaxfront import core
from tests.oracles import make_random_model

LOCATIONS = {"means": np.array([[1.0, -2.0], [0.5, 3.0]]), "intercepts": np.array([4.0, -1.0])}


@pytest.mark.parametrize("names", [(), ("means",), ("intercepts",), ("means", "intercepts")])
def test_matches_gaussian_population(rng, x64, names):
    model, locations = make_random_model(rng, 2), {name: LOCATIONS[name] for name in names}
    actual = core.make_gaussian_moments(*model, **locations)
    expected = jf.GaussianPopulation(*model, **locations).moments
    assert type(actual) is type(expected)
    np.testing.assert_allclose(actual.joint, expected.joint, atol=1e-12)
    np.testing.assert_allclose(actual.count, expected.count)


@pytest.mark.parametrize("has_intercept", [False, True])
def test_draws_read_intercept(x64, has_intercept):
    """A first feature of unit variance, with covariances that differ between the groups, resembles an intercept."""
    covariances, key = np.array([[[1, 0.5], [0.5, 2]], [[1, -0.2], [-0.2, 3]]]), jax.random.key(0)

    @jax.jit
    def simulate(coefs):
        moments = core.make_gaussian_moments(covariances, coefs, intercepts=1.0 if has_intercept else None)
        return [
            (
                core.draw_moments(key, moments, 20, intercept).xx,
                core.excess_risk(key, moments, 20, 0.3, intercept=intercept, known_covariance=True).total,
            )
            for intercept in (None, has_intercept)
        ]

    inferred, explicit = simulate(np.eye(2))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-12), inferred, explicit)
    assert np.allclose(inferred[0][:, 0, 0], 1) == has_intercept


def test_sweep_risks_reach_noise_variances(rng):
    covariances, coefs, noise_variances = make_random_model(rng, 2)
    moments = core.make_gaussian_moments(covariances, coefs, noise_variances, **LOCATIONS)
    assert {part.dtype.name for part in moments} == {"float32"}
    risks = core.sweep(jax.random.key(0), moments, 10_000, np.array([1.0, 0.0]), 4)
    np.testing.assert_allclose(np.diagonal(risks.empirical.mean(axis=0)), noise_variances, rtol=5e-3)


def test_gradient_and_vmap(rng, x64):
    def make_joint(covariances, coefs, noise_variances, locations):
        return core.make_gaussian_moments(covariances, coefs, noise_variances, **locations).joint

    models = [(*make_random_model(rng, 2, 2), LOCATIONS) for _ in range(2)]
    check_grads(make_joint, models[0], order=1)
    batched = jax.vmap(make_joint)(*jax.tree.map(lambda *leaves: np.stack(leaves), *models))
    np.testing.assert_allclose(batched, [make_joint(*model) for model in models], rtol=1e-12)


def test_negative_noise_variance_gives_nan(rng):
    joint = core.make_gaussian_moments(*make_random_model(rng, 2, 3)[:2], [1, -1, 0]).joint
    assert np.isnan(joint[1]).all()
    assert np.isfinite(joint[::2]).all()


@pytest.mark.parametrize("name", ["covariances", "coefs", "noise_variances", "means", "intercepts"])
def test_wrong_shape_raises(name):
    arguments = {"covariances": np.ones((2, 1, 1)), "coefs": np.ones((2, 1)), name: np.ones(3)}
    with pytest.raises(ValueError, match=rf"{name} must have shape .*got \(3,\)"):
        core.make_gaussian_moments(**arguments)
