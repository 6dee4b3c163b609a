"""The solver for two Gaussian groups against a direct solve on the same draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from jaxfront.core.lanes.lanczos import solve_shifted_systems
from jaxfront.data.grid import validate_grid
from jaxfront.simulation.pair_model import build_pair_model
from tests.oracles import make_random_model

GRIDS = [[0, 0.3, 0.5], [0.2, 0.5, 0.75], [0.9, 0.99, 1]]


def solve_directly(sample, group_weights):
    matrices = jnp.tensordot(group_weights, sample.xx, 1)
    return jnp.linalg.solve(matrices, (group_weights @ sample.xy)[..., None])[..., 0]


def assert_matches_direct_solve(population, sizes, lambdas, rtol):
    assert build_pair_model(population, np.array(sizes), validate_grid(lambdas, (0, 1))) is not None
    result = jf.sweep(population, sizes, lambdas, 24, keep=True, estimators={"direct": solve_directly})
    assert_allclose(result.empirical.risks, result["direct"].risks, rtol=rtol)
    return result


@pytest.mark.parametrize("d", [1, 7])
@pytest.mark.parametrize("has_intercept", [False, True])
def test_exact_reduction_equals_direct_solve(rng, d, has_intercept):
    location = {"means": rng.normal(size=(2, d)), "intercepts": [0, 3]} if has_intercept else {}
    population = jf.GaussianPopulation(*make_random_model(rng, d), **location)
    for sizes in [(d + 5, 1000), (30, d + 5)]:
        result = assert_matches_direct_solve(population, sizes, [0, 0.01, 0.5, 1], 1e-9)
        assert_allclose(result.known_covariance.risks[:, [0, -1]], result["direct"].risks[:, [0, -1]], rtol=1e-9)


@pytest.mark.parametrize("scales", [(1, 1), (100, 1), (1, 100), "spherical", "ill-conditioned"])
def test_iteration_meets_its_tolerance(rng, scales):
    covariances, coefs, noise_variances = make_random_model(rng, 40)
    if scales == "spherical":
        covariances = [np.eye(40), 6.25 * np.eye(40)]
    elif scales == "ill-conditioned":  # it takes several restarts
        covariances = [np.diag(np.geomspace(1e-3, 1e3, 40)), np.eye(40)]
    else:
        covariances = covariances * np.array(scales)[:, None, None]
    population = jf.GaussianPopulation(covariances, coefs, noise_variances)
    for sizes in [(50, 50), (200, 300), (40_000, 200)]:
        for lambdas in GRIDS:
            assert_matches_direct_solve(population, sizes, lambdas, 1e-7)


def test_iteration_handles_an_intercept_and_a_long_grid(rng):
    population = jf.GaussianPopulation(*make_random_model(rng, 40), means=rng.normal(size=(2, 40)))
    result = assert_matches_direct_solve(population, (100, 80), 101, 1e-7)
    assert_allclose(result.known_covariance.risks[:, [0, -1]], result["direct"].risks[:, [0, -1]], rtol=1e-9)


@pytest.mark.usefixtures("x64")
def test_replicate_is_unaffected_by_slower_ones_in_its_batch(rng):
    @jax.jit
    @jax.vmap
    def solve(eigenvalues):
        weights = np.array([[0.9, 0.1], [0.5, 0.5]])
        return solve_shifted_systems(lambda vector: eigenvalues * vector, right_side, weights, 1e-4, lambda y: y)

    right_side = rng.normal(size=40)
    fast, slow = np.linspace(1, 2, 40), np.geomspace(0.01, 1000, 40)
    alone, with_slow = solve(np.stack([fast, fast])), solve(np.stack([fast, slow]))
    assert_array_equal(alone[0], with_slow[0])
    assert_allclose(with_slow[1, :, 0], 0.1 * right_side / (0.9 * slow + 0.1), rtol=0, atol=1e-4)
