import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from bench import coverage
from jaxfront.data.folds import assign_folds
from jaxfront.data.scalars import derive_seed_words
from jaxfront.frontier.band_limits import compute_critical_value
from jaxfront.frontier.tail_index import LargestLosses
from tests.oracles import compute_row_weights, make_random_rows


def compute_plain_band(X, y, groups, lambdas, critical_value, level):
    """The estimate, standard error and edges of a two-group band, from dense matrices, one lambda at a time."""
    design, sizes, members = np.column_stack([np.ones(len(y)), X]), np.bincount(groups), [groups == 0, groups == 1]
    xx = [design[rows].T @ design[rows] / rows.sum() for rows in members]
    estimates, stderrs, dofs, kurtoses = [], [], [], []
    for lam in lambdas:
        group_weights = np.array([lam, 1 - lam])
        inverse = np.linalg.inv(lam * xx[0] + (1 - lam) * xx[1])
        residuals = y - design @ inverse @ design.T @ (compute_row_weights(groups, group_weights) * y)
        norms = np.vecdot(design @ inverse, design)
        held_out = residuals / (1 - compute_row_weights(groups, group_weights) * norms)
        residual_moments = [design[rows].T @ residuals[rows] / rows.sum() for rows in members]
        scatters = [
            (design.T * (residuals * held_out * rows)) @ design / rows.sum() - np.outer(moment, moment)
            for rows, moment in zip(members, residual_moments, strict=True)
        ]
        for g in (0, 1):
            slope = inverse @ residual_moments[g]
            bias = -2 * group_weights[g] / sizes[g] * np.trace(inverse @ scatters[g])
            for k, rows in enumerate(members):
                skew = (
                    np.mean((design @ slope * norms * residuals)[rows]) - slope @ xx[k] @ inverse @ residual_moments[k]
                )
                bias += (
                    group_weights[k] ** 2 / sizes[k] * (np.trace(xx[g] @ inverse @ scatters[k] @ inverse) + 2 * skew)
                )
            influences = members[g] * held_out**2 - 2 * group_weights[groups] * (design @ slope) * held_out
            centered = [
                (influences[rows] - influences[rows].mean()) / np.sqrt(n * (n - 1))
                for rows, n in zip(members, sizes, strict=True)
            ]
            variance = sum(np.sum(terms**2) for terms in centered)
            estimates.append(np.mean(residuals[members[g]] ** 2) - bias)
            stderrs.append(variance**0.5)
            dofs.append(max(2, 2 * variance**2 / sum(len(terms) * np.var(terms**2) for terms in centered)))
            kurtoses.append(stats.moment(held_out[members[g]], 4, center=0) / np.mean(held_out[members[g]] ** 2) ** 2)
    estimate, stderr, dof = np.reshape([estimates, stderrs, dofs], (3, -1, 2))
    allowance = 6 * max(0, np.log(max(kurtoses) / 4)) * min(1, 30 / dof.min()) / np.sqrt(sizes)
    allowance *= stats.chi2.ppf(level, 1) / stats.chi2.ppf(0.95, 1)
    lower_t, upper_t = (stats.t.ppf(stats.norm.cdf(critical_value), df) for df in (sizes - 1, np.maximum(dof, 5)))
    return (
        estimate,
        stderr,
        estimate * np.exp(-lower_t * stderr / estimate),
        estimate * np.exp(upper_t * stderr / estimate + allowance),
    )


@pytest.mark.parametrize(("outlier", "level"), [(0, 0.95), (8, 0.95), (8, 0.8)])
def test_band_equals_its_dense_formulas(rng, outlier, level, monkeypatch):
    X, y, groups = make_random_rows(rng, (150, 110))
    y[0] += outlier
    monkeypatch.setattr("jaxfront.frontier.band.compute_critical_value", lambda *_: 2.5)
    band = jf.confidence_band(X, y, sensitive_features=groups, lambdas=[0, 0.3, 1], level=level)
    expected = compute_plain_band(X, y, groups, band.lambdas, 2.5, level)
    assert_allclose([band.estimate, band.stderr, band.lower, band.upper], expected, rtol=1e-9)


@pytest.mark.parametrize(("level", "extra_count"), [(0.95, 0), (0.8, 0), (0.95, 4)])
def test_critical_value_of_independent_coordinates_is_sidaks(level, extra_count):
    covariances = np.array([np.diag([1.0, 4, 9]), np.ones((3, 3))])
    expected = stats.norm.ppf((1 + level ** (1 / (4 + extra_count))) / 2)
    assert compute_critical_value(covariances, level, 0, extra_count) == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize(
    ("cell", "size"), [("Gaussian", 100), ("t(5) noise", 300), ("three groups", 100), ("clusters", 200)]
)
def test_band_coverage_meets_its_level(cell, size):
    """With 1,000 samples a rate has a standard error of 0.008, so no seed decides the outcome."""
    covered, gap_covered, width = coverage.measure_coverage(
        coverage.SCENARIOS[cell], size, 3, 1000, np.random.default_rng(0)
    )
    assert min(covered, gap_covered) >= 0.91
    assert width < 1.3


