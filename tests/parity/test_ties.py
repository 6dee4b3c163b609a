"""On tied scores, a repair attains the KS distance that it forecasts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import jaxfront as jf


def measure_ks(repaired, groups):
    return stats.ks_2samp(repaired[groups == 0], repaired[groups == 1]).statistic


def draw_levels(rng, row_count, level_count=6):
    groups = rng.integers(2, size=row_count)
    x = rng.binomial(level_count - 1, 0.35 + 0.3 * groups)
    return x[:, None].astype(float), x + rng.normal(size=row_count), groups


def draw_counts_by_level(rng, row_count):
    X, _, groups = draw_levels(rng, row_count)
    return X, rng.poisson(X[:, 0] + 1).astype(float), groups


def draw_clustered_scores(rng, row_count):
    """An irrelevant feature spreads each tie into a narrow cluster."""
    X, y, groups = draw_levels(rng, row_count, 3)
    return np.column_stack([X, rng.normal(size=row_count)]), y, groups


def draw_partial_ties(rng, row_count):
    """Many rows, more of them in group 0, have the same features. A forest memorizes the rest."""
    X, y, groups = draw_counts(rng, row_count)
    X[rng.random(row_count) < 0.5 - 0.3 * groups] = -1
    return X, y + rng.normal(size=row_count), groups


def draw_counts(rng, row_count):
    """A count target that depends on the group beyond its features, so a memorized one misleads a repair."""
    groups = rng.integers(2, size=row_count)
    X = rng.normal(size=(row_count, 2)) + 0.5 * groups[:, None]
    return X, rng.poisson(np.exp(0.5 * X[:, 0] + groups - 1)).astype(float), groups


CASES = {
    "linear, six levels": (LinearRegression(), draw_levels),
    "linear, three levels": (LinearRegression(), lambda rng, n: draw_levels(rng, n, 3)),
    "boosted, six levels": (HistGradientBoostingRegressor(max_iter=10), draw_levels),
    "linear, near ties": (LinearRegression(), draw_clustered_scores),
    "forest, partial ties": (ExtraTreesRegressor(20, random_state=0), draw_partial_ties),
    "neighbors, six levels": (KNeighborsRegressor(), draw_counts_by_level),
    "shallow tree": (DecisionTreeRegressor(max_depth=3), draw_counts),
    "full tree": (DecisionTreeRegressor(random_state=0), draw_counts),
    "forest that memorizes": (ExtraTreesRegressor(20, random_state=0), draw_counts),
    "neighbors": (KNeighborsRegressor(), draw_counts),
}


@pytest.mark.parametrize("ties", ["keep", "split"])
@pytest.mark.parametrize("case", CASES)
def test_cross_fitted_repair_attains_its_expected_ks(rng, case, ties):
    estimator, draw_rows = CASES[case]
    errors = []
    for _ in range(4):
        X, y, groups = draw_rows(rng, 2000)
        X_test, _, test_groups = draw_rows(rng, 20_000)
        model = jf.ParityRegressor(estimator, ties=ties).fit(X, y, sensitive_features=groups)
        repaired = model.predict(X_test, sensitive_features=test_groups, row_ids=np.arange(len(X_test)))
        errors.append(measure_ks(repaired, test_groups) - model.expected_ks_)
    assert abs(np.mean(errors)) < 0.03


@pytest.mark.parametrize("per_group", [False, True])
def test_ties_of_the_final_model_raise_the_ties_error(rng, per_group):
    X, y, groups = draw_levels(rng, 2000)
    with pytest.raises(ValueError, match="Ties block parity"):
        jf.ParityRegressor(LinearRegression(), per_group=per_group).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize(("ties", "shift"), [("split", 0.3), ("keep", 0)])
@pytest.mark.parametrize("fit_dtype", ["float32", "float64", "mixed"])
def test_tied_scores_are_recognized_in_any_dtype(rng, ties, shift, fit_dtype):
    groups = np.arange(4000) % 2
    float64_scores = np.array([0.1, 0.3, 0.7])[rng.binomial(2, 0.35 + shift * groups)]
    float32_scores = float64_scores.astype(np.float32)
    scores = {
        "float32": float32_scores,
        "float64": float64_scores,
        "mixed": np.where(rng.random(4000) < 0.5, float64_scores, float32_scores),
    }[fit_dtype]
    fitted = jf.ParityTransformer(ties=ties).fit(scores, sensitive_features=groups)
    outputs = [
        fitted.transform(query, sensitive_features=groups, row_ids=np.arange(4000))
        for query in (float64_scores, float32_scores, np.nextafter(float64_scores, 1))
    ]
    assert_array_equal(outputs[1:], [outputs[0]] * 2)
    assert measure_ks(outputs[0], groups) < 0.05


@pytest.mark.parametrize("dtypes", [("float32", "float64"), ("float64", "float32")])
def test_ties_on_a_large_offset_are_recognized_in_another_dtype(rng, dtypes):
    groups = np.arange(4000) % 2
    scores = 1e5 + np.array([0.1, 0.3, 0.7])[rng.binomial(2, 0.35 + 0.3 * groups)]
    fitted = jf.ParityTransformer(ties="split").fit(scores.astype(dtypes[0]), sensitive_features=groups)
    repaired = fitted.transform(scores.astype(dtypes[1]), sensitive_features=groups, row_ids=np.arange(4000))
    assert measure_ks(repaired, groups) < 0.05


def test_close_ties_on_a_large_offset_stay_distinct(rng):
    groups = np.arange(4000) % 2
    scores = 0.01 * rng.binomial(2, 0.35 + 0.3 * groups)
    inputs = {"sensitive_features": groups, "row_ids": np.arange(4000)}
    shifted, unshifted = (
        jf.ParityTransformer(ties="split").fit_transform(scores + offset, **inputs) for offset in (1e6, 0)
    )
    assert_allclose(shifted - 1e6, unshifted, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"method": "quantile"}, {"ties": "keep"}, {"ties": "split"}, {"shrink": False}], ids=str
)
def test_scores_beyond_the_calibration_range_keep_their_order(rng, options):
    groups = np.arange(4000) % 2 if "shrink" not in options else (np.arange(4000) < 8).astype(int)
    scores = rng.normal(1000 + 100 * groups, 200 - 150 * groups)
    if "ties" in options:
        scores[:200] = 1050
    fitted = jf.ParityTransformer(**options).fit(scores, sensitive_features=groups)
    for group in (0, 1):
        low = scores[groups == group].min()
        high = scores[groups == group].max()
        queries = np.r_[np.linspace(-3000, low, 200), np.linspace(high, 5000, 200)]
        repaired = fitted.transform(queries, sensitive_features=[group] * 400, row_ids=np.arange(400))
        assert (np.diff(repaired) > 0).all()
        assert (np.minimum(queries, scores.min()) <= repaired).all()
        assert (repaired <= np.maximum(queries, scores.max())).all()
