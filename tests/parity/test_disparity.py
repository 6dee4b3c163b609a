"""`disparity` against SciPy, POT and closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from bench import coverage


def test_distances_of_integer_scores():
    result = jf.disparity([1, 2, 3, 4, 5, 6], sensitive_features=list("aaabbb"))
    assert_allclose([result.ks, result.wasserstein, result.mean_gap], [1, 3, 3])


@pytest.mark.parametrize("group_count", [2, 3, 12])
def test_weighted_distances_equal_scipy_and_pot_on_repeated_rows(rng, group_count):
    ot = pytest.importorskip("ot")
    groups = rng.integers(0, group_count, 500)
    counts = rng.integers(0, 4, 500)
    scores = rng.gamma(1 + groups).round(1)
    result = jf.disparity(scores, sensitive_features=groups, sample_weight=counts / 7)
    samples = [np.repeat(scores, counts * (groups == k)) for k in range(group_count)]
    pooled = np.repeat(scores, counts)

    def compute_distances(first, second):
        return (
            stats.ks_2samp(first, second).statistic,
            ot.wasserstein_1d(first, second, p=2) ** 0.5,
            first.mean() - second.mean(),
        )

    assert_allclose(
        [result.ks, result.wasserstein, result.mean_gap],
        np.max([compute_distances(*pair) for pair in itertools.permutations(samples, 2)], axis=0),
    )
    assert_allclose(
        np.c_[result.group_ks, result.group_wasserstein, result.group_mean_gap],
        [compute_distances(sample, pooled) for sample in samples],
    )


def test_max_wasserstein_is_exact_when_groups_differ_only_in_their_tails(rng):
    samples = np.sort(rng.normal(size=40_000))[None].repeat(6, axis=0)
    samples[:, -2:] += np.sort(rng.exponential(size=(6, 2)))
    result = jf.disparity(1e6 + samples.ravel(), sensitive_features=np.arange(6).repeat(40_000))
    assert_allclose(result.wasserstein, np.mean((samples[:, None] - samples) ** 2, axis=2).max() ** 0.5)
    pooled = np.sort(samples, axis=None)
    assert_allclose(result.group_wasserstein, np.mean((samples.repeat(6, axis=1) - pooled) ** 2, axis=1) ** 0.5, 1e-5)


def test_intervals_cover_zero_at_nominal_rate_for_identical_distributions(rng):
    assert_allclose(coverage.measure_zero_coverage(60, 200, rng), 0.95, atol=0.045)


def test_intervals_cover_the_true_gap_of_a_rare_group(rng):
    groups = np.arange(30_000) < 30
    result = jf.disparity(rng.normal(size=30_000) + 2 * groups, sensitive_features=groups, level=0.95)
    assert 0 < result.ks_interval[0] < 2 * stats.norm.cdf(1) - 1 < result.ks_interval[1]
    assert 0 < result.mean_gap_interval[0] < 2 < result.wasserstein_interval[1] < 3


@pytest.mark.parametrize("group_count", [2, 30])
@pytest.mark.parametrize("weight", [None, 0.1])
def test_extreme_value_common_to_all_groups_adds_no_distance(rng, group_count, weight):
    samples = np.sort(rng.normal(size=(group_count, 70)))
    samples[:, -1] = 999_999_999
    labels = np.arange(group_count).repeat(70)
    sample_weight = None if weight is None else np.tile(np.r_[np.full(69, weight), 0.3], group_count)
    result = jf.disparity(samples.ravel(), sensitive_features=labels, sample_weight=sample_weight)
    squares = (samples.repeat(group_count, axis=1) - np.sort(samples, axis=None)) ** 2
    assert_allclose(result.group_wasserstein, np.sqrt(squares.mean(axis=1) * (70 / 72 if weight else 1)))
