"""Selection rates and error rates of the decisions at a threshold."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from jaxfront.audit.means import Estimates
from jaxfront.audit.strata import Strata
from jaxfront.data.array_types import Floats, Mask
from jaxfront.formulas.arrays import divide_no_nan


class RateDefinition(NamedTuple):
    """Which of true negatives, false positives, false negatives and true positives a rate counts, and out of which."""

    numerator: tuple[int, int, int, int]
    denominator: tuple[int, int, int, int]


SELECTION_RATES = {"selection_rate": RateDefinition((0, 1, 0, 1), (1, 1, 1, 1))}
ERROR_RATES = {
    "error_rate": RateDefinition((0, 1, 1, 0), (1, 1, 1, 1)),
    "true_positive_rate": RateDefinition((0, 0, 0, 1), (0, 0, 1, 1)),
    "false_positive_rate": RateDefinition((0, 1, 0, 0), (1, 1, 0, 0)),
    "false_negative_rate": RateDefinition((0, 0, 1, 0), (0, 0, 1, 1)),
    "precision": RateDefinition((0, 0, 0, 1), (0, 1, 0, 1)),
}


def estimate_rates(strata: Strata, is_selected: Mask, is_positive: Mask | None) -> dict[str, Estimates]:
    """Return each rate by name. Without the outcomes `is_positive` (n,) there is only the selection rate."""
    outcomes = is_selected.view(np.int8) if is_positive is None else is_selected + np.int8(2) * is_positive
    matrices = _ConfusionMatrices(strata, outcomes == np.arange(4, dtype=np.int8)[:, None])
    definitions = SELECTION_RATES if is_positive is None else SELECTION_RATES | ERROR_RATES
    return {name: matrices.estimate_rate(definition) for name, definition in definitions.items()}


class _ConfusionMatrices:
    """The weighted counts of four outcomes in each stratum, from which every rate and its variance follow."""

    def __init__(self, strata: Strata, indicators: Mask) -> None:
        self._strata = strata
        if strata.sample_weight is None:
            parts = np.split(indicators, strata.row_starts[1:], axis=1)
            self._counts = self._square_sums = np.array([list(map(np.count_nonzero, part)) for part in parts], float).T
            weighted: Any = indicators
        else:
            weighted = indicators * strata.sample_weight
            self._counts = np.add.reduceat(weighted, strata.row_starts, axis=1)
            self._square_sums = np.add.reduceat(weighted**2, strata.row_starts, axis=1)
        self._unit_counts = np.array(list(map(strata.sum_by_unit, weighted))) if strata.is_clustered else None

    def _sum_squares(self, coefficients: Floats) -> tuple[Floats, Floats | float]:
        """Return the sums (S,) over units of (`coefficients` (4, S) . counts)^2, and those terms' correlations."""
        if self._unit_counts is None:
            return np.sum(coefficients**2 * self._square_sums, axis=0), 0.0
        strata = self._strata
        terms = np.sum(np.repeat(coefficients, strata.unit_counts, axis=1) * self._unit_counts, axis=0)
        return np.add.reduceat(terms**2, strata.unit_starts), strata.compute_correlations(terms)

    def estimate_rate(self, definition: RateDefinition) -> Estimates:
        """Return one rate, with Korn and Graubard's limits.

        Those are Clopper and Pearson's, for the number of independent rows that would give the same variance. So
        without sample weights and clusters they are the exact binomial limits.
        """
        numerator, denominator = np.array(definition, float)
        totals = denominator @ self._counts
        rates = divide_no_nan(numerator @ self._counts, totals)
        residual_squares, correlations = self._sum_squares(numerator[:, None] - rates * denominator[:, None])
        size_squares, _ = self._sum_squares(np.outer(denominator, np.ones_like(totals)))
        effective_rows = divide_no_nan(totals**2, denominator @ self._square_sums)
        effective_units = divide_no_nan(totals**2, size_squares)
        row_dof, unit_dof = np.maximum([effective_rows - 1, effective_units - 1], 1)
        variances = divide_no_nan(residual_squares, totals**2) * (1 + 1 / unit_dof) / (1 + 1 / row_dof)
        # A rate of 0 or 1, or one cluster, says nothing of how alike a cluster's rows are.
        is_informative = (rates > 0) & (rates < 1) & (effective_units > 1)
        sizes = np.where(variances > 0, divide_no_nan(rates * (1 - rates), variances), np.inf).clip(max=effective_rows)
        values = np.where(totals > 0, rates, np.nan)

        def compute_limits(tail_probability: float) -> Floats:
            dof_factors = (stdtrit(row_dof, tail_probability) / stdtrit(unit_dof, tail_probability)) ** 2
            trials = np.where(is_informative, sizes * dof_factors, effective_units)
            successes = trials * values
            failures = trials * (1 - values)
            lower = np.where(values == 0, 0, betaincinv(successes, failures + 1, tail_probability))
            upper = np.where(values == 1, 1, 1 - betaincinv(failures, successes + 1, tail_probability))
            return np.array([lower, upper])

        return Estimates(values, totals, correlations, compute_limits)