@pytest.mark.parametrize("size", [150, 400])
def test_band_covers_spending_in_dollars(rng, size):
    X, y, groups = map(np.asarray, jf.load_example())
    assert min(coverage.measure_resampled_coverage(X, np.expm1(y), groups, size, 300, rng)[:2]) >= 0.92


def test_tail_index_equals_hills_estimate_over_all_blocks(rng):
    losses, collector = rng.pareto(0.8, 10_000) + 1, LargestLosses([10_000])
    for block in np.array_split(losses, 37):
        collector.add(0, block)
    ordered = np.sort(losses)
    assert collector.estimate_tail_indices()[0] == pytest.approx(np.log(ordered[-100:] / ordered[-101]).mean())


@pytest.mark.parametrize("sizes", [(120, 150), (120, 150, 110)])
def test_clusters_of_copies_give_the_band_of_the_originals(rng, sizes):
    X, y, groups = make_random_rows(rng, sizes)
    rows = rng.permutation(np.repeat(np.arange(len(y)), 3))
    plain = jf.confidence_band(X, y, sensitive_features=groups, lambdas=6)
    copied = jf.confidence_band(X[rows], y[rows], sensitive_features=groups[rows], lambdas=6, clusters=rows)
    assert_allclose([copied.estimate, copied.stderr], [plain.estimate, plain.stderr], rtol=1e-8)
    assert_allclose(copied.upper, plain.upper, rtol=0.02)


def test_standard_errors_of_three_weighted_groups_equal_the_jackknife(rng):
    X, y, groups = make_random_rows(rng, (300, 300, 300), 2)
    inputs = {"X": X, "y": y, "sensitive_features": groups, "lambdas": [[0.2, 0.3, 0.5]]}
    sample_weight, jackknife_risks = rng.uniform(0.5, 2, 900), []
    for row in range(900):
        dropped = sample_weight * (np.arange(900) != row)
        jackknife_risks.append(jf.fit_frontier(**inputs, sample_weight=dropped, loo=False).risks[0])
    jackknife = np.sqrt(sum(299 * np.var(np.array(jackknife_risks)[groups == k], axis=0) for k in range(3)))
    assert_allclose(jf.confidence_band(**inputs, sample_weight=sample_weight * 7).stderr[0], jackknife, rtol=0.03)


def test_gap_band_is_narrower_and_classifies_the_balance(rng):
    X, y, groups = make_random_rows(rng, (2000, 2000))
    band = jf.confidence_band(X, y, sensitive_features=groups)
    assert (band.gap_upper - band.gap_lower < (band.upper - band.lower).sum(axis=1)).all()
    assert band.balance == "balanced"
    assert jf.confidence_band(X, y + 9 * groups * rng.normal(size=4000), sensitive_features=groups).balance == "skewed"
    assert jf.confidence_band(X, rng.normal(size=4000), sensitive_features=groups).balance == "undetermined"


@pytest.mark.parametrize("rare_label", ["a", "z"])
def test_rare_category_opens_only_its_endpoint(rng, rare_label):
    X, y, groups = make_random_rows(rng, (300, 300))
    town = np.where((groups == 0) & (rng.random(600) < 0.3), rare_label, rng.choice(["m", "n"], 600))
    town[np.flatnonzero(groups == 1)[:3]] = rare_label
    band = jf.confidence_band(pd.DataFrame(X).assign(town=town, flag=groups), y, sensitive_features=groups, lambdas=11)
    assert np.isinf(band.upper).any(axis=1).tolist() == [True] + [False] * 10
    assert f"town={rare_label}" in band.notes[0]


def test_small_group_error_gives_the_minimum_size(rng):
    X, y, groups = make_random_rows(rng, (300, 120), 59)
    with pytest.raises(ValueError, match="Group 1 has 120 rows, and a band needs 150"):
        jf.confidence_band(X, y, sensitive_features=groups)
    with pytest.raises(ValueError, match="effective clusters, and a band needs 25"):
        jf.confidence_band(X[:, :2], y, sensitive_features=groups, clusters=np.arange(420) % 10)


def test_exact_fit_has_a_zero_width_band(rng):
    X, _, groups = make_random_rows(rng, (200, 200))
    assert jf.confidence_band(X, np.full(400, 3.0), sensitive_features=groups).upper.max() == 0


def test_dominance_test_has_power_and_holds_its_level():
    rng = np.random.default_rng(0)
    assert coverage.measure_rejection_rates(1000, 0.22, 60, rng)[0] > 0.85
    assert coverage.measure_rejection_rates(500, 0, 100, rng)[0] <= 0.06
    assert 0.02 <= coverage.measure_least_favorable_size(coverage.Scenario(), 500, 400, rng) <= 0.075


