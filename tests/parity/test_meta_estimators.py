"""`ParityRegressor` and the scorers around, and inside, scikit-learn's meta-estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, RANSACRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxfront as jf
from tests.oracles import make_random_rows

WRAPPERS = {
    "plain": lambda model: model,
    "target": TransformedTargetRegressor,
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "voting": lambda model: VotingRegressor([("only", model)]),
    "pipeline": lambda model: make_pipeline(FunctionTransformer(), model),
    "nested": lambda model: TransformedTargetRegressor(make_pipeline(FunctionTransformer(), make_pipeline(model))),
}


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def is_routed(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_sample_weight_is_routed_to_a_wrapped_regressor_unless_declined(rng, wrapper, is_routed):
    X, y, groups = make_random_rows(rng, (200, 100))
    sample_weight = np.exp(y / 3)
    for is_requested in (True, False) if is_routed else (True,):
        inner = LinearRegression()
        if is_routed:
            inner.set_fit_request(sample_weight=is_requested).set_score_request(sample_weight=False)
        model = jf.ParityRegressor(WRAPPERS[wrapper](inner)).fit(
            X, y, sensitive_features=groups, sample_weight=sample_weight
        )
        expected = LinearRegression().fit(X, y, sample_weight if is_requested else None)
        assert_allclose(model.estimators_[0].predict(X), expected.predict(X), atol=1e-9)


def test_regressor_without_a_request_gets_sample_weight(rng, is_routed):
    X, y, groups = make_random_rows(rng)
    model = jf.ParityRegressor(LinearRegression()).fit(X, y, sensitive_features=groups, sample_weight=np.exp(y))
    assert_allclose(model.estimators_[0].coef_, LinearRegression().fit(X, y, np.exp(y)).coef_)


@pytest.mark.parametrize("wrapper", ["plain", "pipeline"])
def test_sensitive_features_are_routed_to_a_frontier_regressor(rng, wrapper, is_routed):
    X, y, groups = make_random_rows(rng, (200, 100))
    X = pd.DataFrame(X, index=np.arange(300)[::-1])
    groups = pd.Series(groups, index=np.arange(300)[::-1])
    model = jf.ParityRegressor(WRAPPERS[wrapper](jf.FrontierRegressor(0.2))).fit(X, y, sensitive_features=groups)
    assert_allclose(model.estimators_[0].predict(X), jf.fit_frontier(X, y, sensitive_features=groups).predict(X, 0.2))


def test_boolean_cv_masks_equal_indices(rng):
    X, y, groups = make_random_rows(rng, (200, 100))
    indices = list(KFold(3).split(X))
    masks = [[np.isin(np.arange(300), rows) for rows in split] for split in indices]
    models = (
        jf.ParityRegressor(LinearRegression(), cv=cv).fit(X, y, sensitive_features=groups) for cv in (indices, masks)
    )
    assert_allclose(*(model.predict(X, sensitive_features=groups) for model in models))


@pytest.mark.parametrize("options", [{}, {"calibration": "split"}, {"per_group": True}])
def test_precomputed_kernel_equals_the_linear_kernel(rng, options):
    X, y, groups = make_random_rows(rng, (200, 100))
    X_test, _, test_groups = make_random_rows(rng)
    inputs = {"y": y, "sensitive_features": groups, "sample_weight": rng.integers(3, size=300)}
    precomputed = jf.ParityRegressor(KernelRidge(kernel="precomputed"), **options).fit(X @ X.T, **inputs)
    linear = jf.ParityRegressor(KernelRidge(), **options).fit(X, **inputs)
    assert_allclose(
        precomputed.predict(X_test @ X.T, sensitive_features=test_groups),
        linear.predict(X_test, sensitive_features=test_groups),
        atol=1e-6,
    )


@pytest.mark.parametrize("wrapper", ["plain", "target", "pipeline", "nested"])
@pytest.mark.parametrize("is_fair", [False, True])
def test_parity_scorer_supports_wrapped_models(rng, wrapper, is_fair, is_routed):
    X, y, groups = make_random_rows(rng, (200, 100))
    inner = jf.ParityRegressor(LinearRegression()) if is_fair else LinearRegression()
    metadata = {"sensitive_features": groups} if is_fair else {}
    prefixes = {"pipeline": "parityregressor__", "nested": "pipeline__parityregressor__"}
    prefix = "" if is_routed else prefixes.get(wrapper, "")
    model = WRAPPERS[wrapper](clone(inner)).fit(X, y, **{prefix + name: value for name, value in metadata.items()})
    expected = jf.disparity(inner.fit(X, y, **metadata).predict(X, **metadata), sensitive_features=groups).ks
    score = jf.scorers.neg_parity_distance(model, X, y, sensitive_features=groups, row_ids=np.arange(300))
    assert score == pytest.approx(-expected)


def test_parity_scorer_supports_a_repair_inside_a_pipeline(rng):
    _, y, groups = make_random_rows(rng, (200, 100))
    scores = (y + 3 * groups)[:, None]
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(jf.ParityTransformer(), LinearRegression()).fit(scores, y, sensitive_features=groups)
        assert jf.scorers.neg_parity_distance(model, scores, y, sensitive_features=groups) > -0.1


def test_undeclined_sample_weight_is_not_silently_dropped(rng):
    X, y, groups = make_random_rows(rng)
    model = jf.ParityRegressor(RANSACRegressor(residual_threshold=99))
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(TypeError, match="sample_weight"):
        model.fit(X, y, sensitive_features=groups, sample_weight=np.exp(y))


def test_parity_scorer_supports_a_fitted_search(rng):
    X, y, groups = make_random_rows(rng, (200, 100))
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(jf.ParityRegressor(LinearRegression()), {}, cv=2).fit(X, y, sensitive_features=groups)
        scores = [
            jf.scorers.neg_parity_distance(model, X, y, sensitive_features=groups)
            for model in (search, search.best_estimator_)
        ]
    assert scores[0] == scores[1] > -0.1
