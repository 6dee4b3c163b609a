"""Missing and unknown labels, and scoring one row at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import jaxfront as jf

SCORES = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)]
GROUPS = np.repeat(["a", "b"], 200)


def fit_transformer(scores=SCORES, groups=GROUPS, **options):
    return jf.ParityTransformer("quantile", **options).fit(scores, sensitive_features=groups)


def build_polars_series(labels):
    return pytest.importorskip("polars").Series(labels)


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize(
    "convert",
    [list, pd.Series, pd.Categorical, lambda x: pd.Series(x, dtype="string"), pd.DataFrame, build_polars_series],
)
def test_missing_and_unknown_groups_follow_their_own_policies(convert, repeat_count):
    scores, labels = [15.0, 16.0, 17.0] * repeat_count, convert(["a", None, "z"] * repeat_count)
    model = fit_transformer()
    for handle_missing, handle_unknown, expected in (
        ("passthrough", "nan", [20, 16, np.nan]),
        ("nan", "passthrough", [20, np.nan, 17]),
    ):
        model.set_params(handle_missing=handle_missing, handle_unknown=handle_unknown)
        assert_allclose(model.transform(scores, sensitive_features=labels), expected * repeat_count)
    with pytest.raises(ValueError, match=r"is missing in .* row 1"):
        model.set_params(handle_missing="error").transform(scores, sensitive_features=labels)
    with pytest.raises(ValueError, match=r"not seen at fit \('z'\) in .* row 2"):
        model.set_params(handle_missing="nan", handle_unknown="error").transform(scores, sensitive_features=labels)


def test_one_missing_column_passes_an_intersection_through():
    groups = pd.DataFrame({"sex": GROUPS, "age": np.arange(400) % 2})
    model = fit_transformer(groups=groups, handle_missing="passthrough")
    labels = pd.DataFrame({"age": [np.nan, 1], "sex": "a"}, index=[5, 6])
    assert_allclose(model.transform([15, 15], sensitive_features=labels), [15, 20], atol=0.1)
    with pytest.raises(ValueError, match="index that differs"):
        model.transform(pd.Series([15, 15]), sensitive_features=labels)
    with pytest.raises(ValueError, match="scores is missing"):
        model.transform([np.nan, 15], sensitive_features=labels)


def test_unlabeled_rows_train_the_regressor_and_skip_calibration(rng):
    groups = np.where(np.arange(400) % 4, GROUPS, None)
    is_labeled = np.arange(400) % 4 > 0
    assert_allclose(
        fit_transformer(groups=groups, handle_missing="nan").transform(SCORES, sensitive_features=GROUPS),
        fit_transformer(SCORES[is_labeled], GROUPS[is_labeled]).transform(SCORES, sensitive_features=GROUPS),
    )
    X, y = SCORES[:, None], SCORES + rng.normal(size=400)
    model = jf.ParityRegressor(LinearRegression(), method="quantile", handle_missing="passthrough")
    predictions = model.fit(X, y, sensitive_features=groups).predict(X, sensitive_features=groups)
    assert_allclose(predictions[~is_labeled], LinearRegression().fit(X, y).predict(X[~is_labeled]))
    with pytest.raises(ValueError, match="missing in every row"):
        model.fit(X, y, sensitive_features=[None] * 400)
    with pytest.raises(ValueError, match="per_group=True cannot give"):
        model.set_params(per_group=True).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize("row_ids", [np.arange(400) - 200, np.array([f"row {index}" for index in range(400)])])
def test_single_rows_from_many_threads_equal_the_batch(row_ids):
    scores = np.where(np.arange(400) % 2, (SCORES / 4).round(), SCORES / 4)
    groups = np.where(np.arange(400) % 7, GROUPS, None)
    options = {"ties": "split", "handle_missing": "passthrough"}
    repair = fit_transformer(scores, **options).repair_

    def transform_row(row):
        return repair.transform([scores[row]], sensitive_features=[groups[row]], row_ids=[row_ids[row]])[0]

    with ThreadPoolExecutor(16) as pool:
        repaired = list(pool.map(transform_row, range(400)))
    assert_array_equal(repaired, repair.transform(scores, sensitive_features=groups, row_ids=row_ids))
