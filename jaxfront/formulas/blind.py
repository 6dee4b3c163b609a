"""The group-blind repair, for NumPy or JAX arrays.

A row has a standardized score z and group probabilities q. With the groups' shares pi, let d_s = q_s / pi_s - 1.
Parity of an output f means E[d_s phi(f)] = 0 for every function phi and group s. The multipliers of those constraints
are potentials u_s, and on a grid of outputs y

    cost(y) = (y - z)^2 + sum_s d_s u_s(y),    f = the mean of y under weights exp(-cost(y) / TEMPERATURE).

Each derivative u_s' is a linear spline with coefficients theta_s. They maximize the strictly concave dual

    E[-TEMPERATURE log sum_y exp(-cost(y) / TEMPERATURE)] - (penalty / 2) sum_s theta_s' gram theta_s.
"""

from typing import NamedTuple

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace
from jaxfront.formulas.search import interpolate

GRID_STEP = 0.06
"""In standard deviations of the score. It trades the resolution of the repair against the grid's size."""
GRID_SIZE = 128
"""G. With `GRID_PADDING` it covers scores over 7 standard deviations, which is a Gaussian sample of a few thousand."""
GRID_PADDING = 5
"""The grid points beyond the extreme scores. A row's weights have a standard deviation of one step."""
TEMPERATURE = 2 * GRID_STEP**2
"""About the smallest value at which a weighted mean of grid points has no visible steps."""
KNOT_COUNT = 8
"""J. Sixteen knots gave hardly more parity on new rows."""
DEFAULT_PENALTY = 0.01
"""A smaller penalty fits the calibration rows' noise, and a larger one leaves disparity. Chosen empirically."""
RIDGE = 1e-4
"""It keeps two small matrices of standardized values invertible when scores are tied or probabilities constant."""


class BlindMap(NamedTuple):
    """The map from a score and its K group probabilities to the repaired score.

    Attributes:
        center: The mean of the calibration scores.
        scale: Their standard deviation.
        limits: The range of standardized scores that the grid covers. Beyond it a score's shift is constant.
        grid: The standardized outputs y.
        potentials: Each group's u_s / pi_s on the grid.
        shares: The groups' mean probabilities pi.
        bounds: The minimum and maximum of the calibration scores.
    """

    center: Float[Array, ""]
    scale: Float[Array, ""]
    limits: Float[Array, " 2"]
    grid: Float[Array, " G"]
    potentials: Float[Array, "K G"]
    shares: Float[Array, " K"]
    bounds: Float[Array, " 2"]

    def __call__(self, scores: Float[Array, "..."], probabilities: Float[Array, "... K"]) -> Float[Array, "..."]:
        """Return fully repaired scores, each within the range spanned by `bounds` and its original score."""
        xp = get_namespace(scores, probabilities, self.grid)
        standardized = xp.minimum(xp.maximum((scores - self.center) / self.scale, self.limits[0]), self.limits[1])
        offsets = self.grid - standardized[..., None]
        # Unlike a matrix product, vecmat rounds a row alike in every batch.
        costs = offsets * offsets + xp.vecmat(probabilities - self.shares, self.potentials)
        weights = xp.exp((costs.min(axis=-1, keepdims=True) - costs) / TEMPERATURE)
        repaired = scores + self.scale * xp.vecdot(weights, offsets) / weights.sum(axis=-1)
        return xp.minimum(xp.maximum(repaired, xp.minimum(scores, self.bounds[0])), xp.maximum(scores, self.bounds[1]))


class DualProblem(NamedTuple):
    """The dual over n rows. Since sum_s pi_s d_s = 0, it has only C = K - 1 independent potentials.

    Attributes:
        scores: The standardized scores z, clipped to the grid's limits.
        contrasts: Each row's d, in an orthonormal basis of the vectors orthogonal to pi.
        row_shares: The sample weights, with a sum of 1.
        grid: The outputs y.
        basis: The integrals of the J hat functions, on the grid.
        gram: The hat functions' second moments at a pilot estimate of the outputs.
    """

    scores: Float[Array, " n"]
    contrasts: Float[Array, "C n"]
    row_shares: Float[Array, " n"]
    grid: Float[Array, " G"]
    basis: Float[Array, "J G"]
    gram: Float[Array, "J J"]


