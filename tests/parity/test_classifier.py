"""`ParityClassifier`, and the parity estimators in model selection and around boosters."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import jaxfront as jf


def draw_rows(rng, row_count):
    groups = rng.integers(2, size=row_count)
    X = rng.normal(size=(row_count, 2)) + np.outer(groups, [0, 2])
    return X, (X @ [1.5, 1] + rng.logistic(size=row_count) > 1).astype(int), groups


def compute_max_rate_gap(scores, groups):
    is_selected = scores[:, None] >= np.quantile(scores, np.linspace(0, 1, 101))
    return np.abs(is_selected[groups == 0].mean(axis=0) - is_selected[groups == 1].mean(axis=0)).max()


@pytest.mark.parametrize(
    ("classifier", "options"),
    [
        (LogisticRegression(), {}),
        (LogisticRegression(), {"per_group": True, "calibration": "split"}),
        (LogisticRegression(), {"group_aware": False, "group_estimator": LogisticRegression()}),
        (KNeighborsClassifier(20), {"ties": "split"}),
    ],
)
def test_selection_rates_are_equal_at_every_threshold(rng, classifier, options):
    X, y, groups = draw_rows(rng, 6000)
    model = jf.ParityClassifier(classifier, **options).fit(X, np.array(["no", "yes"])[y], sensitive_features=groups)
    X, _, groups = draw_rows(rng, 10_000)
    X[:20] *= 30
    metadata = {"sensitive_features": groups, "row_ids": np.arange(10_000)}
    probabilities = model.predict_proba(X, **metadata)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert_allclose(probabilities.sum(axis=1), 1)
    unrepaired = model.estimators_[0].predict_proba(X)[:, 1]
    assert compute_max_rate_gap(probabilities[:, 1], groups) < 0.06 < 0.3 < compute_max_rate_gap(unrepaired, groups)
    assert_array_equal(model.predict(X, **metadata), model.classes_[probabilities.argmax(axis=1)])


def test_prefit_classifier_equals_the_transformer(rng):
    X, y, groups = draw_rows(rng, 500)
    classifier = LogisticRegression().fit(*draw_rows(rng, 100)[:2])
    model = jf.ParityClassifier(classifier, calibration="prefit", method="quantile", handle_unknown="nan")
    model.fit(X, pd.Series(y, dtype=object), sensitive_features=groups)
    transformer = jf.ParityTransformer("quantile")
    expected = transformer.fit_transform(classifier.predict_proba(X)[:, 1], y, sensitive_features=groups)
    assert_allclose(model.predict_proba(X, sensitive_features=groups)[:, 1], expected)
    assert_allclose(model.price_, transformer.price_)
    with pytest.raises(ValueError, match="missing or unknown in 1 row"):
        model.predict(X[:1], sensitive_features=[9])
    with pytest.raises(ValueError, match=r"estimator has the classes \(0, 1\), but y has \(1, 2\)"):
        model.fit(X, y + 1, sensitive_features=groups)


def test_invalid_classifier_or_target_raises_descriptive_error(rng):
    X, y, groups = draw_rows(rng, 100)
    with pytest.raises(ValueError, match="must have predict_proba"):
        jf.ParityClassifier(LinearSVC()).fit(X, y, sensitive_features=groups)
    with pytest.raises(ValueError, match=r"y has 3 classes, \(0, 1, 2\)"):
        jf.ParityClassifier(LogisticRegression()).fit(X, y + groups, sensitive_features=groups)


def build_base_model(library, is_classifier):
    if library == "sklearn":
        return LogisticRegression() if is_classifier else LinearRegression()
    prefix, options = ("LGBM", {"verbose": -1}) if library == "lightgbm" else ("XGB", {})
    model_type = getattr(pytest.importorskip(library), prefix + ("Classifier" if is_classifier else "Regressor"))
    return model_type(n_estimators=10, max_depth=3, learning_rate=0.3, n_jobs=1, **options)


@pytest.mark.parametrize("library", ["sklearn", "lightgbm", "xgboost"])
@pytest.mark.parametrize("kind", ["classifier", "conditional", "blind"])
def test_nested_cross_validation_routes_metadata(rng, library, kind):
    X, y, groups = draw_rows(rng, 1600)
    params = {"sensitive_features": groups, "sample_weight": 1 + groups}
    options = {"cv": 2, "method": "quantile", "ties": "keep"}
    if kind == "conditional":
        params["control_features"] = np.arange(1600) % 2
    if kind == "blind":
        options |= {"group_aware": False, "group_estimator": build_base_model(library, True)}
    model_type = jf.ParityClassifier if kind == "classifier" else jf.ParityRegressor
    with sklearn.config_context(enable_metadata_routing=True):
        model = model_type(build_base_model(library, kind == "classifier"), **options)
        model.estimator.set_fit_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model.set_fit_request(sample_weight=True))
        name = f"{model_type.__name__.lower()}__strength"
        search = GridSearchCV(pipeline, {name: [1, 0]}, cv=2, error_score="raise")
        results = cross_validate(
            search, X, y, params=params, cv=StratifiedKFold(2), return_estimator=True, error_score="raise"
        )
    assert [fitted.best_params_[name] for fitted in results["estimator"]] == [0, 0]  # parity costs accuracy
    assert results["test_score"].min() > (0.7 if kind == "classifier" else 0.25)
