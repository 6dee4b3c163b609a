"""The models of a frontier under other losses than squared error."""

import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxfront as jf
from jaxfront.data.loss_option import resolve_loss
from jaxfront.models.glm import rows
from tests.glm_oracles import LOSSES, add_intercept, compute_risks, compute_row_weights, fit_by_newton, make_rows


def get_parameters(point):
    return np.append(point.intercept, point.coef)


@pytest.mark.parametrize("loss", LOSSES)
def test_predictions_and_standard_errors_match_statsmodels(loss):
    sm = pytest.importorskip("statsmodels.api")
    log_link = sm.families.links.Log()
    family = {
        "log_loss": sm.families.Binomial(),
        "poisson": sm.families.Poisson(),
        "gamma": sm.families.Gamma(log_link),
    }
    X, y, groups = make_rows(loss)
    raw = X * [1e-6, 1e6, 1] + [0, 0, 1e4]
    frontier = jf.fit_frontier(raw, y, sensitive_features=groups, loss=loss)
    for lam in (0, 0.003, 0.4, 0.777, 1):
        weights = compute_row_weights(groups, [lam, 1 - lam]) * len(y)
        used = weights > 0
        model = sm.GLM(
            y[used],
            add_intercept(X)[used],
            family.get(loss, sm.families.Tweedie(log_link, 1.5)),
            var_weights=weights[used],
        )
        expected = model.fit(method="newton", tol=1e-12, cov_type="HC0")
        assert_allclose(frontier.predict(raw, lam), expected.predict(add_intercept(X)), rtol=1e-7)
        stderr = frontier.at(lam).summarize_coefficients()["stderr"].to_numpy()
        assert_allclose(stderr[1:] * [1e-6, 1e6, 1], expected.bse[1:], rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("group_count", "ridge"), [(2, 0.0), (2, 0.05), (4, 0.0), (3, 0.05)])
def test_weighted_fit_with_offset_matches_newton(loss, group_count, ridge, rng):
    X, y, groups = make_rows(loss, group_count=group_count)
    sample_weight, offset = rng.integers(0, 4, len(y)), rng.normal(size=len(y)) / 2
    frontier = jf.fit_frontier(
        X, y, sensitive_features=groups, loss=loss, lambdas=20, sample_weight=sample_weight, offset=offset, ridge=ridge
    )
    penalty = ridge * np.append(0, np.diag(np.cov(X.T, aweights=sample_weight, ddof=0)))
    for group_weights in [*frontier.group_weights, rng.dirichlet(np.ones(group_count))]:
        point, row_weights = frontier.at(group_weights), compute_row_weights(groups, group_weights, sample_weight)
        expected = fit_by_newton(loss, add_intercept(X), y, row_weights, offset, penalty)
        assert_allclose(get_parameters(point), expected, atol=3e-8)
        eta = add_intercept(X) @ expected + offset
        assert_allclose(point.risks, compute_risks(loss, y, eta, groups, sample_weight), rtol=1e-7)
        residuals = sample_weight * (y - resolve_loss(loss).apply_inverse_link(eta))
        assert_allclose(
            point.mean_residuals, np.bincount(groups, residuals) / np.bincount(groups, sample_weight), atol=1e-6
        )


def test_fit_without_intercept():
    X, y, groups = make_rows("poisson")
    point = jf.fit_frontier(X + 3, y, sensitive_features=groups, loss="poisson", fit_intercept=False).at(0.25)
    assert point.intercept == 0
    assert_allclose(
        point.coef, fit_by_newton("poisson", X + 3, y, compute_row_weights(groups, [0.25, 0.75])), atol=1e-8
    )


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("gamma", 2), (jf.losses.Tweedie(1.5), 1.5)])
def test_target_units_only_rescale_the_result(loss, power, scale):
    X, y, groups = make_rows(loss)
    expected, scaled = (jf.fit_frontier(X, target, sensitive_features=groups, loss=loss) for target in (y, y * scale))
    assert_allclose(scaled.coef, expected.coef, atol=1e-7)
    assert_allclose(scaled.loo_risks, expected.loo_risks * scale ** (2 - power), rtol=1e-4)
    assert_allclose(scaled.gain.stderr, expected.gain.stderr * scale ** (2 - power), rtol=1e-4)


