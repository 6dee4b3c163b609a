"""`ParityTransformer` against closed forms, plain NumPy and its invariances."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxfront as jf
from bench import parity_study

METHODS = ["sieve", "quantile"]


def fit_transformer(scores, groups, sample_weight=None, **options):
    return jf.ParityTransformer(**options).fit(scores, sensitive_features=groups, sample_weight=sample_weight)


def draw_skewed_scores(rng, row_count=2000):
    groups = np.arange(row_count) % 2
    return np.exp(0.5 * groups + (0.5 + 0.2 * groups) * rng.normal(size=row_count)), groups


def measure_held_out_ks(fitted, scores, groups):
    repaired = fitted.transform(scores, sensitive_features=groups, row_ids=np.arange(len(scores)))
    return stats.ks_2samp(repaired[groups == 0], repaired[groups == 1]).statistic


@pytest.mark.parametrize("method", METHODS)
def test_shifted_groups_map_to_their_midpoint_in_any_batch(method):
    fitted = fit_transformer(
        np.r_[np.linspace(10, 20, 100), np.linspace(20, 30, 100)], ["a"] * 100 + ["b"] * 100, method=method
    )
    batch_outputs = fitted.transform([15, 25, 11], sensitive_features=["a", "b", "a"])
    assert_allclose(batch_outputs, [20, 20, 16], atol=0.02)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform([15], sensitive_features=["a"]), batch_outputs[:1])


def test_sieve_outperforms_step_plug_in_on_gaussian_groups(rng):
    runs = [parity_study.run_replicate(parity_study.DESIGNS["Gaussian"], 1000, rng) for _ in range(150)]
    step, sieve, step_ks, ks, expected_ks, _ = np.mean(runs, axis=0)
    assert step / sieve >= 1.7
    assert ks <= 0.65 * step_ks
    assert expected_ks == pytest.approx(ks, rel=0.2)


def test_plug_in_equals_numpy_reference(rng):
    scores, groups = draw_skewed_scores(rng, 400)
    sorted_scores = [np.sort(scores[groups == k]) for k in (0, 1)]
    ranks = (np.arange(200) + 0.5) / 200
    queries = rng.uniform(sorted_scores[1][0], sorted_scores[1][-1], 100)
    expected = np.interp(
        np.interp(queries, sorted_scores[1], ranks), ranks, 0.3 * sorted_scores[0] + 0.7 * sorted_scores[1]
    )
    fitted = fit_transformer(scores, groups, method="quantile", group_weights={0: 3, 1: 7})
    assert_allclose(fitted.transform(queries, sensitive_features=[1] * 100), expected, rtol=1e-10)


@given(st.sampled_from([1e-9, 1e-5, 1e9]), st.sampled_from([0, 1e6]), st.sampled_from(METHODS), st.integers(0, 99))
def test_repair_is_monotone_and_invariant_to_units_and_row_order(scale, shift, method, seed):
    rng = np.random.default_rng(seed)
    scores, groups = draw_skewed_scores(rng, 600)
    order = rng.permutation(600)
    expected = fit_transformer(scores, groups, method=method).transform(scores, sensitive_features=groups)
    rescaled = (scores + shift) * scale
    actual = fit_transformer(rescaled[order], groups[order], method=method).transform(
        rescaled, sensitive_features=groups
    )
    assert_allclose(actual / scale - shift, expected, atol=1e-5)
    assert (np.diff(actual[1::2][np.argsort(scores[1::2])]) >= 0).all()


@given(st.integers(0, 99))
def test_integer_weights_equal_repeated_rows_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    scores, groups = draw_skewed_scores(rng, 300)
    counts = rng.integers(0, 5, 300)
    rows = rng.permutation(np.repeat(np.arange(300), counts))
    transformers = (
        fit_transformer(scores, groups, counts * 1e-7, method="quantile"),
        fit_transformer(scores[rows], groups[rows], method="quantile"),
    )
    assert_allclose(
        *(transformer.transform(scores, sensitive_features=groups) for transformer in transformers), rtol=1e-9
    )


@pytest.mark.parametrize("group_count", [2, 7, 50])
def test_fitted_maps_are_congruent(rng, group_count):
    labels = np.arange(400 * group_count) % group_count
    fitted = fit_transformer(labels / group_count + rng.gamma(3 + labels % 3), labels)
    assert fitted.method_ == "sieve"
    fair_scores = np.linspace(3, 7, 50)
    inverses = [np.interp(fair_scores, score_map.outputs, score_map.inputs) for score_map in fitted.repair_.maps]
    assert_allclose(fitted.repair_.group_weights @ inverses, fair_scores, rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("outlier", [1e3, -1e12])
def test_outlier_does_not_change_ordinary_rows(rng, method, outlier):
    groups = np.arange(4000) % 2
    scores = 10 + groups + rng.normal(size=4000)
    clean = fit_transformer(scores, groups, method=method)
    contaminated = fit_transformer(np.append(outlier, scores[1:]), groups, method=method)
    assert contaminated.method_ == method
    is_ordinary = np.abs(scores - 10 - groups) < 2.5
    assert_allclose(
        *(
            transformer.transform(scores, sensitive_features=groups)[is_ordinary]
            for transformer in (contaminated, clean)
        ),
        atol=0.1,
    )


def test_tied_maximum_is_not_winsorized(rng):
    scores = np.where(rng.random(4000) < 0.04, 999, rng.normal(size=4000).round(1))
    groups = np.arange(4000) % 2
    assert fit_transformer(scores, groups).transform([999], sensitive_features=[0]) == 999


def test_outputs_stay_in_range(rng):
    groups = np.arange(100) % 2
    fitted = fit_transformer(rng.beta(1 + 5 * groups, 6 - 5 * groups), groups)
    repaired = fitted.transform(np.tile(np.linspace(0, 1, 501), 2), sensitive_features=np.repeat([0, 1], 501))
    assert 0 <= repaired.min() < repaired.max() <= 1


def draw_zero_inflated_scores(rng, zero_probabilities, row_count=40_000):
    scores, groups = draw_skewed_scores(rng, row_count)
    return scores * (rng.random(row_count) > np.array(zero_probabilities)[groups]), groups


def test_heavy_ties_require_keep_or_split(rng):
    calibration = draw_zero_inflated_scores(rng, (0.6, 0.3))
    scores, groups = draw_zero_inflated_scores(rng, (0.6, 0.3))
    with pytest.raises(ValueError, match=r'leaves KS 0\.3.*"keep".*"split"'):
        fit_transformer(*calibration)
    kept = fit_transformer(*calibration, ties="keep")
    split = fit_transformer(*calibration, ties="split")
    assert kept.expected_ks_ == pytest.approx(measure_held_out_ks(kept, scores, groups), abs=0.02)
    assert measure_held_out_ks(split, scores, groups) <= 0.02
    ids = np.arange(len(scores))
    rows = rng.permutation(len(scores))[:99]
    batch_outputs = split.transform(scores, sensitive_features=groups, row_ids=ids)
    assert_array_equal(
        split.transform(scores[rows], sensitive_features=groups[rows], row_ids=rows.astype(str)), batch_outputs[rows]
    )
    assert np.mean(batch_outputs == 0) == pytest.approx(0.3, abs=0.01)
    with pytest.raises(ValueError, match="row_ids"):
        split.transform(scores, sensitive_features=groups)


def test_ties_common_to_all_groups_are_kept(rng):
    fitted = fit_transformer(*draw_zero_inflated_scores(rng, (0.4, 0.4)))
    assert not fitted.transform([0, 0], sensitive_features=[0, 1]).any()
    assert measure_held_out_ks(fitted, *draw_zero_inflated_scores(rng, (0.4, 0.4))) < 0.02
    leaves = rng.integers(0, 5, 9000)
    groups = np.arange(9000) % 2
    assert_array_equal(fit_transformer(leaves, groups).transform(leaves, sensitive_features=groups), leaves)


def test_small_group_repair_is_shrunk_and_does_not_increase_ks(rng):
    runs = [
        parity_study.repair_population(parity_study.SMALL_GAPS["lognormal shift"], (2000, 40), rng) for _ in range(60)
    ]
    before, after = np.mean(
        [(parity_study.compute_ks(truth), parity_study.compute_ks(repaired)) for *_, truth, repaired in runs], axis=0
    )
    assert after <= before
    assert any(fitted.support_[1] < 0.5 and "too near sampling noise" in fitted.reason_ for _, fitted, *_ in runs)


def test_tradeoff_predicts_every_strength(rng):
    scores, groups = draw_skewed_scores(rng, 20_000)
    test_scores, test_groups = draw_skewed_scores(rng, 200_000)
    y = scores + 0.3 * groups + rng.normal(size=20_000)
    tradeoff = fit_transformer(scores, groups).tradeoff_
    for index in (0, 10, 15):
        fitted = jf.ParityTransformer(strength=tradeoff.strengths[index]).fit(scores, y, sensitive_features=groups)
        repaired = fitted.transform(scores, sensitive_features=groups)
        assert tradeoff.ks[index] == pytest.approx(measure_held_out_ks(fitted, test_scores, test_groups), abs=0.02)
        assert_allclose(tradeoff.price[index], np.bincount(groups, (repaired - scores) ** 2) / 10_000, rtol=0.02)
        assert_allclose(fitted.price_, np.bincount(groups, (repaired - y) ** 2 - (scores - y) ** 2) / 10_000, atol=1e-9)


def test_rejected_level_is_reported_and_default_uses_plug_in(rng):
    groups = np.arange(100_000) % 2
    scores = rng.normal(size=100_000) * 0.1 + 5 * (rng.random(100_000) < 0.3 + 0.4 * groups)
    affine = fit_transformer(scores, groups, level=-1)
    default = fit_transformer(scores, groups)
    assert (affine.level_, default.method_) == (-1, "quantile")
    assert "fails the parity test" in affine.reason_
    assert affine.expected_ks_ == pytest.approx(measure_held_out_ks(affine, scores, groups), abs=0.02)
    assert measure_held_out_ks(default, scores, groups) < 0.002


def test_reference_group_is_unchanged(rng):
    scores, groups = draw_skewed_scores(rng)
    repaired = fit_transformer(scores, groups, group_weights=[1, 0]).transform(scores, sensitive_features=groups)
    assert_allclose(np.sort(repaired[1::2])[3:-3], np.sort(scores[::2])[3:-3])
    assert_allclose(repaired[::2], scores[::2])


def test_invalid_input_error_names_its_cause(rng):
    scores, groups = draw_skewed_scores(rng, 400)
    with pytest.raises(ValueError, match="scores is missing or infinite in 1 row, at row 0"):
        fit_transformer(np.append(np.nan, scores[1:]), groups)
    with pytest.raises(ValueError, match="index"):
        fit_transformer(pd.Series(scores), pd.Series(groups)[::-1])
    with pytest.raises(ValueError, match=r"at least 2 calibration rows per group; sensitive_features group 2 has 1\."):
        fit_transformer(scores, np.append(2, groups[1:]))
    with pytest.raises(ValueError, match=r"not seen at fit \(5\)"):
        fit_transformer(scores, groups).transform([1, 1], sensitive_features=[0, 5])
    assert np.isnan(
        fit_transformer(scores, groups, handle_unknown="nan").transform([1, 1], sensitive_features=[0, 5])
    ).tolist() == [False, True]


def test_new_row_counts_trigger_no_compilation(rng, compilations):
    fit_transformer(*draw_skewed_scores(rng))
    compilations.clear()
    for row_count in range(100, 2100, 100):
        scores, groups = draw_skewed_scores(rng, row_count)
        fit_transformer(scores, groups).transform(scores, sensitive_features=groups)
    assert not compilations


def test_group_columns_are_matched_by_name(rng):
    group_frame = pd.DataFrame(rng.integers(0, 2, (800, 2)), columns=["a", "b"])
    scores = rng.normal(size=800) + 3 * group_frame.a
    swapped = group_frame[["b", "a"]]
    fitted = fit_transformer(scores, group_frame, method="quantile")
    assert_array_equal(*(fitted.transform(scores, sensitive_features=frame) for frame in (group_frame, swapped)))
    frontier = jf.fit_frontier(group_frame[["b"]], scores, sensitive_features=group_frame)
    assert_allclose(frontier.score(group_frame, scores, sensitive_features=swapped).risks, frontier.risks)
    with pytest.raises(ValueError, match="but the fit had"):
        fitted.transform(scores, sensitive_features=group_frame.add_prefix("x"))


@pytest.mark.parametrize("with_target", [False, True])
def test_set_params_equals_a_refit_and_is_saved(rng, with_target):
    scores, groups = draw_skewed_scores(rng)
    y = scores + rng.normal(size=len(scores)) if with_target else None
    changes = {"strength": 0.37, "handle_unknown": "nan"}
    changed = jf.ParityTransformer().fit(scores, y, sensitive_features=groups).set_params(**changes)
    expected = jf.ParityTransformer(**changes).fit(scores, y, sensitive_features=groups)
    jf.save(changed, file := io.BytesIO())
    for model in (changed, jf.load(file)):
        assert_array_equal(
            *(transformer.transform([1, 2, 3], sensitive_features=[0, 1, 9]) for transformer in (model, expected))
        )
        for name in ("strength", "expected_ks", "price", "histograms"):
            assert_allclose(getattr(model.repair_, name), getattr(expected.repair_, name), rtol=1e-9)


@pytest.mark.parametrize("arguments", [(3.2, 1, None), (np.float32(3.2), [1], None), ([3.2], 1, None), ([3.2], [1], 7)])
def test_scalar_argument_raises_shape_error(rng, arguments):
    scores, groups, row_ids = arguments
    with pytest.raises(ValueError, match=r"must hold one \w+ a row"):
        fit_transformer(*draw_skewed_scores(rng)).transform(scores, sensitive_features=groups, row_ids=row_ids)
