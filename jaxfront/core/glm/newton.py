"""Damped Newton steps for a grid of objectives at once, with detection of minima at infinity."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.core.glm.objective import Evaluator, Objective
from jaxfront.core.lanes.arrays import is_true_for_any_replicate
from jaxfront.core.lanes.solves import solve_batch
from jaxfront.formulas.arrays import Array, get_rank_tolerance

MAX_ITERATIONS = 100
"""Far from its minimum, a log link moves about 1 an iteration. This covers a start that is off by 40 decades."""
DAMPING_INCREASE = 4
DAMPING_DECREASE = 8
"""The factors of the damping after a rejected and an accepted step. Their values are conventional, and not critical."""
ROUNDING_FACTOR = 100
"""A step under this many rounding errors of the linear predictor counts as 0. Sums over rows reach about 10."""


class SearchSpace(NamedTuple):
    """The directions in which each grid point may move, and the norms of a step.

    Attributes:
        project: Projects vectors (..., L, d) orthogonally onto the directions.
        metric: The Hessian that the objective would have if every row had a typical curvature.
        column_bounds: Each column's largest absolute value, so that |step|' column_bounds bounds the change of every
            linear predictor.
    """

    project: Callable[[Array], Array]
    metric: Float[Array, "L d d"]
    column_bounds: Float[Array, " d"]


class Minimum(NamedTuple):
    """The result of `minimize_objectives`.

    Attributes:
        coef: The minimizers. They are meaningless where `is_found` is False.
        is_found: Whether a finite minimum was found.
        last_step: Under separation, the direction in which the objective keeps falling.
    """

    coef: Float[Array, "L d"]
    is_found: Bool[Array, " L"]
    last_step: Float[Array, "L d"]


class _NewtonState(NamedTuple):
    """The iterate of `minimize_objectives`.

    Attributes:
        iteration: The number of evaluations so far.
        coef: The last accepted models, or the solutions where `is_converged`.
        objective: The objective at the last accepted models, restricted to the space. At first its value is infinite.
        step: The next trial is `coef + step`.
        damping: The multiple of the metric that was added to the Hessian for `step`.
        is_running: Whether a grid point has neither converged nor failed.
        is_converged: Whether it has converged.
    """

    iteration: Int[Array, ""]
    coef: Float[Array, "L d"]
    objective: Objective
    step: Float[Array, "L d"]
    damping: Float[Array, " L"]
    is_running: Bool[Array, " L"]
    is_converged: Bool[Array, " L"]


def select_points[Tree](mask: Bool[Array, " L"], if_true: Tree, if_false: Tree) -> Tree:
    """Return the leaves (L, ...) of `if_true` at the grid points in `mask`, and those of `if_false` elsewhere."""
    return jax.tree.map(lambda a, b: jnp.where(jnp.expand_dims(mask, range(1, a.ndim)), a, b), if_true, if_false)


def minimize_objectives(
    evaluate: Evaluator, space: SearchSpace, start: Float[Array, "L d"], is_active: Bool[Array, " L"]
) -> Minimum:
    """Return each active grid point's minimum in `start` + `space`.

    A step solves (Hessian + damping * metric) step = -gradient. The damping starts at 0, rises when a step is
    rejected, and falls when one is accepted (Levenberg and Marquardt), so the Hessian need not be positive definite.

    A grid point converges once a step changes no linear predictor by more than eps^(1/4). That step is still taken,
    which leaves an error of about eps^(1/2). Under separation the steps never shrink, but the curvature along them
    vanishes. So a grid point fails once an accepted step's curvature, relative to the metric, is rounding noise.
    """
    eps = float(jnp.finfo(start.dtype).eps)
    tolerance = eps**0.25
    identity = jnp.eye(start.shape[1], dtype=start.dtype)

    def restrict_matrices(matrices: Array) -> Array:
        return space.project(space.project(matrices.swapaxes(0, 1)).T).swapaxes(0, 1)

    metric = restrict_matrices(space.metric)
    fixed_directions = identity - restrict_matrices(jnp.broadcast_to(identity, metric.shape))

    def compute_quadratic_forms(matrices: Array, step: Array) -> Array:
        return jnp.sum(matrices * step[:, None] * step[..., None], axis=(1, 2))

    def bound_change(step: Array) -> Array:
        return jnp.abs(step) @ space.column_bounds

    def is_short(step: Array, objective: Objective) -> Array:
        # The test of the decrement is the stricter one if the link leaves the targets in small units.
        decrement = -jnp.vecdot(objective.gradient, step)
        return (bound_change(step) <= tolerance) & (decrement <= tolerance**2 * objective.value)

    def take_step(state: _NewtonState) -> _NewtonState:
        _, coef, previous, step, damping, *_ = state
        value, gradient, hessian = evaluate(coef + step)
        trial = Objective(value, space.project(gradient), restrict_matrices(hessian))
        is_start = jnp.isinf(previous.value)
        # The slope still shows that a convex objective fell when the fall is below the value's rounding error.
        is_descent = (
            (trial.value <= previous.value) | (jnp.vecdot(trial.gradient, step) <= 0) | is_short(step, previous)
        )
        is_accepted = is_descent & jnp.isfinite(trial.value + trial.hessian.sum(axis=(1, 2)))
        coef, objective = select_points(is_accepted, (coef + step, trial), (coef, previous))
        curvature = -jnp.vecdot(previous.gradient, step) / compute_quadratic_forms(metric, step)  # with the damping
        is_separated = is_accepted & ~is_start & (curvature < get_rank_tolerance(start))
        # A step out of a flat region can be too long by many decades. A failed factorization gives NaN.
        increase = jnp.fmax(DAMPING_INCREASE, jnp.sqrt(bound_change(step)))
        raised_damping = jnp.where(curvature > 0, increase * curvature, jnp.maximum(DAMPING_INCREASE * damping, 1))
        damping = jnp.where(is_accepted | is_start, damping / DAMPING_DECREASE, raised_damping)

        matrices = objective.hessian + damping[:, None, None] * metric + fixed_directions
        step = -solve_batch(matrices, objective.gradient)
        is_rounding = bound_change(step) <= ROUNDING_FACTOR * eps * bound_change(coef)
        # Damping also shortens a step, so it must be negligible beside the curvature.
        damping_term = damping * compute_quadratic_forms(metric, step)
        is_undamped = damping_term <= -tolerance * jnp.vecdot(objective.gradient, step)
        has_value = jnp.isfinite(objective.value)
        is_converged = has_value & ~is_separated & is_undamped & (is_short(step, objective) | is_rounding)
        # If the start is rejected, the step is 0, and the second trial is the start's part outside the space.
        is_running = ~is_converged & ~is_separated & (has_value | (state.iteration == 0))
        coef = jnp.where(is_converged[:, None], coef + step, coef)
        updated = coef, objective, step, damping, is_running, is_converged
        return _NewtonState(state.iteration + 1, *select_points(state.is_running, updated, state[1:]))

    def should_continue(state: _NewtonState) -> Array:
        return is_true_for_any_replicate(state.is_running.any() & (state.iteration < MAX_ITERATIONS))

    zeros = jnp.zeros_like(start[:, 0])
    objective = Objective(zeros + jnp.inf, jnp.zeros_like(start), metric)
    step = jnp.where(is_active[:, None], space.project(start), 0)
    state = _NewtonState(jnp.int32(0), start - step, objective, step, zeros, is_active, jnp.zeros_like(is_active))
    state = lax.while_loop(should_continue, take_step, state)
    return Minimum(state.coef, state.is_converged, state.step)
