import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from jaxfront import core
from jaxfront.core.linear.batched import solve_batched_path
from tests.oracles import (
    compute_finite_difference,
    compute_row_weights,
    compute_true_risks,
    make_model_moments,
    make_random_model,
    make_random_rows,
    solve_path,
)

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("n_groups", [2, 4])
def test_path_and_risks_equal_direct_solves(rng, n_groups):
    moments = make_model_moments(*make_random_model(rng, 5, n_groups))
    group_weights = rng.dirichlet(np.ones(n_groups), 7)
    coef = solve_path(moments, group_weights)
    assert_allclose(core.path(moments, group_weights), coef, rtol=1e-10)
    assert_allclose(core.risks(moments, coef), compute_true_risks(moments, coef), rtol=1e-12)


@pytest.mark.parametrize(
    ("n_groups", "n_features", "lane_count"), [(2, 9, 16), (4, 9, 16), (4, 40, 1), (2, 70, 1), (2, 90, 1)]
)
def test_batched_path_solves_each_lane_and_zeroes_a_duplicate_column(rng, n_groups, n_features, lane_count):
    group_weights = rng.dirichlet(np.ones(n_groups), 9)
    column_indices = [*range(n_features), 0, n_features]
    samples = [make_model_moments(*make_random_model(rng, n_features, n_groups)) for _ in range(lane_count)]
    repeated = [
        core.Moments.from_joint(moments.joint[:, column_indices][..., column_indices], moments.count)
        for moments in samples
    ]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves, axis=-1), *repeated)
    coef = jax.jit(solve_batched_path)(stacked, group_weights, np.full(lane_count, np.finfo(float).eps ** 0.5)).T
    inward_weights = group_weights + np.finfo(float).eps ** 0.5 * (1 / n_groups - group_weights)
    assert_allclose(coef[..., :n_features], [solve_path(moments, inward_weights) for moments in samples], atol=1e-10)
    assert not coef[..., n_features].any()


def test_weights_of_many_groups_need_not_sum_to_one_or_be_positive(rng):
    moments = make_model_moments(*make_random_model(rng, 4, 3))
    group_weights = np.array([[2, 3, 4], [1, 0.5, -0.01], [1, 1, -50]])
    assert_allclose(core.path(moments, group_weights[:1]), solve_path(moments, group_weights[:1]), rtol=1e-10)
    coef = core.path(moments, group_weights)
    assert_allclose(coef[:2], solve_path(moments, group_weights[:2]), rtol=1e-10)
    assert np.isnan(coef[2]).all()


def test_known_covariance_path_is_eq_13(rng):
    sample = make_model_moments(*make_random_model(rng, 4))
    known_xx = make_random_model(rng, 4)[0]
    group_coef = np.linalg.solve(sample.xx, sample.xy[..., None])
    expected = np.linalg.solve(
        0.3 * known_xx[0] + 0.7 * known_xx[1], 0.3 * known_xx[0] @ group_coef[0] + 0.7 * known_xx[1] @ group_coef[1]
    )
    assert_allclose(core.known_covariance_path(sample, known_xx, 0.3), expected[:, 0], rtol=1e-10)


@given(st.integers(0, 100))
def test_moments_merge_across_chunks(split_index):
    X, y, groups = make_random_rows(np.random.default_rng(1))
    sample_weight = np.linspace(0.5, 2, 100)
    is_first_chunk = np.arange(100) < split_index
    chunks = [
        core.moments(X, y, np.where(mask, groups, -1), sample_weight=sample_weight)
        for mask in (is_first_chunk, ~is_first_chunk)
    ]
    merged = chunks[0].merge(chunks[1])
    row_mask = groups == 1
    assert_allclose(
        merged.xx[1],
        (X[row_mask].T * sample_weight[row_mask]) @ X[row_mask] / sample_weight[row_mask].sum(),
        rtol=1e-12,
    )
    assert_allclose(merged.yy[1], np.average(y[row_mask] ** 2, weights=sample_weight[row_mask]), rtol=1e-12)


