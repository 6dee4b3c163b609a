"""What a plan minimizes, by formula and by simulation."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.designs import Design, DesignRates
from jaxfront.simulation.evaluator import ExcessEvaluator
from jaxfront.simulation.gaussian import GaussianPopulation

# These constants were chosen empirically. Each trades time against precision.
DEFAULT_REPLICATES = 2048
MIN_REPLICATES = 32
CONTROLLED_ROWS = 2e5
"""With the control variate, precision depends on the replicates times the effective size. This gives about 1%."""
MAX_SIMULATED_ROWS = 2e7
"""The rows that one estimate, or one comparison of sizes, may draw."""
FIRST_ORDER_ROWS_PER_COEFFICIENT = 1000
"""From this many independent rows, the formula's error is below that of a simulation."""
MAX_FORMULA_ERROR = 0.1
"""The formula's optimum is kept if its relative error is at most this. The regret is about a quarter of its square."""
MAX_EXTRAPOLATION_ERROR = 0.02


class Estimate(NamedTuple):
    """The excess risk of one design.

    Attributes:
        design: The design.
        excess: (L, K) the excess risks.
        stderrs: (2, L, K) their Monte Carlo standard errors, with and without the cross term.
        method: "exact", "simulation", "extrapolation" or "first_order".
    """

    design: Design
    excess: Floats
    stderrs: Floats
    method: str

    def compute_stderr(self, coefficients: Floats) -> Floats:
        """Return an upper bound on the standard error of one group's loss or the weighted one, with `coefficients`."""
        # In the weighted sum over groups, the cross terms cancel in every replicate.
        is_weighted_sum = np.count_nonzero(coefficients.any(axis=0)) > 1
        return np.sum(coefficients * self.stderrs[int(is_weighted_sum)])


def build_group_coefficients(grid_shape: tuple[int, ...]) -> Floats:
    """Return the coefficients (K, L, K) of each group's excess risk, averaged over the grid."""
    point_count, group_count = grid_shape
    return np.repeat(np.eye(group_count)[:, None], point_count, axis=1) / point_count


