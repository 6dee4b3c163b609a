"""The models that minimize a weighted sum of the groups' risks."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxfront.core.kernels import jit_kernel, with_full_precision
from jaxfront.core.lanes.solves import solve_batch
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.pencil import get_share_resolution
from jaxfront.formulas.systems import Systems, build_systems


def as_group_weights(lambdas: Float[Array, "..."], moments: Moments) -> Float[Array, "*grid K"]:
    """Convert `lambdas` to group weights. With two groups, a scalar or a vector is the weight on the first."""
    lambdas = jnp.asarray(lambdas, jnp.result_type(moments.xx, float))
    n_groups = len(moments.xx)
    group_weights = jnp.stack([lambdas, 1 - lambdas], axis=-1) if n_groups == 2 and lambdas.ndim < 2 else lambdas
    if group_weights.shape[-1:] != (n_groups,):
        raise ValueError(f"lambdas must have shape (L, {n_groups}) for {n_groups} groups, not {lambdas.shape}.")
    return group_weights


@jit_kernel()
def path(moments: Moments, lambdas: Float[Array, "..."]) -> Float[Array, "*grid d"]:
    """Compute coef(w) = (sum_k w_k xx_k)^-1 sum_k w_k xy_k for every lambda or row of group weights.

    On population moments this is the paper's eq 8, and on a sample's moments eq 12. Collinear columns are allowed.
    Where the weighted groups leave a direction undetermined, the result is the limit from inside the simplex, and
    where all groups do, it has the minimum norm.

    Derivatives are those of the linear system, so they hold at repeated eigenvalues. Where an undetermined direction
    itself rotates with the moments, they hold to first order.

    Args:
        moments: The moments of K groups.
        lambdas: (*grid, K) group weights. With two groups, a scalar or a vector is lambda, the weight on the first.

    Returns:
        (*grid, d) the coefficients. They are NaN where the weighted groups' scale in some column is under 1e-7 of
        another group's (3e-3 in float32), which moments cannot resolve. A lambda outside [0, 1], or a negative
        weight, gives NaN once the weighted risk has no minimum.

    Raises:
        ValueError: If the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.moments(jnp.ones((2, 1)), jnp.array([1.0, 3.0]), jnp.array([0, 1]))
        >>> coef = core.path(moments, jnp.array([0.0, 0.5, 1.0]))
        >>> [round(value, 3) for value in coef[:, 0].tolist()]
        [3.0, 2.0, 1.0]
    """
    group_weights = as_group_weights(lambdas, moments)
    grid = group_weights.reshape(-1, group_weights.shape[-1])
    detached = build_systems(*lax.stop_gradient((moments.xx, grid)))
    systems = detached._replace(group_weights=grid)

    def apply_normal_matrix(coordinates: Array) -> Array:
        return systems.mix_groups(jnp.einsum("kij,lj->lki", moments.xx, systems.lift(coordinates)))

    def solve(_: object, right_side: Array) -> Array:
        return _apply_inverse(detached, right_side)

    right_side = _attach_limit_tangent(systems.mix_groups(moments.xy), moments, detached)
    coordinates = lax.custom_linear_solve(apply_normal_matrix, right_side, solve, solve)
    coef = _attach_min_norm_tangent(systems.lift(coordinates), moments.xx.sum(axis=0), detached.basis)
    coef = coef + jnp.where(_is_unresolved(*lax.stop_gradient((moments.xx, grid))), jnp.nan, 0)[:, None]
    return coef.reshape(*group_weights.shape[:-1], -1)


@jit_kernel()
def known_covariance_path(
    moments: Moments, second_moments: Float[Array, "K d d"], lambdas: Float[Array, "..."]
) -> Float[Array, "*grid d"]:
    """Compute the paper's eq 13, (sum_k w_k S_k)^-1 sum_k w_k S_k b_k.

    Args:
        moments: A sample's moments. b_k is group k's least-squares fit to them.
        second_moments: (K, d, d) S_k, each group's E[x x'], known or estimated from unlabeled rows.
        lambdas: As in `path`.

    Returns:
        (*grid, d) the coefficients.

    Raises:
        ValueError: If the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.moments(jnp.ones((2, 1)), jnp.array([1.0, 3.0]), jnp.array([0, 1]))
        >>> coef = core.known_covariance_path(moments, jnp.array([[[3.0]], [[1.0]]]), 0.5)
        >>> print(f"{coef[0]:.2f}")
        1.50
    """
    group_coef = path(moments, jnp.eye(len(moments.xx)))
    return path(moments._replace(xx=second_moments, xy=jnp.matvec(second_moments, group_coef)), lambdas)


def _apply_inverse(systems: Systems, coordinates: Float[Array, "L d"]) -> Float[Array, "L d"]:
    """Return `systems.apply_inverse(coordinates)`, without LAPACK's overhead for each small matrix."""
    return systems.apply_inverse(coordinates) if systems.is_diagonal else solve_batch(systems.curvature, coordinates)


def _is_unresolved(xx: Float[Array, "K d d"], group_weights: Float[Array, "L K"]) -> Bool[Array, " L"]:
    """Return whether the weighted groups' share of some column is positive, but too small to distinguish from 0."""
    variances = jnp.linalg.diagonal(xx)
    is_weighted = jnp.abs(group_weights) > 1e-6 * jnp.abs(group_weights).max(axis=1, keepdims=True)
    weighted = is_weighted.astype(xx.dtype) @ variances
    return jnp.any((weighted > 0) & (weighted < 2 * get_share_resolution(xx) * variances.sum(axis=0)), axis=1)


@jax.custom_jvp
def _attach_limit_tangent(right_side: Float[Array, "L d"], moments: Moments, systems: Systems) -> Float[Array, "L d"]:
    """Return `right_side`, with a derivative that includes the rotation of the weighted groups' null space."""
    return right_side


@_attach_limit_tangent.defjvp
@with_full_precision
def _compute_limit_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Add -P dS u to the tangent, where P is the null projector of S = sum_k w_k xx_k.

    The limit minimizes the groups' total risk subject to the weighted normal equations, whose multipliers are u.
    """
    moments, systems = lax.stop_gradient(primals[1:])
    coef = systems.lift(_apply_inverse(systems, systems.mix_groups(moments.xy)))
    residual_moments = moments.xy.sum(axis=0) - coef @ moments.xx.sum(axis=0)
    multipliers = systems.lift(_apply_inverse(systems, systems.project(residual_moments)))
    correction = jnp.einsum("lk,kij,lj->li", systems.group_weights, tangents[1].xx, multipliers)
    right_side = _attach_limit_tangent(*primals)
    return right_side, tangents[0] - systems.apply(systems.null_projector, systems.project(correction))


@jax.custom_jvp
def _attach_min_norm_tangent(
    coef: Float[Array, "L d"], total_xx: Float[Array, "d d"], basis: Float[Array, "d d"]
) -> Float[Array, "L d"]:
    """Return `coef`, with a derivative that includes the rotation of the null space of `total_xx`."""
    return coef


@_attach_min_norm_tangent.defjvp
@with_full_precision
def _compute_min_norm_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Add P dA A^+ coef to the tangent, where A is `total_xx`, P is its null projector and A^+ = basis basis'."""
    coef, total_xx, basis = lax.stop_gradient(primals)
    correction = coef @ basis @ basis.T @ tangents[1]
    correction = correction - correction @ total_xx @ basis @ basis.T
    return _attach_min_norm_tangent(*primals), tangents[0] + jnp.where(basis.any(axis=0).all(), 0, correction)