def test_tiny_gamma_targets_are_not_rounded_to_zero():
    X, y, groups = make_rows("gamma")
    y[101:104] = 1e-30
    point = jf.fit_frontier(X, y, sensitive_features=groups, loss="gamma").at(0.5)
    assert_allclose(point.risks, compute_risks("gamma", y, np.log(point.predict(X)), groups), rtol=1e-7)


@pytest.mark.parametrize("loss", ["log_loss", "gamma"])
def test_ill_conditioned_and_collinear_columns_give_the_same_predictions(loss, rng):
    X, y, groups = make_rows(loss)
    years = rng.integers(1990, 2021, len(y)).astype(float)
    raw = np.column_stack([X, years, years**2, years**3, X[:, 0] - 2 * X[:, 1], np.full(len(y), 7.0)])
    frontier = jf.fit_frontier(raw, y, sensitive_features=groups, loss=loss)
    design = np.column_stack([X, np.vander((years - 2005) / 10, 4)])
    assert frontier.rank == 6
    for lam in (0, 0.345, 1):
        eta = design @ fit_by_newton(loss, design, y, compute_row_weights(groups, [lam, 1 - lam]))
        assert_allclose(frontier.predict(raw, lam), frontier.loss.apply_inverse_link(eta), rtol=1e-6)


@pytest.mark.parametrize("group_count", [2, 3])
def test_vertex_that_lacks_a_category_is_the_limit_of_the_path(group_count, rng):
    X, y, groups = make_rows("poisson", group_count=group_count)
    X = np.column_stack([X, (groups > 0) & (rng.random(len(y)) < 0.3)])
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="poisson", lambdas=6)
    design = add_intercept(X)
    group_coef = fit_by_newton("poisson", design[:, :-1], y, 1.0 * (groups == 0))
    other_weights = compute_row_weights(groups, np.arange(group_count) > 0)
    rest = fit_by_newton("poisson", design[:, -1:], y, other_weights, design[:, :-1] @ group_coef)
    assert_allclose(get_parameters(frontier.best[0]), np.append(group_coef, rest), atol=1e-7)
    assert not frontier.notes


def test_group_that_barely_determines_its_model_is_interpolated_near_its_end():
    X, y, groups = make_rows("log_loss")
    X[groups == 1, 0] *= 1e-3
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss")
    for lam in (0, 1e-8, 1e-6, 1e-4, 0.013, 0.9):
        expected = fit_by_newton("log_loss", add_intercept(X), y, compute_row_weights(groups, [lam, 1 - lam]))
        assert_allclose(get_parameters(frontier.at(lam)), expected, rtol=1e-6, atol=1e-6)


def test_exploding_risk_of_an_unweighted_group_leaves_other_points_accurate():
    X, y, groups = make_rows("poisson")
    X[np.argmax(groups == 1), 0] = 300
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="poisson")
    assert frontier.risks[-1, 1] > 1e30
    assert np.isfinite(frontier.loo_risks).all()
    for lam in (0.2, 0.555, 0.99):
        coef = fit_by_newton("poisson", add_intercept(X), y, compute_row_weights(groups, [lam, 1 - lam]))
        assert_allclose(frontier.at(lam).risks, compute_risks("poisson", y, add_intercept(X) @ coef, groups), rtol=1e-6)