def test_alternative_dominates_on_new_rows(rng):
    X, y, groups = make_random_rows(rng, (3000, 3000))
    test = jf.dominance_test(
        X[::2], y[::2], sensitive_features=groups[::2], incumbent=(3 * groups + 2)[::2], clusters=np.arange(3000) // 2
    )
    new, old = (
        np.bincount(groups[1::2], (y - predictions)[1::2] ** 2)
        for predictions in (test.alternative.predict(X), 3 * groups + 2)
    )
    assert test.p_value < 1e-3
    assert (new < old).all()
    assert np.ptp(new) < np.ptp(old)


def test_gain_interval_holds_its_level_for_shuffled_labels(rng):
    assert coverage.measure_false_gain_rate(1000, 300, rng) <= 0.07


def test_gain_interval_covers_the_population_gain(rng):
    population, covered = coverage.compute_population_moments(coverage.Scenario(), 3), []
    for _ in range(300):
        rows = coverage.draw_inputs(coverage.Scenario(), 1000, 3, rng)
        row_mask = (rows["sensitive_features"] == 0) | (np.arange(2000) % 4 == 0)
        frontier = jf.fit_frontier(
            **{name: v[row_mask] for name, v in rows.items()}, lambdas=[0.5], max_risk_increase=np.inf
        )
        coef = np.array([[point.intercept, *point.coef] for point in (frontier.pooled, frontier.at(0.5))])
        gain = np.subtract(*coverage.compute_true_risks(population, coef))
        covered.append((frontier.gain.lower < gain) & (gain < frontier.gain.upper))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.04)


def test_lower_errors_are_reported_where_the_gap_is_no_smaller(rng):
    X, groups = rng.normal(size=(2000, 2)), np.arange(2000) % 2
    test = jf.dominance_test(X, X[:, 0] + rng.normal(size=2000), sensitive_features=groups, incumbent=np.zeros(2000))
    assert test.risks_p_value < 1e-9 < 0.05 < test.p_value
    assert "lower error than the incumbent for both groups" in test.finding


@pytest.mark.parametrize(("tail_index", "is_open"), [(0.6, False), (1.4, True)])
def test_upper_edges_open_when_one_groups_losses_have_no_mean(rng, tail_index, is_open):
    X, groups = rng.normal(size=(20_000, 1)), np.arange(20_000) % 2
    ranks = rng.permutation(np.arange(0.5, 20_000)) / 20_000
    y = rng.choice([-1, 1], 20_000) * np.where(groups, ranks ** (-tail_index / 2), 1)
    band = jf.confidence_band(X, y, sensitive_features=groups, lambdas=3)
    assert (np.isinf([band.upper[:, 0], band.upper[:, 1], band.gap_upper, band.gap_lower]) == is_open).all()
    assert (band.lower > 0).all()
    assert ("group 1 (tail index" in repr(band)) == is_open


def test_gap_band_has_the_width_of_the_gaps_real_sampling_error(rng):
    def draw_inputs():
        X, groups = rng.uniform(-2, 2, (4000, 1)), np.arange(4000) % 2
        return {"X": X, "y": X[:, 0] * groups * 3 + rng.uniform(-1, 1, 4000), "sensitive_features": groups}

    grid = np.linspace(0.3, 0.7, 5)
    gaps = np.array(
        [-np.diff(jf.fit_frontier(**draw_inputs(), lambdas=grid, loo=False).risks)[:, 0] for _ in range(1500)]
    )
    critical_value = np.quantile(np.abs(stats.zscore(gaps)).max(axis=1), 0.95)
    bands = [jf.confidence_band(**draw_inputs(), lambdas=grid) for _ in range(10)]
    half_widths = np.mean([(band.gap_upper - band.gap_lower) / 2 for band in bands], axis=0)
    assert_allclose(half_widths, critical_value * gaps.std(axis=0), rtol=0.07)


@pytest.mark.parametrize("incumbent_noise", [(1.0, 0.9), (2.0, 0.6)])
def test_dominance_p_value_equals_four_t_tests_on_the_challengers_folds(rng, incumbent_noise):
    X, groups = rng.normal(size=(200, 2)), np.arange(200) % 2
    y = X[:, 0] + (1 + 0.3 * groups) * rng.normal(size=200)
    incumbent = X[:, 0] + np.take(incumbent_noise, groups) * rng.normal(size=200)
    test = jf.dominance_test(X, y, sensitive_features=groups, incumbent=incumbent, seed=4)
    folds = assign_folds(groups + 1, 3, np.random.default_rng(derive_seed_words(4)))
    old, new = (y - incumbent) ** 2, (y - np.choose(folds, [model.predict(X) for model in test.challengers])) ** 2
    signed_old = old * np.sign(old[::2].mean() - old[1::2].mean())
    statistics = [stats.ttest_1samp((old - new)[group::2], 0).statistic for group in (0, 1)]
    statistics += [stats.ttest_ind(terms[::2], terms[1::2]).statistic for terms in (signed_old - new, signed_old + new)]
    p_values = stats.t.sf(statistics, 99)
    assert_allclose([test.risks_p_value, test.p_value], [p_values[:2].max(), p_values.max()], rtol=1e-9)
