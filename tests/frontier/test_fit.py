import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge

import jaxfront as jf
from tests.oracles import (
    compute_exact_loo_residuals,
    compute_row_weights,
    make_random_rows,
    solve_weighted_least_squares,
)


def test_example_data_has_its_known_risks():
    X, y, black = jf.load_example()
    frontier = jf.fit_frontier(X, y, sensitive_features=black, lambdas=3)
    assert len(y) == 5562
    assert_allclose(frontier.risks, [(4.713983, 4.119692), (3.744552, 4.425974), (3.416544, 5.820248)], atol=1e-6)


@pytest.mark.parametrize("sizes", [(40, 25), (30, 20, 25)])
@pytest.mark.parametrize("weighted", [False, True])
def test_fits_and_leave_one_out_equal_real_refits(rng, sizes, weighted):
    X, y, groups = make_random_rows(rng, sizes)
    X, sample_weight = X * [1e-6, 1, 1e6] + [0, 1e4, 0], rng.uniform(0.5, 2, len(y)) if weighted else np.ones(len(y))
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=4, sample_weight=sample_weight)
    for point, group_weights in enumerate(frontier.group_weights):
        objective_weights = compute_row_weights(groups, group_weights, sample_weight)
        intercept, coef = solve_weighted_least_squares(X, y, objective_weights)
        assert_allclose(frontier.predict(X, group_weights), intercept + X @ coef, atol=1e-8)
        refits = [
            solve_weighted_least_squares(X, y, objective_weights * (np.arange(len(y)) != row)) for row in range(len(y))
        ]
        held_out = y - [a + x @ b for (a, b), x in zip(refits, X, strict=True)]
        for actual, values in ((frontier.loo_risks, held_out**2), (frontier.mean_residuals, y - intercept - X @ coef)):
            expected = np.bincount(groups, sample_weight * values) / np.bincount(groups, sample_weight)
            assert_allclose(actual[point], expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("scenario", ["an outlier", "heavy weights", "columns that nearly coincide in one group"])
def test_leave_one_out_equals_refits_where_a_leverage_is_nearly_one(rng, group_count, scenario):
    X, groups, sample_weight = rng.normal(size=(90, 4)), np.arange(90) % group_count, np.ones(90)
    y, first = X.sum(axis=1) + rng.normal(size=90), np.flatnonzero(groups == 0)
    if scenario == "an outlier":
        X[0, 0] = 99_999
    elif scenario == "heavy weights":
        sample_weight[first[:2]] = 1e8
    else:
        X[first, 1] = X[first, 0] + 1e-4 * X[first, 1]
        X[:, 2] = np.isin(np.arange(90), [0, 1, 5, 7, 11])
    frontier = jf.fit_frontier(
        X,
        y,
        sensitive_features=groups,
        lambdas=[[1] * group_count, np.eye(group_count)[0]],
        sample_weight=sample_weight,
    )
    assert np.isfinite(jf.fit_frontier(X, y, sensitive_features=groups, sample_weight=sample_weight).loo_risks).all()
    for group_weights, risks in zip(frontier.group_weights, frontier.loo_risks, strict=True):
        held_out = compute_exact_loo_residuals(
            X, y, compute_row_weights(groups, np.maximum(group_weights, 1e-30), sample_weight), first
        )
        assert_allclose(risks[0], np.average(held_out**2, weights=sample_weight[first]), rtol=1e-4)


def test_path_equals_fairlearn_grid_search(rng):
    reductions = pytest.importorskip("fairlearn.reductions")
    X, y, groups = make_random_rows(rng)
    bound = reductions.BoundedGroupLoss(reductions.SquareLoss(-1e9, 1e9))
    search = reductions.GridSearch(LinearRegression(), bound, grid_size=5)
    search.fit(X, y, sensitive_features=groups)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=search.lambda_vecs_.sort_index().T.to_numpy())
    assert_allclose(frontier.coef, [model.coef_ for model in search.predictors_], rtol=1e-8)


