"""The path under a ridge penalty on standardized features."""

import jax.numpy as jnp
from jaxtyping import Float

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.lanes.arrays import add_lane_axis
from jaxfront.core.linear.batched import compute_inward_step, estimate_min_share, solve_batched_path
from jaxfront.core.linear.path import as_group_weights
from jaxfront.formulas.arrays import Array, get_rank_tolerance
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.ridge import RIDGE_CANDIDATES, build_ridge_systems


@jit_kernel("intercept")
def ridge_path(
    moments: Moments, lambdas: Float[Array, "..."], ridge: Array | None = None, intercept: bool = False
) -> Float[Array, "*grid d"]:
    """Compute coef(w) = (sum_k w_k (xx_k + ridge D))^-1 sum_k w_k xy_k, the ridge path on standardized features.

    D is diagonal. It holds each feature's pooled variance or, without `intercept`, its pooled mean square.

    Args:
        moments: The moments of K groups.
        lambdas: As in `path`.
        ridge: The penalty. By default it minimizes generalized cross-validation: the leave-one-out risk with each
            row's leverage replaced by its group's mean. With a penalty of 0, a column that depends on earlier ones
            gets coefficient 0; `path` gives the minimum norm instead.
        intercept: Whether the first feature is a column of ones, which is not penalized. It is static.

    Returns:
        (*grid, d) the coefficients.

    Raises:
        ValueError: If the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.moments(jnp.array([[1.0], [-1.0]]), jnp.array([1.0, -3.0]), jnp.array([0, 1]))
        >>> print(f"{core.path(moments, 0.5)[0]:.2f} {core.ridge_path(moments, 0.5, ridge=1.0)[0]:.2f}")
        2.00 1.00
    """
    group_weights = as_group_weights(lambdas, moments)
    group_shares = moments.count / moments.count.sum()
    penalty = build_unit_penalty(jnp.tensordot(group_shares, moments.xx, axes=1), intercept)
    if ridge is None:
        ridge = _select_ridge(moments, group_shares, penalty)
    grid = group_weights.reshape(-1, group_weights.shape[-1])
    penalized = moments.penalised(ridge * penalty)
    # A penalty leaves undetermined only the columns that are constant in all groups, which any positive step drops.
    is_regular = (ridge > get_rank_tolerance(penalty)) & jnp.all(moments.count > 0)
    inward_step = jnp.where(
        is_regular, jnp.finfo(grid.dtype).eps ** 2, compute_inward_step(estimate_min_share(penalized.xx))
    )
    coef = solve_batched_path(add_lane_axis(penalized), grid, add_lane_axis(inward_step))
    return coef[..., 0].T.reshape(*group_weights.shape[:-1], -1)


def build_unit_penalty(pooled_xx: Float[Array, "d d"], intercept: bool) -> Float[Array, "d d"]:
    """Return the diagonal D of `ridge_path`, the penalty matrix of a ridge of 1. A constant column's entry is 0."""
    variances = jnp.diagonal(pooled_xx) - intercept * pooled_xx[0] ** 2
    return jnp.diag(jnp.where(variances > get_rank_tolerance(pooled_xx) * jnp.diagonal(pooled_xx), variances, 0))


def _select_ridge(moments: Moments, group_shares: Float[Array, " K"], penalty: Float[Array, "d d"]) -> Float[Array, ""]:
    """Return the candidate that minimizes mean_k R_k / (1 - h_k)^2 for the pooled fit.

    Group k's mean leverage is h_k = tr((pooled xx + ridge penalty)^-1 xx_k) / n.
    """
    ridges = jnp.array(RIDGE_CANDIDATES, penalty.dtype)
    systems = build_ridge_systems(moments.xx, group_shares, penalty, ridges)
    diagonals = jnp.sum(systems.basis * (moments.xx @ systems.basis), axis=1)
    leverage = (1 / systems.curvature) @ diagonals.T / moments.count.sum()
    loo_risks = compute_group_risks(moments, systems.solve(moments.xy)) / (1 - leverage) ** 2
    return ridges[jnp.nanargmin(loo_risks.mean(axis=1))]
