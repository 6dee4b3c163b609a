"""`ParityRegressor`'s calibration, sample weights and errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxfront as jf


def draw_rows(rng, row_count):
    groups = rng.integers(0, 2, row_count)
    X = rng.normal(size=(row_count, 3)) + groups[:, None]
    return X, X[:, 0] + rng.normal(size=row_count) * (0.3 + 2 * groups), groups


@pytest.mark.parametrize("options", [{}, {"calibration": "split"}, {"per_group": True}])
def test_overfitted_forest_is_fair_on_test_rows(rng, options):
    X, y, groups = draw_rows(rng, 3000)
    X_test, _, test_groups = draw_rows(rng, 10_000)
    forest = ExtraTreesRegressor(20, random_state=0)
    repaired_model = jf.ParityRegressor(forest, **options).fit(X, y, sensitive_features=groups)
    in_sample = jf.ParityRegressor(forest.fit(X, y), calibration="prefit").fit(X, y, sensitive_features=groups)
    ks = [
        jf.disparity(model.predict(X_test, sensitive_features=test_groups), sensitive_features=test_groups).ks
        for model in (repaired_model, in_sample)
    ]
    assert ks[0] < 0.07 < 0.1 < ks[1]


def test_prefit_equals_the_transformer(rng):
    X, y, groups = draw_rows(rng, 500)
    models = {k: LinearRegression().fit(*draw_rows(rng, 50)[:2]) for k in (0, 1)}
    repaired_model = jf.ParityRegressor(models, calibration="prefit", per_group=True).fit(
        X, y, sensitive_features=groups
    )
    scores = np.where(groups, models[1].predict(X), models[0].predict(X))
    assert_allclose(
        repaired_model.predict(X, sensitive_features=groups),
        jf.ParityTransformer().fit_transform(scores, sensitive_features=groups),
    )


def test_sample_weight_is_scale_invariant_and_must_be_supported(rng):
    X, y, groups = draw_rows(rng, 500)
    sample_weight = rng.integers(0, 3, 500)
    model = jf.ParityRegressor(make_pipeline(StandardScaler(), Ridge(50)))
    corrupted_y = np.where(sample_weight == 0, 1e6, y)
    predictions = [
        model.fit(X, target, sensitive_features=groups, sample_weight=weight_values).predict(
            X, sensitive_features=groups
        )
        for target, weight_values in ((y, sample_weight), (corrupted_y, sample_weight * 1e6))
    ]
    assert_allclose(*predictions, atol=1e-8)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        jf.ParityRegressor(KNeighborsRegressor()).fit(X, y, sensitive_features=groups, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("X", "message"), [(3.0, "got the scalar"), (pd.DataFrame([[1, 2]], columns=["a", "a"]), "named 'a'")]
)
def test_invalid_features_raise_descriptive_error(X, message):
    with pytest.raises(ValueError, match=message):
        jf.ParityRegressor(LinearRegression()).fit(X, [1], sensitive_features=[0])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([(range(50), range(50, 100)), (range(40), range(40, 100))], "cv must yield disjoint test sets; row 50 "),
        ([], "cv yields no test row"),
    ],
)
def test_invalid_cv_splits_raise_descriptive_error(rng, cv, message):
    X, y, groups = draw_rows(rng, 100)
    with pytest.raises(ValueError, match=message):
        jf.ParityRegressor(LinearRegression(), cv=cv).fit(X, y, sensitive_features=groups)


def test_refit_on_an_array_removes_feature_names(rng):
    X, y, groups = draw_rows(rng, 100)
    model = jf.ParityRegressor(LinearRegression())
    model.fit(pd.DataFrame(X, columns=["a", "b", "c"]), y, sensitive_features=groups)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    model.fit(X[:, :2], y, sensitive_features=groups)
    assert model.n_features_in_ == 2
    assert not hasattr(model, "feature_names_in_")
