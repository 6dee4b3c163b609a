"""The cross-fitted head around a user's model."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge, TweedieRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeRegressor

import jaxfront as jf

CENTERS = np.array([[-1.0, 0, 0], [1, 0, 0], [0, 1.5, 0]])
COEFFICIENTS = np.array([[0.0, 0.5, 1], [0.5, 0, -1], [-1, 0, 0]])


def draw_rows(rng, row_count, shares=(0.8, 0.2)):
    """Return rows whose groups have Gaussian features about `CENTERS`, and the regressions `COEFFICIENTS`."""
    groups = rng.choice(len(shares), row_count, p=shares)
    X = CENTERS[groups] + rng.normal(size=(row_count, 3))
    return X, np.vecdot(X, COEFFICIENTS[groups]) + 0.5 * rng.normal(size=row_count), groups


def make_regressor(estimator=None, **options):
    """Return a head with a linear classifier of the group, which is right for `draw_rows` and fits quickly."""
    estimator = LinearRegression() if estimator is None else estimator
    return jf.FrontierRegressor(estimator=estimator, **{"group_estimator": LogisticRegression()} | options)


class RecordingRegressor(LinearRegression):
    """Records the first column of X at each fit."""

    training_ids = ()

    def fit(self, X, y, sample_weight=None):
        self.training_ids.append(set(X[:, 0]))
        return super().fit(X, y, sample_weight)


@pytest.fixture
def training_ids(monkeypatch):
    monkeypatch.setattr(RecordingRegressor, "training_ids", [])
    return RecordingRegressor.training_ids


@pytest.mark.parametrize(
    ("shares", "weights"), [((0.8, 0.2), (0.5, 0.5)), ((0.8, 0.2), (0.3, 0.7)), ((0.6, 0.3, 0.1), (0.3, 0.3, 0.4))]
)
def test_head_nearly_reaches_the_bayes_risk(rng, shares, weights):
    X, y, groups = draw_rows(rng, 4000, shares)
    model = jf.FrontierRegressor(weights, lambdas=3, estimator=LinearRegression()).fit(X, y, sensitive_features=groups)
    X, y, groups = draw_rows(rng, 10_000, shares)
    squared_distances = np.sum((X[:, None] - CENTERS[: len(shares)]) ** 2, axis=-1)
    bayes = np.vecdot(softmax(np.log(weights) - squared_distances / 2, axis=1), X @ COEFFICIENTS[: len(shares)].T)
    risk, base_risk, bayes_risk = (
        pd.Series((y - predictions) ** 2).groupby(groups).mean() @ weights
        for predictions in (model.predict(X), model.estimator_.predict(X), bayes)
    )
    assert risk - bayes_risk < 0.1 * (base_risk - bayes_risk)


def test_baseline_is_the_users_model_out_of_fold(rng):
    X, y, groups = draw_rows(rng, 1500)
    estimator, cv = DecisionTreeRegressor(max_depth=4, random_state=0), KFold(3)
    model = make_regressor(estimator, cv=cv).fit(X, y, sensitive_features=groups)
    squared_errors = pd.Series((y - cross_val_predict(estimator, X, y, cv=cv)) ** 2)
    assert_allclose(model.frontier_.gain.baseline_risks, squared_errors.groupby(groups).mean())
    assert all(phrase in repr(model.frontier_) for phrase in ("Against the base model", "estimate of each row's group"))
    assert_array_equal(model.set_params(point="base").predict(X), clone(estimator).fit(X, y).predict(X))
    assert not hasattr(model, "coef_")
    assert model.frontier_.feature_names[:2] == ("probability of group 1", "correction of group 0")


def test_fit_count_is_independent_of_the_grid_and_the_point(rng, training_ids):
    X, y, groups = draw_rows(rng, 600, (0.5, 0.3, 0.2))
    for lambdas in (3, 101):
        training_ids.clear()
        model = make_regressor(RecordingRegressor(), point="pooled", lambdas=lambdas).fit(
            X, y, sensitive_features=groups
        )
        for point in ("recommended", (0.1, 0.2, 0.7)):
            assert_array_equal(model.set_params(point=point).predict(X), model.frontier_.predict(X, point))
        assert len(training_ids) == 3 * (3 + 1) + 1


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_folds_keep_clusters_together_and_omit_zero_weights(rng, training_ids, cv):
    X, y, groups = draw_rows(rng, 600)
    X[:, 0], clusters, weights = np.arange(600), rng.integers(60, size=600), rng.random(600) < 0.9
    make_regressor(RecordingRegressor(), cv=cv).fit(
        X, y, sensitive_features=groups, clusters=clusters, sample_weight=weights
    )
    *fold_ids, final_ids = training_ids[::3]
    assert final_ids == set(np.flatnonzero(weights))
    for ids in fold_ids:
        is_training = np.isin(np.arange(600), list(ids))
        assert not set(clusters[is_training]) & set(clusters[weights & ~is_training])


def test_memorizing_model_shows_no_gain_on_noise(rng):
    X, _, groups = draw_rows(rng, 300)
    rows = np.repeat(np.arange(300), 3)
    model = make_regressor(KNeighborsRegressor(1), point="pooled")
    model.fit(X[rows], rng.normal(size=300)[rows], sensitive_features=groups[rows], clusters=rows)
    assert model.point_.loo_risks.min() > 0.6


def test_score_and_band_take_the_models_features(rng):
    X, y, groups = draw_rows(rng, 2000)
    model = make_regressor(point=0.5).fit(X[:1000], y[:1000], sensitive_features=groups[:1000])
    X, y, groups = X[1000:], y[1000:], groups[1000:]
    risks = pd.Series((y - model.predict(X)) ** 2).groupby(groups).mean()
    assert_allclose(model.frontier_.score(X, y, sensitive_features=groups).risks[50], risks)
    band = jf.confidence_band(**model.frontier_.build_inputs(X), y=y, sensitive_features=groups)
    assert ((band.lower[50] < risks) & (risks < band.upper[50])).all()
    with pytest.raises(ValueError, match="index that differs"):
        model.frontier_.score(pd.DataFrame(X), pd.Series(y)[::-1], sensitive_features=groups)


def test_prediction_depends_only_on_the_row_and_survives_pickling(rng):
    X, y, groups = draw_rows(rng, 400)
    model = make_regressor(DecisionTreeRegressor(max_depth=3), point=0.5, group_estimator=None)
    predictions = model.fit(X, y, sensitive_features=groups).predict(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[7:8]), predictions[7:8])
    with pytest.raises(TypeError, match="holds another library's estimator"):
        jf.save(model, io.BytesIO())


@pytest.mark.parametrize("power", [1, 1.5])
def test_exposure_gives_the_model_with_an_offset(rng, power):
    statsmodels = pytest.importorskip("statsmodels.api")
    X, _, groups = draw_rows(rng, 800)
    exposure = rng.uniform(0.1, 3, 800)
    y = rng.poisson(exposure * np.exp(0.5 * np.vecdot(X, COEFFICIENTS[groups])))
    estimator = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-10)
    model = make_regressor(estimator, point="base", loss=jf.losses.Tweedie(power))
    model.fit(X, y, sensitive_features=groups, exposure=exposure)
    family = statsmodels.families.Poisson() if power == 1 else statsmodels.families.Tweedie(var_power=power)
    expected = statsmodels.GLM(y, statsmodels.add_constant(X), family, exposure=exposure).fit(tol=1e-12).mu
    assert_allclose(model.predict(X, exposure=exposure), expected, 1e-6)
    model.set_params(point=0.5)
    assert_allclose(model.predict(X, exposure=exposure), exposure * model.predict(X, exposure=1))
    with pytest.raises(ValueError, match="fitted with exposure"):
        model.predict(X)


def test_offset_shifts_the_target_under_squared_error(rng):
    X, y, groups = draw_rows(rng, 400)
    offset = rng.normal(size=400)
    model = make_regressor(point=0.5)
    expected = clone(model).fit(X, y, sensitive_features=groups).predict(X) + offset
    assert_allclose(
        model.fit(X, y + offset, sensitive_features=groups, offset=offset).predict(X, offset=offset), expected
    )


def test_predictions_outside_the_links_domain_stay_usable(rng):
    X, y, groups = draw_rows(rng, 900)
    counts = make_regressor(point=0.5, loss="poisson").fit(
        X, rng.poisson(np.exp(y / 2) * (y > 0)), sensitive_features=groups
    )
    assert counts.estimator_.predict(X).min() < 0 < counts.predict(X).min()
    forest = RandomForestClassifier(5, random_state=0)
    labels = jf.FrontierClassifier(0.5, estimator=forest, group_estimator=LogisticRegression())
    assert labels.fit(X, y > 0, sensitive_features=groups).point_.loo_risks.mean() < np.log(2)


def test_rounding_error_is_no_feature(rng):
    """The groups are separable, and share a noiseless regression in all but a few rows."""
    X, _, groups = draw_rows(rng, 300)
    X[:, 1] += 50 * groups
    y = X[:, 0] + (np.arange(300) == 0)
    model = make_regressor(point=0.5, group_estimator=LinearDiscriminantAnalysis()).fit(X, y, sensitive_features=groups)
    assert_allclose(model.predict(X), X[:, 0], atol=0.1)


def test_groups_too_small_for_the_estimator_use_the_base_model(rng):
    X, y, groups = draw_rows(rng, 600, (0.88, 0.1, 0.02))
    model = make_regressor(KNeighborsRegressor(60), point="pooled").fit(X, y, sensitive_features=groups)
    assert "could not be fitted to groups (1, 2)" in model.frontier_.finding
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipeline: pipeline,
        lambda pipeline: GridSearchCV(pipeline, {"ridge__alpha": [0.1, 1]}, cv=2),
        TransformedTargetRegressor,
    ],
)
def test_columns_that_a_pipeline_drops_reach_no_component(rng, wrap):
    X, y, groups = draw_rows(rng, 400)
    towns = np.where(groups, rng.choice(["a", "b"], 400), rng.choice(["a", "b", "c"], 400))
    frame = pd.DataFrame({"x": X[:, 0], "z": X[:, 2], "town": towns, "group": groups}, index=np.arange(400)[::-1])
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["x", "z"]))
    model = jf.FrontierRegressor(0.5, estimator=wrap(make_pipeline(encoder, Ridge())), cv=2)
    model.fit(frame, y, sensitive_features=frame.group)
    assert "could not be fitted" not in model.frontier_.finding
    assert_array_equal(model.predict(frame.assign(group=1 - groups)), model.predict(frame))


def test_text_classifier_without_probabilities(rng):
    groups, y = rng.integers(2, size=(2, 300))
    words = np.array([["bad", "good"], ["poor", "fine"]])[groups, y ^ (rng.random(300) < 0.1)]
    texts, labels = [f"a {word} film" for word in words], np.where(y, "like", "dislike")
    model = jf.FrontierClassifier(0.5, estimator=make_pipeline(TfidfVectorizer(), LinearSVC()))
    model.fit(texts, labels, sensitive_features=groups)
    assert model.predict(["good film", "poor film"]).tolist() == ["like", "dislike"]


def test_frozen_model_stays_the_baseline(rng):
    X, y, groups = draw_rows(rng, 1200)
    fitted = LinearRegression().fit(X[:600], y[:600])
    model = make_regressor(FrozenEstimator(fitted)).fit(X[600:], y[600:], sensitive_features=groups[600:])
    assert model.frontier_.gain.found
    assert_array_equal(model.set_params(point="base").predict(X), fitted.predict(X))


@pytest.mark.parametrize(("library", "prefix"), [("lightgbm", "LGBM"), ("xgboost", "XGB")])
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_boosters_take_categories_missing_values_and_fit_keywords(rng, library, prefix, kind):
    booster = getattr(pytest.importorskip(library), prefix + kind)
    options = {"verbose": -1} if library == "lightgbm" else {"enable_categorical": True, "max_depth": 3}
    X, y, groups = draw_rows(rng, 3000)
    X[::50, 1] = np.nan
    frame = pd.DataFrame(X, columns=list("abc")).assign(town=pd.Categorical(rng.choice(["x", "y"], 3000)))
    y = np.where(rng.random(3000) < expit(3 * y), "yes", "no") if kind == "Classifier" else y
    model = getattr(jf, f"Frontier{kind}")(0.5, estimator=booster(n_estimators=30, n_jobs=1, **options))
    params = {"eval_set": [(frame[:50], np.arange(50) % 2)], "verbose": False} if library == "xgboost" else {}
    model.fit(frame[:2000], y[:2000], sensitive_features=groups[:2000], sample_weight=rng.uniform(1, 2, 2000), **params)
    score = model.frontier_.score(frame[2000:], y[2000:], sensitive_features=groups[2000:])
    assert "could not be fitted" not in model.frontier_.finding
    assert score.risks[50].mean() < score.base.mean()


@pytest.mark.parametrize("has_estimator", [False, True])
@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_nested_cross_validation_routes_all_metadata(rng, loss, has_estimator):
    X, y, groups = draw_rows(rng, 600)
    params = {"sensitive_features": groups, "clusters": np.arange(600) // 2, "sample_weight": rng.uniform(1, 2, 600)}
    with sklearn.config_context(enable_metadata_routing=True):
        if loss == "log_loss":
            model, estimator, y = jf.FrontierClassifier(), LogisticRegression(), np.where(y > 0, "yes", "no")
        else:
            params["exposure"] = rng.uniform(1, 2, 600)
            model, estimator = jf.FrontierRegressor(loss=loss), PoissonRegressor(alpha=0)
            y = rng.poisson(params["exposure"] * np.exp(y))
        if has_estimator:
            model.set_params(
                estimator=estimator.set_fit_request(sample_weight=True), group_estimator=LogisticRegression()
            )
        model.set_params(lambdas=3).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        scorer, parameter = jf.scorers.neg_worst_group_risk.with_loss(loss), f"{pipeline.steps[-1][0]}__point"
        search = GridSearchCV(pipeline, {parameter: [1.0, 0.5]}, scoring=scorer, cv=2, error_score="raise")
        results = cross_validate(
            search, X, y, params=params, scoring=scorer, cv=2, error_score="raise", return_estimator=True
        )
    assert [search.best_params_[parameter] for search in results["estimator"]] == [0.5, 0.5]
    assert np.isfinite(results["test_score"]).all()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"estimator": LogisticRegression()}, {}, "must be an instance of a scikit-learn regressor"),
        ({"estimator": LinearRegression}, {}, "must be an instance"),
        ({"estimator": SVR(kernel="precomputed")}, {}, "precomputed kernel"),
        ({"group_estimator": Ridge()}, {}, "group_estimator must have predict_proba"),
        ({"estimator": KNeighborsRegressor()}, {"sample_weight": np.ones(90)}, "takes no sample_weight"),
        ({"cv": 1}, {}, "cv must be a whole number of 2 or more"),
        ({"cv": ShuffleSplit(3, random_state=0)}, {}, "cv does not test the row exactly once"),
        ({"cv": list(KFold(3).split(range(90)))}, {"clusters": np.arange(90) % 7}, "puts one cluster in both"),
        ({}, {"sensitive_features": [0] * 89 + [1]}, "without group 1, which has 1 rows"),
        ({}, {"exposure": np.ones(90)}, "exposure requires a loss with a log link"),
        ({"loss": "poisson"}, {}, "y is outside the range"),
    ],
)
def test_invalid_input_is_refused(rng, options, arguments, message):
    X, y, groups = draw_rows(rng, 90)
    with pytest.raises(ValueError, match=message):
        make_regressor(**options).fit(X, y, **{"sensitive_features": groups} | arguments)
