"""Plans with clusters, non-response, targets and pilots, against brute force and plain simulations."""

import io
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from bench.numpy_surveys import make_survey, simulate_cluster_excess
from jaxfront import core
from tests.oracles import make_random_model

SURVEY = make_survey(np.random.default_rng(0))
THREE_GROUPS = make_survey(np.random.default_rng(1), group_count=3)
NOISE_POPULATION = jf.GaussianPopulation([np.eye(2)] * 2, np.eye(2), {"a": 1, "b": 9}, shares=(9, 1))
"""At equal weights, eq 13's excess risk for both groups is 0.5 / (n_a - 3) + 4.5 / (n_b - 3)."""


def make_population(survey=SURVEY, **options):
    arguments = {"sensitive_features": survey.groups, "clusters": survey.clusters} | options
    return jf.EmpiricalPopulation(survey.X, survey.y, **arguments)


def fit_design_model(survey=SURVEY, lam=0.5, **options):
    x = np.column_stack([np.ones(len(survey.y)), survey.X])
    arguments = {"clusters": survey.clusters, "n_clusters": 150, "n_groups": survey.groups.max() + 1} | options
    return core.fit_design_model(x, survey.y, survey.groups, lam, **arguments)


@pytest.mark.parametrize("objective", ["weighted", "worst"])
@pytest.mark.parametrize(("costs", "cluster_cost"), [((1, 2), 12), ((0.2, 0.1), 20), ((3, 1), 1)])
def test_two_stage_plan_matches_brute_force(objective, costs, cluster_cost):
    """The sizes are large enough for the formula, which is tested against simulations, to be the truth."""
    budget = 3000
    plan = jf.allocate(make_population(), budget, 0.6, costs, objective=objective, cluster_cost=cluster_cost)
    with jax.enable_x64():
        model = fit_design_model(lam=0.6)
        mean_sizes = np.asarray(model.mean_sizes)
        counts, first = np.indices((400, 2000)).reshape(2, -1) + 2
        second = np.floor(
            np.minimum((budget - cluster_cost * counts - costs[0] * first) / costs[1], counts * mean_sizes[1])
        )
        designs = np.column_stack([first, second, counts])[(second >= 10) & (first <= counts * mean_sizes[0])]
        designs = np.vstack([[*plan.sizes, plan.n_clusters], designs])
        excess = np.asarray(jax.vmap(core.compute_design_excess, (None, 0, 0))(model, designs[:, :2], designs[:, 2]))
    values = excess @ [0.6, 0.4] if objective == "weighted" else excess.max(axis=1)
    assert plan.cost == pytest.approx(plan.sizes @ costs + cluster_cost * plan.n_clusters)
    assert plan.cost <= budget
    assert (plan.sizes <= plan.n_clusters * mean_sizes).all()
    assert values[0] <= 1.01 * values.min()


def test_plan_with_collected_clusters_matches_a_simulation_of_two_waves():
    collected = np.array([150, 80, 60])
    options = {"collected": collected, "collected_clusters": 25, "caps": {1: 150}, "response_rates": 0.5}
    plan = jf.allocate(make_population(THREE_GROUPS), 1200, cluster_cost=4, **options)
    assert plan.sizes[1] <= 150
    assert plan.cost == plan.approaches.sum() + 4 * plan.additional_clusters <= 1200
    assert_array_equal(plan.approaches, 2 * plan.additional)
    waves = [(25, collected), (plan.additional_clusters, plan.additional)]
    samples = simulate_cluster_excess(THREE_GROUPS, np.ones(3) / 3, waves, 2000).mean(axis=1)
    stderr = np.hypot(samples.std() / np.sqrt(len(samples)), plan.stderr)
    assert plan.excess_risk / plan.pilot_correction == pytest.approx(samples.mean(), abs=4 * stderr)


def test_rules_keep_their_ratios_in_two_stages():
    plan = jf.allocate(make_population(shares=(9, 1)), 1e7, costs=(1, 0.1), cluster_cost=50)
    for name, ratio in {"even": 1, "proportional": 9}.items():
        sizes = plan.comparison[name][0]
        assert sizes[0] / sizes[1] == pytest.approx(ratio, rel=1e-4)
        assert sizes @ (1, 0.1) + 50 * plan.comparison_clusters[name] == pytest.approx(1e7, rel=0.01)


