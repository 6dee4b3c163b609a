"""Fitting and applying a repair that reads group probabilities in place of groups."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxfront.core.kernels import jit_kernel, with_full_precision
from jaxfront.core.transport.blind_solver import BLOCK_SIZE, DualSolution, compute_dual, pad_rows, solve_dual
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.blind import DEFAULT_PENALTY, BlindMap, DualProblem, build_dual_problem, tabulate_blind_map
from jaxfront.formulas.maps import blend_scores
from jaxfront.formulas.status import Status


class BlindPotentials(NamedTuple):
    """The result of `fit_blind_potentials`.

    Attributes:
        map: The potentials on a grid of outputs, with the standardization of the scores.
        iterations: The solver's passes over the rows.
        status: A `Status`, as an integer array: `OK`, `NOT_FINITE` or `NOT_CONVERGED`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> probabilities = jnp.eye(2)[jnp.arange(100) // 75]
        >>> potentials = core.fit_blind_potentials(jnp.linspace(0, 1, 100), probabilities)
        >>> [round(share, 2) for share in potentials.map.shares.tolist()]
        [0.75, 0.25]
    """

    map: BlindMap
    iterations: Int[Array, ""]
    status: Int[Array, ""]


@jax.custom_jvp
def _solve_differentiably(problem: DualProblem, penalty: Array) -> DualSolution:
    block_count = -(-len(problem.scores) // BLOCK_SIZE)
    return solve_dual(pad_rows(problem, block_count * BLOCK_SIZE), block_count, penalty)


@_solve_differentiably.defjvp
@with_full_precision
def _differentiate_solution(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[DualSolution, DualSolution]:
    """At the optimum the dual's gradient g is 0, so the coefficients change by curvature^-1 dg."""
    solution = _solve_differentiably(*primals)
    coefficients = solution.coefficients

    def compute_gradient(problem: DualProblem, penalty: Array, coefficients: Array = coefficients) -> Array:
        return jax.grad(compute_dual, 1)(problem, coefficients, penalty).ravel()

    curvature = -jax.jacfwd(compute_gradient, 2)(*primals, coefficients).reshape(coefficients.size, -1)
    change = jnp.linalg.solve(curvature, jax.jvp(compute_gradient, primals, tangents)[1])
    no_change = np.zeros((), jax.dtypes.float0)
    return solution, DualSolution(change.reshape(coefficients.shape), no_change, no_change)


@jit_kernel()
def fit_blind_potentials(
    scores: Float[Array, " n"],
    probabilities: Float[Array, "n K"],
    sample_weight: Float[Array, " n"] | None = None,
    penalty: Array = DEFAULT_PENALTY,
) -> BlindPotentials:
    """Fit the least-squares change of the scores that gives parity, as a function of score and group probabilities.

    With z the standardized score and d_s = q_s / E q_s - 1, the output is a smoothed minimizer over y of
    (y - z)^2 + sum_s d_s u_s(y). The potentials u_s are splines that maximize the penalized dual, by Newton's method.

    **The repair acts on an inferred group.** It gives parity only if the probabilities are calibrated, also given the
    score, and come from rows that their model was not trained on. Uninformative ones make it flatten the scores. Only
    `jaxfront.ParityRegressor(group_aware=False)` recalibrates them, and guards against that.

    Derivatives in all the arguments are implicit.

    Args:
        scores: (n,) the calibration scores.
        probabilities: (n, K) each row's probability q of each group. A row sums to 1.
        sample_weight: (n,) non-negative row weights. A weight of 0 marks padding. By default they are 1.
        penalty: The positive weight of the potentials' mean squared slope. A larger one gives a weaker repair.

    Returns:
        The potentials, for `repair_blind_scores`. A value that is not finite, a negative probability or weight, or a
        penalty that is not positive gives NaN potentials and the status `NOT_FINITE`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores = jnp.concatenate([jnp.linspace(0, 2, 50), jnp.linspace(1, 3, 50)])
        >>> potentials = core.fit_blind_potentials(scores, jnp.eye(2)[jnp.arange(100) // 50])
        >>> core.Status(int(potentials.status)).name
        'OK'
    """
    dtype = jnp.result_type(scores, probabilities, float)
    sample_weight = jnp.ones(len(scores), dtype) if sample_weight is None else jnp.asarray(sample_weight, dtype)
    penalty = jnp.asarray(penalty, dtype)
    is_padding = sample_weight == 0
    # Padding may hold NaN. Finite values stay, since they determine the derivative in a weight of 0.
    scores = jnp.where(is_padding & ~jnp.isfinite(scores), 0, scores).astype(dtype)
    probabilities = jnp.where(is_padding[:, None] & ~(probabilities >= 0), 0, probabilities).astype(dtype)
    problem, blind_map = build_dual_problem(scores, probabilities, sample_weight)
    solution = _solve_differentiably(problem, penalty)

    is_valid = jnp.isfinite(problem.gram).all() & (probabilities >= 0).all() & (sample_weight >= 0).all()
    is_valid &= (penalty > 0) & jnp.isfinite(penalty)
    status = jnp.where(solution.converged, int(Status.OK), int(Status.NOT_CONVERGED))
    return BlindPotentials(
        map=tabulate_blind_map(problem, blind_map, jnp.where(is_valid, solution.coefficients, jnp.nan)),
        iterations=solution.iterations,
        status=jnp.where(is_valid, status, int(Status.NOT_FINITE)),
    )


@jit_kernel()
def repair_blind_scores(
    potentials: BlindPotentials,
    scores: Float[Array, "..."],
    probabilities: Float[Array, "... K"],
    strength: Array = 1.0,
) -> Float[Array, "..."]:
    """Compute (1 - strength) x + strength f(x, q) for each score x with group probabilities q.

    f is deterministic and continuous, and increases in x at fixed q. Rows with other q can change order.

    Args:
        potentials: The result of `fit_blind_potentials`, which defines f.
        scores: The scores to repair, of any shape.
        probabilities: Each score's group probabilities, along the last axis.
        strength: The fraction of the repair to apply, from 0 to 1.

    Returns:
        The repaired scores.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores = jnp.concatenate([jnp.linspace(0, 2, 50), jnp.linspace(1, 3, 50)])
        >>> potentials = core.fit_blind_potentials(scores, jnp.eye(2)[jnp.arange(100) // 50])
        >>> repaired = core.repair_blind_scores(potentials, jnp.array([1.0, 2.0]), jnp.eye(2))
        >>> [round(score, 1) for score in repaired.tolist()]
        [1.5, 1.5]
    """
    return blend_scores(scores, potentials.map(scores, probabilities), strength)