@pytest.mark.parametrize("row_count", [2000, 2345])
def test_moments_of_many_rows_ignore_padding_values_and_have_gradients(rng, row_count):
    X = rng.normal(size=(row_count, 3))
    y = rng.normal(size=row_count)
    groups = rng.integers(-2, 2, row_count)
    X[groups == -1], y[groups == -2] = np.nan, np.inf
    row_mask = groups == 1
    assert_allclose(core.moments(X, y, groups).xx[1], X[row_mask].T @ X[row_mask] / row_mask.sum(), atol=1e-14)
    gradient = jax.grad(lambda X: core.moments(X, y, groups).xy[1, 0])(X)
    assert_allclose(gradient, np.outer(np.where(row_mask, y, 0) / row_mask.sum(), [1, 0, 0]), atol=1e-15)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.grad, jax.hessian, lambda f: jax.jacrev(jax.grad(f))])
def test_derivatives_to_second_order_hold_at_repeated_eigenvalues(rng, derivative):
    covariances, coefs, noise = make_random_model(rng, 3)
    spherical = make_model_moments([np.eye(3), 4 * np.eye(3)], coefs, noise)

    def compute_loss(t, solve):
        moments = spherical._replace(xx=spherical.xx + t[0] * covariances)
        return jnp.sum(core.risks(moments, solve(moments, jnp.array([[t[1], 1 - t[1]]]))) ** 2)

    def solve_directly(moments, group_weights):
        return jnp.linalg.solve(jnp.tensordot(group_weights, moments.xx, 1), (group_weights @ moments.xy)[..., None])[
            ..., 0
        ]

    actual, expected = (
        jax.jit(derivative(lambda t, solve=solve: compute_loss(t, solve))) for solve in (core.path, solve_directly)
    )
    for perturbation in (0, 1e-14, 1):
        assert_allclose(actual(np.array([perturbation, 0.3])), expected(np.array([perturbation, 0.3])), rtol=1e-9)


def test_singular_endpoints_are_limits_and_have_gradients(rng):
    X, y, groups = make_random_rows(rng)
    X = np.column_stack([np.ones(100), X, groups, X[:, 0], np.zeros(100)])

    @jax.jit
    def compute_risks(sample_weight, lambdas):
        moments = core.moments(X, y, groups, sample_weight=sample_weight)
        return core.risks(moments, core.path(moments, lambdas))

    ones = np.ones(100)
    endpoints = np.array([0.0, 1.0])
    assert_allclose(compute_risks(ones, endpoints), compute_risks(ones, np.array([1e-5, 1 - 1e-5])), rtol=1e-3)
    direction = rng.normal(size=100)
    tangent = jax.jvp(lambda w: compute_risks(w, endpoints), (ones,), (direction,))[1]
    assert_allclose(
        tangent, compute_finite_difference(lambda w: compute_risks(w, endpoints), ones, direction), rtol=1e-5, atol=1e-8
    )


def test_path_vmaps_and_follows_dtype(rng):
    models = [make_model_moments(*make_random_model(rng, 3)) for _ in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves).astype(np.float32), *models)
    coef = jax.vmap(core.path, (0, None))(stacked, 0.25)
    assert coef.dtype == np.float32
    assert_allclose(coef, [solve_path(moments, np.array([0.25, 0.75])) for moments in models], rtol=1e-3, atol=1e-5)


def test_ridge_path_equals_scikit_learn(rng):
    X, y, groups = make_random_rows(rng)
    coef = core.ridge_path(core.moments(np.column_stack([np.ones(100), X]), y, groups), 0.3, 0.5, intercept=True)
    expected = Ridge(0.5).fit(X / X.std(axis=0), y, compute_row_weights(groups, [0.3, 0.7]))
    assert_allclose(coef, [expected.intercept_, *expected.coef_ / X.std(axis=0)], rtol=1e-6)


@pytest.mark.parametrize("n_features", [12, 40])
def test_long_grid_of_many_groups_batches_and_has_gradients(rng, n_features):
    models = [make_model_moments(*make_random_model(rng, n_features, 3)) for _ in range(2)]
    group_weights = rng.dirichlet(np.ones(3), 501)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    assert_allclose(
        jax.vmap(core.path, (0, None))(stacked, group_weights),
        [solve_path(moments, group_weights) for moments in models],
        atol=1e-11,
    )

    def sum_coefficients(t):
        return core.path(jax.tree.map(lambda a, b: a + t * b, *models), group_weights).sum()

    assert_allclose(jax.grad(sum_coefficients)(0.0), compute_finite_difference(sum_coefficients, 0.0, 1), rtol=1e-6)


