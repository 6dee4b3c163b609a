"""The designs that minimize the first-order formula within a budget."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfront.core.kernels import call_compiled
from jaxfront.core.sampling.allocation import refine_by_rates
from jaxfront.data.array_types import Floats
from jaxfront.formulas.designs import Design, DesignRates
from jaxfront.runtime.jax_scope import use_host_scope
from jaxfront.simulation.planning.constraints import Constraints
from jaxfront.simulation.planning.objective import Objective
from jaxfront.simulation.planning.rounding import Rounding

STEP_COUNT = 2000
"""A minimax objective has a corner at its optimum, which decaying steps approach slowly. Chosen empirically."""
MIN_RATIO = 1e-9
"""A ratio of 0 could never grow under multiplicative steps."""
CLUSTER_TOLERANCE = 0.01
"""The precision of the logarithm of the cluster count. The regret is of the order of its square."""


@dataclasses.dataclass(frozen=True)
class FormulaSearch:
    """Minimizes the largest of the losses that have the first-order `rates`, within `budget`."""

    objective: Objective
    constraints: Constraints
    budget: float
    rates: DesignRates

    def find_best_design(self) -> Design:
        """Return the best design in integers."""
        return self._search_clusters(self.optimize_sizes, self.round_best)

    def follow_ratios(self, ratios: Floats) -> Design:
        """Return the design whose sizes are in `ratios` (K,) within the limits, with its best cluster count."""

        def compute_sizes(n_clusters: Any) -> Floats:
            budget = self.constraints.build_budget(self.budget, n_clusters)
            # A group that the clusters hold too few of limits all groups, or the sizes would leave their ratios.
            sizes = budget.compute_sizes(ratios)
            if (is_limited := (budget.max_sizes < self.constraints.caps) & (ratios > 0)).any():
                scale = np.min(budget.max_sizes[is_limited] / ratios[is_limited])
                return np.clip(scale * ratios, budget.min_sizes, sizes)
            return sizes

        def round_sizes(sizes: Floats, n_clusters: int | None) -> Floats:
            return Rounding(self.constraints, self.budget, sizes, n_clusters).round_by_remainder()

        return self._search_clusters(compute_sizes, round_sizes)

    def optimize_sizes(self, n_clusters: Any) -> Floats:
        """Return the best real sizes (K,) for `n_clusters`: in closed form for one loss and wave, or else by optax."""
        objective, constraints = self.objective, self.constraints
        budget = constraints.build_budget(self.budget, n_clusters)
        ratios = np.sqrt(np.abs(self.rates.rows).mean(axis=1) / budget.costs)
        ratios = np.maximum(ratios / (ratios.max() or 1), MIN_RATIO) * objective.is_weighted
        sizes = budget.compute_sizes(ratios, objective.poles)
        has_two_waves = constraints.clusters is not None and constraints.clusters.collected > 0
        if not (objective.is_minimax or has_two_waves) or not (sizes > budget.min_sizes).any():
            return sizes
        design = constraints.build_design(sizes * objective.is_weighted, n_clusters and np.float64(n_clusters))
        with use_host_scope():
            return np.asarray(call_compiled(refine_by_rates, self.rates, objective.poles, budget, design, STEP_COUNT))

    def round_best(self, sizes: Floats, n_clusters: int | None) -> Floats:
        """Return the integer sizes near `sizes` that have the lowest loss."""
        candidates = Rounding(self.constraints, self.budget, sizes, n_clusters).list_candidates(
            self.objective.is_weighted
        )
        return candidates[np.argmin(self._evaluate(candidates, n_clusters))]

    def _evaluate(self, sizes: Floats, n_clusters: Any) -> Any:
        return self.rates.evaluate(self.constraints.build_design(sizes, n_clusters), self.objective.poles).max(axis=-1)

    def _search_clusters(
        self, compute_sizes: Callable[[Any], Floats], round_sizes: Callable[[Floats, int | None], Floats]
    ) -> Design:
        """Return the best design whose sizes follow from its cluster count. The loss has one minimum in that count."""
        counts: Any = [None]
        if self.constraints.clusters is not None:
            from scipy.optimize import minimize_scalar

            min_count, max_count = self.constraints.compute_cluster_range(self.budget)
            log_count = minimize_scalar(
                lambda log_count: self._evaluate(compute_sizes(math.exp(log_count)), math.exp(log_count)),
                bounds=np.log([min_count, max_count]),
                options={"xatol": CLUSTER_TOLERANCE},
            ).x
            # The search never evaluates its bounds, which are optimal whenever a limit binds.
            counts = [min_count, max_count, *(round(math.exp(log_count)) + np.arange(-1, 2))]
            counts = np.unique(np.clip(counts, min_count, max_count)).tolist()
        designs = [self.constraints.build_design(round_sizes(compute_sizes(count), count), count) for count in counts]
        if len(designs) == 1:
            return designs[0]
        return min(designs, key=lambda design: self._evaluate(design.sizes, design.n_clusters))
