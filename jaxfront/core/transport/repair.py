"""Fitting the barycenter's potentials to scores, and repairing scores with them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.transport.plug_in import QuantileMaps
from jaxfront.core.transport.solver import SOLVER_TOLERANCE, Solution
from jaxfront.core.transport.sorting import accumulate_weights, fill_empty_groups, reset_empty_groups, sort_rows
from jaxfront.core.transport.transformations import solve_transformably
from jaxfront.formulas.arrays import Array, get_namespace, map_first_axis
from jaxfront.formulas.maps import Map, blend_scores
from jaxfront.formulas.potentials import Problem, compute_correlation_gap, compute_inverse_maps
from jaxfront.formulas.search import interpolate
from jaxfront.formulas.sketch import compute_effective_size, compute_sketch, get_cells
from jaxfront.formulas.status import Status

MIN_RELATIVE_SIZE = 0.1
"""A group under this fraction of the harmonic mean size is too small to extrapolate. Chosen empirically."""


class Potentials(NamedTuple):
    """The result of `fit_potentials`: congruent potentials of M groups, in the scores' units.

    Attributes:
        knots: (G,) fair scores.
        inverses: (M, G) the score in each group that maps to each knot. `weights @ inverses` is `knots`.
        weights: (M,) the barycenter's weights.
        maps: Each group's `Map`, stacked. It follows `inverses`, except in the tails beyond the group's rows.
        level: The wavelet level, from -1 (affine maps) to 5.
        accepted: Whether the fit converged and passed the parity test. If not, it does not give parity.
        residual: The test's statistic. For two groups it is the scaled KS distance, and passes up to 0.6.
        gap: The objective minus its unrestricted minimum, which bounds the solver's error.
        iterations: L-BFGS steps over all levels.
        status: A `Status`, as an integer array. It is `OK` exactly when the fit is accepted.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores = jnp.concatenate([jnp.linspace(0, 1, 50), jnp.linspace(2, 3, 50)])
        >>> potentials = core.fit_potentials(scores, jnp.arange(100) // 50)
        >>> potentials.weights.tolist(), int(potentials.level)
        ([0.5, 0.5], -1)
    """

    knots: Float[Array, " G"]
    inverses: Float[Array, "M G"]
    weights: Float[Array, " M"]
    maps: Map
    level: Int[Array, ""]
    accepted: Bool[Array, ""]
    residual: Float[Array, ""]
    gap: Float[Array, ""]
    iterations: Int[Array, ""]
    status: Int[Array, ""]


def tabulate_potentials(problem: Problem, solution: Solution, bounds: Float[Array, " 2"]) -> Potentials:
    """Convert `solution` to the scores' units. `bounds` are the minimum and maximum calibration scores.

    Beyond its extreme ranks, 1 / 2n and 1 - 1 / 2n, a group's map extrapolates with the ratio of the spreads. A group
    far smaller than the others has slope 0 there, since even that ratio is unreliable.
    """
    xp = get_namespace(*problem)
    group_weights, sizes, scale = problem.group_weights, problem.sizes, problem.scale
    fair_center = group_weights @ problem.centers
    inverses, _ = compute_inverse_maps(problem, solution.parameters)
    extreme_ranks = xp.stack([0.5 / sizes, 1 - 0.5 / sizes])
    limits = interpolate(extreme_ranks, get_cells(inverses).ranks, group_weights @ problem.sketches)
    outputs = xp.clip(problem.knots, limits[0, :, None], limits[1, :, None])
    inputs = map_first_axis(lambda knots, inverse: interpolate(knots, problem.knots, inverse), outputs, inverses)
    outer_slopes = xp.where(sizes < MIN_RELATIVE_SIZE * problem.harmonic_size, 0, 1 / problem.spreads)
    maps = Map(
        inputs=scale * inputs + problem.centers[:, None],
        outputs=scale * outputs + fair_center,
        outer_slope=outer_slopes,
        bounds=xp.tile(bounds, (len(sizes), 1)),
    )
    gap = compute_correlation_gap(problem, solution.parameters) * scale**2
    status = xp.where(solution.accepted, int(Status.OK), int(Status.NO_PARITY))
    status = xp.where(solution.converged, status, int(Status.NOT_CONVERGED))
    status = xp.where(xp.all(xp.isfinite(inverses)) & xp.all(xp.isfinite(bounds)), status, int(Status.NOT_FINITE))
    return Potentials(
        knots=scale * problem.knots + fair_center,
        inverses=scale * inverses + problem.centers[:, None],
        weights=group_weights,
        maps=maps,
        level=solution.level,
        accepted=status == int(Status.OK),
        residual=solution.residual,
        gap=gap,
        iterations=solution.iterations,
        status=status,
    )


@jit_kernel("n_groups")
def fit_potentials(
    scores: Float[Array, " n"],
    groups: Int[Array, " n"],
    n_groups: int = 2,
    group_weights: Float[Array, " M"] | None = None,
    sample_weight: Float[Array, " n"] | None = None,
    level: Array | None = None,
    tolerance: Array = SOLVER_TOLERANCE,
) -> Potentials:
    """Minimize the multiple correlation sum_s w_s E u_s(X_s) over a wavelet sieve of congruent potentials u_s.

    The derivative theta_s of u_s maps group s to the Wasserstein barycenter. Check `accepted`: heavy ties or an
    outlier can make every level fail, and only `jaxfront.ParityTransformer` guards against those.

    Derivatives in the scores and weights are implicit, at the chosen level. Fit in float64 where you can.

    Args:
        scores: (n,) the calibration scores.
        groups: (n,) each row's group index, from 0. A negative index marks padding, and drops its row.
        n_groups: M, the number of groups. It is static.
        group_weights: (M,) the barycenter's weights w, up to scale. By default they are the groups' shares.
        sample_weight: (n,) non-negative row weights. By default they are 1.
        level: The wavelet level, from -1 (affine maps) to 5. By default it is the lowest that passes a parity test.
        tolerance: The solver stops once the predicted remaining decrease of the objective is this fraction of its
            sampling noise.

    Returns:
        The potentials, for `repair_scores`. A group index of `n_groups` or more gives NaN maps and the status
        `NOT_FINITE`. A group without rows gets the identity map and the status `EMPTY_GROUP`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores = jnp.concatenate([jnp.linspace(0, 1, 50), jnp.linspace(2, 3, 50)])
        >>> potentials = core.fit_potentials(scores, jnp.arange(100) // 50)
        >>> core.Status(int(potentials.status)).name
        'OK'
    """
    rows = sort_rows(scores, groups, n_groups, sample_weight)
    weight_matrix, group_weights = fill_empty_groups(rows, group_weights)
    sketches = jax.vmap(compute_sketch, (None, 0))(rows.scores, accumulate_weights(weight_matrix))
    problem = Problem.from_sketches(sketches, group_weights, jax.vmap(compute_effective_size)(weight_matrix))
    solution = solve_transformably(problem, level, tolerance)
    potentials = tabulate_potentials(problem, solution, rows.bounds)
    maps, status = reset_empty_groups(potentials.maps, potentials.status, rows.has_rows)
    return potentials._replace(maps=maps, status=status, accepted=status == Status.OK)


@jit_kernel()
def repair_scores(
    potentials: Potentials | QuantileMaps, scores: Array, groups: Int[Array, "..."], strength: Array = 1.0
) -> Array:
    """Compute (1 - strength) x + strength theta_s(x) for each score x of group s.

    Args:
        potentials: The result of `fit_potentials` or `fit_quantile_maps`, which defines the maps theta_s.
        scores: The scores to repair, of any shape.
        groups: Each score's group index. It broadcasts with `scores`.
        strength: The fraction of the repair to apply, from 0 to 1.

    Returns:
        The repaired scores. They are NaN where the group index is out of range.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores = jnp.concatenate([jnp.linspace(0, 1, 50), jnp.linspace(2, 3, 50)])
        >>> potentials = core.fit_potentials(scores, jnp.arange(100) // 50)
        >>> repaired = core.repair_scores(potentials, jnp.array([0.5, 2.5]), jnp.array([0, 1]))
        >>> [round(score, 2) for score in repaired.tolist()]
        [1.5, 1.5]
    """
    scores, groups = jnp.broadcast_arrays(jnp.asarray(scores, jnp.result_type(scores, potentials.weights)), groups)
    scores_by_map = jax.vmap(Map.__call__, (0, None))(potentials.maps, scores)
    repaired = jnp.take_along_axis(scores_by_map, groups[None], axis=0, mode="clip")[0]
    is_known_group = (groups >= 0) & (groups < len(scores_by_map))
    return blend_scores(scores, jnp.where(is_known_group, repaired, jnp.nan), strength)
