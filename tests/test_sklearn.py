"""The estimators and scorers under scikit-learn's checks and model selection."""

import doctest

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxfront as jf
from tests.oracles import make_random_rows


def assign_alternating_groups(X):
    """Return groups by row index, for checks that pass none."""
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2


class GroupedFrontierRegressor(jf.FrontierRegressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight)


class GroupedParityRegressor(jf.ParityRegressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight)

    def predict(self, X, **_):
        return super().predict(X, sensitive_features=0 * assign_alternating_groups(X))

    def score(self, X, y):
        return super().score(X, y)


class GroupedBlindRegressor(jf.ParityRegressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight)


class GroupedParityClassifier(jf.ParityClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight)

    def predict(self, X, **_):
        return super().predict(X, sensitive_features=0 * assign_alternating_groups(X))

    def predict_proba(self, X):
        return super().predict_proba(X, sensitive_features=0 * assign_alternating_groups(X))


def select_first_column(X):
    return X.iloc[:, :1] if hasattr(X, "iloc") else np.asarray(X)[:, :1] if np.asarray(X).ndim == 2 else X


class GroupedParityTransformer(jf.ParityTransformer):
    def fit(self, X, y=None, sample_weight=None, **_):
        return super().fit(
            select_first_column(X), y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight
        )

    def transform(self, X, **_):
        return super().transform(select_first_column(X), sensitive_features=0 * assign_alternating_groups(X))


ONE_GROUP = {"check_fit2d_1sample": "one row is one group, and the error says that instead"}
SCALED_WEIGHTS = "sample weights are scaled to a mean of 1, so a penalty counts more than with repeated rows"
ONE_COLUMN = "it takes one column of scores, or a vector, and the check needs a wider table"
EXPECTED_FAILURES = {
    GroupedFrontierRegressor: {},
    GroupedParityRegressor: ONE_GROUP,
    GroupedBlindRegressor: ONE_GROUP,
    GroupedParityClassifier: {
        "check_sample_weight_equivalence_on_dense_data": SCALED_WEIGHTS,
        "check_sample_weight_equivalence_on_sparse_data": SCALED_WEIGHTS,
        "check_classifiers_one_label_sample_weights": "the weights also leave one group, and the error says that",
    },
    GroupedParityTransformer: {
        **dict.fromkeys(
            ("check_n_features_in", "check_n_features_in_after_fitting", "check_estimators_empty_data_messages"),
            ONE_COLUMN,
        ),
        **dict.fromkeys(("check_transformer_general", "check_fit1d", "check_fit2d_predict1d"), ONE_COLUMN),
        "check_dtype_object": "a cell that is no number is a ValueError that names its row, not a TypeError",
        **ONE_GROUP,
    },
}


@parametrize_with_checks(
    [
        GroupedFrontierRegressor("pooled"),
        GroupedParityRegressor(LinearRegression(), ties="keep"),
        GroupedBlindRegressor(LinearRegression(), cv=2, group_aware=False, group_estimator=LogisticRegression()),
        GroupedParityClassifier(LogisticRegression(), cv=2, method="quantile", ties="keep"),
        GroupedParityTransformer(ties="keep"),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES[type(estimator)],
    xfail_strict=True,
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_scorers_in_cross_validation_equal_fairlearn(rng, metadata_routing):
    metrics = pytest.importorskip("fairlearn.metrics")
    X, y, groups = make_random_rows(rng, (200, 100))
    scoring = {"worst": jf.scorers.neg_worst_group_risk, "gap": jf.scorers.neg_risk_gap}
    model = make_pipeline(StandardScaler(), jf.FrontierRegressor(0.3))
    results = cross_validate(
        model, X, y, params={"sensitive_features": groups}, scoring=scoring, cv=3, error_score="raise"
    )
    train, test = next(KFold(3).split(X))
    predictions = jf.fit_frontier(X[train], y[train], sensitive_features=groups[train]).predict(X[test], 0.3)
    frame = metrics.MetricFrame(
        metrics=sklearn.metrics.mean_squared_error, y_true=y[test], y_pred=predictions, sensitive_features=groups[test]
    )
    assert_allclose([results["test_worst"][0], results["test_gap"][0]], [-frame.group_max(), -frame.difference()])


@pytest.mark.parametrize(("scoring", "strength"), [(None, 0), (jf.scorers.neg_parity_distance, 1)])
def test_grid_search_routes_groups_to_a_parity_regressor(rng, metadata_routing, scoring, strength):
    X, _, groups = make_random_rows(rng, (300, 300))
    X[:, 0] += 3 * groups
    model = make_pipeline(StandardScaler(), jf.ParityRegressor(LinearRegression()))
    search = GridSearchCV(model, {"parityregressor__strength": [0, 1]}, scoring=scoring, cv=3, error_score="raise")
    assert search.fit(X, X[:, 0] + rng.normal(size=600), sensitive_features=groups).best_params_ == {
        "parityregressor__strength": strength
    }


def test_transformer_keeps_column_names_in_a_pipeline(rng, metadata_routing):
    _, y, groups = make_random_rows(rng, (300, 300))
    pipeline = make_pipeline(StandardScaler(), jf.ParityTransformer()).set_output(transform="pandas")
    frame = pd.DataFrame({"score": y + 3 * groups}, index=np.arange(600) + 7)
    repaired = pipeline.fit(frame, sensitive_features=groups).transform(frame, sensitive_features=groups)
    assert (list(repaired), repaired.index[0]) == (["score"], 7)
    assert jf.disparity(repaired, sensitive_features=groups).ks < 0.06
    with pytest.raises(NotFittedError):
        clone(pipeline[-1]).transform(frame, sensitive_features=groups)


def test_scorers_docstring_example_runs():
    results = doctest.testmod(jf.scorers)
    assert results.attempted
    assert not results.failed
