"""From real-valued sizes to integers within a budget. Costs are linear in the approached rows, so those are rounded."""

import itertools

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.simulation.designs import ROUNDING_TOLERANCE
from jaxfront.simulation.planning.constraints import COST_TOLERANCE, Constraints

MAX_ENUMERATED_GROUPS = 3
OFFSETS = range(-2, 4)
"""Rounding matters most in the most expensive groups, so the first few try these offsets of their sizes."""


class Rounding:
    """The integer designs near real `sizes`, for `n_clusters` and the rest of `budget`.

    Attributes:
        approaches: (K,) the real number of rows to approach.
        floor: (K,) integers at or below those, unless a minimum is higher, that the budget pays for.
    """

    def __init__(self, constraints: Constraints, budget: float, sizes: Floats, n_clusters: int | None) -> None:
        self._constraints = constraints
        self._sizes = sizes
        self._max_cost = budget * (1 + COST_TOLERANCE) - constraints.compute_cluster_cost(n_clusters)
        self._minimum = constraints.count_approaches(constraints.min_sizes)
        self._maximum = constraints.count_approaches(constraints.compute_max_sizes(n_clusters))
        self.approaches = (sizes - constraints.collected) / constraints.response_rates
        self.floor = np.clip(np.floor(self.approaches + ROUNDING_TOLERANCE), self._minimum, self._maximum)
        min_cost, cost = self._minimum @ constraints.costs, self.floor @ constraints.costs
        if cost > max(self._max_cost, min_cost):  # a minimum was rounded up
            affordable_share = max(self._max_cost - min_cost, 0) / (cost - min_cost)
            self.floor = self._minimum + np.floor((self.floor - self._minimum) * affordable_share)

    def round_by_remainder(self) -> Floats:
        """Return the sizes (K,) from rounding up the largest remainders, while the budget allows."""
        costs, approaches = self._constraints.costs, self.floor.copy()
        for group in np.argsort(self.floor - self.approaches):
            has_remainder = self.approaches[group] > approaches[group] + ROUNDING_TOLERANCE
            if has_remainder and approaches @ costs + costs[group] <= self._max_cost:
                approaches[group] += 1
        return self._constraints.count_responses(approaches)

    def list_candidates(self, is_weighted: Mask) -> Floats:
        """Return sizes (C, K), with duplicates, that differ in the weighted groups, by ascending approximate loss.

        Near an optimum n*, any loss behaves as sum_k c_k (n*_k)^2 / n_k, whose optimum is n* too.
        """
        constraints, floor = self._constraints, self.floor
        costs = constraints.costs
        loss_rates = constraints.row_costs * self._sizes**2
        groups = np.flatnonzero(is_weighted)
        by_cost = groups[np.argsort(-costs[groups], kind="stable")]
        enumerated, remaining = np.split(by_cost, [min(len(groups) - 1, MAX_ENUMERATED_GROUPS)])
        sizes = np.tile(constraints.count_responses(floor), (len(OFFSETS) ** len(enumerated), 1))
        sizes[:, enumerated] += np.array(list(itertools.product(OFFSETS, repeat=len(enumerated))))
        candidates = np.clip(constraints.count_approaches(sizes), self._minimum, self._maximum)

        # The remaining groups absorb the surplus or deficit, in order of their gain per unit of cost.
        for group in remaining[np.argsort((floor - self.approaches)[remaining])]:
            changes = np.floor((self._max_cost - candidates @ costs) / costs[group])
            if len(remaining) > 1:
                changes = np.clip(changes, -1, np.ceil(1 / constraints.response_rates[group]))
            candidates[:, group] = np.clip(candidates[:, group] + changes, self._minimum[group], self._maximum[group])

        sizes = constraints.count_responses(np.vstack([candidates[candidates @ costs <= self._max_cost], floor]))
        return sizes[np.argsort(1 / np.maximum(sizes, 0.5) @ loss_rates, kind="stable")]
