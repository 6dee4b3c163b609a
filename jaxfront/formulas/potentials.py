"""Potentials that are convex and congruent by construction, and the objective that fits them.

Group s maps a score to its fair score by theta_s. The inverses g_s are piecewise linear on shared knots.
Their slopes are a softmax over the groups, so that sum_s w_s g_s(z) = z for every value of the parameters.

Shapes: M groups, R cells in a sketch, G linear pieces and B wavelets.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace, map_first_axis
from jaxfront.formulas.search import interpolate, search_sorted, take_in_bounds
from jaxfront.formulas.sketch import CELL_COUNT, MIDDLE_CELL, compute_sketch_deviations, get_cells
from jaxfront.formulas.wavelets import PIECE_COUNT, get_wavelets

MIDDLE_KNOT = PIECE_COUNT // 2
MIN_SLOPE = 1e-6
"""A floor on the slopes of g_s, which keeps theta_s finite for a group with constant scores."""
RIDGE_STRENGTH = 0.02
"""Chosen empirically: it keeps the coefficients finite, and its bias is small beside the sampling noise."""


class Problem(NamedTuple):
    """The standardized sketches of M groups, and the constants of the objective that follow from them.

    Attributes:
        sketches: Each group's sketch, minus its center and divided by `scale`.
        group_weights: The barycenter's weights w_s, which sum to 1.
        sizes: Each group's effective sample size.
        centers: The middle cell of each original sketch.
        scale: The weighted mean of the groups' mean absolute deviations.
        spreads: Each group's mean absolute deviation over `scale`: the slope of g_s when the parameters are 0.
        knots: The fair scores at which the pieces meet.
        anchors: g_s at the middle knot when the parameters are 0.
        ridge: The penalty on each wavelet's coefficient.
    """

    sketches: Float[Array, "M R"]
    group_weights: Float[Array, " M"]
    sizes: Float[Array, " M"]
    centers: Float[Array, " M"]
    scale: Float[Array, ""]
    spreads: Float[Array, " M"]
    knots: Float[Array, " G+1"]
    anchors: Float[Array, " M"]
    ridge: Float[Array, " B"]

    @classmethod
    def from_sketches(
        cls, sketches: Float[Array, "M R"], group_weights: Float[Array, " M"], sizes: Float[Array, " M"]
    ) -> "Problem":
        """Standardize `sketches`, and derive the knots, anchors and penalties."""
        xp = get_namespace(sketches, group_weights, sizes)
        wavelets = get_wavelets(sketches)
        centers = sketches[:, MIDDLE_CELL]
        deviations = compute_sketch_deviations(sketches)
        scale = xp.where(group_weights @ deviations > 0, group_weights @ deviations, 1)
        sketches = (sketches - centers[:, None]) / scale
        spreads = xp.maximum(deviations / scale, MIN_SLOPE)
        spreads = spreads / (group_weights @ spreads)
        knots = _compute_knots(sketches, group_weights, sizes)

        # The median rank, and so the middle knot, lies between the middle cell and the one before it.
        anchors = (sketches[:, MIDDLE_CELL - 1] + sketches[:, MIDDLE_CELL]) / 2
        anchors = anchors + spreads * (knots[MIDDLE_KNOT] - group_weights @ anchors)
        # The floor keeps a penalty on wavelets whose knots coincide. The constant, at level -1, has no penalty.
        min_lengths = (1e-3 * 0.5**wavelets.levels).astype(sketches.dtype)
        interval_lengths = xp.maximum(knots[wavelets.stops] - knots[wavelets.starts], min_lengths)
        ridge = RIDGE_STRENGTH * interval_lengths**2 * (wavelets.levels >= 0)
        return cls(sketches, group_weights, sizes, centers, scale, spreads, knots, anchors, ridge)

    @property
    def harmonic_size(self) -> Float[Array, ""]:
        """The weighted harmonic mean of `sizes`. The objective's sampling noise is about its reciprocal."""
        return 1 / (self.group_weights @ (1 / self.sizes))

    @property
    def ridge_shares(self) -> Float[Array, " M"]:
        """Each group's weight in the ridge penalty."""
        return self.group_weights * self.spreads / self.sizes


