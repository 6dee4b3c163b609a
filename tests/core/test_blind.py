"""The group-blind kernel, against a planted optimum, the barycenter repair, SciPy and finite differences."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import jaxfront as jf
from jaxfront import core
from jaxfront.formulas.blind import TEMPERATURE, build_dual_problem


def draw_planted_rows(rng, row_count):
    """Return scores, true group probabilities, groups, and the fair scores that minimize the cost."""
    groups = (rng.random(row_count) < 0.3).astype(int)
    probabilities = expit(2 * rng.normal(2 * groups) - 2 + np.log(3 / 7))
    fair = rng.normal(size=row_count)
    scores = fair + (probabilities / 0.3 - 1) * (0.3 + 0.6 * np.tanh(fair))
    return scores, np.column_stack([1 - probabilities, probabilities]), groups, fair


def test_repair_recovers_the_planted_optimum_in_float32(rng):
    errors = []
    for _ in range(10):
        potentials = core.fit_blind_potentials(*draw_planted_rows(rng, 3000)[:2], np.ones(3000), 0.01)
        scores, probabilities, _, fair = draw_planted_rows(rng, 3000)
        repaired = core.repair_blind_scores(potentials, scores, probabilities)
        assert (potentials.status, repaired.dtype) == (core.Status.OK, np.float32)
        errors.append(np.sqrt(np.mean((repaired - fair) ** 2)))
    assert np.mean(errors) < 0.04


def test_one_hot_probabilities_give_the_barycenter_repair(rng):
    scores, _, groups, _ = draw_planted_rows(rng, 3000)
    one_hot = np.eye(2)[groups]
    repaired = core.repair_blind_scores(
        core.fit_blind_potentials(scores, one_hot, np.ones(3000), 0.01), scores, one_hot
    )
    expected = jf.ParityTransformer("quantile").fit_transform(scores, sensitive_features=groups)
    assert np.sqrt(np.mean((repaired - expected) ** 2)) < 0.05 * scores.std()


@pytest.mark.parametrize("invalid", ["score", "probability", "weight", "penalty"])
def test_invalid_input_gives_status_and_nan(rng, invalid):
    scores, probabilities, _, _ = draw_planted_rows(rng, 3000)
    sample_weight = np.ones(3000)
    {"score": scores, "probability": probabilities, "weight": sample_weight}.get(invalid, np.zeros(1))[0] = (
        np.nan if invalid == "score" else -0.1
    )
    potentials = core.fit_blind_potentials(scores, probabilities, sample_weight, 0.01 * (invalid != "penalty"))
    assert potentials.status == core.Status.NOT_FINITE
    assert np.isnan(potentials.map.potentials).all()


def test_three_weighted_groups_match_scipy_on_repeated_rows(rng, x64):
    probabilities = rng.dirichlet([1, 0.5, 2], 200)
    scores = rng.normal(size=200) + probabilities @ [0, 2, -1]
    counts = rng.integers(3, size=200)
    fitted = core.fit_blind_potentials(np.where(counts, scores, np.nan), probabilities, counts, 0.05).map

    probabilities = probabilities.repeat(counts, axis=0)
    problem, _ = build_dual_problem(scores.repeat(counts), probabilities, np.ones(counts.sum()))
    ratios = probabilities / probabilities.mean(axis=0) - 1  # all K potentials, without the change of basis

    def compute_negative_dual(flat):
        coefficients = flat.reshape(3, -1)
        logits = -((problem.grid - problem.scores[:, None]) ** 2 + ratios @ coefficients @ problem.basis) / TEMPERATURE
        totals = logsumexp(logits, axis=1)
        value = TEMPERATURE * totals.mean() + 0.025 * np.vdot(coefficients @ problem.gram, coefficients)
        means = np.exp(logits - totals[:, None]) @ problem.basis.T
        return value, (0.05 * coefficients @ problem.gram - ratios.T @ means / len(means)).ravel()

    optimum = minimize(compute_negative_dual, np.zeros(24), jac=True, method="BFGS", tol=1e-9).x.reshape(3, -1)
    assert_allclose(fitted.potentials * fitted.shares[:, None], optimum @ problem.basis, atol=1e-5)


def test_batched_gradient_matches_finite_differences(rng, x64):
    scores, probabilities, _, _ = draw_planted_rows(rng, 200)
    direction = rng.normal(size=200)

    def compute_cost(step):
        moved = scores + step * direction
        potentials = core.fit_blind_potentials(moved, probabilities, 1 + step * direction**2, 0.02 + step)
        return ((core.repair_blind_scores(potentials, moved, probabilities) - moved) ** 2).mean()

    costs, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_cost)))(np.array([-1e-6, 0, 1e-6]))
    assert_allclose(gradients[1], (costs[2] - costs[0]) / 2e-6, rtol=1e-4)
