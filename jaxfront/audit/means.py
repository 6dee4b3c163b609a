"""Confidence limits for means and slopes of skewed values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from jaxfront.audit.strata import Strata
from jaxfront.data.array_types import Floats
from jaxfront.data.precision import FLOAT64_PRECISION
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.frontier.tail_index import LargestLosses


class Estimates(NamedTuple):
    """One statistic of each of S strata.

    Attributes:
        values: (S,), NaN where the statistic is undefined.
        totals: (S,) the sample weight of the rows that it is measured on.
        correlations: (S, S) between the estimates, or 0 if they are independent.
        compute_limits: From the probability of missing on each side to the lower and upper limits (2, S).
    """

    values: Floats
    totals: Floats
    correlations: Floats | float
    compute_limits: Callable[[float], Floats]


def estimate_means(
    strata: Strata,
    values: Floats,
    possible_values: Floats,
    minimum: float = -np.inf,
    tail_factors: Floats | float = 1.0,
) -> Estimates:
    """Return each stratum's mean of `values` (n,). The other arguments are those of `build_estimates`."""
    means = strata.compute_means(values)
    influences = strata.compute_influences(strata.combine(np.subtract, values, means), np.ones_like(means))
    return build_estimates(strata, means, influences, possible_values - means, minimum, tail_factors)


def estimate_slopes(strata: Strata, x: Floats, y: Floats, possible_y: Floats) -> Estimates:
    """Return each stratum's least-squares slope of `y` on `x`, both (n,). It is NaN where `x` is constant."""
    mean_x = strata.compute_means(x)
    x_ends = strata.compute_ranges(x) - mean_x
    is_constant = x_ends[0] == x_ends[1]
    mean_y = strata.compute_means(y)
    x = strata.combine(np.subtract, x, mean_x)
    residuals = strata.combine(np.subtract, y, mean_y)
    products = x * residuals
    covariances = strata.compute_means(products)
    precisions = divide_no_nan(1.0, np.where(is_constant, 0, strata.compute_means(np.square(x, out=products))))
    slopes = covariances * precisions
    one_minus_leverages = strata.sum_shares_by_unit(products, -precisions)
    one_minus_leverages += 1 + FLOAT64_PRECISION  # a leverage of 1 has a residual of 0
    residuals -= strata.combine(np.multiply, x, slopes)
    # A few rows at the ends of x decide the slope, and any of them can have an extreme residual or a possible target.
    observed_residuals = strata.compute_ranges(residuals)[:, None].repeat(2, axis=1)
    influences = strata.compute_influences(np.multiply(residuals, x, out=x), precisions)
    influences /= one_minus_leverages
    possible_residuals = np.concatenate([observed_residuals, possible_y[:, None] - mean_y - slopes * x_ends])
    possible_deviations = (x_ends * precisions * possible_residuals).reshape(-1, len(slopes))
    slopes[is_constant] = np.nan
    return build_estimates(strata, slopes, influences, possible_deviations, parameter_count=2)


def build_estimates(
    strata: Strata,
    values: Floats,
    influences: Floats,
    possible_deviations: Floats,
    minimum: float = -np.inf,
    tail_factors: Floats | float = 1.0,
    parameter_count: int = 1,
) -> Estimates:
    """Return the statistics `values` with limits from their jackknife standard errors.

    A sample that lacks the tail has too low a mean and too low a standard error together, so a t interval misses on
    the side of the tail. Each margin is therefore the largest of three:

    - the t interval's;
    - that of Hall's transformation, which removes the skewness of the t statistic;
    - -log(tail probability) times the most extreme influence on that side. An event of that expected count is absent
      from a sample with the tail probability.

    Args:
        strata: The strata.
        values: (S,).
        influences: (U,) how far its stratum's value falls if a unit is left out. The array is overwritten.
        possible_deviations: (P, S) deviations from `values` that a row can have although none may have been observed,
            such as a rare event's.
        minimum: The lowest possible true value.
        tail_factors: (2, S) multipliers of the third lower and upper margins, from `compute_tail_factors`.
        parameter_count: How many parameters each stratum's units have to determine.
    """
    starts = strata.unit_starts
    observed_extremes = np.array([-np.minimum.reduceat(influences, starts), np.maximum.reduceat(influences, starts)])
    possible_influences = possible_deviations / strata.effective_rows
    extremes = np.maximum(observed_extremes, np.max([-possible_influences, possible_influences], axis=1, initial=0))
    extremes = np.where(np.isinf(tail_factors), np.inf, extremes * np.nan_to_num(tail_factors, posinf=0))

    scale = observed_extremes.max() or 1.0  # keeps the cubes within float64
    influences /= scale
    powers = influences**2
    square_sums = np.add.reduceat(powers, starts)
    cube_sums = np.add.reduceat(np.multiply(powers, influences, out=powers), starts)
    stderr = scale * np.sqrt(square_sums * (1 - 1 / strata.unit_counts))
    skewness = divide_no_nan(cube_sums, square_sums**1.5) * [[-1], [1]]
    dof = np.maximum(strata.effective_units - parameter_count, 1)

    def compute_limits(tail_probability: float) -> Floats:
        quantiles = -stdtrit(dof, tail_probability)
        margins = stderr * np.maximum(quantiles, -_invert_hall_transformation(-quantiles, skewness))
        margins = np.maximum(margins, -np.log(tail_probability) * extremes)
        return np.maximum(
            values + np.where(strata.unit_counts > parameter_count, margins, np.inf) * [[-1], [1]], minimum
        )

    return Estimates(values, strata.totals, strata.compute_correlations(influences), compute_limits)


def _invert_hall_transformation(quantiles: Floats, skewness: Floats) -> Floats:
    """Return the t that solves t + s t^2 / 3 + s^2 t^3 / 27 + s / 6 = quantile, for the `skewness` s of a mean."""
    shifted = quantiles - skewness / 6
    root = np.cbrt(1 + skewness * shifted)
    return 3 * shifted / (root**2 + root + 1)  # 3 (root - 1) / s, without its 0 / 0


def compute_tail_factors(strata: Strata, magnitudes: Floats) -> Floats:
    """Return (S,) the mean excess of `magnitudes` (n,) over a high threshold, as a multiple of it, and at least 1.

    For a Pareto tail of index i that is i / (1 - i). From an index of 1 the mean is infinite, and so is the factor.
    """
    unit_totals = strata.sum_by_unit(magnitudes if strata.sample_weight is None else magnitudes * strata.sample_weight)
    largest_losses = LargestLosses(strata.unit_counts)
    for stratum, stratum_totals in enumerate(np.split(unit_totals, strata.unit_starts[1:])):
        largest_losses.add(stratum, stratum_totals)
    indices = largest_losses.estimate_tail_indices()
    return np.divide(indices, 1 - indices, out=np.full(len(indices), np.inf), where=indices < 1).clip(1)
