"""optax's L-BFGS in Gauss-Newton coordinates, and the choice of wavelet level.

Only `_run_lbfgs` needs JAX. On NumPy arrays the rest runs in NumPy, which keeps the first fit's compile time short.
Each of M groups has P = 1 + B parameters: an offset and its wavelet coefficients.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.core.kernels import call_compiled
from jaxfront.formulas.arrays import (
    Array,
    divide_no_nan,
    get_namespace,
    get_rank_tolerance,
    map_first_axis,
    run_cond,
    run_while_loop,
)
from jaxfront.formulas.maps import interpolate_and_extrapolate
from jaxfront.formulas.potentials import Problem, compute_inverse_maps, compute_objective, cumsum_from_middle
from jaxfront.formulas.search import interpolate, search_sorted
from jaxfront.formulas.sketch import get_cells
from jaxfront.formulas.wavelets import LEVELS, get_wavelets

SOLVER_TOLERANCE = 1e-5
"""The default limit on the decrement: far below sampling noise, which is about 1 in the same unit."""
MAX_STEPS = 20
"""The L-BFGS steps in a round. It trades the cost of a new preconditioner against that of an outdated one."""
MAX_ROUNDS = 15
"""The rounds at one level, which bound the time spent on a level that does not converge."""
ARMIJO_FRACTION = 1e-4
"""The fraction of the predicted decrease that the line search requires: the usual value for quasi-Newton methods."""
MIN_STEP_SIZE = 1e-6
"""A round ends when backtracking reaches this step size, after ten rejections."""
MAX_COARSE_LEVEL = 3
"""Most fits end by this level, whose 10 parameters make a far smaller Gauss-Newton matrix than all 34."""


def compute_preconditioner(problem: Problem, parameters: Float[Array, "M P"], level: Array) -> Float[Array, "M P P"]:
    """Return for each group a W with W' H W = I. Its columns are 0 for the wavelets above `level`.

    H = w_s sum_i p_i J_i J_i' / g_si' + ridge is the Gauss-Newton matrix. On piece i, p_i is the barycenter's
    probability, g_si' is the slope of g_s, and J_i is the derivative of g_s in the group's parameters.
    """
    (preconditioner,) = run_cond(
        level <= MAX_COARSE_LEVEL,
        lambda: (_compute_leading_block(problem, parameters, level, MAX_COARSE_LEVEL),),
        lambda: (_compute_leading_block(problem, parameters, level, LEVELS[-1]),),
    )
    return preconditioner


def _compute_leading_block(
    problem: Problem, parameters: Float[Array, "M P"], level: Array, max_level: int
) -> Float[Array, "M P P"]:
    """Return the preconditioner for a `level` of at most `max_level`, from the wavelets up to `max_level` alone."""
    xp = get_namespace(parameters, problem.sketches)
    dtype = parameters.dtype
    wavelets = get_wavelets(parameters)
    wavelet_count = np.count_nonzero(wavelets.levels <= max_level)
    group_weights, spreads = problem.group_weights, problem.spreads
    _, slopes = compute_inverse_maps(problem, parameters)
    cell_counts = search_sorted(group_weights @ problem.sketches, problem.knots[1:-1])
    knot_ranks = xp.asarray(get_cells(parameters).edges)[cell_counts]
    probabilities = xp.diff(knot_ranks, prepend=xp.zeros(1, dtype), append=xp.ones(1, dtype))
    knot_jacobian = cumsum_from_middle((slopes * xp.diff(problem.knots))[:, None] * wavelets.values.T[:wavelet_count])
    offset_jacobian = xp.broadcast_to(spreads[:, None, None], (len(spreads), 1, len(probabilities)))
    jacobian = xp.concatenate([offset_jacobian, (knot_jacobian[..., :-1] + knot_jacobian[..., 1:]) / 2], axis=1)
    # The floor on the slopes, and the two small terms on the diagonal, keep H well enough conditioned to factorize.
    curvature = group_weights[:, None] * xp.abs(probabilities) / xp.maximum(slopes, 0.05 * spreads[:, None])
    hessian = (jacobian * curvature[:, None]) @ jacobian.mT

    ridge = problem.ridge_shares[:, None] * xp.append(xp.zeros(1, dtype), problem.ridge[:wavelet_count])
    diagonal = (
        ridge + get_rank_tolerance(hessian) * xp.linalg.diagonal(hessian) + 1e-14 * (group_weights * spreads)[:, None]
    )
    is_active = np.pad(wavelets.levels[:wavelet_count], (1, 0), constant_values=-1) <= level
    identity = np.eye(len(is_active), dtype=dtype)
    hessian = hessian * is_active * is_active[:, None] + xp.where(is_active, diagonal, 1)[:, None] * identity
    block = _invert_lower_triangular(xp.linalg.cholesky(hessian)).mT * is_active
    pad_width = (0, len(wavelets.levels) - wavelet_count)
    return xp.pad(block, ((0, 0), pad_width, pad_width))


def _invert_lower_triangular(factors: Float[Array, "M P P"]) -> Float[Array, "M P P"]:
    if get_namespace(factors) is np:  # NumPy has no triangular solve
        return np.linalg.inv(factors)
    identities = jnp.broadcast_to(jnp.eye(factors.shape[-1], dtype=factors.dtype), factors.shape)
    return lax.linalg.triangular_solve(factors, identities, left_side=True, lower=True)


class _LbfgsState(NamedTuple):
    """The state of L-BFGS with backtracking, in preconditioned coordinates.

    Attributes:
        point: The last accepted point.
        value: The objective at `point`.
        decrement: harmonic_size |gradient|^2 / 2: the predicted remaining decrease, in units of sampling noise.
        direction: The search direction.
        slope: The objective's derivative along `direction`.
        optimizer_state: optax's history of steps and gradients.
        step_count: The number of accepted steps, or -1 until the starting point is evaluated.
        step_size: The multiple of `direction` to try next.
    """

    point: Float[Array, "M P"]
    value: Float[Array, ""]
    decrement: Float[Array, ""]
    direction: Float[Array, "M P"]
    slope: Float[Array, ""]
    optimizer_state: Any
    step_count: Int[Array, ""]
    step_size: Float[Array, ""]


def _run_lbfgs(
    problem: Problem, parameters: Float[Array, "M P"], preconditioner: Float[Array, "M P P"], tolerance: Array
) -> tuple[Float[Array, "M P"], Float[Array, ""], Int[Array, ""]]:
    """Run one round of L-BFGS, and return the new parameters, their decrement and the number of steps.

    Trial steps and backtracking share one loop, and so one compiled copy of the gradient. optax's line searches hold
    several copies, and would take most of a fit's compile time.
    """
    import optax

    optimizer = optax.lbfgs(memory_size=10, scale_init_precond=False, linesearch=None)
    rounding_error = 4 * jnp.finfo(parameters.dtype).eps

    def to_parameters(point: Array) -> Array:
        return parameters + jnp.matvec(preconditioner, point)

    def try_step(state: _LbfgsState) -> _LbfgsState:
        point = state.point + state.step_size * state.direction
        value, gradient = jax.value_and_grad(lambda point: compute_objective(problem, to_parameters(point)))(point)

        def accept_step() -> _LbfgsState:
            direction, optimizer_state = optimizer.update(gradient, state.optimizer_state, point)
            decrement = problem.harmonic_size / 2 * jnp.vdot(gradient, gradient)
            slope = jnp.vdot(gradient, direction)
            return _LbfgsState(
                point, value, decrement, direction, slope, optimizer_state, state.step_count + 1, jnp.ones_like(value)
            )

        is_accepted = value <= state.value + ARMIJO_FRACTION * state.step_size * state.slope + rounding_error
        return lax.cond(is_accepted, accept_step, lambda: state._replace(step_size=state.step_size / 4))

    def should_continue(state: _LbfgsState) -> Array:
        can_decrease = (state.decrement > tolerance) & (state.slope < 0)
        return can_decrease & (state.step_count < MAX_STEPS) & (state.step_size > MIN_STEP_SIZE)

    # With an infinite value and a direction of 0, the first trial evaluates and accepts the starting point.
    zeros = jnp.zeros_like(parameters)
    one = jnp.ones((), parameters.dtype)
    initial_state = _LbfgsState(
        point=zeros,
        value=jnp.inf * one,
        decrement=jnp.inf * one,
        direction=zeros,
        slope=-one,
        optimizer_state=optimizer.init(zeros),
        step_count=jnp.int32(-1),
        step_size=one,
    )
    state = lax.while_loop(should_continue, try_step, initial_state)
    return to_parameters(state.point), state.decrement, jnp.maximum(state.step_count, 0)


class _RoundState(NamedTuple):
    """The state between rounds of L-BFGS at one level.

    Attributes:
        parameters: The current parameters.
        decrement: Their decrement, as in `_LbfgsState`.
        step_count: The steps that the last round took. After a round of none, the solver has stalled.
        iterations: The steps of all rounds and levels.
        round_count: The completed rounds at this level.
    """

    parameters: Float[Array, "M P"]
    decrement: Float[Array, ""]
    step_count: Int[Array, ""]
    iterations: Int[Array, ""]
    round_count: Int[Array, ""]


def _compute_parity_residual(problem: Problem, parameters: Float[Array, "M P"]) -> Float[Array, ""]:
    """Return max over s and z of |F_s(z) - F(z)| / sqrt(1 / n_s - 1 / n), a KS statistic in units of sampling noise.

    F_s is the distribution function of group s after the repair, and F is that of all n repaired scores.
    """
    xp = get_namespace(parameters, problem.sketches)
    inverses, _ = compute_inverse_maps(problem, parameters)
    ranks = get_cells(parameters).ranks
    sizes = problem.sizes

    def repair_sketch(sketch: Array, inverse: Array, spread: Array) -> Array:
        return interpolate_and_extrapolate(sketch, inverse, problem.knots, 1 / spread)

    repaired = map_first_axis(repair_sketch, problem.sketches, inverses, problem.spreads)
    barycenter = problem.group_weights @ repaired
    # Step functions would differ by at least one cell, and reject every fit to a large sample.
    cdfs = map_first_axis(lambda quantiles: interpolate(barycenter, quantiles, ranks), repaired)
    noise_scales = xp.sqrt(1 / sizes - 1 / sizes.sum())
    return xp.max(divide_no_nan(xp.abs(cdfs - sizes @ cdfs / sizes.sum()), noise_scales[:, None]))


class Solution(NamedTuple):
    """The fit at one wavelet level.

    Attributes:
        parameters: Each group's offset and wavelet coefficients.
        level: The finest level with nonzero coefficients.
        accepted: Whether the fit converged and passed the parity test.
        converged: Whether `decrement` is within the tolerance.
        residual: The parity test's statistic.
        decrement: The predicted remaining decrease of the objective, in units of sampling noise.
        iterations: The L-BFGS steps over all levels.
    """

    parameters: Float[Array, "M P"]
    level: Int[Array, ""]
    accepted: Bool[Array, ""]
    converged: Bool[Array, ""]
    residual: Float[Array, ""]
    decrement: Float[Array, ""]
    iterations: Int[Array, ""]


def solve_potentials(problem: Problem, level: Array | None, tolerance: Array) -> Solution:
    """Fit each level from the previous one's solution, up to `level` or, if it is None, until one is accepted.

    A level has converged when its decrement is at most `tolerance`.
    """
    xp = get_namespace(*problem)
    dtype = problem.sketches.dtype
    n_groups = len(problem.sketches)
    # 0.6 for two groups. The logarithm is a Bonferroni correction of Kolmogorov's tail, exp(-2 t^2).
    max_residual = (0.36 + np.log(n_groups - 1).item() / 2) ** 0.5
    # Rounding in the objective hides any smaller decrease.
    tolerance = xp.asarray(xp.maximum(tolerance, 10 * xp.finfo(dtype).eps * problem.harmonic_size), dtype)

    def needs_round(state: _RoundState) -> Array:
        return (state.decrement > tolerance) & (state.step_count > 0) & (state.round_count < MAX_ROUNDS)

    def fit_level(previous: Solution, current_level: Array) -> Solution:
        def run_round(state: _RoundState) -> _RoundState:
            preconditioner = compute_preconditioner(problem, state.parameters, current_level)
            round_tolerance = xp.where(needs_round(state), tolerance, xp.inf)
            outputs = call_compiled(_run_lbfgs, problem, state.parameters, preconditioner, round_tolerance)
            parameters, decrement, step_count = map(xp.asarray, outputs)
            return _RoundState(parameters, decrement, step_count, state.iterations + step_count, state.round_count + 1)

        # Under `vmap` a finished lane still runs the loops' bodies. Its step count of 0, and its infinite
        # `round_tolerance`, keep it from prolonging the inner loops.
        step_count = xp.int32(needs_level(previous))
        initial_state = _RoundState(previous.parameters, xp.asarray(xp.inf, dtype), step_count, previous.iterations, 0)
        state = run_while_loop(needs_round, run_round, initial_state)
        residual = _compute_parity_residual(problem, state.parameters)
        converged = state.decrement <= tolerance
        return Solution(
            parameters=state.parameters,
            level=current_level,
            accepted=converged & (residual <= max_residual),
            converged=converged,
            residual=residual,
            decrement=state.decrement,
            iterations=state.iterations,
        )

    def needs_level(solution: Solution) -> Array:
        return ~solution.accepted if level is None else solution.level < level

    # The counter is separate from the solution, so that `vmap` leaves it unbatched and `cond` on it stays a branch.
    def advance_level(state: tuple[Array, Solution]) -> tuple[Array, Solution]:
        current_level, previous = state
        # This loop runs at most once. Under `vmap` a `cond` would batch `current_level`, and run for finished lanes.
        solution = run_while_loop(
            lambda solution: needs_level(solution) & (solution.level < current_level),
            lambda solution: fit_level(solution, current_level),
            previous,
        )
        return current_level + 1, solution

    zeros = xp.zeros((n_groups, 1 + len(problem.ridge)), dtype)
    false = xp.asarray(False)
    initial_solution = Solution(zeros, xp.int32(LEVELS[0] - 1), false, false, zeros[0, 0], zeros[0, 0], xp.int32(0))
    return run_while_loop(lambda state: state[0] <= LEVELS[-1], advance_level, (xp.int32(LEVELS[0]), initial_solution))[
        1
    ]
