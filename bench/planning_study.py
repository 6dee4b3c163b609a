"""How far a plan's true excess risk is above the minimum that a local search finds."""

import functools
import itertools

import numpy as np

import jaxfront as jf
from bench import inputs

REGIMES = [  # lambda, spreads, distance between the groups' coefficients, noise variances, budget
    (0.5, (1, 2.5), 1, (1, 1), 60),
    (0.9, (1, 1), 0, (1, 1), 200),
    (0.9, (1, 1), 3, (1, 1), 200),
    (0.9, (2.5, 1), 3, (1, 1), 400),
    (0.5, (1, 2.5), 3, (1, 1), 200),
    (0.5, (1, 2.5), 0.5, (9, 1), 200),
]


def search_best_sizes(population, group_weights, costs, budget, initial_sizes, objective, replicates):
    """Return the best integer sizes that a local search finds, and the relative regret of `initial_sizes`.

    Each candidate is scored by a sweep with common random numbers that are independent of the plan's.
    """

    @functools.cache
    def compute_objective(*sizes):
        excess = jf.sweep(population, sizes, [group_weights], replicates, seed=99).empirical.excess[0]
        return excess.max() if objective == "worst" else group_weights @ excess

    def generate_neighbors(sizes, step):
        for change in itertools.product((-step, 0, step), repeat=len(sizes) - 1):
            leading_sizes = np.add(sizes[:-1], change)
            neighbor = (*leading_sizes.tolist(), int((budget - leading_sizes @ costs[:-1]) // costs[-1]))
            if min(neighbor) > 0:
                yield neighbor

    best_sizes = initial_sizes
    for step in (16, 8, 4, 3, 2, 1):
        while (
            best_neighbor := min(
                [best_sizes, *generate_neighbors(best_sizes, step)], key=lambda sizes: compute_objective(*sizes)
            )
        ) != best_sizes:
            best_sizes = best_neighbor
    return best_sizes, compute_objective(*initial_sizes) / compute_objective(*best_sizes) - 1


def generate_cases():
    for lam, spreads, distance, noise_variances, budget in REGIMES:
        population = jf.GaussianPopulation(
            [spread**2 * np.eye(12) for spread in spreads], [distance * np.eye(12)[0], np.zeros(12)], noise_variances
        )
        yield (
            f"λ {lam}, spreads {spreads}, distance {distance}, noise {noise_variances}",
            population,
            (lam, 1 - lam),
            (1, 1),
            budget,
            "weighted",
        )
    anisotropic = jf.GaussianPopulation(*inputs.make_model(12, seed=7)[:2], (1, 2))
    yield "λ 0.8, anisotropic, noise (1, 2)", anisotropic, (0.8, 0.2), (1, 1), 120, "weighted"
    yield "the same, for the worst group", anisotropic, (0.6, 0.4), (1, 1), 120, "worst"
    rng = np.random.default_rng(2027)
    for seed in range(4):
        group_weights, costs = rng.dirichlet([4, 4, 4]).round(2), (*rng.integers(2, 5, 2).tolist(), 1)
        population = jf.GaussianPopulation(*inputs.make_model(6, 3, seed=100 + seed))
        yield f"three groups, costs {costs}", population, group_weights / group_weights.sum(), costs, 300, "weighted"
    X, y, black = jf.load_example()
    example = jf.EmpiricalPopulation(X, y, sensitive_features=black)
    yield "the example data, costs (2, 1)", example, (0.5, 0.5), (2, 1), 400, "weighted"
    yield "the same, for the worst group", example, (0.5, 0.5), (2, 1), 400, "worst"


def run():
    for name, population, group_weights, costs, budget, objective in generate_cases():
        plan = jf.allocate(population, budget, [group_weights], costs, objective=objective)
        sizes = tuple(plan.sizes.tolist())
        best_sizes, relative_regret = search_best_sizes(
            population, np.array(group_weights), np.array(costs), budget, sizes, objective, 60_000
        )
        yield {
            "case": name,
            "budget": budget,
            "spent": plan.cost,
            "plan": sizes,
            "search": best_sizes,
            "above it": f"{relative_regret:.2%}",
        }
