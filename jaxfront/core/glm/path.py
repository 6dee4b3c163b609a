"""The generalized linear models that minimize a weighted sum of the groups' risks."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.glm.objective import WeightedRows, build_evaluator, compute_gradients
from jaxfront.core.glm.solver import PathSolution, solve_glm_path
from jaxfront.core.implicit import differentiate_root
from jaxfront.core.kernels import jit_kernel
from jaxfront.core.linear.moments import moments
from jaxfront.core.linear.path import as_group_weights
from jaxfront.core.linear.ridge import build_unit_penalty
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.losses import LOSSES_BY_NAME, Loss


@jit_kernel("loss", "n_groups")
def fit_glm_path(
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    groups: Int[Array, " n"],
    lambdas: Float[Array, "..."],
    *,
    loss: str | Loss = "log_loss",
    n_groups: int = 2,
    sample_weight: Float[Array, " n"] | None = None,
    offset: Float[Array, " n"] | None = None,
    ridge: Array | None = None,
    intercept: bool = False,
) -> Float[Array, "*grid d"]:
    """Compute coef(w) = argmin sum_k w_k (R_k(coef) + ridge coef' D coef) for every lambda or row of group weights.

    R_k is group k's weighted mean of the loss of offset + x' coef, and D is that of `ridge_path`. All grid points
    share each pass over the rows. Collinear columns are allowed, and undetermined directions are resolved as in `path`.

    Derivatives in `x`, `y`, `lambdas`, `sample_weight`, `offset` and `ridge` are implicit, and hold to any order in
    both modes. They assume that a perturbation of `x` leaves every undetermined direction as it is.

    Args:
        x: (n, d) the features. For an intercept, include a column of ones.
        y: (n,) the targets.
        groups: (n,) each row's group index, from 0. A negative index marks padding, and drops its row.
        lambdas: As in `path`.
        loss: "log_loss", "poisson", "gamma", "squared_error", or a `jaxfront.losses.Loss`. It is static.
        n_groups: K, the number of groups. It is static.
        sample_weight: (n,) non-negative row weights. By default they are 1.
        offset: (n,) the known part of each linear predictor, such as the logarithm of an exposure. By default 0.
        ridge: The non-negative penalty on standardized features. By default there is none.
        intercept: Whether the first feature is a column of ones, which `ridge` does not penalize.

    Returns:
        (*grid, d) the coefficients, in float32 or wider. They are NaN at a grid point with no finite minimum that the
        dtype can resolve, as when a feature separates the weighted rows' outcomes: pass `ridge` for a finite result.
        They are also NaN where a group weight is negative, and everywhere if a row is invalid or has a target outside
        the loss's range. Any NaN coefficient makes reverse-mode derivatives NaN.

    Raises:
        ValueError: If `loss` is unknown, or the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> y, groups = jnp.array([0.0, 1.0, 1.0, 1.0]), jnp.array([0, 0, 1, 1])
        >>> coef = core.fit_glm_path(jnp.ones((4, 1)), y, groups, jnp.array([0.0, 0.4, 1.0]))
        >>> [round(value, 3) for value in jax.nn.sigmoid(coef[:, 0]).tolist()]
        [nan, 0.8, 0.5]
    """
    loss = _get_loss(loss)
    row_moments = moments(x, y, groups, n_groups, sample_weight)
    group_weights = as_group_weights(lambdas, row_moments)
    grid = group_weights.reshape(-1, n_groups)
    rows = _build_rows(x, y, groups, sample_weight, offset, row_moments.count.astype(grid.dtype))
    pooled_xx = jnp.tensordot(row_moments.count / row_moments.count.sum(), row_moments.xx, axes=1)
    ridge = jnp.asarray(0 if ridge is None else ridge, grid.dtype)
    penalty = ridge * build_unit_penalty(pooled_xx, intercept)
    is_valid = jnp.isfinite(row_moments.xx).all() & loss.is_valid_target(rows.y).all() & (ridge >= 0)
    is_active = is_valid & (grid >= 0).all(axis=1)
    solution = solve_glm_path(loss, *lax.stop_gradient((rows, row_moments.xx, grid, penalty)), is_active=is_active)
    coef = _attach_derivatives(loss, rows, grid, penalty, solution)
    return (coef * jnp.where(solution.is_solved, 1, jnp.nan)[:, None]).reshape(*group_weights.shape[:-1], -1)


def _get_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if loss not in LOSSES_BY_NAME:
        raise ValueError(f"loss must be a jaxfront.losses.Loss or one of {', '.join(LOSSES_BY_NAME)}, not {loss!r}.")
    return LOSSES_BY_NAME[loss]


def _build_rows(
    x: Array, y: Array, groups: Array, sample_weight: Array | None, offset: Array | None, counts: Float[Array, " K"]
) -> WeightedRows:
    """Return the rows in the dtype of `counts`. Padding may hold NaN, so it is replaced by a row with a share of 0."""
    row_mask = groups >= 0
    index = jnp.argmax(row_mask)

    def replace_padding(values: Array) -> Array:
        values = jnp.broadcast_to(jnp.ravel(values), row_mask.shape).astype(counts.dtype)
        return jnp.where(row_mask, values, lax.stop_gradient(values[index]))

    x = jnp.where(row_mask[:, None], x.reshape(len(y), -1), 0).astype(counts.dtype)
    groups = jnp.clip(groups.astype(jnp.int32), 0, len(counts) - 1)
    shares = divide_no_nan(row_mask * replace_padding(1 if sample_weight is None else sample_weight), counts[groups])
    return WeightedRows(x, replace_padding(y), replace_padding(0 if offset is None else offset), groups, shares)


def _attach_derivatives(
    loss: Loss, rows: WeightedRows, grid: Float[Array, "L K"], penalty: Float[Array, "d d"], solution: PathSolution
) -> Float[Array, "L d"]:
    """Return `solution.coef`, with the derivatives of the equations that it satisfies.

    With P the projector onto the directions that the weighted groups leave undetermined, they are
    (I - P) grad sum_k w_k R_k + P grad sum_k R_k = 0. The unknown is a displacement in the whitened basis.
    """
    systems = solution.systems
    basis = systems.basis
    whitened_rows, whitened_penalty = lax.stop_gradient((rows._replace(x=rows.x @ basis), basis.T @ penalty @ basis))

    def differentiate_point(coef: Array, group_weights: Array, null_projector: Array) -> Array:
        stage_weights = jnp.stack([group_weights, jnp.ones_like(group_weights) * null_projector.any()])

        def combine_stages(weighted: Array, total: Array) -> Array:
            return weighted + null_projector @ (total - weighted)

        def compute_residual(displacement: Array) -> Array:
            gradients = compute_gradients(loss, rows, coef + basis @ displacement, stage_weights, penalty)
            return combine_stages(*gradients @ basis)

        def compute_jacobian() -> Array:
            shifted_rows = whitened_rows._replace(offset=lax.stop_gradient(rows.offset + rows.x @ coef))
            evaluate = build_evaluator(loss, shifted_rows, lax.stop_gradient(stage_weights), whitened_penalty)
            return combine_stages(*evaluate(jnp.zeros((2, len(coef)), coef.dtype)).hessian)

        return coef + basis @ differentiate_root(compute_residual, jnp.zeros_like(coef), compute_jacobian)

    return jax.vmap(differentiate_point)(solution.coef, grid, systems.to_dense(systems.null_projector))
