"""`core.fit_glm_path` against statsmodels, scikit-learn, SciPy and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jaxfront import core
from jaxfront.formulas.losses import Loss, Tweedie
from tests.oracles import compute_finite_difference, compute_row_weights

pytestmark = pytest.mark.usefixtures("x64")

LAMBDAS = np.array([0.0, 0.3, 1.0])
GRID = np.column_stack([LAMBDAS, 1 - LAMBDAS])


class PseudoHuber(Loss):
    """Its curvature falls as 1 / |residual|^3, so undamped Newton steps diverge."""

    def compute_deviance(self, y, eta):
        return jnp.sqrt(1 + (y - eta) ** 2) - 1


def make_rows(rng, loss="log_loss", row_count=300, n_groups=2):
    """Return x (n, 4) with a first column of ones, y and the groups, whose true models differ."""
    x = np.column_stack([np.ones(row_count), rng.normal(size=(row_count, 3))])
    groups = np.arange(row_count) % n_groups
    eta = np.vecdot(x, 0.5 * rng.normal(size=(n_groups, 4))[groups])
    if loss == "log_loss":
        return x, rng.binomial(1, expit(eta)).astype(float), groups
    amounts = rng.gamma(2, np.exp(eta) / 2)
    return x, amounts if loss == "gamma" else rng.poisson(amounts).astype(float), groups


def fit_logistic(x, y, row_weights, alpha=0.0):
    model = LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=1e-14)
    model.fit(x[:, 1:], y, sample_weight=row_weights)
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize(("loss", "n_groups", "row_count"), [("log_loss", 2, 20_001), (Tweedie(1.5), 3, 300)], ids=str)
def test_coefficients_match_statsmodels_in_raw_units(rng, loss, n_groups, row_count):
    sm = pytest.importorskip("statsmodels.api")
    family = sm.families.Binomial() if loss == "log_loss" else sm.families.Tweedie(var_power=1.5)
    x, y, groups = make_rows(rng, loss, row_count, n_groups)
    offset = 0.3 * rng.normal(size=row_count)
    sample_weight = rng.exponential(size=row_count)
    grid = np.vstack([np.eye(n_groups), rng.dirichlet(np.ones(n_groups), 2)])
    raw_x = x * [1, 1e-6, 1e6, 1] + [0, 0, 0, 100]
    coef = core.fit_glm_path(
        raw_x, y, groups, grid, loss=loss, n_groups=n_groups, sample_weight=sample_weight, offset=offset
    )
    for model, group_weights in zip(coef, grid, strict=True):
        row_weights = compute_row_weights(groups, group_weights, sample_weight) * row_count
        kept = row_weights > 0
        glm = sm.GLM(y[kept], x[kept], family, offset=offset[kept], var_weights=row_weights[kept])
        np.testing.assert_allclose(raw_x @ model, x @ glm.fit(tol=1e-12, tol_criterion="params").params, atol=1e-8)


def test_squared_error_matches_path_with_collinear_and_missing_columns(rng):
    x, y, groups = make_rows(rng, "gamma")
    x = np.column_stack([x, x[:, 1] + x[:, 2], (groups == 1) * (x[:, 3] > 0), np.zeros(len(y))])
    expected = core.path(core.moments(x, y, groups), LAMBDAS)
    np.testing.assert_allclose(core.fit_glm_path(x, y, groups, LAMBDAS, loss="squared_error"), expected, atol=1e-10)


def test_ridge_matches_scikit_learn_and_resolves_separation(rng):
    x, _, groups = make_rows(rng)
    y = (x[:, 1] > 0).astype(float)
    scales = np.append(1, x[:, 1:].std(axis=0))
    coef = core.fit_glm_path(x, y, groups, LAMBDAS, ridge=1e-4, intercept=True)
    expected = [fit_logistic(x / scales, y, compute_row_weights(groups, weights), 2e-4) for weights in GRID]
    np.testing.assert_allclose(coef * scales, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "dtype"), [("log_loss", np.float64), ("log_loss", np.float32), ("poisson", np.float64)]
)
def test_separation_gives_nan_only_where_no_minimum_exists(rng, loss, dtype):
    x, y, groups = make_rows(rng, loss)
    x[:, 3] = np.arange(len(y)) < 4
    y[:4] = 0, 1, 0, 0  # the category's only event is in group 1

    def find_nan_points(y):
        coef = core.fit_glm_path(x.astype(dtype), y.astype(dtype), groups, LAMBDAS, loss=loss)
        assert coef.dtype == dtype
        return np.isnan(coef).all(axis=1).tolist()

    assert find_nan_points(y) == [False, False, True]
    assert find_nan_points(y * (groups == 0)) == [True, True, True]
    assert find_nan_points(y * (groups == 1)) == [False, False, True]
    assert find_nan_points(0 * y) == [True, True, True]
    if loss == "log_loss":
        assert find_nan_points(x[:, 1] > 0) == [True, True, True]


def test_nearly_separated_rows_have_a_finite_fit(rng):
    x, _, groups = make_rows(rng)
    y = rng.binomial(1, expit(15 * x[:, 1])).astype(float)
    expected = fit_logistic(x, y, compute_row_weights(groups, GRID[1]))
    assert expected[1] > 10
    np.testing.assert_allclose(core.fit_glm_path(x, y, groups, LAMBDAS)[1], expected, atol=1e-7)


def test_end_of_path_is_its_limit_when_a_group_lacks_a_category(rng):
    n_groups = 3
    x, y, groups = make_rows(rng, n_groups=n_groups)
    x[:, 3] = (groups > 0) * (x[:, 3] > 0)
    vertex = np.eye(n_groups)[0]
    direction = 1 - n_groups * vertex
    grid = vertex + np.outer([0, 1e-5], direction)
    coef, slopes = jax.jvp(
        lambda grid: core.fit_glm_path(x, y, groups, grid, n_groups=n_groups), (grid,), (np.tile(direction, (2, 1)),)
    )
    np.testing.assert_allclose(coef[0], fit_logistic(x, y, compute_row_weights(groups, vertex + 1e-7)), atol=1e-5)
    np.testing.assert_allclose(slopes[0], (coef[1] - coef[0]) / 1e-5, rtol=1e-3)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_custom_loss_converges_where_newton_steps_overshoot(rng, scale):
    x, _, groups = make_rows(rng)
    y = scale * (x[:, 1] + rng.standard_cauchy(len(x)))
    row_weights = compute_row_weights(groups, GRID[1])

    def compute_objective(coef):
        residuals = scale * x @ coef - y
        return row_weights @ np.hypot(1, residuals) / scale, (row_weights * residuals / np.hypot(1, residuals)) @ x

    expected = minimize(compute_objective, np.zeros(4), jac=True, method="BFGS", tol=1e-12).x
    coef = core.fit_glm_path(x, y, groups, LAMBDAS, loss=PseudoHuber())
    assert np.isfinite(coef).all()
    np.testing.assert_allclose(coef[1] / scale, expected, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_target_units_only_shift_the_intercept(rng, scale):
    x, y, groups = make_rows(rng, "poisson")
    expected = core.fit_glm_path(x, y, groups, LAMBDAS, loss="poisson") + np.log(scale) * np.eye(4)[0]
    np.testing.assert_allclose(core.fit_glm_path(x, scale * y, groups, LAMBDAS, loss="poisson"), expected, atol=1e-8)


def test_padding_is_dropped_and_invalid_input_gives_nan(rng):
    x, y, groups = make_rows(rng)
    is_padding = np.arange(len(y)) < 30
    padded_x = np.where(is_padding[:, None], np.nan, x)

    coef = core.fit_glm_path(padded_x, np.where(is_padding, np.nan, y), np.where(is_padding, -1, groups), LAMBDAS)
    expected = [fit_logistic(x[30:], y[30:], compute_row_weights(groups[30:], weights) + 1e-300) for weights in GRID]
    np.testing.assert_allclose(coef, expected, atol=1e-8)
    for arguments in ((padded_x, y, groups), (x, 2 * y, groups), (x, y, 2 * groups)):
        assert np.isnan(core.fit_glm_path(*arguments, LAMBDAS)).all()
    assert np.isnan(core.fit_glm_path(x, y, groups, np.array([-0.1, 0.5, np.nan]))[:, 0]).tolist() == [
        True,
        False,
        True,
    ]
    with pytest.raises(ValueError, match="loss must be"):
        core.fit_glm_path(x, y, groups, LAMBDAS, loss="logistic")


def test_derivatives_match_finite_differences(rng):
    x, y, groups = make_rows(rng, "gamma", 60)
    inputs = (x, y, np.array([0.1, 0.6]), rng.uniform(0.5, 2, 60), 0.3 * rng.normal(size=60), np.float64(0.05))
    cotangent = rng.normal(size=(2, 4))
    x[0] = y[0] = np.nan
    groups[0] = -1

    @jax.jit
    @jax.value_and_grad
    def project_path(inputs):
        x, y, lambdas, sample_weight, offset, ridge = inputs
        options = {"sample_weight": sample_weight, "offset": offset, "ridge": ridge}
        return jnp.vdot(cotangent, core.fit_glm_path(x, y, groups, lambdas, loss=Tweedie(1.5), **options))

    for index, gradient in enumerate(project_path(inputs)[1]):
        direction = rng.normal(size=gradient.shape)
        expected = compute_finite_difference(
            lambda value, index=index: project_path((*inputs[:index], value, *inputs[index + 1 :]))[0],
            inputs[index],
            direction,
        )
        np.testing.assert_allclose(np.vdot(gradient, direction), expected, rtol=1e-5)


def test_second_derivative_matches_closed_form():
    """With only an intercept, the fit is the logit of m = lam / 4 + (1 - lam) 3 / 4."""
    y = np.array([1.0, 0, 0, 0, 1, 1, 1, 0])
    curvature = jax.jit(jax.hessian(lambda lam: core.fit_glm_path(np.ones((8, 1)), y, np.arange(8) // 4, lam)[0]))(0.2)
    np.testing.assert_allclose(curvature, (1 / 0.35**2 - 1 / 0.65**2) / 4, rtol=1e-7)


def test_vmap_fits_each_sample_as_if_alone(rng):
    x, y, groups = make_rows(rng)
    targets = np.stack([y, x[:, 1] > 0, y[::-1]])
    batched = jax.vmap(lambda y: core.fit_glm_path(x, y, groups, LAMBDAS))(targets)
    np.testing.assert_allclose(batched, [core.fit_glm_path(x, y, groups, LAMBDAS) for y in targets], atol=1e-12)
    assert np.isnan(batched).any(axis=(1, 2)).tolist() == [False, True, False]


def test_float32_is_accurate_to_its_precision(rng):
    x, y, groups = make_rows(rng)
    coef = core.fit_glm_path(x.astype(np.float32), y.astype(np.float32), groups, LAMBDAS)
    np.testing.assert_allclose(coef, core.fit_glm_path(x, y, groups, LAMBDAS), atol=1e-4)