def test_chunk_source_and_uncached_passes_match_one_array(monkeypatch):
    X, y, groups = make_rows("gamma")
    y[250] *= 300  # its refit must find the row in the third chunk
    expected = jf.fit_frontier(X, y, sensitive_features=groups, loss="gamma", lambdas=5)
    monkeypatch.setattr(rows, "MAX_CACHED_FLOATS", 0)
    chunks = [(X[part], y[part], groups[part]) for part in np.split(np.arange(len(y)), 4)]
    frontier = jf.fit_frontier(lambda: iter(chunks), loss="gamma", lambdas=5)
    assert_allclose(frontier.coef, expected.coef, atol=1e-8)
    assert_allclose(frontier.loo_risks, expected.loo_risks, rtol=1e-6)


def test_whole_grid_takes_few_model_passes(monkeypatch):
    X, y, groups = make_rows("log_loss", 20_000, 10)
    counts, predict = [], rows.WorkingBlock.predict

    def count_and_predict(block, coef):
        counts.append(len(np.atleast_2d(coef)) * len(block.target))
        return predict(block, coef)

    monkeypatch.setattr(rows.WorkingBlock, "predict", count_and_predict)
    jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss", lambdas=1001, loo=False)
    assert sum(counts) / len(y) < 120


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
@pytest.mark.parametrize("group_count", [2, 4])
def test_minimax_and_regret_match_a_constrained_solver(loss, group_count):
    X, y, groups = make_rows(loss, 800, group_count=group_count)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, lambdas=10, loo=False)
    best_risks = np.array([frontier.best[group].risks[group] for group in range(group_count)])
    for point, reference in ((frontier.minimax, 0), (frontier.minimax_regret, best_risks)):

        def compute_slacks(unknowns, reference=reference):
            return unknowns[0] + reference - compute_risks(loss, y, add_intercept(X) @ unknowns[1:], groups)

        constraint = {"type": "ineq", "fun": compute_slacks}
        expected = minimize(lambda unknowns: unknowns[0], np.eye(5)[0], constraints=constraint, tol=1e-12)
        assert (point.risks - reference).max() == pytest.approx(expected.fun, abs=1e-7)
    assert frontier.certificate < 1e-7


def make_skewed_rows(loss):
    X, y, groups = make_rows(loss, 600)
    rng = np.random.default_rng(1)
    noisy = rng.integers(0, 2, len(y)) if loss == "log_loss" else rng.poisson(3 * rng.gamma(0.7, 1, len(y)))
    clean = X[:, 0] + rng.logistic(size=len(y)) / 2 > -1 if loss == "log_loss" else rng.poisson(2, len(y))
    return X, np.where(groups == 1, np.where(X[:, 0] > 1, 1, noisy), clean), groups


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_skewed_data_levels_down_to_a_closed_gap(loss):
    X, y, groups = make_skewed_rows(loss)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss)
    assert frontier.balance == "skewed"

    def compute_group_risks(coef):
        return compute_risks(loss, y, add_intercept(X) @ coef, groups)

    constraint = {"type": "eq", "fun": lambda coef: np.subtract(*compute_group_risks(coef))}
    start = get_parameters(frontier.minimax)
    expected = minimize(lambda coef: compute_group_risks(coef)[1], start, constraints=constraint, tol=1e-12)
    assert_allclose(frontier.fairest.risks, expected.fun, rtol=1e-6)
    assert_allclose(compute_group_risks(get_parameters(frontier.fairest)), frontier.fairest.risks)
    risks = np.array([point.risks for point in frontier.levelling_down()])
    assert (np.diff(risks, axis=0) > 0).all()
    assert_allclose(np.diff(risks[:, 0] - risks[:, 1], 2), 0, atol=1e-6)
    assert_allclose([point.risks for point in pickle.loads(pickle.dumps(frontier)).levelling_down()], risks)


