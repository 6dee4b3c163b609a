"""`FrontierClassifier` and `FrontierRegressor(loss=)` without an estimator."""

import io

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxfront as jf


@pytest.fixture
def rows(rng):
    """Return features, linear predictors, groups, and the sample weights of lambda 0.3."""
    X, groups = rng.normal(size=(500, 2)), (rng.random(500) < 0.3).astype(int)
    return X, X[:, 0] - groups * X[:, 1], groups, (np.array([0.3, 0.7]) / np.bincount(groups))[groups]


def save_and_load(model):
    jf.save(model, file := io.BytesIO())
    return jf.load(file)


@pytest.mark.parametrize(
    ("classes", "convert"),
    [
        ((False, True), np.asarray),
        ((-1, 1), np.ndarray.tolist),
        ((1, 2), pd.Series),
        (("no", "yes"), pd.Categorical),
        (("no", "Yes"), pd.Series),
    ],
)
def test_classifier_equals_weighted_logistic_regression(rng, rows, classes, convert):
    X, eta, groups, weights = rows
    y = convert(np.take(classes, rng.random(500) < expit(eta)))
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y, weights)
    model = jf.FrontierClassifier(0.3, lambdas=3).fit(X, y, sensitive_features=groups)
    for fitted in (model, save_and_load(model)):
        assert_array_equal(fitted.classes_, expected.classes_)
        assert_allclose(fitted.predict_proba(X), expected.predict_proba(X), 1e-6)
        assert_array_equal(fitted.predict(X), expected.predict(X))


def test_classifier_refuses_misaligned_labels(rows):
    X, eta, groups, _ = rows
    with pytest.raises(ValueError, match="index that differs"):
        jf.FrontierClassifier().fit(pd.DataFrame(X), pd.Series(1 + (eta > 0))[::-1], sensitive_features=groups)


@pytest.mark.parametrize("loss", ["poisson", jf.losses.Tweedie(1)])
def test_regressor_with_exposure_equals_weighted_poisson_regression(rng, rows, loss):
    X, eta, groups, weights = rows
    exposure = rng.uniform(0.5, 2, 500)
    y = rng.poisson(exposure * np.exp(eta))
    rates = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y / exposure, weights * exposure)
    expected = exposure * rates.predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), jf.FrontierRegressor(0.3, loss=loss))
        pipeline.fit(X, y, sensitive_features=groups, exposure=exposure)
        assert_allclose(pipeline.predict(X, exposure=exposure), expected, 1e-6)
        assert_allclose(pipeline.score(X, y, exposure=exposure), r2_score(y, expected), 1e-6)
    loaded = save_and_load(pipeline[-1])
    assert loaded.get_params() == pipeline[-1].get_params()
    assert_allclose(loaded.predict(pipeline[0].transform(X), offset=None, exposure=exposure), expected, 1e-6)


def test_misspelled_fit_keyword_is_refused(rows):
    X, eta, groups, _ = rows
    with pytest.raises(TypeError, match="unexpected keyword 'cluster'"):
        jf.FrontierRegressor().fit(X, eta, sensitive_features=groups, cluster=groups)
