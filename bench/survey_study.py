"""The accuracy of survey plans: cluster draws, two-stage optima, and intervals from small pilots."""

import functools
import itertools

import numpy as np

import jaxfront as jf
from bench.numpy_surveys import Survey, make_survey, simulate_cluster_excess

EQUAL_WEIGHTS = np.array([0.5, 0.5])


def make_population(survey, rows=slice(None), is_clustered=True):
    clusters = survey.clusters[rows] if is_clustered else None
    return jf.EmpiricalPopulation(
        survey.X[rows], survey.y[rows], sensitive_features=survey.groups[rows], clusters=clusters
    )


def compare_cluster_excess(survey, n_clusters, sizes=None):
    """Return the predicted weighted excess over that of 4,000 plain draws, simulated and to first order."""
    expected = simulate_cluster_excess(survey, EQUAL_WEIGHTS, [(n_clusters, sizes)], 4000).mean()
    predict = functools.partial(jf.excess_risk, make_population(survey), sizes, n_clusters=n_clusters)
    return [predict(method=method).total.mean() / expected for method in ("simulation", "first_order")]


def measure_two_stage_regret(survey, budget, costs, cluster_cost):
    """Return the plan's design, the best of a grid of integer designs around it, and the plan's relative regret.

    The grid is ranked on 8,000 common draws. Its three best designs and the plan are then compared on 60,000 others.
    """
    population = make_population(survey)
    plan = jf.allocate(population, budget, costs=costs, cluster_cost=cluster_cost)

    def simulate(design, replicates, seed):
        return jf.excess_risk(
            population, design[1:], n_clusters=design[0], replicates=replicates, seed=seed
        ).total.mean()

    designs = set()
    for cluster_factor, size_factor in itertools.product([0.75, 0.87, 1, 1.15, 1.3], [0.7, 0.85, 1, 1.2]):
        count = round(cluster_factor * plan.n_clusters)
        limits, row_budget = np.floor(count * population.clusters.mean_sizes), budget - cluster_cost * count
        second = min(round(size_factor * row_budget * plan.sizes[1] / (plan.sizes @ costs)), limits[1])
        first = min((row_budget - costs[1] * second) // costs[0], limits[0])
        if min(first, second) >= 10:
            designs.add((count, int(first), int(second)))
    planned = (plan.n_clusters, *plan.sizes.tolist())
    finalists = {planned, *sorted(designs, key=lambda design: simulate(design, 8000, 98))[:3]}
    values = {design: simulate(design, 60_000, 99) for design in finalists}
    best = min(values, key=values.get)
    return planned, best, values[planned] / values[best] - 1


def measure_pilot_coverage(survey, pilot_count=300, budget=2000, seed=0):
    """Return the coverage of the intervals for the excess and the gain, and the mean and median predicted ratio.

    Pilots have 200 rows a group. The truth is the full population's first-order excess at the plan's sizes, times
    the ratio of the simulated excess to that formula at an even split.
    """
    rng, population = np.random.default_rng(seed), make_population(survey, is_clustered=False)

    def compute_formula(sizes):
        return jf.excess_risk(population, sizes, method="first_order").total.mean()

    probes = np.array([[1000, 10**9], [10**9, 1000]])
    rates = np.linalg.solve(1 / probes, [compute_formula(sizes) for sizes in probes])
    rates *= jf.excess_risk(population, budget // 2, replicates=40_000).total.mean() / compute_formula(budget // 2)
    members = [np.flatnonzero(survey.groups == group) for group in (0, 1)]
    results = []
    for _ in range(pilot_count):
        rows = np.concatenate([rng.choice(indices, 200) for indices in members])
        plan = jf.allocate(make_population(survey, rows, is_clustered=False), budget)
        truth, even = (rates @ (1 / sizes) for sizes in (plan.sizes, plan.comparison["even"][0]))
        pairs = (plan.excess_risk_interval, truth), (plan.gain_intervals["even"], 1 - truth / even)
        results.append([*(lower <= value <= upper for (lower, upper), value in pairs), plan.excess_risk / truth])
    return *np.mean(results, axis=0), np.median(np.array(results)[:, 2])


def check_clusters(name, survey):
    for n_clusters, sizes in (40, None), (40, (200, 150)), (100, None):
        ratios = compare_cluster_excess(survey, n_clusters, sizes)
        result = "{:.3f} simulated, {:.3f} to first order".format(*ratios)
        yield {
            "data": name,
            "check": f"excess over a plain simulation: {n_clusters} clusters, {sizes or 'all'} rows",
            "result": result,
        }
    for budget, costs, cluster_cost in (1500, (1, 2), 20), (600, (2, 1), 20):
        result = "plan {}, best {}, {:.1%} above it".format(
            *measure_two_stage_regret(survey, budget, costs, cluster_cost)
        )
        yield {
            "data": name,
            "check": f"two stages: budget {budget:,}, costs {costs}, {cluster_cost} a cluster",
            "result": result,
        }


def check_pilots(name, survey, **options):
    template = "excess covered {:.1%}, gain {:.1%}; predicted over true: mean {:.2f}, median {:.2f}"
    return {
        "data": name,
        "check": "pilots of 200 rows a group",
        "result": template.format(*measure_pilot_coverage(survey, **options)),
    }


def run():
    rng = np.random.default_rng(2028)
    yield from check_clusters("synthetic clusters", make_survey(rng))
    X, y, black = (values.to_numpy(float) for values in jf.load_example())
    yield check_pilots("the example data", Survey(X, y, black.astype(int), None))
    groups = np.arange(40_000) % 2
    X = rng.normal(size=(len(groups), 8))
    for name, noise in ("Gaussian", rng.normal(size=len(X))), ("lognormal", rng.lognormal(0, 0.8, len(X))):
        yield check_pilots(f"{name} noise", Survey(X, groups * X[:, 0] + (1 + groups) * noise, groups, None))
