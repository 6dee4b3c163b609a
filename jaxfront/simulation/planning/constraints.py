"""What a survey costs, and the limits on its sizes."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxfront.core.sampling.allocation import Budget
from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.designs import Design
from jaxfront.simulation.designs import ROUNDING_TOLERANCE

COST_TOLERANCE = 1e-14
"""The relative rounding error allowed in a sum of costs."""


@dataclasses.dataclass(frozen=True)
class ClusterLimits:
    """The first stage of a survey. Counts include the `collected` clusters.

    Attributes:
        cost: The cost of a new cluster.
        collected: The clusters in which the collected rows lie.
        min_count: The fewest clusters allowed.
        max_count: The most clusters allowed.
        mean_sizes: (K,) each group's expected rows in a cluster.
    """

    cost: float
    collected: int
    min_count: int
    max_count: int
    mean_sizes: Floats


@dataclasses.dataclass(frozen=True)
class Constraints:
    """Each group's costs and limits. Sizes count the rows that respond, including the `collected` ones.

    A cluster count is None if `clusters` is.

    Attributes:
        costs: (K,) the cost of approaching one row.
        response_rates: (K,) the share of the approached rows that respond.
        collected: (K,) the rows that cost nothing.
        min_sizes: (K,) at least `collected`.
        caps: (K,) the maximum sizes.
        clusters: The first stage, or None if rows are independent.
    """

    costs: Floats
    response_rates: Floats
    collected: Integers
    min_sizes: Floats
    caps: Floats
    clusters: ClusterLimits | None

    @property
    def row_costs(self) -> Floats:
        """(K,) the expected cost of one row that responds."""
        return self.costs / self.response_rates

    @property
    def sunk_cost(self) -> float:
        """What the collected rows and clusters would cost."""
        return float(self.collected @ self.row_costs) + (
            self.clusters.cost * self.clusters.collected if self.clusters else 0
        )

    def count_approaches(self, sizes: Any) -> Floats:
        """Return the rows (..., K) to approach, for an expected response that reaches `sizes`."""
        return np.ceil((sizes - self.collected) / self.response_rates - ROUNDING_TOLERANCE) + 0  # no -0.0

    def count_responses(self, approaches: Floats) -> Floats:
        """Return the sizes (..., K) that `approaches` are expected to reach, rounded down."""
        return self.collected + np.floor(approaches * self.response_rates + ROUNDING_TOLERANCE)

    def compute_cluster_cost(self, n_clusters: Any) -> float:
        """Return the cost of the new clusters."""
        return self.clusters.cost * (n_clusters - self.clusters.collected) if self.clusters else 0.0

    def compute_cost(self, sizes: Floats, n_clusters: int | None) -> float:
        """Return the cost of the new rows and clusters."""
        return float(self.count_approaches(sizes) @ self.costs) + self.compute_cluster_cost(n_clusters)

    def compute_max_sizes(self, n_clusters: Any) -> Floats:
        """Return the sizes (K,) that `caps` and the expected rows in the new clusters allow."""
        if self.clusters is None:
            return self.caps
        row_counts = np.floor((n_clusters - self.clusters.collected) * self.clusters.mean_sizes + ROUNDING_TOLERANCE)
        return np.minimum(self.caps, self.count_responses(row_counts))

    def count_min_clusters(self) -> int | None:
        """Return the fewest clusters that are allowed and that are expected to hold `min_sizes`."""
        if self.clusters is None:
            return None
        new_count = np.max(self.count_approaches(self.min_sizes) / self.clusters.mean_sizes)
        return max(self.clusters.min_count, self.clusters.collected + math.ceil(new_count - ROUNDING_TOLERANCE))

    def compute_cluster_range(self, budget: float) -> tuple[int, int]:
        """Return the fewest and the most clusters with which `budget` pays for `min_sizes`."""
        min_count = self.count_min_clusters()
        assert self.clusters is not None
        assert min_count is not None
        surplus = max(budget - self.compute_cost(self.min_sizes, min_count), 0)
        extra_count = surplus / self.clusters.cost + ROUNDING_TOLERANCE if self.clusters.cost else np.inf
        return min_count, int(min(min_count + extra_count, self.clusters.max_count))

    def compute_budget_range(self) -> tuple[float, float]:
        """Return the cost of the smallest design, and of the largest."""
        max_count = self.clusters.max_count if self.clusters else None
        max_cost = self.compute_cost(self.compute_max_sizes(max_count), max_count)
        return self.compute_cost(self.min_sizes, self.count_min_clusters()), max_cost

    def build_budget(self, budget: float, n_clusters: Any) -> Budget:
        """Return the constraints on real-valued sizes, once `n_clusters` are paid from `budget`."""
        total = self.collected @ self.row_costs + (budget - self.compute_cluster_cost(n_clusters))
        return Budget(total, self.row_costs, self.min_sizes, self.compute_max_sizes(n_clusters))

    def build_design(self, sizes: Floats, n_clusters: Any) -> Design:
        """Return the design of `sizes` (..., K) rows in `n_clusters`, with the collected rows as its earlier wave."""
        if self.clusters is None:
            return Design(sizes)
        return Design(sizes, n_clusters, self.collected, self.clusters.collected)
