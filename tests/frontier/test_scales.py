"""Results do not depend on units, on one group's scale against another's, or on rounding in the input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf
from tests.oracles import compute_exact_loo_residuals, compute_exact_risks, compute_row_weights, make_random_rows

DISTORTIONS = [
    "outlier cell",
    "outlier row",
    "scale 2e5",
    "scale 1e10",
    "scale 1e18",
    "x offset",
    "y offset",
    "y scale",
]


def make_distorted_rows(rng, distortion, group_count=2, row_count=240):
    """y = 3 x0 + x1 + noise, and then the last group is distorted."""
    X, groups = rng.normal(size=(row_count, 2)), np.arange(row_count) % group_count
    y, is_last = 3 * X[:, 0] + X[:, 1] + rng.normal(size=row_count), groups == group_count - 1
    match distortion.split():
        case ["outlier", extent]:
            X[group_count - 1, : 1 if extent == "cell" else 2] = 9_999_999
        case ["scale", factor]:
            X[is_last, 0] *= float(factor)
        case ["x", "offset"]:
            X[is_last, 0] += 1e8
        case ["y", change]:
            y[is_last] = y[is_last] + 1e8 if change == "offset" else y[is_last] * 1e9
    return X, y, groups


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_path_equals_exact_arithmetic_when_one_group_has_another_scale(rng, distortion, group_count):
    X, y, groups = make_distorted_rows(rng, distortion, group_count)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=3 * (group_count - 1))
    for index, group_weights in enumerate(frontier.group_weights):
        coef, risks = compute_exact_risks(X, y, groups, group_weights)
        assert_allclose(frontier.risks[index], risks, rtol=1e-5)
        if group_weights[-1] == 0:
            assert_allclose(frontier.coef[index], coef, rtol=1e-6)
    first_only, rows = np.eye(group_count)[0], np.flatnonzero(groups == 0)
    held_out = compute_exact_loo_residuals(X, y, compute_row_weights(groups, first_only), rows)
    assert frontier.at(first_only).loo_risks[0] == pytest.approx(np.mean(held_out**2), rel=1e-6)
    assert_allclose(frontier.best[0].risks, frontier.at(first_only).risks, rtol=1e-6)
    assert frontier.minimax.risks.max() <= frontier.risks.max(axis=1).min() * (1 + 1e-4)


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_band_at_a_vertex_ignores_the_other_groups_scale(distortion):
    bands = []
    for name in (distortion, "none"):
        X, y, groups = make_distorted_rows(np.random.default_rng(0), name, row_count=1000)
        bands.append(jf.confidence_band(X, y, sensitive_features=groups, lambdas=3))
    assert_allclose(*([band.estimate[-1, 0], band.stderr[-1, 0]] for band in bands), rtol=1e-6)
    assert bands[0].lower[-1, 0] < 1 < bands[0].upper[-1, 0]


def test_local_basis_lets_the_other_group_determine_a_category(rng):
    X, y, groups = make_distorted_rows(rng, "scale 1e10")
    X = np.column_stack([X, groups, (groups == 1) & (rng.random(len(y)) < 0.3)])
    best = jf.fit_frontier(X, y, sensitive_features=groups).best[0]
    coef, risks = compute_exact_risks(X, y, groups, [1, 0])
    assert_allclose(best.coef, coef, rtol=1e-6)
    assert_allclose(best.risks, risks, rtol=1e-6)


def test_gap_closes_next_to_an_end(rng):
    X, y, groups = make_distorted_rows(rng, "scale 1e10")
    frontier = jf.fit_frontier(X, y, sensitive_features=groups)
    assert frontier.balance == "balanced"
    assert_allclose(frontier.minimax.risks, compute_exact_risks(X, y, groups, frontier.minimax.group_weights)[1])
    assert_allclose(*frontier.minimax.risks)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float32 as float64"])
@pytest.mark.parametrize("with_shares", [False, True])
def test_sum_of_shares_is_a_constant(rng, dtype, with_shares):
    X, y, groups = make_random_rows(rng, (300, 200))
    shares = rng.random((500, 6)).astype(dtype.split()[0])
    shares /= shares.sum(axis=1, keepdims=True)
    extra = shares if with_shares else shares.sum(axis=1, keepdims=True)
    assert np.ptp(shares.sum(axis=1)) > 0
    frame = pd.DataFrame(X).join(pd.DataFrame(extra.astype(dtype.split()[-1])).add_prefix("share"))
    frontier = jf.fit_frontier(frame, y, sensitive_features=groups, lambdas=3)
    expected = jf.fit_frontier(frame.iloc[:, :-1], y, sensitive_features=groups, lambdas=3)
    assert frontier.rank == expected.rank == frame.shape[1] - 1
    assert_allclose(frontier.loo_risks, expected.loo_risks, rtol=1e-5)
    assert np.abs(frontier.coef).max() < 10


def test_small_variation_on_a_large_offset_is_kept(rng):
    X, y, groups = make_random_rows(rng)
    X[:, 0] = rng.choice([0, 0.25], len(y))
    shifted, plain = (jf.fit_frontier(X + offset, y, sensitive_features=groups) for offset in (1e7, 0))
    assert_allclose(shifted.coef, plain.coef, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exact_fit_shows_no_gain_no_dominance_and_no_gap(dtype):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, _, groups = make_random_rows(rng, (300, 150))
        X = (X * (1 + 9 * groups[:, None])).astype(dtype)
        inputs = {"X": X, "y": X @ rng.normal(size=3).astype(dtype) + 7, "sensitive_features": groups}
        assert not any(jf.fit_frontier(**inputs, ridge=ridge).gain.found for ridge in (0, 1e-3, "loo"))
        incumbent = inputs["y"] * (1 + 1e-14 * groups + 1e-15)
        assert jf.dominance_test(**inputs, incumbent=incumbent, lambdas=5).risks_p_value >= 0.5
        assert jf.confidence_band(**inputs, lambdas=3).balance == "undetermined"


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_inference_follows_the_targets_units(scale):
    X, y, groups = jf.load_example()
    results = []
    for factor in (1, scale):
        inputs = {"X": X, "y": y * factor, "sensitive_features": groups, "lambdas": 11}
        gain, band = jf.fit_frontier(**inputs).gain, jf.confidence_band(**inputs)
        test = jf.dominance_test(**inputs, incumbent=np.full(len(y), 3.0 * factor))
        risks = [gain.estimate, gain.stderr, band.lower, band.upper, band.gap_upper, test.alternative_risks]
        results.append([*np.concatenate(risks, axis=None) / factor**2, test.risks_p_value])
    assert_allclose(*results, rtol=1e-5)


@pytest.mark.parametrize(("scale", "message"), [(1e-170, "underflow"), (1e170, "overflow")])
def test_target_whose_squares_leave_float64_is_refused(rng, scale, message):
    X, y, groups = make_random_rows(rng)
    with pytest.raises(ValueError, match=message):
        jf.fit_frontier(X, y * scale, sensitive_features=groups)


@pytest.mark.parametrize("group_count", [2, 3])
@pytest.mark.parametrize("outlier_rows", [[0], [0, 1]])
@pytest.mark.parametrize("value", [999_999_999, 1e12])
def test_leave_one_out_equals_refits_when_an_outlier_rounds_its_leverage_to_one(rng, group_count, outlier_rows, value):
    X, y, groups = make_distorted_rows(rng, "none", group_count, 120)
    X[outlier_rows, 0], rows = value, np.flatnonzero(groups == 0)
    grid = [np.arange(1, group_count + 1), np.eye(group_count)[0]]
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=grid)
    for group_weights, risks in zip(frontier.group_weights, frontier.loo_risks, strict=True):
        held_out = compute_exact_loo_residuals(X, y, compute_row_weights(groups, group_weights), rows)
        assert risks[0] == pytest.approx(np.mean(held_out**2), rel=1e-3)


@pytest.mark.parametrize(("column", "name"), [(0, "Column 'x0' of X"), (2, "y")])
def test_fill_value_beyond_float64s_range_is_refused_by_name(rng, column, name):
    X, y, groups = make_distorted_rows(rng, "none")
    table = np.column_stack([X, y])
    table[1, column] = 9.97e36
    with pytest.raises(ValueError, match=f"^{name} holds values over"):
        jf.fit_frontier(table[:, :2], table[:, 2], sensitive_features=groups)


def test_absent_categories_and_a_group_flag_need_no_extra_pass(rng):
    X, y, groups = make_random_rows(rng, (300, 200))
    town = np.where(groups, rng.choice(["b", "c", "d"], 500), rng.choice(["a", "b", "c"], 500))
    chunk, passes = (pd.DataFrame(X).assign(town=town, flag=groups), y, groups, rng.uniform(1, 2, 500)), []
    jf.fit_frontier(lambda: passes.append(1) or [chunk])
    assert len(passes) == 3
