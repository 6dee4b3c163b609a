import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from tests.oracles import compute_row_weights, make_random_rows, solve_weighted_least_squares


@pytest.mark.parametrize("cap", [None, 0.03, np.inf])
@pytest.mark.parametrize("group_count", [2, 4])
def test_recommended_point_is_the_best_within_the_cap(cap, group_count):
    X, y, black = jf.load_example()
    groups = black if group_count == 2 else 2 * black + X.female
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, max_risk_increase=cap, lambdas=201)
    baseline, best = frontier.pooled.loo_risks, frontier.pooled.loo_risks
    for risks in frontier.loo_risks:
        limit = 1 - risks.max() / baseline.max() if cap is None else cap
        if (risks / baseline - 1).max() <= limit and risks.max() < best.max():
            best = risks
    assert frontier.gain.found == (best.max() < 0.99 * baseline.max())
    assert_allclose(frontier.recommended.loo_risks, best)
    assert_allclose(frontier.gain.relative_change, best / baseline - 1)
    assert frontier.gain.worst_group == pytest.approx(1 - best.max() / baseline.max())


def test_finding_states_who_pays():
    X, y, black = jf.load_example()
    frontier = jf.fit_frontier(X, y, sensitive_features=black.map({0: "other", 1: "Black"}))
    fall, rise = np.abs(frontier.recommended.loo_risks / frontier.pooled.loo_risks - 1)
    assert f"group Black by {fall:.1%}, and raises that of group other by {rise:.1%}." in frontier.finding


def make_noisy_majority(rng, slope, row_count=200_000):
    """Group 0 is 90% of the rows and much the noisier. Group 1's slope differs."""
    X, groups = rng.normal(size=(row_count, 1)), np.arange(row_count) % 10 == 0
    return X, slope * X[:, 0] * groups + np.where(groups, 1, 10) * rng.normal(size=row_count), groups


def test_small_gain_at_a_large_cost_keeps_the_pooled_model(rng):
    X, y, groups = make_noisy_majority(rng, 7)
    inputs = {"X": X, "y": y, "sensitive_features": groups}
    frontier = jf.fit_frontier(**inputs)
    changes = frontier.loo_risks[-1] / frontier.pooled.loo_risks - 1
    assert -0.01 < changes[0] < 0 < 0.1 < changes[1]
    assert not frontier.gain.found
    assert not jf.fit_frontier(**inputs, max_risk_increase=np.inf).gain.found, "a fall of under 1% never qualifies"


def test_gain_within_its_interval_keeps_the_pooled_model():
    outcomes = []
    for rng in map(np.random.default_rng, range(60)):
        X, y, groups = make_random_rows(rng, (40, 15), 1)
        frontier = jf.fit_frontier(X, y, sensitive_features=groups, max_risk_increase=np.inf)
        if frontier.loo_risks.max(axis=1).min() < 0.95 * frontier.pooled.loo_risks.max():
            outcomes.append(frontier.gain.found)
            assert not frontier.gain.found or frontier.gain.lower[frontier.gain.target] > 0
    assert 0.2 < np.mean(outcomes) < 0.8


def test_gain_interval_equals_a_paired_t_interval_plus_the_dependence_term(rng):
    X, y, groups = make_random_rows(rng, (150, 50), 2)
    y = y + 3 * X[:, 0] * groups
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, max_risk_increase=np.inf)
    design, residuals, influences = np.column_stack([np.ones(200), X]), [], []
    for point in (frontier.pooled, frontier.recommended):
        objective_weights = compute_row_weights(groups, point.group_weights)
        refits = (solve_weighted_least_squares(X, y, objective_weights * (np.arange(200) != row)) for row in range(200))
        residuals.append(y - [intercept + x @ coef for (intercept, coef), x in zip(refits, X, strict=True)])
        influences.append(point.group_weights[:, None, None] * np.linalg.inv((design.T * objective_weights) @ design))
    for group, size in enumerate((150, 50)):
        differences = (residuals[0] ** 2 - residuals[1] ** 2)[groups == group]
        scores = (design * residuals[0][:, None])[groups == group] / size
        coupling = (influences[0] - influences[1])[group] @ scores.T @ scores
        stderr = np.sqrt(stats.sem(differences) ** 2 + 4 * np.trace(coupling @ coupling))
        for level in (0.95, 0.8):
            expected = stats.t.interval(level, size - 1, differences.mean(), stderr)
            assert_allclose(np.array(frontier.gain.interval(level))[:, group], expected, rtol=1e-7)
        assert (frontier.gain.lower[group], frontier.gain.upper[group]) == pytest.approx(
            stats.t.interval(0.95, size - 1, differences.mean(), stderr)
        )


def test_regressor_follows_its_point_without_a_refit(rng):
    X, y, groups = make_random_rows(rng)
    model = jf.FrontierRegressor("pooled").fit(X, y, sensitive_features=groups)
    intercept, coef = solve_weighted_least_squares(X, y, compute_row_weights(groups, [0.815, 0.185]))
    assert_allclose(model.set_params(point=0.815).predict(X), intercept + X @ coef)
    assert_allclose(model.coef_, coef)
    with pytest.raises(ValueError, match="Fit again"):
        model.set_params(point="recommended").predict(X)
