"""The values of a generalized linear model's path: coordinates, a start, and the limit at the ends of the path."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.core.glm.newton import Minimum, SearchSpace, minimize_objectives, select_points
from jaxfront.core.glm.objective import WeightedRows, build_evaluator
from jaxfront.core.lanes.arrays import is_true_for_any_replicate
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.losses import Loss
from jaxfront.formulas.systems import Systems, build_systems


class PathSolution(NamedTuple):
    """The result of `solve_glm_path`.

    Attributes:
        coef: The models. They are meaningless where `is_solved` is False.
        is_solved: Whether a finite minimum was found.
        last_step: Under separation, the direction in which the objective keeps falling.
        systems: The groups' penalized second moments, whose basis and null spaces the solver used.
    """

    coef: Float[Array, "L d"]
    is_solved: Bool[Array, " L"]
    last_step: Float[Array, "L d"]
    systems: Systems


class _StageState(NamedTuple):
    """The state of the loop over the two stages of `solve_glm_path`.

    Attributes:
        stage: 0 for the directions that the weighted groups determine, and 1 for the others.
        minimum: The result of each grid point's last stage, in the basis of the systems.
        is_active: Whether a grid point takes part in this stage.
    """

    stage: Int[Array, ""]
    minimum: Minimum
    is_active: Bool[Array, " L"]


def solve_glm_path(
    loss: Loss,
    rows: WeightedRows,
    xx: Float[Array, "K d d"],
    group_weights: Float[Array, "L K"],
    penalty: Float[Array, "d d"],
    start: Float[Array, "L d"] | None = None,
    is_active: Bool[Array, " L"] | None = None,
) -> PathSolution:
    """Minimize sum_k w_k (R_k(coef) + coef' penalty coef) at each grid point in `is_active`, by default at all.

    `xx` holds the groups' second moments of `rows.x`. Newton's method runs in a basis that whitens them, so the
    columns' units do not matter. Where the weighted groups leave directions undetermined, a second stage minimizes
    the groups' total risk in those, which is the limit of the path. Nothing here is differentiable.
    """
    curvature = estimate_curvature(loss, rows)
    penalized_xx = xx + 2 * penalty / curvature
    systems = build_systems(penalized_xx, group_weights)
    basis = systems.basis
    if start is None:
        coordinates = systems.apply_inverse(systems.mix_groups(_compute_start_moments(loss, rows, len(xx))))
    else:
        coordinates = start @ (penalized_xx.sum(axis=0) @ basis)
    whitened_rows = rows._replace(x=rows.x @ basis)
    is_kept = basis.any(axis=0)
    column_bounds = jnp.abs(whitened_rows.x).max(axis=0)
    metric = curvature * systems.to_dense(systems.curvature)
    has_null_space = systems.get_diagonals(systems.null_projector).any(axis=1)

    def run_stage(state: _StageState) -> _StageState:
        is_first = state.stage == 0

        def project(vectors: Array) -> Array:
            null_part = systems.apply(systems.null_projector, vectors)
            return is_kept * jnp.where(is_first, vectors - null_part, null_part)

        stage_weights = jnp.where(is_first, group_weights, 1)
        evaluate = build_evaluator(loss, whitened_rows, stage_weights, basis.T @ penalty @ basis)
        space = SearchSpace(project, metric, column_bounds)
        minimum = minimize_objectives(evaluate, space, state.minimum.coef, state.is_active)
        is_active = is_first & minimum.is_found & has_null_space
        return _StageState(state.stage + 1, select_points(state.is_active, minimum, state.minimum), is_active)

    # A loop, so that the solver is compiled once, and skipped under `vmap` if no replicate has a second stage.
    is_active = jnp.ones_like(has_null_space) if is_active is None else is_active
    state = _StageState(jnp.int32(0), Minimum(coordinates, jnp.zeros_like(is_active), coordinates), is_active)
    state = lax.while_loop(lambda state: is_true_for_any_replicate(state.is_active.any()), run_stage, state)
    coordinates, is_solved, last_step = state.minimum
    return PathSolution(systems.lift(coordinates), is_solved, systems.lift(last_step), systems)


def _compute_mean(rows: WeightedRows, values: Float[Array, " n"]) -> Float[Array, ""]:
    """Return the mean over the groups of their means of `values`."""
    return divide_no_nan(rows.shares @ values, rows.shares.sum())


def estimate_curvature(loss: Loss, rows: WeightedRows) -> Float[Array, ""]:
    """Return the mean second derivative of the loss when every row is predicted by the mean target, or else 1."""
    eta = jnp.broadcast_to(loss.apply_link(_compute_mean(rows, rows.y)), rows.y.shape)
    curvature = _compute_mean(rows, jnp.abs(loss.compute_derivatives(rows.y, eta)[1]))
    return jnp.where(jnp.isfinite(curvature) & (curvature > 0), curvature, 1)


def _compute_start_moments(loss: Loss, rows: WeightedRows, n_groups: int) -> Float[Array, "K d"]:
    """Return each group's E[x t] for a least-squares start. t is the link of y, moved halfway to its mean."""
    targets = loss.apply_link((rows.y + _compute_mean(rows, rows.y)) / 2) - _compute_mean(rows, rows.offset)
    return (rows.compute_group_shares(n_groups) * jnp.where(jnp.isfinite(targets), targets, 0)) @ rows.x
