"""Parity within the strata of `control_features`."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp
from sklearn.linear_model import LinearRegression

import jaxfront as jf


def draw_rows(rng, row_count):
    """Return scores that have parity within each region, although the groups live in different regions."""
    groups = rng.integers(2, size=row_count)
    regions = np.where(rng.random(row_count) < 0.25 + 0.5 * groups, "north", "south")
    return rng.normal(size=row_count) + 2 * (regions == "north"), groups, regions


def fit_repair(scores, groups, regions, y=None, sample_weight=None, **options):
    transformer = jf.ParityTransformer("quantile", **options)
    return transformer.fit(scores, y, sensitive_features=groups, control_features=regions, sample_weight=sample_weight)


def test_disparity_shows_the_gap_that_a_marginal_repair_opens(rng):
    scores, groups, regions = draw_rows(rng, 4000)
    repaired = jf.ParityTransformer("quantile").fit_transform(scores, sensitive_features=groups)
    before, after = (
        jf.disparity(values, sensitive_features=groups, control_features=regions, level=0.95)
        for values in (scores, repaired)
    )
    assert before.ks_interval[0] == 0 < 0.2 < after.ks_interval[0] < after.ks < after.ks_interval[1]
    expected = {
        region: ks_2samp(*(repaired[(regions == region) & (groups == group)] for group in (0, 1))).statistic
        for region in ("north", "south")
    }
    assert {region: result.ks for region, result in after.by_stratum.items()} == pytest.approx(expected)
    frame = after.to_frame()
    assert frame.stratum.tolist() == ["north", "north", "south", "south"]
    assert_allclose(after.group_ks, frame.groupby("group").ks.max())
    assert after.ks == pytest.approx(max(expected.values()))


def test_repair_equals_separate_repairs_and_prices_all_rows(rng):
    scores, groups, regions = draw_rows(rng, 2000)
    scores += groups * (regions == "north")
    y, sample_weight = scores + rng.normal(size=2000), rng.integers(3, size=2000)
    options = {"strength": 0.8, "group_weights": {0: 1, 1: 3}}
    model = fit_repair(scores, groups, regions, y, sample_weight, **options)
    repaired = model.transform(scores, sensitive_features=groups, control_features=regions)
    for region in ("north", "south"):
        rows = regions == region
        separate = fit_repair(scores[rows], groups[rows], None, None, sample_weight[rows], **options)
        assert_allclose(repaired[rows], separate.transform(scores[rows], sensitive_features=groups[rows]))
    increases = (repaired - y) ** 2 - (scores - y) ** 2
    assert_allclose(model.price_, [np.average(increases, weights=sample_weight * (groups == k)) for k in (0, 1)])
    assert_allclose(model.tradeoff_.price[16], model.price_)
    assert model.transform(scores[:1], sensitive_features=groups[:1], control_features=regions[:1]) == repaired[0]
    jf.save(model, file := io.BytesIO())
    assert_array_equal(jf.load(file).transform(scores, sensitive_features=groups, control_features=regions), repaired)
    model.set_params(strength=0)
    assert_array_equal(model.transform(scores, sensitive_features=groups, control_features=regions), scores)


def test_regressor_is_fair_within_intersecting_strata_on_new_rows(rng):
    def draw_table(row_count):
        scores, groups, regions = draw_rows(rng, row_count)
        controls = pd.DataFrame({"region": regions, "senior": rng.random(row_count) < 0.5})
        return (scores + groups * (2 * controls.senior.to_numpy() - 1))[:, None], groups, controls

    X, groups, controls = draw_table(12_000)
    model = jf.ParityRegressor(LinearRegression(), method="quantile")
    model.fit(X, X[:, 0] + rng.normal(size=len(X)), sensitive_features=groups, control_features=controls)
    X, groups, controls = draw_table(40_000)
    labels = {"sensitive_features": groups, "control_features": controls[["senior", "region"]]}
    assert jf.disparity(model.predict(X, **labels), **labels).ks < 0.07 < 0.3 < jf.disparity(X, **labels).ks
    drift = model.check_drift(X + (controls.senior.to_numpy() * groups)[:, None], **labels)
    assert [cell for cell, p_value in zip(drift.groups, drift.group_p_values, strict=True) if p_value < 1e-4] == [
        (("north", True), 1),
        (("south", True), 1),
    ]


def test_only_strata_with_ties_split_them(rng):
    scores, groups, regions = draw_rows(rng, 4000)
    scores = np.where(regions == "north", (scores + groups / 2).round(), scores)
    with pytest.raises(ValueError, match="In stratum 'north' of control_features: Ties block parity"):
        fit_repair(scores, groups, regions)
    labels = {"sensitive_features": groups, "control_features": regions}
    repaired = fit_repair(scores, groups, regions, ties="split").transform(scores, **labels, row_ids=np.arange(4000))
    assert jf.disparity(repaired, **labels).ks < 0.05


def test_sparse_cells_follow_the_unknown_policy(rng):
    scores, groups, regions = draw_rows(rng, 300)
    regions[:10], groups[:10] = "isle", 0
    model = fit_repair(scores, groups, regions)
    assert_array_equal(model.transform(scores, sensitive_features=groups, control_features=regions)[:10], scores[:10])
    assert list(jf.disparity(scores, sensitive_features=groups, control_features=regions).by_stratum) == [
        "north",
        "south",
    ]
    with pytest.raises(ValueError, match=r"not seen at fit \(\('isle', 1\)\)"):
        model.transform([1.0], sensitive_features=[1], control_features=["isle"])
    groups[0] = 1
    with pytest.raises(ValueError, match=r"In stratum 'isle' .* group 1 has 1"):
        fit_repair(scores, groups, regions)
    model = fit_repair(scores, groups, regions, handle_unknown="passthrough", handle_missing="nan")
    repaired = model.transform([7, 8, 9], sensitive_features=[1, 0, 1], control_features=["isle", "moon", None])
    assert_array_equal(repaired, [7, 8, np.nan])
    groups[1] = 1
    with pytest.raises(ValueError, match=r"Group \('isle', 1\) has 2 rows"):
        jf.save(fit_repair(scores, groups, regions), io.BytesIO())


def test_invalid_control_features_raise_descriptive_error(rng):
    scores, groups, regions = draw_rows(rng, 1200)
    with pytest.raises(ValueError, match="control_features is required"):
        fit_repair(scores, groups, regions).transform(scores, sensitive_features=groups)
    with pytest.raises(ValueError, match="control_features must be None"):
        fit_repair(scores, groups, None).transform(scores, sensitive_features=groups, control_features=regions)
    with pytest.raises(ValueError, match="Bin a continuous column"):
        fit_repair(scores, groups, scores)
    with pytest.raises(ValueError, match="No stratum of control_features holds two groups"):
        fit_repair(scores, groups, groups)
    with pytest.raises(ValueError, match="No stratum of control_features holds two groups"):
        jf.disparity(scores, sensitive_features=groups, control_features=groups)
