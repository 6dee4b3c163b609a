"""`summarize_coefficients` against statsmodels, and what it keeps of the rows."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from tests.oracles import compute_row_weights, make_loss_rows, make_random_rows
from tests.storage.test_disclosure import save_and_load


@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize("sizes", [(150, 90), (100, 80, 60)])
def test_least_squares_table_equals_that_of_statsmodels(rng, sizes, is_clustered):
    sm = pytest.importorskip("statsmodels.api")
    X, y, groups = make_random_rows(rng, sizes)
    X, sample_weight = X * 30 + 2000, rng.uniform(1, 3, len(y))
    clusters = rng.integers(40, size=len(y)) if is_clustered else None
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, sample_weight=sample_weight, clusters=clusters)
    for point in (frontier.pooled, frontier.at(np.arange(len(sizes)) + 0.37), frontier.best[1]):
        row_weights = compute_row_weights(groups, point.group_weights, sample_weight)
        rows = row_weights > 0
        options = {"cov_type": "HC0"}
        if is_clustered:
            options = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(clusters[rows])[0]}}
        fit = sm.WLS(y[rows], sm.add_constant(X[rows]), row_weights[rows]).fit(**options)
        expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(0.1)])
        assert_allclose(point.summarize_coefficients(0.9), expected, rtol=1e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_ridge_standard_errors_equal_the_derivatives_in_the_targets(rng, fit_intercept):
    X, y, groups = make_random_rows(rng, (20, 12), 2)

    def fit(y):
        return jf.fit_frontier(X, y, sensitive_features=groups, ridge=0.5, fit_intercept=fit_intercept).at(0.3)

    # The fit is linear in y, so a row's influence is the fit to its residual alone.
    influences = [fit(row) for row in np.diag(y - fit(y).predict(X))]
    expected = np.linalg.norm([[point.intercept, *point.coef] for point in influences], axis=0)
    assert_allclose(fit(y).summarize_coefficients().stderr, expected[not fit_intercept :], rtol=1e-7)


def test_standard_errors_follow_units_and_skip_a_constant_column(rng):
    X, y, groups = make_random_rows(rng, d=2)
    expected = jf.fit_frontier(X, y, sensitive_features=groups).minimax.summarize_coefficients().stderr.to_numpy()
    rescaled = np.column_stack([X * [1e-100, 1e9], np.full(len(y), 7)])
    table = jf.fit_frontier(rescaled, y * 1e100, sensitive_features=groups).minimax.summarize_coefficients()
    assert_allclose(table.stderr, [*expected * [1e100, 1e200, 1e91], np.nan], rtol=1e-7)


@pytest.mark.parametrize("sizes", [(150, 90), (100, 80, 60)])
def test_landmarks_keep_their_standard_errors_in_a_file_and_a_pickle(rng, sizes):
    X, y, groups = make_random_rows(rng, sizes)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups)
    for stored in (save_and_load(save_and_load(frontier)[0])[0], pickle.loads(pickle.dumps(frontier))):
        for name in frontier.landmark_names:
            assert_array_equal(stored.at(name).summarize_coefficients(), frontier.at(name).summarize_coefficients())
        with pytest.raises(ValueError, match="stored without standard errors"):
            stored.best[0].summarize_coefficients()
    point = frontier.best[0]
    assert_array_equal(save_and_load(point)[0].summarize_coefficients(), point.summarize_coefficients())
    assert y[:2].tobytes() not in pickle.dumps([frontier, point])
    estimator = jf.FrontierRegressor().fit(X, y, sensitive_features=groups)
    assert_array_equal(
        save_and_load(estimator)[0].point_.summarize_coefficients(), frontier.recommended.summarize_coefficients()
    )


def test_rows_modified_after_the_fit_give_an_error_and_the_model_is_still_saved(rng):
    X, y, groups = make_random_rows(rng)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups)
    X[3, 0] += 1
    with pytest.raises(ValueError, match="modified in place after the fit"):
        frontier.pooled.summarize_coefficients()
    with pytest.warns(UserWarning, match="stored without standard errors"):
        jf.save(frontier, file := io.BytesIO())
    assert_array_equal(jf.load(file).predict(X), frontier.predict(X))


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize(
    ("loss", "family", "ratio"),
    [("log_loss", "Binomial", "odds_ratio"), ("poisson", "Poisson", "rate_ratio"), ("gamma", "Gamma", "mean_ratio")],
)
def test_glm_table_equals_that_of_statsmodels(rng, loss, family, ratio, is_clustered):
    sm = pytest.importorskip("statsmodels.api")
    X, y, groups = make_loss_rows(rng, loss, (150, 100, 100) if is_clustered else (200, 150))
    offset, clusters = rng.normal(size=len(y)) / 3, rng.integers(40, size=len(y)) if is_clustered else None
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, offset=offset, clusters=clusters, loo=False)
    family = sm.families.Gamma(sm.families.links.Log()) if loss == "gamma" else getattr(sm.families, family)()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}} if is_clustered else {"cov_type": "HC0"}
    point = frontier.minimax_regret
    row_weights = compute_row_weights(groups, point.group_weights)
    fit = sm.GLM(y, sm.add_constant(X), family, offset, var_weights=row_weights).fit(method="newton", **options)
    table = point.summarize_coefficients()
    assert_allclose(table.stderr, fit.bse, rtol=1e-6)
    assert_allclose(table[[f"{ratio}_lower", f"{ratio}_upper"]], np.exp(fit.conf_int()), rtol=1e-6)