@given(st.sampled_from([1e-9, 1, 1e9]), st.sampled_from([0, 1e6]), st.sampled_from([1e-9, 1e9]), st.integers(0, 99))
def test_units_row_order_and_labels_do_not_matter(scale, shift, target_scale, seed):
    rng = np.random.default_rng(seed)
    X, y, groups = make_random_rows(rng)
    order, base = rng.permutation(len(y)), jf.fit_frontier(X, y, sensitive_features=groups, lambdas=5)
    X, y, labels = (X + shift) * scale, (y + shift) * target_scale, np.array(["b", "a"])[groups]
    other = jf.fit_frontier(X[order], y[order], sensitive_features=labels[order], lambdas=5)
    assert_allclose(other.loo_risks[::-1, ::-1], base.loo_risks * target_scale**2, rtol=1e-6)
    assert_allclose(other.fairest.risks[::-1], base.fairest.risks * target_scale**2, rtol=1e-6)


def test_integer_weights_equal_repeated_rows(rng):
    X, y, groups = make_random_rows(rng)
    counts = rng.integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = jf.fit_frontier(X, y, sensitive_features=groups, sample_weight=counts * 1e-200)
    repeated = jf.fit_frontier(X[rows], y[rows], sensitive_features=groups[rows])
    assert_allclose(weighted.coef, repeated.coef, rtol=1e-9)
    assert_allclose(weighted.pooled.risks, repeated.pooled.risks, rtol=1e-9)


def test_collinear_columns_and_a_group_flag_give_the_limits_of_the_path(rng):
    X, y, groups = make_random_rows(rng)
    X = np.column_stack([X, groups, (groups == 1) & (rng.random(100) < 0.3)])
    redundant = np.column_stack([X, X[:, 0], np.full(100, 0.1), X[:, 1] - X[:, 2]])
    frontier = jf.fit_frontier(redundant, y, sensitive_features=groups, lambdas=2)
    assert frontier.rank == 5
    for risks, lam in zip(frontier.risks, (1e-9, 1 - 1e-9), strict=True):
        intercept, coef = solve_weighted_least_squares(X, y, compute_row_weights(groups, [lam, 1 - lam]))
        assert_allclose(risks, np.bincount(groups, (y - intercept - X @ coef) ** 2) / [60, 40], rtol=1e-6)


def test_ill_conditioned_polynomial_keeps_full_rank(rng):
    year = rng.integers(1990, 2021, 400).astype(float)
    X, y = np.column_stack([year, year**2, year**3]), ((year - 2005) / 10) ** 3 + rng.normal(size=400)
    frontier = jf.fit_frontier(X, y, sensitive_features=np.arange(400) % 2)
    assert frontier.rank == 3
    assert_allclose(frontier.pooled.predict(X), np.polynomial.Polynomial.fit(year, y, 3)(year), atol=1e-6)


def test_gain_is_recommended_only_when_groups_differ(rng):
    X, groups = rng.normal(size=(2000, 4)), np.arange(2000) < 200
    y = X[:, 0] * np.where(groups, -1, 1) + rng.normal(size=2000)
    frontier = jf.fit_frontier(X[::2], y[::2], sensitive_features=groups[::2])
    held_out = frontier.score(X[1::2], y[1::2], sensitive_features=groups[1::2])
    assert held_out.recommended.max() < 0.7 * held_out.pooled.max()
    assert_allclose(held_out.pooled[1], np.mean((y - frontier.predict(X, "pooled"))[1::2][groups[1::2]] ** 2))
    gains = [jf.fit_frontier(X, y, sensitive_features=rng.permutation(groups)).gain for _ in range(300)]
    assert np.mean([gain.found for gain in gains]) < 0.05