@dataclasses.dataclass(frozen=True)
class Objective:
    """The largest of J losses, each a linear combination of the excess risks (L, K).

    Attributes:
        evaluator: Computes the excess risks.
        coefficients: (J, L, K) the coefficient of each excess risk in each loss.
        replicates: The draws of a simulation, or None for as many as its precision needs.
        replicate_factor: Scales the default numbers of draws.
        seed: Fixes the draws.
    """

    evaluator: ExcessEvaluator
    coefficients: Floats
    replicates: int | None
    replicate_factor: int
    seed: int

    @functools.cached_property
    def is_minimax(self) -> bool:
        """Whether the losses are those of single groups. Otherwise the one loss is the weighted excess risk."""
        return not np.array_equal(self.coefficients, self.weighted_coefficients[None])

    @functools.cached_property
    def weighted_coefficients(self) -> Floats:
        """(L, K) the coefficients of the weighted excess risk, averaged over the grid."""
        return self.evaluator.grid / len(self.evaluator.grid)

    @functools.cached_property
    def is_weighted(self) -> Mask:
        """(K,) whether a group has a positive weight at some grid point. Any other gets only its minimum size."""
        return self.evaluator.grid.any(axis=0)

    @functools.cached_property
    def poles(self) -> Floats:
        """(K,) the sizes at which eq 13's excess risk diverges; 0 for eq 12."""
        return np.where(self.evaluator.is_known_covariance & self.is_weighted, self.evaluator.ranks + 1.0, 0)

    @functools.cached_property
    def _rates(self) -> DesignRates:
        return jax.tree.map(lambda *terms: sum(terms), *self.evaluator.rates)

    def compute_value(self, excess: Floats) -> float:
        """Return the objective of the excess risks (L, K)."""
        return float(np.tensordot(self.coefficients, excess, 2).max())

    def select_largest_loss(self, excess: Floats) -> Floats:
        """Return the coefficients (L, K) of the loss that is largest at the excess risks (L, K)."""
        return self.coefficients[np.tensordot(self.coefficients, excess, 2).argmax()]

    def build_loss_rates(self, estimate: Estimate | None = None) -> DesignRates:
        """Return the J losses' rates. With `estimate`, multiples of the weighted loss make them exact at its design."""
        matrix = self.coefficients.reshape(len(self.coefficients), -1).T
        if estimate is not None:
            remainder, weighted = self._compute_remainder(estimate)
            matrix = matrix + np.outer(self.weighted_coefficients, divide_no_nan(remainder.ravel() @ matrix, weighted))
        return self._rates.combine(matrix)

    def estimate(self, design: Design, replicates: int | None = None, seed_offset: int = 0) -> Estimate:
        """Return the excess risk of `design`: exact if possible, else simulated if that adds precision."""
        evaluator = self.evaluator
        zeros = np.zeros((2, *evaluator.grid.shape))
        if evaluator.has_exact_formula:
            return Estimate(design, evaluator.compute_exact(design).total, zeros, "exact")
        if not (replicates := replicates or self._choose_replicates(design)):
            return Estimate(design, self._evaluate_formula(design), zeros, "first_order")
        excess, *stderrs = evaluator.estimate_excess(design, replicates, self.seed + seed_offset)
        return Estimate(design, excess, np.array(stderrs), "simulation")

    def is_formula_accurate(self, estimate: Estimate) -> bool:
        """Return whether the formula is close enough to `estimate` for its optimum to be kept."""
        remainder, weighted = self._compute_remainder(estimate)
        error = np.sum(self.weighted_coefficients * remainder)
        return estimate.method == "exact" or bool(abs(error) <= MAX_FORMULA_ERROR * weighted)

    def extrapolate(self, anchor: Estimate, design: Design) -> Estimate | None:
        """Return the formula at `design`, plus the second-order remainder of a simulation at a similar or smaller one.

        The result is None if that is unreliable: the formula is far off at `anchor`, or some count has grown much less
        than the others, so that it may account for the whole remainder.
        """
        if anchor.method not in ("simulation", "extrapolation") or not self.is_formula_accurate(anchor):
            return None
        remainder, anchor_weighted = self._compute_remainder(anchor)
        formula = self._evaluate_formula(design)
        weighted = np.sum(self.weighted_coefficients * formula)
        scale = divide_no_nan(weighted, anchor_weighted) ** 2
        ratios = anchor.design.sizes[self.is_weighted] / design.sizes[self.is_weighted]
        max_scale = max(ratios.max(), (anchor.design.n_clusters or 0) / (design.n_clusters or 1)) ** 2
        if (
            abs(np.sum(self.weighted_coefficients * remainder) * (max_scale - scale))
            > MAX_EXTRAPOLATION_ERROR * weighted
        ):
            return None
        return Estimate(design, formula + scale * remainder, scale * anchor.stderrs, "extrapolation")

    def count_affordable_replicates(self, design: Design) -> int:
        """Return the replicates of `design` that stay within `MAX_SIMULATED_ROWS`."""
        if isinstance(self.evaluator.population, GaussianPopulation):  # a Bartlett factor has d rows
            return int(MAX_SIMULATED_ROWS / (self.evaluator.ranks.sum() + 1))
        return int(MAX_SIMULATED_ROWS / (design.sizes.sum() + (design.n_clusters or 1)))

    def _choose_replicates(self, design: Design) -> int:
        """Return the draws that estimate the excess risk of `design`, or 0 if the formula should."""
        replicates = (self.replicates or DEFAULT_REPLICATES) * self.replicate_factor
        min_replicates = min(replicates, DEFAULT_REPLICATES // 4)
        if design.n_clusters is None:
            weights, sizes = self.evaluator.grid.max(axis=0), np.maximum(design.sizes, 1)
            if np.max(weights / sizes) * FIRST_ORDER_ROWS_PER_COEFFICIENT * self.evaluator.ranks.max() < 1:
                return 0
            min_replicates = min(replicates, MIN_REPLICATES)
            if self.replicates is None:
                controlled_count = self.replicate_factor * CONTROLLED_ROWS * np.sum(weights**2 / sizes)
                replicates = int(np.clip(controlled_count, MIN_REPLICATES, replicates))
        replicates = min(replicates, self.count_affordable_replicates(design))
        return replicates if replicates >= min_replicates else 0

    def _evaluate_formula(self, design: Design) -> Floats:
        return self._rates.evaluate(design, self.poles).reshape(self.evaluator.grid.shape)

    def _compute_remainder(self, estimate: Estimate) -> tuple[Floats, np.float64]:
        """Return what the formula misses of `estimate` (L, K), and the formula's weighted excess risk."""
        formula = self._evaluate_formula(estimate.design)
        return estimate.excess - formula, np.sum(self.weighted_coefficients * formula)