def build_dual_problem(
    scores: Float[Array, " n"], probabilities: Float[Array, "n K"], sample_weight: Float[Array, " n"]
) -> tuple[DualProblem, BlindMap]:
    """Return the dual, and the map for coefficients of 0. All arguments must be finite."""
    xp = get_namespace(scores, probabilities, sample_weight)
    row_shares = sample_weight / sample_weight.sum()
    center = row_shares @ scores
    variance = row_shares @ (scores - center) ** 2
    scale = xp.sqrt(xp.where(variance > 0, variance, 1))
    used_scores = xp.where(row_shares > 0, scores, center)
    bounds = xp.stack([used_scores.min(), used_scores.max()])
    minimum, maximum = (bounds - center) / scale
    span = GRID_STEP * (GRID_SIZE - 1 - 2 * GRID_PADDING)
    lower = xp.maximum(minimum, xp.minimum(-span / 2, maximum - span))
    limits = xp.stack([lower, xp.minimum(maximum, lower + span)])
    grid = limits.mean() + GRID_STEP * (xp.arange(GRID_SIZE, dtype=scores.dtype) - (GRID_SIZE - 1) / 2)
    standardized = xp.clip((scores - center) / scale, limits[0], limits[1])

    shares = row_shares @ probabilities
    contrasts = _build_contrast_basis(shares) @ divide_no_nan(probabilities - shares, shares).T
    # The pilot is the repair that equalizes only the means: the residual of z on d.
    weighted = contrasts * row_shares
    covariance = weighted @ contrasts.T + RIDGE * xp.eye(len(contrasts), dtype=scores.dtype)
    pilot = standardized - xp.linalg.solve(covariance, weighted @ standardized) @ contrasts
    knots = _place_knots(pilot, row_shares)
    pilot_hats = _evaluate_hats(pilot, knots)
    gram = (pilot_hats * row_shares) @ pilot_hats.T + RIDGE * xp.eye(KNOT_COUNT, dtype=scores.dtype)
    grid_hats = _evaluate_hats(grid, knots)
    integrals = GRID_STEP * (xp.cumsum(grid_hats, axis=1) - grid_hats / 2)
    basis = integrals - integrals[:, GRID_SIZE // 2, None]
    potentials = xp.zeros((len(shares), GRID_SIZE), scores.dtype)
    return (
        DualProblem(standardized, contrasts, row_shares, grid, basis, gram),
        BlindMap(center, scale, limits, grid, potentials, shares, bounds),
    )


def tabulate_blind_map(problem: DualProblem, blind_map: BlindMap, coefficients: Float[Array, "C J"]) -> BlindMap:
    """Return `blind_map` with the potentials of `coefficients`."""
    potentials = _build_contrast_basis(blind_map.shares).T @ coefficients @ problem.basis
    return blind_map._replace(potentials=divide_no_nan(potentials, blind_map.shares[:, None]))


def _build_contrast_basis(shares: Float[Array, " K"]) -> Float[Array, "C K"]:
    """Return orthonormal rows orthogonal to `shares`: the later rows of its Householder reflection."""
    xp = get_namespace(shares)
    identity = xp.eye(len(shares), dtype=shares.dtype)
    normal = shares / xp.linalg.norm(shares) + identity[0]
    return (identity - xp.outer(normal, normal) / normal[0])[1:]


def _place_knots(values: Float[Array, " n"], row_shares: Float[Array, " n"]) -> Float[Array, " J"]:
    """Return evenly spaced quantiles of `values`, moved apart to at least `GRID_STEP`."""
    xp = get_namespace(values, row_shares)
    order = xp.argsort(values)
    indices = xp.arange(KNOT_COUNT, dtype=values.dtype)
    # Each row's value spans its whole interval of ranks, so that an integer weight equals repeated rows.
    edges = xp.cumulative_sum(row_shares[order], include_initial=True).repeat(2)[1:-1]
    # An irrational offset keeps the ranks off the edges of equal weights, where rounding would pick the side.
    quantiles = interpolate((indices + 0.5) / KNOT_COUNT + 1e-6 * 2**0.5, edges, values[order].repeat(2))
    gaps = xp.maximum(xp.diff(quantiles), GRID_STEP)
    knots = xp.cumulative_sum(gaps, include_initial=True)
    return knots + (quantiles - knots).mean()


def _evaluate_hats(points: Float[Array, " n"], knots: Float[Array, " J"]) -> Float[Array, "J n"]:
    """Return the linear B-splines on `knots`, continued as constants beyond the end knots."""
    xp = get_namespace(points, knots)
    ramps = xp.clip((points - knots[:-1, None]) / xp.diff(knots)[:, None], 0, 1)
    return -xp.diff(xp.concatenate([xp.ones_like(ramps[:1]), ramps, xp.zeros_like(ramps[:1])]), axis=0)