@pytest.mark.parametrize("group_count", [2, 3])
def test_pickle_and_file_hold_no_rows(group_count, tmp_path):
    X, y, groups = make_rows("log_loss", 5000, group_count=group_count)
    X = np.column_stack([X, (groups == 0) & (y == 1) & (X[:, 0] > 1) | (groups > 0) & (X[:, 1] > 1)])
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss", lambdas=6)
    jf.save(frontier, tmp_path / "model")
    pickled = pickle.dumps(frontier)
    assert X[17, 0].tobytes() not in pickled
    for stored in (pickle.loads(pickled), jf.load(tmp_path / "model")):
        assert stored.notes == frontier.notes != ()
        for point in (0.123, 1 - 1e-3, 1 - 1e-4, 1 - 1e-6) if group_count == 2 else ("minimax_regret",):
            assert_allclose(stored.predict(X, point), frontier.predict(X, point), rtol=1e-7)


def test_off_grid_weights_are_refused_after_the_rows_change():
    X, y, groups = make_rows("poisson", group_count=3)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="poisson", lambdas=6)
    X[:, 0] *= 2
    with pytest.raises(ValueError, match="modified in place after the fit"):
        frontier.at([1, 2, 4])


class PseudoHuber(jf.losses.Loss):
    def compute_deviance(self, y, eta):
        return jnp.sqrt(1 + (y - eta) ** 2) - 1


class JaxPoisson(jf.losses.Loss):
    def compute_deviance(self, y, eta):
        return 2 * (y * (jnp.log(jnp.where(y > 0, y, 1)) - eta) - y + jnp.exp(eta))

    def apply_link(self, mean):
        return jnp.log(mean)

    def apply_inverse_link(self, eta):
        return jnp.exp(eta)


def test_custom_loss_matches_the_built_in_one_in_float64():
    X, y, groups = make_rows("poisson")
    custom, expected = (
        jf.fit_frontier(X, y, sensitive_features=groups, loss=loss) for loss in (JaxPoisson(), "poisson")
    )
    assert custom.loss == JaxPoisson()
    assert_allclose(custom.loo_risks, expected.loo_risks, rtol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(custom)).predict(X, 0.123), expected.predict(X, 0.123), rtol=1e-9)


def test_custom_robust_loss_converges_from_a_far_start(rng):
    X, _, groups = make_rows("poisson")
    y = 100 + 30 * X[:, 0] + X[:, 1] * groups + rng.standard_cauchy(len(X))
    point = jf.fit_frontier(X, y, sensitive_features=groups, loss=PseudoHuber(), lambdas=5).at(0.3)
    residuals = y - point.predict(X)
    scores = compute_row_weights(groups, [0.3, 0.7]) * residuals / np.sqrt(1 + residuals**2)
    assert_allclose(scores @ add_intercept(X), 0, atol=1e-6)


def test_loss_without_curvature_is_refused():
    class AbsoluteError(jf.losses.Loss):
        def compute_deviance(self, y, eta):
            return jnp.abs(y - eta)

    X, y, groups = make_rows("poisson")
    with pytest.raises(ValueError, match="loss must be strictly convex"):
        jf.fit_frontier(X, y, sensitive_features=groups, loss=AbsoluteError())


