import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxfront import core
from jaxfront.core.transport.solver import solve_potentials
from jaxfront.formulas import sketch, wavelets
from jaxfront.formulas.potentials import Problem, compute_correlation_gap, compute_inverse_maps
from tests.oracles import compute_finite_difference

pytestmark = pytest.mark.usefixtures("x64")


def draw_skewed_scores(rng, row_count=1200):
    groups = np.arange(row_count) % 2
    return np.exp(0.3 * groups + (0.5 + 0.3 * groups) * rng.normal(size=row_count)), groups


def test_sketch_equals_cell_means_of_quantile_function(rng):
    values = np.sort(rng.lognormal(size=3000))
    sample_weight = rng.uniform(size=3000)
    cumulative = np.cumsum(sample_weight) / sample_weight.sum()
    edges = sketch.get_rank_edges(512)
    overlap = np.diff(np.clip(np.append(0, cumulative), edges[:-1, None], edges[1:, None]))
    assert_allclose(sketch.compute_sketch(values, cumulative), overlap @ values / overlap.sum(axis=1), rtol=1e-8)


def test_wavelets_have_zero_mean_and_span_the_hat_functions():
    basis = wavelets.get_wavelets(np.zeros(1))
    assert_allclose(basis.values[:, 1:].mean(axis=0), 0, atol=1e-15)
    for level in range(6):
        level_values = basis.values[:, basis.levels <= level]
        hats = np.maximum(0, 1 - np.abs(2**level * (np.arange(128)[:, None] + 0.5) / 128 - np.arange(2**level + 1)))
        assert (
            np.linalg.matrix_rank(level_values)
            == np.linalg.matrix_rank(np.hstack([level_values, hats]))
            == 2**level + 1
        )


@given(st.integers(2, 50), st.integers(0, 99))
def test_any_parameters_give_increasing_congruent_maps(n_groups, seed):
    rng = np.random.default_rng(seed)
    sketches = np.sort(rng.lognormal(size=(n_groups, 512)))
    group_weights = rng.dirichlet(np.ones(n_groups))
    problem = Problem.from_sketches(sketches, group_weights, np.full(n_groups, 512.0))
    parameters = 3 * rng.normal(size=(n_groups, 34))
    inverses, slopes = compute_inverse_maps(problem, parameters)
    assert_allclose(group_weights @ inverses, problem.knots, atol=1e-12 * np.ptp(problem.knots), rtol=0)
    assert (slopes > 0).all()
    assert compute_correlation_gap(problem, parameters) >= 0


def test_replicates_batch_and_recover_the_gaussian_maps(rng):
    groups = np.arange(6000) % 3
    scores = groups + (1 + groups) * rng.normal(size=(3, 6000))
    potentials = jax.vmap(lambda replicate: core.fit_potentials(replicate, groups, 3))(scores)
    assert potentials.accepted.all()
    assert_allclose(np.einsum("rk,rkg->rg", potentials.weights, potentials.inverses), potentials.knots, atol=1e-12)
    repaired = jax.vmap(core.repair_scores, (0, None, None))(potentials, jnp.array([1.0, 3, 5, 0]), jnp.arange(4))
    assert_allclose(repaired, np.tile([3, 3, 3, np.nan], (3, 1)), atol=0.15)


@pytest.mark.parametrize("row_count", [300, 2000])
def test_derivatives_in_every_input_equal_finite_differences(rng, row_count):
    scores, groups = draw_skewed_scores(rng, row_count)
    score_direction = rng.normal(size=row_count)

    @jax.jit
    def sum_repaired_scores(t):
        group_weights = jnp.array([0.4 + t[1], 0.6 - t[1]])
        potentials = core.fit_potentials(
            scores + t[0] * score_direction, groups, 2, group_weights, level=2, tolerance=1e-13
        )
        return core.repair_scores(potentials, jnp.array([0.83, 1.71]) + t[2], jnp.array([0, 1]), 0.7 + t[3]).sum()

    origin = np.zeros(4)
    expected = [compute_finite_difference(sum_repaired_scores, origin, direction, 1e-5) for direction in np.eye(4)]
    derivative = jax.grad if row_count == 300 else jax.jacfwd
    assert_allclose(jax.jit(derivative(sum_repaired_scores))(origin), expected, rtol=5e-3, atol=1e-4)


def test_fit_potentials_returns_failure_status(rng):
    scores, groups = draw_skewed_scores(rng)
    assert core.fit_potentials(np.where(np.arange(1200) == 5, np.nan, scores), groups).status == core.Status.NOT_FINITE
    assert not core.fit_potentials(np.where(rng.random(1200) < 0.6 - 0.3 * groups, 0, scores), groups).accepted
    assert core.fit_potentials(np.where(groups, scores**3, -scores), groups, level=-1).status == core.Status.NO_PARITY


def test_gradient_of_vmap_equals_finite_difference(rng):
    scores, groups = draw_skewed_scores(rng, 200)
    batch, direction = np.stack([scores, scores**2]), rng.normal(size=(2, 200))

    def repair_one_score(scores):
        return core.repair_scores(core.fit_potentials(scores, groups, level=1, tolerance=1e-13), 1.1, 0)

    evaluate = jax.jit(jax.value_and_grad(lambda batch: jax.vmap(repair_one_score)(batch).sum()))
    expected = compute_finite_difference(lambda batch: evaluate(batch)[0], batch, direction, 1e-5)
    assert_allclose(np.vdot(evaluate(batch)[1], direction), expected, rtol=5e-3)


def test_vectorized_solver_equals_sequential_solver(rng):
    """Accelerators run the solver's loops in lockstep, which `fit_potentials` never does on a CPU."""
    quantiles = np.sort(rng.normal(size=(3, 2, 512))) * [[1], [2]]
    quantiles[1:, 1] = np.exp(quantiles[1:, 1] * [[0.1], [0.5]])
    problems = [Problem.from_sketches(sketches, np.full(2, 0.5), np.full(2, 512.0)) for sketches in quantiles]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)
    solutions = jax.jit(jax.vmap(lambda problem: solve_potentials(problem, None, 1e-5)))(batch)
    expected = [solve_potentials(problem, None, 1e-5) for problem in problems]
    assert len({int(solution.level) for solution in expected}) > 1
    assert solutions.level.tolist() == [solution.level for solution in expected]
    assert_allclose(solutions.parameters, [solution.parameters for solution in expected], atol=1e-6)


def test_batched_fit_lowers_for_cuda_without_svd_or_lu():
    fit_batch = jax.jit(jax.vmap(lambda scores: core.fit_potentials(scores, np.arange(50) % 2)))
    program = jax.export.export(fit_batch, platforms=["cuda"])(np.zeros((4, 50))).mlir_module()
    assert re.findall(r"custom_call @\w*(?:svd|syev|getrf)", program) == []
