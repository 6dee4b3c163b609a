"""The paths of many samples, one in each lane.

Batched LAPACK spends 9 microseconds on one 12 x 12 `eigh`, and these loops of small products far less.
They compute the values of `path`, and reuse its derivatives.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxfront.core.kernels import with_full_precision
from jaxfront.core.lanes.arrays import contract, map_lanes, sum_products
from jaxfront.core.lanes.cholesky import compute_inverse_cholesky, find_independent_columns
from jaxfront.core.lanes.lanczos import solve_tridiagonal, tridiagonalize
from jaxfront.core.lanes.solves import solve_in_chunks, solve_lanes
from jaxfront.core.linear.path import path
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.moments import Moments


def _solve_path_by_lanczos(
    sample: Moments, group_weights: Float[Array, "L 2"], inward_steps: Float[Array, " R"]
) -> Float[Array, "d L R"]:
    """Return the path of two groups, from one tridiagonal form that serves the whole grid.

    Let W whiten xx_0 + xx_1, N = W (xx_0 - xx_1) W', c = W (xy_0 + xy_1) and t = w_0 - w_1. Then coef = W' (c + x),
    where (I + t N) x = t v and v = W (xy_0 - xy_1) - N c.
    """
    whitening = compute_inverse_cholesky(sample.xx[0] + sample.xx[1])
    contrast = contract("ij,kj->ik", contract("ij,jk->ik", whitening, sample.xx[0] - sample.xx[1]), whitening)
    midpoint = contract("ij,j->i", whitening, sample.xy[0] + sample.xy[1])
    right_side = contract("ij,j->i", whitening, sample.xy[0] - sample.xy[1]) - contract("ij,j->i", contrast, midpoint)
    norm = jnp.sqrt(sum_products(right_side, right_side))
    form = tridiagonalize(contrast, divide_no_nan(right_side, norm))
    weight_differences = (group_weights[:, :1] - group_weights[:, 1:]) * (1 - inward_steps)
    coordinates = solve_tridiagonal(form, 1, weight_differences, weight_differences * norm)
    directions = contract("ij,jk->ki", form.basis, whitening)
    return contract("i,ij->j", midpoint, whitening)[:, None] + contract("ki,il->kl", directions, coordinates)


def _solve_path_by_cholesky(
    sample: Moments, group_weights: Float[Array, "L K"], inward_steps: Float[Array, " R"]
) -> Float[Array, "d L R"]:
    """Return the path of any number of groups, from one factorization of sum_k w_k [xx_k | xy_k] per grid index."""
    n_groups, d, lane_count = sample.xy.shape
    all_columns = jnp.ones((d, lane_count), bool)
    kept = lax.cond(inward_steps.any(), lambda: find_independent_columns(sample.xx.sum(axis=0)), lambda: all_columns)
    xx = jnp.where(kept[:, None] & kept, sample.xx, jnp.eye(d, dtype=bool)[..., None])
    systems = jnp.concatenate([xx, (sample.xy * kept)[:, :, None]], axis=2)
    # Moving each group's system towards their mean is the same as moving the weights towards equal weights.
    systems += inward_steps * (sum_products(systems, jnp.full((n_groups, 1, 1, 1), 1 / n_groups, xx.dtype)) - systems)

    def solve_chunk(chunk_weights: Array) -> Array:
        return solve_lanes(jnp.tensordot(chunk_weights, systems, axes=1))

    return solve_in_chunks(solve_chunk, group_weights, d, lane_count).swapaxes(0, 1)


def should_use_lanczos(grid_size: int, n_groups: int, n_features: int) -> bool:
    """Return whether to solve the grid from one tridiagonal form.

    That requires two groups. Even then, a few large systems are faster one by one; the crossover is empirical.
    """
    return n_groups == 2 and n_features < 50 + 4 * grid_size


def compute_inward_step(min_share: Float[Array, ""]) -> Float[Array, ""]:
    """Return sqrt(eps min_share): the step into the simplex that best gives the path's limit at singular moments.

    `min_share` is the smallest nonzero share that a group has of any direction. A step s biases that direction by
    s / min_share, and rounding perturbs an undetermined direction by eps / s. The two errors are equal at this step.
    """
    return jnp.sqrt(jnp.finfo(min_share.dtype).eps * min_share)


def estimate_min_share(xx: Float[Array, "K d d"]) -> Float[Array, ""]:
    """Return the smallest nonzero share that a group has of any column's second moment."""
    variances = jnp.linalg.diagonal(lax.stop_gradient(xx))
    return jnp.min(jnp.where(variances > 0, divide_no_nan(variances, variances.sum(axis=0)), 1))


@jax.custom_jvp
def solve_batched_path(
    sample: Moments, group_weights: Float[Array, "L K"], inward_steps: Float[Array, " R"]
) -> Float[Array, "d L R"]:
    """Return coef(w) = (sum_k w_k xx_k)^-1 sum_k w_k xy_k for the `sample` in each lane.

    A column that no group's rows determine gets coefficient 0. In a lane with inward step s, the weights are
    (1 - s) w + s / K. The step must be positive if the lane's moments are singular: see `compute_inward_step`.
    """
    use_lanczos = should_use_lanczos(len(group_weights), *sample.xy.shape[:2])
    solve = _solve_path_by_lanczos if use_lanczos else _solve_path_by_cholesky
    return solve(sample, group_weights, inward_steps)


@solve_batched_path.defjvp
@with_full_precision
def _solve_batched_path_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    def compute_paths(sample: Moments, group_weights: Array) -> Array:
        return map_lanes(lambda moments: path(moments, group_weights).T, sample)

    return solve_batched_path(*primals), jax.jvp(compute_paths, primals[:2], tangents[:2])[1]