@pytest.mark.parametrize("n_groups", [2, 3])
def test_endpoint_gradient_includes_null_space_rotation(rng, n_groups):
    x = rng.normal(size=(30, 4))
    direction = rng.normal(size=(30, 4))
    y = rng.normal(size=30)
    groups = np.r_[0, 0, 1 + np.arange(28) % (n_groups - 1)]

    @jax.jit
    def sum_coefficients(t):
        return core.path(core.moments(x + t * direction, y, groups, n_groups), np.eye(n_groups)[:1]).sum()

    assert_allclose(jax.grad(sum_coefficients)(0.0), compute_finite_difference(sum_coefficients, 0.0, 1), rtol=1e-6)


def test_half_precision_rows_do_not_overflow():
    x = np.full((3000, 1), 40, np.float16)
    assert_allclose(core.moments(x, x[:, 0], np.arange(3000) % 2).xx, 1600)


@pytest.mark.parametrize("n_groups", [2, 3])
def test_underdetermined_path_has_minimum_norm_and_its_gradient(rng, n_groups):
    x = rng.normal(size=(10, 40)) * rng.lognormal(size=40)
    direction = rng.normal(size=(10, 40))
    y = rng.normal(size=10)

    @jax.jit
    def fit_model(t):
        moments = core.moments(x + t * direction, y, np.arange(10) % n_groups, n_groups)
        return core.path(moments, np.full((1, n_groups), 1 / n_groups))[0]

    assert_allclose(fit_model(0.0), np.linalg.pinv(x) @ y, atol=1e-10)
    expected = compute_finite_difference(lambda t: np.linalg.pinv(x + t * direction) @ y, 0.0, 1)
    assert_allclose(jax.jacrev(fit_model)(0.0), expected, atol=1e-7)


@pytest.mark.parametrize("n_groups", [2, 3])
@pytest.mark.parametrize("scaled_group", [0, 1])
def test_path_is_accurate_or_nan_when_group_scales_differ(rng, n_groups, scaled_group):
    x = rng.normal(size=(600, 2))
    groups = np.arange(600) % n_groups
    y = x @ [3, 1] + rng.normal(size=600)
    row_mask = groups == 1 - scaled_group

    def compute_moments(scale):
        return core.moments(x * np.where(groups[:, None] == scaled_group, [scale, 1], 1), y, groups, n_groups)

    vertex = np.eye(n_groups)[[1 - scaled_group]]
    assert_allclose(core.path(compute_moments(2e5), vertex)[0], np.linalg.lstsq(x[row_mask], y[row_mask])[0], rtol=1e-4)
    assert np.isnan(core.path(compute_moments(1e9), vertex)).all()
    assert np.isfinite(core.path(compute_moments(1e9), np.ones((1, n_groups)))).all()


@pytest.mark.parametrize(("label", "weight"), [(2, 1), (0.5, 1), (np.nan, 1), (1, -1)])
def test_invalid_row_gives_nan_and_a_failed_status(rng, label, weight):
    X, y, groups = make_random_rows(rng)
    moments = core.moments(X, y, np.append(label, groups[1:]), sample_weight=np.append(weight, np.ones(99)))
    assert np.isnan(moments.joint).all()
    assert core.minimax(moments).status == core.Status.NOT_FINITE


def test_float32_ridge_is_not_biased_by_another_groups_scale(rng):
    X, y, groups = make_random_rows(rng)
    X[groups == 1, 0] *= 30
    coef = core.ridge_path(core.moments(X.astype(np.float32), y.astype(np.float32), groups), 1.0, np.float32(1e-3))
    scales = np.sqrt(np.mean(X**2, axis=0))
    expected = Ridge(1e-3, fit_intercept=False).fit(X / scales, y, compute_row_weights(groups, [1, 0])).coef_ / scales
    assert_allclose(coef, expected, rtol=2e-3)


def test_default_ridge_minimizes_generalized_cross_validation(rng):
    X, y, groups = make_random_rows(rng, (25, 15), 20)
    ridges = np.logspace(-6, 3, 37)
    scores = []
    for ridge in ridges:
        hat = X @ np.linalg.solve(X.T @ X + ridge * np.diag(np.sum(X**2, axis=0)), X.T)
        risks, leverages = (np.bincount(groups, values) / [25, 15] for values in ((y - hat @ y) ** 2, np.diagonal(hat)))
        scores.append(np.mean(risks / (1 - leverages) ** 2))
    moments = core.moments(X, y, groups)
    assert_allclose(core.ridge_path(moments, 0.5), core.ridge_path(moments, 0.5, ridges[np.argmin(scores)]))
