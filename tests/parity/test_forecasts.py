"""The figures that a repair and an audit report, against closed forms."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from jaxfront.parity.forecast import _draw_brownian_bridges


def make_normal_scores(sizes, means, spreads=(1, 1)):
    """Exact normal quantiles, so that no sampling noise enters."""
    samples = [
        stats.norm.ppf((np.arange(size) + 0.5) / size, *parameters)
        for size, *parameters in zip(sizes, means, spreads, strict=True)
    ]
    return np.concatenate(samples), np.repeat([0, 1], sizes)


def test_support_shrinks_by_the_cramer_von_mises_statistic():
    scores, groups = make_normal_scores((2000, 40), (0, 0.3))
    evidence = 6 * stats.cramervonmises_2samp(scores[:2000], scores[2000:]).statistic
    support = jf.ParityTransformer().fit(scores, sensitive_features=groups).support_[1]
    assert support == pytest.approx((1 - 1 / evidence) / (1 - 1 / 8), rel=0.02)


def test_simulated_rank_errors_have_a_brownian_bridges_variance():
    bridges = _draw_brownian_bridges(64, 256).reshape(-1, 288)
    ranks = np.linspace(0, 1, 288)
    assert bridges.var(axis=0).mean() == pytest.approx(np.mean(ranks * (1 - ranks)), rel=0.03)


def test_wasserstein_distance_falls_linearly_with_the_strength():
    scores, groups = make_normal_scores((3000, 1000), (0, 6))
    tradeoff = jf.ParityTransformer().fit(scores, sensitive_features=groups).tradeoff_
    assert_allclose(tradeoff.wasserstein, 6 * np.sqrt(0.75 * 0.25) * (1 - tradeoff.strengths), atol=0.02)


@pytest.mark.parametrize("method", ["sieve", "quantile"])
def test_map_extrapolates_by_the_ratio_of_the_spreads(method):
    scores, groups = make_normal_scores((1000, 1000), (0, 0), (1, 3))
    fitted = jf.ParityTransformer(method).fit(scores, sensitive_features=groups)
    assert_allclose(fitted.transform([-30, 30], sensitive_features=[1, 1]), [-20, 20], rtol=0.01)


def test_mean_gap_interval_equals_welchs():
    scores, groups = make_normal_scores((400, 200), (0, 3), (1, 2))
    expected = stats.ttest_ind(scores[400:], scores[:400], equal_var=False).confidence_interval()
    interval = jf.disparity(scores, sensitive_features=groups, level=0.95).mean_gap_interval
    assert np.ptp(interval) == pytest.approx(np.ptp(expected), rel=0.08)


@pytest.mark.parametrize(("zero_count", "raises_error"), [(50, False), (55, True)])
def test_ties_are_kept_only_within_the_mean_sampling_noise(zero_count, raises_error):
    """The tie leaves KS 0.10 or 0.15. Two samples of 100 from one distribution differ by 0.123 on average."""
    scores = np.concatenate([np.maximum(np.arange(1.0, 101) - count, 0) for count in (40, zero_count)])
    with pytest.raises(ValueError, match="Ties block parity") if raises_error else contextlib.nullcontext():
        jf.ParityTransformer().fit(scores, sensitive_features=np.repeat([0, 1], 100))
