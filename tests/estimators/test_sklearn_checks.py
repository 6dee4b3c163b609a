"""The frontier estimators, with other losses and around another model, under scikit-learn's checks."""

import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_sample_weight_equivalence_on_dense_data, parametrize_with_checks

import jaxfront as jf
from tests.test_sklearn import SCALED_WEIGHTS, GroupedFrontierRegressor, assign_alternating_groups


class GroupedFrontierClassifier(jf.FrontierClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sensitive_features=assign_alternating_groups(X), sample_weight=sample_weight)


GROUPS_BY_INDEX = "the wrapper assigns groups by row index, so repeating rows changes the groups"
OPTIONS = {"point": "pooled", "lambdas": 2, "ridge": 0.01}
HEAD_OPTIONS = OPTIONS | {"group_estimator": DecisionTreeClassifier(max_depth=1, random_state=0), "cv": 2}


def list_expected_failures(model):
    reason = GROUPS_BY_INDEX if model.estimator is None else f"{GROUPS_BY_INDEX}; and {SCALED_WEIGHTS}"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [
        GroupedFrontierClassifier(**OPTIONS),
        GroupedFrontierRegressor(loss="poisson", **OPTIONS),
        GroupedFrontierClassifier(estimator=LogisticRegression(), **HEAD_OPTIONS),
        GroupedFrontierRegressor(estimator=LinearRegression(), **HEAD_OPTIONS),
    ],
    expected_failed_checks=list_expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("base", "options"), [(jf.FrontierClassifier, {}), (jf.FrontierRegressor, {"loss": "poisson"})]
)
def test_weights_equal_repeated_rows_when_groups_follow_the_features(base, options):
    class Grouped(base):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sensitive_features=X[:, 0] > 0.5, sample_weight=sample_weight)

    check_sample_weight_equivalence_on_dense_data(base.__name__, Grouped(0.3, lambdas=2, ridge=0.01, **options))