def _compute_knots(
    sketches: Float[Array, "M R"], group_weights: Float[Array, " M"], sizes: Float[Array, " M"]
) -> Float[Array, " G+1"]:
    """Return knots that span the ranks which samples of `sizes` observe.

    Every fourth knot is a quantile of the barycenter, evenly spaced in normal scores. The rest are interpolated.
    """
    xp = get_namespace(sketches, group_weights, sizes)
    dtype = sketches.dtype
    cells = get_cells(sketches)
    min_rank = xp.minimum(group_weights @ (0.5 / sizes), 0.25)
    max_score = -interpolate(xp.log(min_rank), np.log(cells.ranks), cells.normal_scores)
    tie_breaker = 1e-6 * np.linspace(-0.5, 0.5, CELL_COUNT, dtype=dtype)  # `interp` needs increasing abscissas
    normal_scores = xp.clip(cells.normal_scores, -max_score, max_score) + tie_breaker
    fractions = np.linspace(0, 1, PIECE_COUNT + 1, dtype=dtype)
    barycenter = group_weights @ sketches
    knot_scores = normal_scores[0] + fractions[::4] * (normal_scores[-1] - normal_scores[0])
    return interpolate(fractions, fractions[::4], interpolate(knot_scores, normal_scores, barycenter))


@functools.cache
def _build_cumsum_matrix() -> Float[Array, "G G+1"]:
    pieces = np.arange(PIECE_COUNT)[:, None]
    return (pieces < np.arange(PIECE_COUNT + 1)) - 1.0 * (pieces < MIDDLE_KNOT)


def cumsum_from_middle(increments: Float[Array, "*batch G"]) -> Float[Array, "*batch G+1"]:
    """Return cumulative sums that are 0 at the middle knot. A matrix product compiles far faster than `cumsum`."""
    return increments @ _build_cumsum_matrix().astype(increments.dtype)


def compute_inverse_maps(
    problem: Problem, parameters: Float[Array, "M 1+B"]
) -> tuple[Float[Array, "M G+1"], Float[Array, "M G"]]:
    """Return each g_s at the knots, and its slopes.

    A group's `parameters` are an offset a_s and the wavelet coefficients of a function f_s. Apart from `MIN_SLOPE`,

        g_s' = spread_s exp(f_s) / sum_t w_t spread_t exp(f_t),
        g_s(middle knot) = anchor_s + spread_s (a_s - sum_t w_t spread_t a_t).
    """
    xp = get_namespace(parameters, problem.sketches)
    group_weights, spreads = problem.group_weights, problem.spreads
    logits = parameters[:, 1:] @ get_wavelets(parameters).values.T
    unnormalized = spreads[:, None] * xp.exp(logits - logits.mean(axis=0))
    slopes = MIN_SLOPE + (1 - MIN_SLOPE) * unnormalized / (group_weights @ unnormalized)
    middle_values = problem.anchors + spreads * (parameters[:, 0] - (group_weights * spreads) @ parameters[:, 0])
    return middle_values[:, None] + cumsum_from_middle(slopes * xp.diff(problem.knots)), slopes


def compute_correlation_gap(problem: Problem, parameters: Float[Array, "M 1+B"]) -> Float[Array, ""]:
    """Return the multiple correlation sum_s w_s E u_s(X_s), minus its minimum over all congruent potentials.

    u_s is the convex conjugate of the integral G_s of g_s, and theta_s is its derivative. On the piece that starts at
    knot z, u_s(x) = x z - G_s(z) + (x - g_s(z))^2 / (2 g_s'). Outside the knots, g_s' is the group's spread.
    """
    xp = get_namespace(parameters, problem.sketches)
    sketches, knots = problem.sketches, problem.knots
    outer_slopes = problem.spreads[:, None]
    inverses, slopes = compute_inverse_maps(problem, parameters)
    integrals = cumsum_from_middle((inverses[:, :-1] + inverses[:, 1:]) / 2 * xp.diff(knots))
    piece_indices = map_first_axis(functools.partial(search_sorted, side="right"), inverses, sketches)
    knot_table = xp.stack(
        [xp.broadcast_to(knots, inverses.shape), inverses, integrals, xp.hstack([slopes, outer_slopes])], axis=-1
    )
    knot, inverse, integral, slope = xp.unstack(
        map_first_axis(take_in_bounds, knot_table, xp.maximum(piece_indices - 1, 0)), axis=-1
    )
    potentials = (
        sketches * knot - integral + (sketches - inverse) ** 2 / (2 * xp.where(piece_indices == 0, outer_slopes, slope))
    )
    minimum = ((problem.group_weights @ sketches) ** 2 + knots[MIDDLE_KNOT] ** 2) / 2
    return (problem.group_weights @ potentials - minimum) @ get_cells(sketches).probabilities


def compute_objective(problem: Problem, parameters: Float[Array, "M 1+B"]) -> Float[Array, ""]:
    """Return the correlation gap plus sum_s ridge_share_s sum_b ridge_b (c_sb - mean_b)^2 / 2.

    c holds the wavelet coefficients, and mean_b is their mean over the groups, weighted by the ridge shares.
    """
    shares = problem.ridge_shares
    coefficients = parameters[:, 1:]
    centered = coefficients - shares @ coefficients / shares.sum()
    return compute_correlation_gap(problem, parameters) + shares @ centered**2 @ problem.ridge / 2
