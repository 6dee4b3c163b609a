import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from jaxfront import core
from jaxfront.core import Outcome, Status
from tests.oracles import compute_finite_difference, compute_true_risks, make_model_moments, make_random_model

pytestmark = pytest.mark.usefixtures("x64")
IDENTITY = np.eye(2)
UNIT = (1, 0)
ZERO = (0, 0)
CLOSED_FORM_CASES = [
    ((IDENTITY, 6.25 * IDENTITY), (ZERO, UNIT), (1, 1), Outcome.BALANCED, 5 / 7, (1.510204, 1.510204)),
    ((IDENTITY, 4 * IDENTITY), (UNIT, ZERO), (9, 1), Outcome.REGULAR, 1.081357, (9.185331, 9.185331)),
    ((IDENTITY, IDENTITY), (UNIT, ZERO), (4, 1), Outcome.REGULAR, 2, (5, 5)),
    ((IDENTITY, np.diag([1, 4])), (UNIT, ZERO), (5, 1), Outcome.HARD, 4 / 3, (5.888889, 5.888889)),
    ((4 * IDENTITY, IDENTITY), (UNIT, ZERO), (5, 1), Outcome.UNCLOSABLE, np.inf, (5.444444, 2.777778)),
    ((np.diag([1, 0]), np.ones((2, 2))), (ZERO, (0, 1)), (4, 1), Outcome.HARD, 1, (4, 4)),
]


@pytest.mark.parametrize(("covariances", "coefs", "noise_variances", "outcome", "lam", "risks"), CLOSED_FORM_CASES)
@pytest.mark.parametrize("order", [1, -1])
def test_fairest_points_in_closed_form(covariances, coefs, noise_variances, outcome, lam, risks, order):
    result = core.fairest(make_model_moments(covariances[::order], coefs[::order], noise_variances[::order]))
    assert (result.outcome, result.status) == (outcome, Status.OK)
    assert_allclose(result.lam, lam if order == 1 else 1 - lam, atol=1e-6)
    assert_allclose(result.risks, risks[::order], atol=1e-6)


@given(st.integers(0, 10**6))
def test_no_model_dominates_the_fairest(seed):
    rng = np.random.default_rng(seed)
    covariances, coefs, noise_variances = make_random_model(rng, 2)
    moments = make_model_moments(covariances, coefs, noise_variances * [rng.uniform(1, 4), 1])
    result = jax.device_get(core.fairest(moments))
    other_risks = compute_true_risks(
        moments, result.coef + rng.normal(size=(4000, 2)) * rng.lognormal(-2, 2, (4000, 1))
    )
    gap, other_gaps = abs(result.risks[0] - result.risks[1]), np.abs(other_risks[:, 0] - other_risks[:, 1])
    assert other_gaps.min() >= gap - 1e-9
    # An unclosable gap is a smooth minimum, so a gap that is 1e-9 larger already buys a real fall of 1e-5 in the risks.
    is_fairer = other_gaps <= gap + (0 if result.outcome == Outcome.UNCLOSABLE else 1e-9)
    assert not (
        is_fairer & (other_risks < result.risks - 1e-7).any(axis=1) & (other_risks <= result.risks).all(axis=1)
    ).any()
    assert result.outcome == Outcome.UNCLOSABLE or gap < 1e-9 * result.risks[0]


@pytest.mark.parametrize(
    ("kernel_name", "noise_variances"),
    [("fairest", (1, 1)), ("fairest", (4, 1)), ("minimax", (1, 1)), ("minimax", (1, 1.1, 0.9))],
)
def test_fairest_and_minimax_gradients_equal_finite_differences(rng, kernel_name, noise_variances):
    n_groups = len(noise_variances)
    base = make_model_moments(
        [(1 + k) * IDENTITY for k in range(n_groups)], [UNIT, ZERO, (0, 1)][:n_groups], noise_variances
    )
    direction = make_model_moments(*make_random_model(rng, 2, n_groups))

    @jax.jit
    def compute_value(t):
        result = getattr(core, kernel_name)(jax.tree.map(lambda a, b: a + t * b, base, direction))
        return result.coef @ np.array([1, 2]) + result.risks[0]

    compute_gradient = jax.jit(jax.grad(compute_value))
    assert_allclose(compute_gradient(0.0), compute_finite_difference(compute_value, 0.0, 1, 1e-4), rtol=1e-5)
    assert_allclose(
        jax.jacfwd(compute_gradient)(0.0), compute_finite_difference(compute_gradient, 0.0, 1, 1e-4), rtol=1e-4
    )


def test_minimax_of_three_groups_in_closed_form():
    result = core.minimax(make_model_moments([IDENTITY] * 3, [ZERO, (2, 0), (0, 2)], (2, 1, 1)))
    assert_allclose(result.group_weights, [0.25, 0.375, 0.375], atol=1e-8)
    assert_allclose(result.risks, 3.125, atol=1e-8)


@pytest.mark.parametrize(("n_groups", "n_features"), [(2, 4), (10, 3), (50, 12)])
def test_minimax_is_certified_and_matches_slsqp(rng, n_groups, n_features):
    for _ in range(10):
        moments = make_model_moments(*make_random_model(rng, n_features, n_groups))
        result = core.minimax(moments)
        assert result.status == Status.OK
        assert result.certificate <= 1e-8 * result.risks.max()
    constraint = {"type": "ineq", "fun": lambda v: v[-1] - compute_true_risks(moments, v[:-1])}
    expected = minimize(
        lambda v: v[-1], np.append(np.zeros(n_features), 20), constraints=constraint, method="SLSQP", tol=1e-12
    )
    assert_allclose(result.risks.max(), expected.fun, rtol=1e-7)


@pytest.mark.parametrize("n_groups", [2, 3])
def test_minimax_returns_not_finite_status_on_nan(rng, n_groups):
    moments = make_model_moments(*make_random_model(rng, 2, n_groups))
    assert core.minimax(moments._replace(xy=moments.xy * np.nan)).status == Status.NOT_FINITE
