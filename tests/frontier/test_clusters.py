import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import jaxfront as jf
from tests.oracles import compute_row_weights, make_random_rows


def refit_without_each_cluster(X, y, groups, clusters, group_weights, ridge=0.0):
    """Each group's risk under real refits, with the least standardised norm where a direction is open."""
    standardized, residuals = (X - X.mean(axis=0)) / X.std(axis=0), np.empty(len(y))
    for cluster in np.unique(clusters):
        objective_weights = compute_row_weights(groups, np.maximum(group_weights, 1e-12)) * (clusters != cluster)
        x_mean, y_mean = (np.average(values, axis=0, weights=objective_weights) for values in (standardized, y))
        design = np.vstack(
            [(standardized - x_mean) * np.sqrt(objective_weights)[:, None], ridge**0.5 * np.eye(X.shape[1])]
        )
        coef = np.linalg.lstsq(design, np.pad((y - y_mean) * np.sqrt(objective_weights), (0, X.shape[1])), rcond=1e-10)[
            0
        ]
        residuals[clusters == cluster] = (y - y_mean - (standardized - x_mean) @ coef)[clusters == cluster]
    return np.bincount(groups, residuals**2) / np.bincount(groups)


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("site_is_feature", "ridge"), [(False, 0), (True, 0), (True, 0.01)])
def test_cluster_leave_one_out_equals_refits(rng, group_count, nested, site_is_feature, ridge):
    sites = np.arange(180) // 15
    groups = sites % group_count if nested else rng.integers(group_count, size=180)
    X = rng.normal(size=(180, 2)) + rng.normal(size=(12, 2))[sites]
    y = X[:, 0] * (1 + groups) + 2 * rng.normal(size=12)[sites] + rng.normal(size=180)
    X = np.column_stack([X, np.eye(12)[sites, 1:]]) if site_is_feature else X
    frontier = jf.fit_frontier(
        X, y, sensitive_features=groups, clusters=sites, lambdas=3 * group_count - 3, ridge=ridge
    )
    expected = [
        refit_without_each_cluster(X, y, groups, sites, group_weights, ridge)
        for group_weights in frontier.group_weights
    ]
    assert_allclose(frontier.loo_risks, expected, rtol=1e-4)


def test_small_clusters_are_within_a_thousandth_of_refits(rng):
    X, y, groups = make_random_rows(rng, (600, 400))
    clusters = np.arange(1000) // 2
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, clusters=clusters, lambdas=[0.4])
    assert_allclose(frontier.loo_risks[0], refit_without_each_cluster(X, y, groups, clusters, [0.4, 0.6]), rtol=1e-3)


def test_site_as_cluster_and_feature_shows_no_gain_between_identical_groups():
    gains = []
    for rng in map(np.random.default_rng, range(20)):
        sites, x = np.arange(600) // 20, rng.normal(size=600)
        X, y = (
            pd.DataFrame({"x": x, "site": pd.Categorical(sites)}),
            x + 2 * rng.normal(size=30)[sites] + rng.normal(size=600),
        )
        frontier = jf.fit_frontier(X, y, sensitive_features=rng.random(600) < 0.3, clusters=sites, lambdas=11)
        assert frontier.pooled.loo_risks.min() > 2
        gains.append(frontier.gain.found)
    assert sum(gains) <= 2


def test_group_in_one_cluster_is_refused(rng):
    X, y, groups = make_random_rows(rng)
    with pytest.raises(ValueError, match="group 1 are in one cluster"):
        jf.fit_frontier(X, y, sensitive_features=groups, clusters=np.where(groups, -1, np.arange(100)))


@pytest.mark.parametrize("site_size", [1, 15])
def test_left_out_site_gets_the_mean_effect_whichever_label_is_first(rng, site_size):
    sites = np.maximum(np.arange(180) // 15, np.where(np.arange(180) < site_size, 0, 1))
    x, groups = rng.normal(size=180), rng.integers(2, size=180)
    y = x + 3 * rng.normal(size=12)[sites] + rng.normal(size=180)
    clusters = sites if site_size > 1 else np.arange(180)
    design, objective_weights = np.column_stack([x, np.eye(12)[sites]]), compute_row_weights(groups, [0.3, 0.7])
    residuals = np.empty(180)
    for cluster in np.unique(clusters):
        is_kept = clusters != cluster
        refit = LinearRegression().fit(design[is_kept], y[is_kept], objective_weights[is_kept])
        residuals[~is_kept] = (y - refit.predict(design))[~is_kept]
    for rotation in (0, 5):
        X = pd.DataFrame({"x": x, "site": pd.Categorical((sites + rotation) % 12)})
        frontier = jf.fit_frontier(X, y, sensitive_features=groups, clusters=clusters, lambdas=[0.3], min_frequency=1)
        assert_allclose(frontier.loo_risks[0], np.bincount(groups, residuals**2) / np.bincount(groups), rtol=1e-7)


def test_single_cluster_is_refused(rng):
    X, y, groups = make_random_rows(rng, (200, 200))
    with pytest.raises(ValueError, match="are in one cluster"):
        jf.fit_frontier(X, y, sensitive_features=groups, clusters=np.zeros(400))
    with pytest.raises(ValueError, match="1 effective clusters"):
        jf.confidence_band(X, y, sensitive_features=groups, clusters=np.zeros(400))