def test_cluster_limits_are_respected():
    assert jf.allocate(make_population(), 1e7, n_clusters=30_000).n_clusters == 30_000
    assert jf.allocate(make_population(), 1e7, cluster_cost=5, max_clusters=20_000).n_clusters == 20_000
    plan = jf.allocate(make_population(), 1e7, cluster_cost=5, collected="pilot")
    assert plan.n_clusters - plan.additional_clusters == 150


@given(st.integers(0, 10**6))
def test_plan_with_nonresponse_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    costs, rates, budget = rng.choice([0.3, 1, 2.5], 2), rng.choice([0.15, 0.5, 0.7, 1], 2), rng.uniform(400, 600)
    plan = jf.allocate(
        NOISE_POPULATION, budget, None, costs, "known_covariance", response_rates=rates, collected=(4, 0)
    )
    first = np.arange(int(budget / costs[0]))
    approaches = np.column_stack([first, (budget - first * costs[0]) // costs[1]])
    sizes = np.floor(approaches * rates + 1e-9) + np.array([4, 0])
    assert plan.approaches @ costs <= budget
    assert (plan.approaches * rates >= plan.additional - 1e-9).all()
    assert plan.excess_risk <= 1.005 * np.min(1 / (sizes[(sizes >= 10).all(axis=1)] - 3) @ (0.5, 4.5))


@pytest.mark.parametrize("seed", range(3))
def test_group_targets_are_met_at_the_least_cost(seed):
    rng = np.random.default_rng(seed)
    population = jf.GaussianPopulation(*make_random_model(rng, 3, 3))
    costs = rng.uniform(1, 3, 3)
    # Eq 13's excess is linear in 1 / (n_k - 4), so three designs give its coefficients.
    probes = 5 + 100 * np.eye(3, dtype=int)
    rates = np.linalg.solve(
        1 / (probes - 4), [jf.excess_risk(population, n, 0.5, "known_covariance").total for n in probes]
    )
    targets = 1 / (rng.integers(30, 70, 3) - 4) @ rates
    plan = jf.allocate(population, None, None, costs, "known_covariance", target={0: targets[0], 2: targets[2]})
    sizes = np.array(list(itertools.product(range(10, 140), repeat=3)))
    is_met = (1 / (sizes - 4) @ rates <= targets)[:, [0, 2]].all(axis=1)
    assert (plan.group_excess <= targets)[[0, 2]].all()
    assert plan.cost <= 1.01 * np.min(sizes[is_met] @ costs)
    assert_array_equal(plan.targets, [targets[0], np.inf, targets[2]])


def test_group_targets_with_clusters_hold_in_a_plain_simulation():
    targets = np.array([0.05, 0.06])
    plan = jf.allocate(make_population(), target=targets, cluster_cost=10, replicates=256)
    samples = simulate_cluster_excess(SURVEY, np.ones(2) / 2, [(plan.n_clusters, plan.sizes)], 2000)
    assert 0.97 < np.max(plan.group_excess / targets) <= 1
    assert_allclose(samples.mean(axis=0), plan.group_excess / plan.pilot_correction, atol=4 * samples.std() / 2000**0.5)


def test_equivalent_budgets_and_gains_match_the_closed_form():
    plan = jf.allocate(NOISE_POPULATION, 406, estimator="known_covariance")
    assert (plan.sizes.tolist(), plan.excess_risk) == ([103, 303], pytest.approx(0.02))
    assert plan.equivalent_budgets == pytest.approx({"even": 506, "proportional": 2308}, rel=0.005)
    assert plan.gains["even"] == pytest.approx(0.2)
    assert plan.gain_intervals["even"] == pytest.approx((0.2, 0.2))
    assert_allclose(plan.relative_excess, 0.02 / np.array([1.5, 9.5]))
    capped = jf.allocate(NOISE_POPULATION, 406, estimator="known_covariance", caps=(50, 400))
    assert capped.equivalent_budgets["even"] == 406


def test_budget_curve_agrees_with_single_plans_and_simulations():
    population = make_population(THREE_GROUPS, clusters=None)
    budgets = [4000, 300, 1000]
    curve = jf.allocate(population, budgets, costs=(1, 2, 3))
    assert [plan.method for plan in curve] == ["extrapolation", "simulation", "extrapolation"]
    for budget, plan in zip(budgets, curve, strict=True):
        assert_array_equal(plan.sizes, jf.allocate(population, budget, costs=(1, 2, 3)).sizes)
        simulated = jf.excess_risk(population, plan.sizes)
        assert_allclose(plan.group_excess / plan.pilot_correction, simulated.total, atol=5 * simulated.stderr.max())
    frame = curve.to_frame()
    assert frame.budget.tolist() == np.repeat(budgets, 3).tolist()
    assert frame["size"].tolist() == np.concatenate([plan.sizes for plan in curve]).tolist()


def test_curve_simulates_again_if_a_small_group_stops_growing():
    population = jf.GaussianPopulation([np.eye(3)] * 2, np.zeros((2, 3)), (100, 1))
    methods = [[plan.method for plan in jf.allocate(population, [600, 6000], caps=(None, cap))] for cap in (None, 15)]
    assert methods == [["simulation", "extrapolation"], ["simulation", "simulation"]]


def test_stratified_pilot_uses_the_given_shares_or_none():
    rows = np.concatenate([np.flatnonzero(SURVEY.groups == group)[:200] for group in (0, 1)])
    pilot = jf.EmpiricalPopulation(SURVEY.X[rows], SURVEY.y[rows], sensitive_features=SURVEY.groups[rows])
    assert list(jf.allocate(pilot, 1e6).comparison) == ["plan", "even", "eq 17"]
    plan = jf.allocate(pilot.with_shares({1: 1, 0: 9}), 1e6)
    assert_array_equal(plan.comparison["proportional"][0], (900_000, 100_000))
    assert_allclose(make_population(shares={1: 1, 0: 9}).shares, (0.9, 0.1))


def test_no_group_is_left_with_too_few_rows_to_estimate_its_risk():
    options = {"budget": 300, "lam": 0.001, "estimator": "known_covariance"}
    assert jf.allocate(NOISE_POPULATION, **options).sizes[0] == 10
    assert jf.allocate(NOISE_POPULATION, **options, min_sizes={"a": 40}).sizes[0] == 40
    assert jf.allocate(NOISE_POPULATION, **options, caps={"a": 7}).sizes[0] == 7


@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_intervals_from_small_pilots_cover_the_population(noise):
    rng = np.random.default_rng(0)
    groups = np.arange(40_000) % 2
    X = rng.normal(size=(len(groups), 8))
    y = groups * X[:, 0] + (1 + groups) * getattr(rng, noise)(0, 0.8, len(groups))
    with jax.enable_x64():
        rates = np.asarray(core.fit_design_model(np.column_stack([X, np.ones(len(y))]), y, groups, 0.5).rates.rows)
    ratios, is_covered = [], []
    for _ in range(300):
        rows = 2 * rng.integers(20_000, size=400) + np.arange(400) % 2
        plan = jf.allocate(jf.EmpiricalPopulation(X[rows], y[rows], sensitive_features=groups[rows]), 1e6)
        truth, even = (np.mean(1 / sizes @ rates) for sizes in (plan.sizes, plan.comparison["even"][0]))
        ratios.append((plan.excess_risk / truth, plan.pilot_correction))
        pairs = (plan.excess_risk_interval, truth), (plan.gain_intervals["even"], 1 - truth / even)
        is_covered.append([lower <= value <= upper for (lower, upper), value in pairs])
    assert (np.mean(is_covered, axis=0) >= 0.9).all()
    ratios, corrections = np.transpose(ratios)
    tolerance = 3 * ratios.std() / np.sqrt(len(ratios))
    assert ratios.mean() == pytest.approx(1, abs=tolerance)
    if noise == "normal":
        assert np.mean(ratios / corrections) < 1 - tolerance


@pytest.mark.parametrize("is_clustered", [False, True])
def test_core_objective_equals_the_top_level_formula(is_clustered):
    weights = np.random.default_rng(0).uniform(1, 2, 150)[THREE_GROUPS.clusters]
    options = {"sample_weight": weights} | ({} if is_clustered else {"clusters": None})
    n_clusters, lam = 80 if is_clustered else None, np.array([0.5, 0.3, 0.2])
    population = make_population(THREE_GROUPS, **options)
    expected = jf.excess_risk(population, (200, 90, 70), lam, n_clusters=n_clusters, method="first_order").total
    with jax.enable_x64():
        model = fit_design_model(THREE_GROUPS, lam, **options, n_clusters=n_clusters and 150)
        assert_allclose(core.compute_design_excess(model, np.array([200, 90, 70]), n_clusters), expected, rtol=1e-9)


def test_core_objective_is_differentiable_and_optax_finds_the_plan():
    def compute_objective(logits, costs, cluster_cost, lam):
        design = core.split_budget(logits, 1e7, costs, cluster_cost)
        return jnp.log(core.compute_design_excess(fit_design_model(lam=lam), *design) @ jnp.array([lam, 1 - lam]))

    with jax.enable_x64():
        logits, parameters = jnp.array([0.0, 0, 1]), (jnp.array([2.0, 3.0]), 10.0, 0.6)
        check_grads(compute_objective, (logits, *parameters), 1, ["rev"], eps=1e-5)
        optimizer, compute_gradient = optax.sgd(2.0), jax.jit(jax.grad(compute_objective))
        for _ in range(60):
            logits += optimizer.update(compute_gradient(logits, *parameters), optimizer.init(logits))[0]
        sizes, n_clusters = core.split_budget(logits, 1e7, *parameters[:2])
    plan = jf.allocate(make_population(), 1e7, 0.6, (2, 3), cluster_cost=10)
    assert_allclose([*sizes, n_clusters], [*plan.sizes, plan.n_clusters], rtol=0.01)


def test_plans_and_sweeps_are_saved_whole():
    population = make_population()
    sweep = jf.sweep(population, n_clusters=30, lambdas=3, replicates=40, keep=True, statistics={"max": jnp.max})
    curve = jf.allocate(population, [1e7, 2e7], cluster_cost=10, response_rates=0.8)
    study = jf.study(NOISE_POPULATION, [20], 3, replicates=40)
    loaded = []
    for result in (sweep, curve, curve[0], study):
        jf.save(result, file := io.BytesIO())
        loaded.append(jf.load(file))
        assert repr(loaded[-1]) == repr(result)
        pd.testing.assert_frame_equal(loaded[-1].to_frame(), result.to_frame())
    names = ("empirical", "known_covariance")
    assert_array_equal(loaded[0].difference(*names).stderr, sweep.difference(*names).stderr)
    assert_array_equal(loaded[0].empirical.coef, sweep.empirical.coef)
    for name in ("equivalent_budgets", "gains", "gain_intervals", "excess_risk_interval"):
        assert getattr(loaded[2], name) == getattr(curve[0], name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 15}, r"The smallest is 20, for \(10, 10\) rows"),
        ({"budget": [100, 15]}, "budget 15 is too small"),
        ({"budget": []}, "a sequence of 1 to"),
        ({"budget": 30, "response_rates": 0.5}, "The smallest is 40"),
        ({"budget": 99, "response_rates": {"a": 0}}, "must be above 0 and at most 1"),
        ({"budget": 99, "response_rates": 80}, "must be above 0 and at most 1"),
        ({"budget": 99, "min_sizes": 30, "caps": 20}, r"caps allows at most \(20, 20\) rows"),
        ({"budget": 99, "caps": 3}, "too few rows"),
        ({"budget": 99, "cluster_cost": 3}, "cluster_cost requires a population with clusters"),
        ({"target": {"a": 0.01}, "caps": 53}, r"cannot be reached within caps.*risks of \(0.1, 0.1\)"),
        ({"target": {"c": 0.01}}, "'c'"),
        ({"target": {"a": 0}}, "target must be positive"),
        ({"target": {}}, "target is empty"),
    ],
)
def test_impossible_request_says_what_is_possible(arguments, message):
    with pytest.raises(ValueError, match=message):
        jf.allocate(NOISE_POPULATION, estimator="known_covariance", **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 900}, "rows are not independent.*cluster_cost"),
        ({"budget": 90, "cluster_cost": 50}, r"The smallest is 120, for \(10, 10\) rows in 2 clusters"),
        ({"budget": 900, "n_clusters": 2, "min_sizes": 99}, "n_clusters allows at most"),
        ({"budget": 900, "cluster_cost": 5, "collected": 30}, "collected_clusters is 0"),
        ({"budget": 900, "n_clusters": 20, "collected": "pilot"}, "from the 150 collected"),
        ({"target": 1e-9, "cluster_cost": 5, "max_clusters": 10**5}, "cannot be reached within max_clusters"),
    ],
)
def test_impossible_cluster_request_says_what_is_possible(arguments, message):
    with pytest.raises(ValueError, match=message):
        jf.allocate(make_population(), **arguments)


def test_simulation_noise_is_not_reported_as_a_gain():
    plan = jf.allocate(make_population(), 3000, cluster_cost=5)
    sizes, n_clusters = plan.comparison["even"][0], plan.comparison_clusters["even"]
    formulas = [
        jf.excess_risk(make_population(), rows, n_clusters=count, method="first_order").total.mean()
        for rows, count in ((plan.sizes, plan.n_clusters), (sizes, n_clusters))
    ]
    assert plan.gains["even"] == pytest.approx(1 - formulas[0] / formulas[1], abs=0.003)
