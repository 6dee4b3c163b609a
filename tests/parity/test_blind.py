"""`ParityRegressor(group_aware=False)`: parity on new rows, the guard, and the recalibration."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import ExtraTreeClassifier

import jaxfront as jf
from jaxfront.parity.blind.recalibration import fit_recalibration


def draw_rows(rng, row_count, group_count=2):
    groups = rng.integers(group_count, size=row_count)
    X = rng.normal(size=(row_count, 3)) + 2 * np.eye(3)[groups] * [0, 1, 1]
    return X, X @ [1, 0.7, -0.4] + rng.normal(size=row_count) / 2, groups


def fit_blind(X, y, groups, group_estimator=None, sample_weight=None, **options):
    classifier = LogisticRegression() if group_estimator is None else group_estimator
    model = jf.ParityRegressor(LinearRegression(), group_aware=False, group_estimator=classifier, **options)
    return model.fit(X, y, sensitive_features=groups, sample_weight=sample_weight)


def measure_ks(scores, groups):
    return jf.disparity(scores, sensitive_features=groups).ks


@pytest.mark.parametrize(("group_count", "calibration"), [(2, "cross_fit"), (2, "split"), (3, "cross_fit")])
def test_predictions_are_fair_on_new_rows_at_the_stated_price(rng, group_count, calibration):
    model = fit_blind(*draw_rows(rng, 6000, group_count), calibration=calibration)
    X, y, groups = draw_rows(rng, 20_000, group_count)
    before, after = model.estimators_[0].predict(X), model.predict(X)
    assert measure_ks(after, groups) < 0.06 < 0.35 < measure_ks(before, groups)
    increases = [np.mean(((after - y) ** 2 - (before - y) ** 2)[groups == group]) for group in range(group_count)]
    assert_allclose(model.price_, increases, rtol=0.15)
    assert "acts on an inferred group" in repr(model.repair_)


def test_output_depends_only_on_the_row_and_survives_saving(rng):
    X, y, groups = draw_rows(rng, 1500)
    model = fit_blind(X, y, groups)
    scores, probabilities = model.estimators_[0].predict(X), model.group_estimator_.predict_proba(X)
    repaired = model.predict(X)
    assert_array_equal(model.predict(X, sensitive_features=1 - groups), repaired)
    jf.save(model.repair_, file := io.BytesIO())
    repair = jf.load(file)
    single = [repair.transform(scores[[row]], group_probabilities=probabilities[[row]])[0] for row in range(50)]
    assert_allclose(single, repaired[:50], rtol=0, atol=1e-12)
    named = pd.DataFrame(probabilities)[[1, 0]]
    assert_array_equal(repair.transform(scores, group_probabilities=named), repaired)
    assert_allclose(model.set_params(strength=0.25).predict(X), 0.75 * scores + 0.25 * repaired)
    far = repair.transform([50.0, 60.0], group_probabilities=[[0.1, 0.9]] * 2)
    assert_allclose(np.diff(far), 10)
    with pytest.raises(ValueError, match="no probability vector in 1 row, at row 1"):
        repair.transform([1, 2], group_probabilities=[[0.5, 0.5], [0.5, 0.6]])
    assert [model.check_drift(X + shift).has_drifted for shift in (0, 0.5)] == [False, True]


def test_fit_is_invariant_to_units_and_compiles_for_no_new_row_count(rng, compilations):
    X, y, groups = draw_rows(rng, 1500)
    sample_weight = rng.integers(3, size=1500)
    expected = fit_blind(X, y, groups, sample_weight=sample_weight).predict(X)
    rescaled = np.where(sample_weight, 1e9 * y + 1e10, -1e30)
    actual = fit_blind(X, rescaled, groups, sample_weight=1e-7 * sample_weight).predict(X)
    assert_allclose((actual - 1e10) / 1e9, expected, atol=1e-6)
    compilations.clear()
    assert fit_blind(*draw_rows(rng, 5001)).repair_.is_applied
    assert not compilations


class ScoreOnlyClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        probabilities = expit(X @ [1, 0.7, -0.4] - 0.7)
        return np.column_stack([1 - probabilities, probabilities])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("small", "two groups need 50 calibration rows"),
        ("fair", "within sampling noise"),
        ("shuffled", "no better than the score"),
        ("score only", "no better than the score"),
        ("nearly score only", "without flattening"),
    ],
)
def test_guard_returns_scores_unchanged(rng, case, reason):
    X, y, groups = draw_rows(rng, 80 if case == "small" else 2000)
    y = X @ [1, 0.7, -0.4] if case == "score only" else y
    classifiers = {
        "shuffled": DummyClassifier(strategy="stratified", random_state=0),
        "score only": ScoreOnlyClassifier(),
        "nearly score only": ScoreOnlyClassifier(),
    }
    with pytest.warns(UserWarning, match=reason):
        model = fit_blind(X, y, rng.permutation(groups) if case == "fair" else groups, classifiers.get(case))
    assert_array_equal(model.predict(X), model.estimators_[0].predict(X))
    assert not model.repair_.is_applied
    assert model.expected_ks_ == model.tradeoff_.ks[0]


@pytest.mark.parametrize("calibration", ["cross_fit", "prefit"])
def test_memorizing_group_classifier_is_cross_fitted(rng, calibration):
    X, y, groups = draw_rows(rng, 3000)
    regressor = LinearRegression().fit(*draw_rows(rng, 500)[:2])
    classifier = ExtraTreeClassifier(random_state=0)
    model = jf.ParityRegressor(regressor, calibration=calibration, group_aware=False, group_estimator=classifier)
    model.fit(X, y, sensitive_features=groups)
    X_test, _, test_groups = draw_rows(rng, 10_000)
    assert measure_ks(model.predict(X_test), test_groups) < model.expected_ks_ + 0.06


@pytest.mark.parametrize("kind", ["pipeline", "text", "sparse"])
def test_default_group_classifier_takes_the_features_of_the_regressor(rng, kind):
    X, y, groups = draw_rows(rng, 1500)
    frame = pd.DataFrame({"x": X[:, 0], "band": np.where(X[:, 1] > 1, "high", "low"), "proxy": X[:, 1]})
    encoder = make_column_transformer((OneHotEncoder(), ["band"]), remainder="passthrough")
    features, regressor = {
        "pipeline": (frame, make_pipeline(encoder, LinearRegression())),
        "text": (frame, jf.FrontierRegressor("pooled")),
        "sparse": (sparse.csr_array(X), LinearRegression()),
    }[kind]
    model = jf.ParityRegressor(regressor, cv=2, group_aware=False)
    model.fit(features, y, sensitive_features=np.array(["a", "b"])[groups], sample_weight=1 + groups)
    assert measure_ks(model.predict(features), groups) < 0.1


def test_recalibration_recovers_true_probabilities_from_distorted_ones(rng):
    scores, signal = rng.normal(size=(2, 20_000))
    truth = expit(signal + scores / 2 - 1)
    groups = (rng.random(20_000) < truth).astype(int)
    for reported, tolerance in ((expit(3 * signal), 0.01), (truth, 0.004)):
        probabilities = np.column_stack([1 - reported, reported])
        recalibration, p_value = fit_recalibration(scores, probabilities, groups, np.ones(20_000))
        assert np.abs(recalibration(scores, probabilities)[:, 1] - truth).mean() < tolerance
        assert p_value < 1e-100


def test_incompatible_options_raise_descriptive_error(rng):
    X, y, groups = draw_rows(rng, 200)
    with pytest.raises(ValueError, match="per_group=True needs each row's group"):
        fit_blind(X, y, groups, per_group=True)
    with pytest.raises(ValueError, match="must have predict_proba"):
        fit_blind(X, y, groups, LinearRegression())
    with pytest.raises(ValueError, match=r"has the classes \(5, 6\), but the groups are \(0, 1\)"):
        fit_blind(X, y, groups, FrozenEstimator(LogisticRegression().fit(X, groups + 5)))
    with pytest.raises(ValueError, match="cv yields no test row of group 2"):
        fit_blind(X, y, np.r_[[2] * 10, groups[10:]], cv=[(range(100), range(100, 200))])
    with pytest.raises(ValueError, match="at most 32 groups"):
        fit_blind(X, y, np.arange(200) % 40)
    with pytest.raises(ValueError, match="takes no control_features"):
        jf.ParityRegressor(LinearRegression(), group_aware=False).fit(
            X, y, sensitive_features=groups, control_features=groups
        )
