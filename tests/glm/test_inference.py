"""Held-out risks, the recommendation, the band and the dominance test under other losses than squared error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf
from jaxfront.formulas.ridge import RIDGE_CANDIDATES
from tests.glm_oracles import (
    LOSSES,
    add_intercept,
    compute_risks,
    compute_row_weights,
    fit_by_newton,
    make_rows,
    refit_without_each_unit,
)


class IterativeSquaredError(jf.losses.SquaredError):
    """Squared error as a custom loss, which the generalized linear model fits, and least squares checks exactly."""


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("has_outliers", [False, True])
def test_leave_one_out_risks_match_real_refits(loss, has_outliers, rng):
    X, y, groups = make_rows(loss, 240)
    sample_weight, offset = rng.uniform(0.5, 2, len(y)), rng.normal(size=len(y)) / 4
    if has_outliers:
        X[0, 0], y[0] = 12, y.min()
        y[1] = y[1] if loss == "log_loss" else 200 * y.mean()
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, sample_weight=sample_weight, offset=offset)
    for lam in (0, 0.37, 1):
        expected = refit_without_each_unit(loss, X, y, groups, [lam, 1 - lam], None, sample_weight, offset)
        assert_allclose(frontier.at(lam).loo_risks, expected, rtol=0.005)


@pytest.mark.parametrize("loss", ["log_loss", "gamma"])
@pytest.mark.parametrize("cluster_count", [8, 60])
def test_leave_cluster_out_risks_match_real_refits(loss, cluster_count, rng):
    X, y, groups = make_rows(loss, 600, group_count=3)
    clusters = rng.integers(0, cluster_count, len(y))
    X[:, 1] += rng.normal(size=cluster_count)[clusters]
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, clusters=clusters, lambdas=6)
    for group_weights, risks in zip(frontier.group_weights, frontier.loo_risks, strict=True):
        assert_allclose(risks, refit_without_each_unit(loss, X, y, groups, group_weights, clusters), rtol=0.005)


def test_row_whose_removal_separates_its_category_is_scored_under_the_prior():
    X, y, groups = make_rows("log_loss", 300)
    is_rare = np.arange(len(y)) < 12
    y[is_rare] = np.arange(12) == 0
    X = np.column_stack([X, is_rare])
    pooled = jf.fit_frontier(X, y, sensitive_features=groups, loss="log_loss").pooled
    is_kept = np.arange(len(y)) > 0
    without = jf.fit_frontier(X[is_kept], y[is_kept], sensitive_features=groups[is_kept], loss="log_loss").pooled
    extra_loss = np.log(pooled.predict(X[:1]) / without.predict(X[:1]))[0]
    optimism = (pooled.loo_risks - pooled.risks) @ pooled.sizes
    assert extra_loss > 2
    assert optimism == pytest.approx(extra_loss + 4, abs=1)  # each other coefficient adds about 1


def test_only_row_of_a_category_in_its_group_is_predicted_by_the_other_group():
    X, y, groups = make_rows("gamma", 240)
    row = np.argmax(groups == 0)
    is_member = (groups == 1) & (np.arange(len(y)) % 3 == 0)
    is_member[row], y[row] = True, 10 * y.mean()
    X = np.column_stack([X, is_member])
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss="gamma")
    for lam, oracle_lam in ((0.99, 0.99), (1, 1 - 1e-6)):
        expected = refit_without_each_unit("gamma", X, y, groups, [oracle_lam, 1 - oracle_lam])
        assert frontier.at(lam).loo_risks[0] == pytest.approx(expected[0], rel=0.005)


@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize("group_count", [2, 3])
def test_inference_for_squared_error_matches_least_squares(group_count, is_clustered, rng):
    X, y, groups = make_rows("gamma", 1500, group_count=group_count)
    y = np.log(y) + X[:, 0] * (groups == 1) * (1 + rng.normal(size=len(y)) / 3)
    arguments = {"sensitive_features": groups, "lambdas": 21, "sample_weight": rng.uniform(0.5, 2, len(y))}
    arguments["clusters"] = rng.integers(0, 400, len(y)) if is_clustered else None
    losses = (IterativeSquaredError(), "squared_error")
    frontier, expected = (jf.fit_frontier(X, y, loss=loss, max_risk_increase=np.inf, **arguments) for loss in losses)
    assert expected.gain.found
    # Both models approximate a small cluster's removal, in different ways.
    assert_allclose(frontier.loo_risks, expected.loo_risks, rtol=1e-3 if is_clustered else 1e-6)
    assert_allclose(frontier.gain.stderr, expected.gain.stderr, rtol=1e-3)
    band, expected_band = (jf.confidence_band(X, y, loss=loss, **arguments) for loss in losses)
    biases, expected_biases = frontier.risks - band.estimate, expected.risks - expected_band.estimate
    assert_allclose(biases, expected_biases, atol=(0.02 if is_clustered else 1e-3) * np.abs(expected_biases).max())
    assert_allclose(band.stderr, expected_band.stderr, rtol=1e-3)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_band_estimate_and_stderr_match_the_jackknife(loss):
    X, y, groups = make_rows(loss, 1200)
    band = jf.confidence_band(X, y, sensitive_features=groups, loss=loss, lambdas=[0.2])
    design = add_intercept(X)

    def fit_risks(sample_weight, start=None):
        coef = fit_by_newton(loss, design, y, compute_row_weights(groups, [0.2, 0.8], sample_weight), start=start)
        return compute_risks(loss, y, design @ coef, groups, sample_weight), coef

    risks, coef = fit_risks(1.0)
    changes = np.array([fit_risks(1 - row, coef)[0] for row in np.eye(len(y))]) - risks
    bias = sum((np.sum(groups == group) - 1) * changes[groups == group].mean(axis=0) for group in (0, 1))
    variance = sum(np.sum(groups == group) * changes[groups == group].var(axis=0) for group in (0, 1))
    assert_allclose(risks - band.estimate[0], bias, atol=0.06 * np.abs(bias).max())
    assert_allclose(band.stderr[0], np.sqrt(variance), rtol=0.06)


def test_band_is_open_where_a_group_is_separated():
    X, y, groups = make_rows("log_loss", 600)
    X = np.column_stack([X, X[:, 1] > 1])
    y[(groups == 1) & (X[:, -1] == 1)] = 0
    band = jf.confidence_band(X, y, sensitive_features=groups, loss="log_loss", lambdas=5)
    assert np.isinf(band.upper).all(axis=1).tolist() == [True, False, False, False, False]
    assert "predicted perfectly" in band.notes[0]


def test_dominance_test_rejects_only_a_poor_incumbent(rng):
    X, y, groups = make_rows("poisson", 2000)
    exposure = rng.uniform(0.5, 2, len(y))
    y = rng.poisson(exposure * np.exp(X[:, 0] / 2))
    arguments = {"sensitive_features": groups, "loss": "poisson", "exposure": exposure, "lambdas": 21}
    assert jf.dominance_test(X, y, incumbent=exposure * y.mean(), **arguments).risks_p_value < 1e-6
    assert jf.dominance_test(X, y, incumbent=exposure * np.exp(X[:, 0] / 2), **arguments).risks_p_value > 0.05


def test_selected_ridge_has_the_lowest_leave_one_out_risk():
    X, y, groups = make_rows("log_loss", 150, 12)
    arguments = {"sensitive_features": groups, "loss": "log_loss", "lambdas": 2}
    frontier = jf.fit_frontier(X, y, ridge="loo", **arguments)
    ratio = RIDGE_CANDIDATES[2] / RIDGE_CANDIDATES[0]
    for ridge in (0.0, frontier.ridge / ratio, frontier.ridge * ratio):
        assert jf.fit_frontier(X, y, ridge=ridge, **arguments).pooled.loo_risks.sum() > frontier.pooled.loo_risks.sum()


def test_any_spending_in_the_example_data_has_a_clear_gain():
    X, y, group = jf.load_example()
    gain = jf.fit_frontier(X, y > y.min(), sensitive_features=group, loss="log_loss").gain
    assert gain.found
    assert gain.worst_group > 0.05