def test_built_in_loss_does_not_import_jax():
    code = (
        "import sys, jaxfront as jf; X, y, g = jf.load_example()\n"
        "jf.fit_frontier(X, y > 3, sensitive_features=g + 2 * (X.xage > 30), loss='log_loss', lambdas=4)\n"
        "jf.fit_frontier(X, y > 3, sensitive_features=g, loss='log_loss')\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_category_with_only_zeros_gets_a_named_prior(loss, rng):
    X, y, groups = make_rows(loss, 1000)
    frame = pd.DataFrame(X).add_prefix("x").assign(region=rng.choice(["a", "b", "c"], len(y), p=[0.6, 0.37, 0.03]))
    is_rare = (frame.region == "c").to_numpy()
    y[is_rare] = 0
    frontier = jf.fit_frontier(frame, y, sensitive_features=groups, loss=loss)
    assert len(frontier.notes) == 1
    assert "perfectly by 'region=c', so" in frontier.notes[0]
    assert frontier.notes[0] in repr(frontier)
    assert (frontier.coef[:, -1] > -8).all()
    assert (frontier.coef[:, -1] < -3).all()
    design = add_intercept(np.column_stack([X, frame.region == "b"]))
    expected = fit_by_newton(loss, design[~is_rare], y[~is_rare], np.ones(np.sum(~is_rare)))
    assert_allclose(get_parameters(frontier.pooled)[:-1], expected, atol=2e-3)


@pytest.mark.parametrize("group_count", [2, 3])
def test_separation_in_one_group_changes_only_its_vertex(group_count, rng):
    X, y, groups = make_rows("log_loss", 900, group_count=group_count)
    X = np.column_stack([X, rng.random(len(y)) < 0.1])
    y[(groups == 1) & (X[:, -1] == 1)] = 0
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss", lambdas=21)
    assert len(frontier.notes) == 1
    assert "group 1: some are predicted perfectly by 'x3'" in frontier.notes[0]
    for group_weights in frontier.group_weights:
        fitted_weights = group_weights
        if group_weights[1] == 1:
            fitted_weights = np.where(group_weights, 9999, 1 / (group_count - 1))
        expected = fit_by_newton("log_loss", add_intercept(X), y, compute_row_weights(groups, fitted_weights))
        assert_allclose(get_parameters(frontier.at(group_weights)), expected, atol=1e-6)


@pytest.mark.parametrize("ridge", [0.0, 0.1])
@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_group_with_one_class_is_finite_and_named(loss, ridge):
    X, y, groups = make_rows(loss)
    frontier = jf.fit_frontier(X, y * (groups == 0), sensitive_features=groups, loss=loss, ridge=ridge)
    assert "group 1: they have one class or value only" in frontier.notes[0]
    assert -12 < frontier.intercept.min() < -7
    assert np.isfinite(frontier.loo_risks).all()


def test_complete_separation_classifies_every_row_with_moderate_coefficients():
    X, _, groups = make_rows("log_loss")
    y = X[:, 0] > 0
    X[:, 0] += y
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss")
    assert "'x0'" in frontier.notes[0]
    assert np.abs(frontier.coef).max() < 20
    assert ((frontier.predict(X) > 0.5) == y).all()


def test_perfectly_predicted_outlier_is_no_separation():
    X, y, groups = make_rows("log_loss")
    X[0, 0], y[0] = 1e4, 1
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss")
    assert not frontier.notes
    assert_allclose(
        get_parameters(frontier.pooled), fit_by_newton("log_loss", add_intercept(X), y, y * 0 + 1), atol=1e-6
    )


@pytest.mark.parametrize(("loss", "value"), [("log_loss", 0), ("log_loss", 1), ("poisson", 0)])
def test_target_with_one_class_is_refused(loss, value):
    X, y, groups = make_rows(loss)
    with pytest.raises(ValueError, match=f"y is {value} in every row"):
        jf.fit_frontier(X, np.full_like(y, value), sensitive_features=groups, loss=loss)


def test_constant_positive_target_recommends_nothing():
    X, y, groups = make_rows("gamma")
    frontier = jf.fit_frontier(X, np.full_like(y, 3), sensitive_features=groups, loss="gamma")
    assert_allclose(frontier.predict(X), 3)
    assert not frontier.gain.found


@pytest.mark.parametrize("seed", range(12))
def test_tiny_groups_with_a_group_flag_give_a_finite_or_named_result(seed):
    loss = LOSSES[seed % 4]
    X, y, groups = make_rows(loss, 40, 5, 2 + seed % 3, seed)
    frontier = jf.fit_frontier(np.column_stack([X, groups == 0]), y, sensitive_features=groups, loss=loss, lambdas=10)
    assert np.isfinite(frontier.loo_risks).all()
    assert frontier.notes or np.abs(frontier.coef).max() < 20
