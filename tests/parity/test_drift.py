"""The false alarm rate and the power of `check_drift`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import jaxfront as jf
from tests.storage.cases import GROUPS, SAVED, Y

DISTRIBUTIONS = {
    "centered": lambda normals, groups: normals * (1 + groups),
    "lognormal": lambda normals, groups: np.exp(0.6 * normals + groups / 2),
    "tied": lambda normals, groups: np.maximum(normals + groups, 0).round(1),
}


def draw_scores(rng, row_count, distribution="lognormal"):
    groups = (rng.random(row_count) < 0.3).astype(int)
    return DISTRIBUTIONS[distribution](rng.normal(size=row_count), groups), groups


def fit_repair(scores, groups, **options):
    return jf.ParityTransformer("quantile", ties="keep", **options).fit(scores, sensitive_features=groups).repair_


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_false_alarms_are_rare_and_a_common_shift_is_detected(rng, distribution):
    alarms = []
    for _ in range(100):
        repair = fit_repair(*draw_scores(rng, 2000, distribution))
        scores, groups = draw_scores(rng, 50_000, distribution)
        windows = (scores[:500], scores[:5000].astype(np.float32), scores, 1.3 * scores[:5000])
        alarms.append([repair.check_drift(x, sensitive_features=groups[: len(x)]).has_drifted for x in windows])
    rates = np.mean(alarms, axis=0)
    assert rates[:3].mean() <= 0.05
    assert rates[3] >= 0.95


@pytest.mark.parametrize("regressor", [LinearRegression(), DecisionTreeRegressor(min_samples_leaf=20, random_state=0)])
def test_cross_fitting_raises_no_false_alarms(rng, regressor):
    alarms = []
    for _ in range(40):
        groups = rng.integers(2, size=22_000)
        X = rng.normal(size=(22_000, 3)) + groups[:, None] + 1
        model = jf.ParityRegressor(regressor, method="quantile", ties="keep")
        model.fit(X[:2000], X[:2000, 0] + rng.normal(size=2000), sensitive_features=groups[:2000])
        alarms.append(
            [model.check_drift(x, sensitive_features=groups[2000:]).has_drifted for x in (X[2000:], 1.3 * X[2000:])]
        )
    false_alarm_rate, power = np.mean(alarms, axis=0)
    assert false_alarm_rate <= 0.05
    assert power >= 0.95


def test_figures_match_direct_computation(rng):
    calibration, calibration_groups = draw_scores(rng, 1000)
    scores, groups = draw_scores(rng, 3000)
    scores[groups == 1] *= 2
    drift = fit_repair(calibration, calibration_groups).check_drift(scores, sensitive_features=groups)
    pairs = [(calibration[calibration_groups == group], scores[groups == group]) for group in (0, 1)]
    assert_allclose(drift.group_ks, [ks_2samp(*pair).statistic for pair in pairs], atol=0.004)
    assert_allclose(drift.group_score_shift, [new.mean() - old.mean() for old, new in pairs], atol=0.005)
    outside = np.concatenate([(new < old.min()) | (new > old.max()) for old, new in pairs])
    assert_allclose(drift.out_of_range_share, outside.mean())
    assert_allclose(drift.score_shift, drift.group_score_shift[groups].mean())
    assert drift.to_frame().p_value.lt(0.001).tolist() == [False, True]


def test_p_value_is_independent_of_units(rng):
    rows = [draw_scores(rng, 1000) for _ in range(2)]
    p_values = [
        fit_repair(scale * rows[0][0] + offset, rows[0][1])
        .check_drift(scale * 1.3 * rows[1][0] + offset, sensitive_features=rows[1][1])
        .p_value
        for scale, offset in ((1, 0), (1e-9, 0), (1, 1e6))
    ]
    assert_allclose(np.log(p_values), np.log(p_values[0]), rtol=0.05)


def test_window_may_lack_groups_and_hold_unrepaired_rows(rng):
    repair = fit_repair(*draw_scores(rng, 1000), handle_missing="passthrough", handle_unknown="nan")
    drift = repair.check_drift([1, 1, 1, 1, 99], sensitive_features=[0, 0, None, 7, 1], sample_weight=[1, 3, 2, 2, 0])
    assert_allclose([drift.unrepaired_share, drift.out_of_range_share, *drift.sizes], [0.5, 0, 1.6, 0])
    with pytest.raises(ValueError, match="no row of a group"):
        repair.check_drift([1.0], sensitive_features=[7])
    with pytest.raises(ValueError, match="scores has no rows"):
        repair.check_drift([], sensitive_features=[])


def test_released_files_check_drift_only_if_they_hold_quantiles():
    assert not jf.load(SAVED / "v2-sieve.jaxfront").check_drift(Y, sensitive_features=GROUPS).has_drifted
    with pytest.raises(ValueError, match="format version 1"):
        jf.load(SAVED / "v1-sieve.jaxfront").check_drift(Y, sensitive_features=GROUPS)
