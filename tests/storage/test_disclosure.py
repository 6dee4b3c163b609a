"""What a saved model may reveal."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from tests.frontier.test_scales import make_distorted_rows
from tests.oracles import make_random_rows
from tests.storage.cases import MODELS, SAVED


def save_and_load(model, **options):
    jf.save(model, file := io.BytesIO(), **options)
    return jf.load(file), zipfile.ZipFile(file).read("manifest.json").decode()


@pytest.mark.parametrize(
    ("rare_jobs", "replacement"), [(["president"], "nurse"), (["president"] + ["judge"] * 4, "(infrequent)")]
)
def test_rare_categories_are_merged_predicted_and_not_named(rng, rare_jobs, replacement):
    X, y, groups = make_random_rows(rng)
    jobs = ["nurse"] * 60 + ["cook"] * 5 + ["clerk"] * (35 - len(rare_jobs))
    frame, merged = (pd.DataFrame(X).assign(job=jobs + rare) for rare in (rare_jobs, [replacement] * len(rare_jobs)))
    loaded, manifest = save_and_load(jf.fit_frontier(frame, y, sensitive_features=groups))
    dummies = pd.get_dummies(merged, dtype=float).to_numpy()
    assert_allclose(
        loaded.predict(frame, 0.5), jf.fit_frontier(dummies, y, sensitive_features=groups).predict(dummies, 0.5)
    )
    assert "president" not in manifest
    assert "job=cook" in loaded.feature_names
    with pytest.raises(ValueError, match="not seen at fit"):
        loaded.predict(frame.assign(job="king"))
    assert "job=president" in jf.fit_frontier(frame, y, sensitive_features=groups, min_frequency=1).feature_names


@pytest.mark.parametrize("kind", ["frontier", "frontier-three-groups", "regressor"])
def test_moments_are_saved_only_on_request(kind):
    assert '"Moments"' not in save_and_load(MODELS[kind]())[1]
    assert '"Moments"' in save_and_load(MODELS[kind](), include_moments=True)[1]


def test_resaving_a_version_1_frontier_drops_its_moments():
    original = jf.load(SAVED / "v1-frontier-skewed.jaxfront")
    loaded, manifest = save_and_load(original)
    assert '"Moments"' not in manifest
    assert_allclose(loaded.at(0.123).coef, original.at(0.123).coef, rtol=1e-10)


@pytest.mark.parametrize("distortion", ["none", "scale 30", "scale 1e4", "scale 1e10", "x offset"])
def test_interpolant_follows_the_path_up_to_its_ends(rng, distortion):
    X, y, groups = make_distorted_rows(rng, distortion)
    X = np.column_stack([X, groups])
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=3)
    loaded = save_and_load(frontier)[0]
    for min_weight in [*rng.uniform(0, 0.5, 5), *np.geomspace(1e-25, 0.01, 24)]:
        for group_weights in ([min_weight, 1 - min_weight], [1 - min_weight, min_weight]):
            assert_allclose(loaded.at(group_weights).risks, frontier.at(group_weights).risks, rtol=1e-5)
            assert_allclose(
                loaded.predict(X[::2], group_weights), frontier.predict(X[::2], group_weights), atol=1e-5, rtol=1e-6
            )
    gap = np.subtract(*frontier.at(0.3).risks)
    assert np.subtract(*loaded.at_gap(gap).risks) == pytest.approx(gap, rel=1e-6)


def test_models_that_need_moments_say_how_to_keep_them():
    three_groups, skewed = (MODELS[kind]() for kind in ("frontier-three-groups", "frontier-skewed"))
    loaded = save_and_load(three_groups)[0]
    assert_array_equal(loaded.at([1, 1, 1]).coef, three_groups.coef[0])
    for call in (lambda: loaded.at([1, 2, 3]), lambda: save_and_load(skewed)[0].at_gap(0)):
        with pytest.raises(ValueError, match="include_moments=True"):
            call()


@pytest.mark.parametrize("small_size", [4, 5])
def test_group_of_under_five_rows_is_not_saved(rng, small_size):
    X, y, groups = make_random_rows(rng, (60, small_size), 1)
    inputs = {"sensitive_features": np.array(["many", "few"])[groups], "sample_weight": rng.uniform(1, 9, len(y))}
    regressor, transformer = jf.FrontierRegressor().fit(X, y, **inputs), jf.ParityTransformer().fit(y, **inputs)
    for model in (regressor, regressor.frontier_, regressor.point_, transformer, transformer.repair_):
        if small_size == 5:
            assert type(save_and_load(model)[0]) is type(model)
            continue
        with pytest.raises(ValueError, match="Group 'few' has 4 rows"):
            save_and_load(model, include_moments=True)