def test_skewed_data_levels_down_but_is_never_recommended(rng):
    X, y, groups = make_random_rows(rng, (300, 300))
    frontier = jf.fit_frontier(X, y + 8 * (groups == 0) * rng.normal(size=600), sensitive_features=groups)
    levelling_risks = np.array([point.risks for point in frontier.levelling_down()])
    assert (frontier.balance, frontier.minimax.lam) == ("skewed", 1)
    assert (np.diff(levelling_risks, axis=0) > 0).all()
    assert 0 <= frontier.recommended.lam <= 1 < frontier.fairest.lam
    with pytest.raises(ValueError, match="count must be a whole number from 2 to 100,000"):
        frontier.levelling_down(10**9)


def test_ridge_equals_scikit_learn_and_regularizes_a_wide_design(rng):
    X, groups = rng.normal(size=(2100, 90)) * rng.lognormal(size=90), np.arange(2100) % 2
    y = X[:, 0] / X[:, 0].std() + rng.normal(size=2100)
    train, standardized = {"X": X[:100], "y": y[:100], "sensitive_features": groups[:100]}, X / X[:100].std(axis=0)
    expected = Ridge(0.2).fit(standardized[:100], y[:100], compute_row_weights(groups[:100], [0.3, 0.7]))
    assert_allclose(jf.fit_frontier(**train, ridge=0.2).predict(X, 0.3), expected.predict(standardized), atol=1e-9)
    plain, tuned = (
        jf.fit_frontier(**train, ridge=r).score(X[100:], y[100:], sensitive_features=groups[100:]) for r in (0, "loo")
    )
    assert tuned.pooled.max() < 2 < 4 < plain.pooled.max()


def test_fifty_groups_get_a_small_grid_and_a_certified_minimax(rng):
    X, y, groups = make_random_rows(rng, [40] * 50)
    frontier = jf.fit_frontier(X, y, sensitive_features=pd.DataFrame({"a": groups // 10, "b": groups % 10}))
    assert (len(frontier.coef), frontier.groups[11]) == (101, (1, 1))
    assert frontier.certificate <= 1e-8 * frontier.minimax.risks.max() <= 1e-8 * frontier.risks.max(axis=1).min()


def test_prediction_is_independent_of_batch_and_pickling(rng):
    X, y, groups = make_random_rows(rng, (3000, 2000), 17)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups)
    stored = pickle.dumps(frontier)
    assert len(stored) < X.nbytes / 5
    assert_array_equal([pickle.loads(stored).predict(X[[row]])[0] for row in range(20)], frontier.predict(X)[:20])


def test_two_groups_compile_nothing(rng, compilations):
    X, y, groups = make_random_rows(rng)
    jf.fit_frontier(X, y, sensitive_features=groups).predict(X, 0.3)
    assert not compilations


def test_clusters_of_copies_are_left_out_together(rng):
    X, y, groups = make_random_rows(rng, (200, 60))
    rows = rng.permutation(np.repeat(np.arange(260), 3))
    plain = jf.fit_frontier(X, y, sensitive_features=groups, max_risk_increase=np.inf)
    copied = jf.fit_frontier(X[rows], y[rows], sensitive_features=groups[rows], clusters=rows, max_risk_increase=np.inf)
    assert plain.gain.found
    assert_allclose(copied.loo_risks, plain.loo_risks, rtol=1e-9)
    assert_allclose(copied.gain.lower, plain.gain.lower, rtol=1e-9)


def test_chosen_ridge_minimises_the_groups_mean_leave_one_out_risk(rng):
    X, y, groups = make_random_rows(rng, (60, 15), 12)
    inputs = {"X": X, "y": y, "sensitive_features": groups, "lambdas": 2}
    ridges = np.logspace(-6, 3, 37)
    risks = np.array([jf.fit_frontier(**inputs, ridge=ridge).pooled.loo_risks for ridge in ridges])
    assert len({*risks.argmin(axis=0), risks.mean(axis=1).argmin()}) == 3
    assert jf.fit_frontier(**inputs, ridge="loo").ridge == pytest.approx(ridges[risks.mean(axis=1).argmin()])
