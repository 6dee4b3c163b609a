"""The refinement of a design by simulation, where samples are too small for the first-order formula."""

import itertools
from typing import Any

import numpy as np

from jaxfront.core.kernels import call_compiled
from jaxfront.core.sampling.allocation import refine_by_draws
from jaxfront.data.array_types import Floats
from jaxfront.data.scalars import derive_seed_words
from jaxfront.formulas.designs import Design
from jaxfront.runtime.jax_scope import use_host_scope
from jaxfront.simulation.designs import ROUNDING_TOLERANCE
from jaxfront.simulation.planning.formula_search import FormulaSearch
from jaxfront.simulation.planning.objective import DEFAULT_REPLICATES
from jaxfront.simulation.planning.rounding import Rounding
from jaxfront.simulation.sample_size import DOF_FOR_FINITE_MEAN

# The counts in this module were chosen empirically. Each trades time against the precision of the optimum. A minimax
# objective has a corner at its optimum, where an error in the sizes costs more, so it gets more of each.
DRAW_STEP_COUNT = 32
MINIMAX_DRAW_STEP_COUNT = 512
MIN_COMPARISON_REPLICATES = 500
CLUSTER_RADIUS = 0.3

# The search uses other draws than the final estimate (offset 0), which selection would otherwise bias low.
REFINEMENT_SEED_OFFSET = 1
COMPARISON_SEED_OFFSET = 2


class SimulationSearch:
    """Improves the `design` that `search` found: by gradients through Gaussian draws, or by comparing neighbours."""

    def __init__(self, search: FormulaSearch, design: Design) -> None:
        self._search = search
        self._objective = objective = search.objective
        self._design = design
        self._values: dict[tuple[Any, ...], float] = {}
        replicates = (64 if objective.is_minimax else 8) * (objective.replicates or DEFAULT_REPLICATES)
        self._replicates = min(
            replicates, objective.count_affordable_replicates(design) // (len(design.sizes) ** 2 // 4)
        )

    def find_best_design(self) -> Design:
        """Return the refined design, in integers."""
        objective, constraints = self._objective, self._search.constraints
        evaluator = objective.evaluator
        sizes, n_clusters = self._design.sizes, self._design.n_clusters
        can_compare = self._replicates >= MIN_COMPARISON_REPLICATES
        if n_clusters is not None and can_compare:
            n_clusters = self._search_clusters(n_clusters)
            sizes = self._search.optimize_sizes(n_clusters)
        if not (sizes > constraints.min_sizes).any():
            return constraints.build_design(constraints.min_sizes, n_clusters)

        use_draws = evaluator.population.is_well_specified and not evaluator.is_known_covariance
        if use_draws:
            sizes = self._refine_by_draws(sizes)
            # Below d rows a Bartlett factor loses columns, and its derivative in the size is unreliable.
            is_gradient_valid = (sizes >= evaluator.ranks + DOF_FOR_FINITE_MEAN)[objective.is_weighted].all()
            can_compare &= objective.is_minimax or not is_gradient_valid
        # The largest of several losses has a corner at its optimum, which a parabola would round off.
        if can_compare and not (objective.is_minimax and use_draws):
            for radius in (0.4, 0.1 if objective.is_minimax else 0.2):
                sizes = self._search_sizes(sizes, n_clusters, radius)
        candidates = Rounding(constraints, self._search.budget, sizes, n_clusters).list_candidates(
            objective.is_weighted
        )
        if not can_compare:
            return constraints.build_design(candidates[0], n_clusters)
        finalists = itertools.islice(dict.fromkeys(map(tuple, candidates)), 6 if objective.is_minimax else 3)
        best_sizes = min(finalists, key=lambda finalist: self._simulate(np.array(finalist), n_clusters))
        return constraints.build_design(np.array(best_sizes), n_clusters)

    def _simulate(self, sizes: Floats, n_clusters: int | None) -> float:
        """Return the objective on draws that all designs share."""
        if (key := (n_clusters, *sizes)) not in self._values:
            design = self._search.constraints.build_design(sizes, n_clusters)
            estimate = self._objective.estimate(design, self._replicates, COMPARISON_SEED_OFFSET)
            self._values[key] = self._objective.compute_value(estimate.excess)
        return self._values[key]

    def _refine_by_draws(self, sizes: Floats) -> Floats:
        objective = self._objective
        population = objective.evaluator.population
        stream = derive_seed_words(objective.seed + REFINEMENT_SEED_OFFSET)
        model = population.working_moments, population.sampler, objective.evaluator.grid, objective.coefficients
        budget = self._search.constraints.build_budget(self._search.budget, None)
        step_count = MINIMAX_DRAW_STEP_COUNT if objective.is_minimax else DRAW_STEP_COUNT
        with use_host_scope():
            return np.asarray(
                call_compiled(refine_by_draws, stream, *model, budget, sizes * objective.is_weighted, step_count)
            )

    def _search_clusters(self, n_clusters: int) -> int:
        """Return the minimum of a parabola through three cluster counts, each with the formula's best sizes."""
        search = self._search
        min_count, max_count = search.constraints.compute_cluster_range(search.budget)
        # Near the largest count no budget is left for rows, and the loss is far from a parabola.
        upper = min(n_clusters * np.exp(CLUSTER_RADIUS), (2 * n_clusters + max_count) / 3)
        counts = np.clip([np.floor(n_clusters**2 / upper), n_clusters, np.ceil(upper)], min_count, max_count)
        counts = np.unique(counts).astype(int).tolist()
        values = [self._simulate(search.round_best(search.optimize_sizes(count), count), count) for count in counts]
        return int(np.clip(np.rint(np.exp(_minimize_parabola(np.log(counts), values))), min_count, max_count))

    def _search_sizes(self, sizes: Floats, n_clusters: int | None, radius: float) -> Floats:
        """For each group in turn, evaluate log sizes `radius` apart, and move to the minimum of their parabola."""
        constraints, is_weighted = self._search.constraints, self._objective.is_weighted
        budget = constraints.build_budget(self._search.budget, n_clusters)

        def scale_group(sizes: Floats, group: int, log_factor: float) -> Floats:
            return budget.compute_sizes(sizes * is_weighted * np.exp(log_factor * (np.arange(len(sizes)) == group)))

        groups = np.flatnonzero(is_weighted).tolist()
        steps = np.array([-radius, 0, radius])
        for group in groups[:1] if len(groups) == 2 else groups:  # two groups have one degree of freedom
            trials = [np.floor(scale_group(sizes, group, step) + ROUNDING_TOLERANCE) for step in steps]
            # Rounding down leaves some budget unspent, and a loss is about inversely proportional to the spending.
            cluster_cost = constraints.compute_cluster_cost(n_clusters)
            values = [self._simulate(trial, n_clusters) * (trial @ budget.costs + cluster_cost) for trial in trials]
            sizes = scale_group(sizes, group, _minimize_parabola(steps, values))
        return sizes


def _minimize_parabola(points: Floats, values: list[float]) -> float:
    """Return the minimum of the parabola through three ascending `points`, at most a quarter of their range outside.

    Without such a minimum, return the best point, or the middle one in a tie.
    """
    if len(points) == 3 and np.isfinite(values).all():
        slopes = np.diff(values) / np.diff(points)
        if slopes[1] > slopes[0]:
            margin = np.ptp(points) / 4
            vertex = (points[0] + points[1]) / 2 - slopes[0] * np.ptp(points) / (2 * (slopes[1] - slopes[0]))
            return float(np.clip(vertex, points[0] - margin, points[2] + margin))
    return float(points[1 if len(points) == 3 and values[1] == min(values) else np.argmin(values)])
