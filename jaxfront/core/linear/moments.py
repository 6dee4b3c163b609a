"""Moments from rows, and risks from moments."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.kernels import jit_kernel, with_full_precision
from jaxfront.core.rows import are_rows_valid
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.moments import Moments, compute_group_risks

BLOCK_SIZE = 1000
"""The rows that a CPU sums at a time. It trades the loop's overhead against keeping a block in cache."""


@jit_kernel("n_groups")
def moments(
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    groups: Int[Array, " n"],
    n_groups: int = 2,
    sample_weight: Float[Array, " n"] | None = None,
) -> Moments:
    """Compute each group's weighted means of x x', x y and y^2.

    Args:
        x: (n, d) the features. For an intercept, include a column of ones.
        y: (n,) the targets.
        groups: (n,) each row's group index, from 0. A negative index marks padding, and drops its row.
        n_groups: K, the number of groups. It is static.
        sample_weight: (n,) non-negative row weights. By default they are 1.

    Returns:
        The moments, in float32 or wider. A group index of `n_groups` or more, or a negative weight, makes every
        moment NaN.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y = jnp.array([[1.0], [3.0], [2.0], [9.0]]), jnp.array([1.0, 1.0, 4.0, 9.0])
        >>> moments = core.moments(x, y, jnp.array([0, 0, 1, -1]))
        >>> moments.xy.tolist(), moments.count.tolist()
        ([[2.0], [8.0]], [2.0, 1.0])
    """
    dtype = jnp.promote_types(jnp.result_type(x, y, float), jnp.float32)  # half precision would overflow
    sample_weight = jnp.ones(len(y), dtype) if sample_weight is None else sample_weight.astype(dtype)
    x = x.reshape(len(y), -1).astype(dtype)
    y = y.reshape(-1).astype(dtype)
    sums = _sum_blocks(n_groups, x, y, groups, sample_weight)
    joint = divide_no_nan(sums.joint, sums.count[:, None, None])
    return Moments.from_joint(jnp.where(are_rows_valid(groups, n_groups, sample_weight), joint, jnp.nan), sums.count)


def _sum_rows(n_groups: int, x: Array, y: Array, groups: Array, sample_weight: Array) -> Moments:
    """Return each group's weighted sums of x x', x y, y^2 and 1: moments that are not yet divided by `count`."""
    row_mask = (groups >= 0) & (groups < n_groups)
    x = jnp.where(row_mask[:, None], x, 0)
    y = jnp.where(row_mask, y, 0)

    def sum_group(group: Array) -> Moments:
        masked_weight = jnp.where(groups == group, sample_weight, 0)
        weighted_x = x.T * masked_weight
        return Moments(weighted_x @ x, weighted_x @ y, (masked_weight * y) @ y, masked_weight.sum())

    return lax.map(sum_group, jnp.arange(n_groups), batch_size=4)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_blocks(n_groups: int, *columns: Array) -> Moments:
    """Return `_sum_rows(n_groups, *columns)`. A CPU accumulates it over blocks of `BLOCK_SIZE` rows."""
    row_count = len(columns[0])
    if row_count <= BLOCK_SIZE:
        return _sum_rows(n_groups, *columns)

    def add_block(index: Array, sums: Moments) -> Moments:
        block = (lax.dynamic_slice_in_dim(column, index * BLOCK_SIZE, BLOCK_SIZE) for column in columns)
        return jax.tree.map(jnp.add, sums, _sum_rows(n_groups, *block))

    def accumulate_blocks() -> Moments:
        last_index = (row_count - 1) // BLOCK_SIZE
        last_block = (column[last_index * BLOCK_SIZE :] for column in columns)
        return lax.fori_loop(0, last_index, add_block, _sum_rows(n_groups, *last_block))

    return lax.platform_dependent(cpu=accumulate_blocks, default=lambda: _sum_rows(n_groups, *columns))


@_sum_blocks.defjvp
@with_full_precision
def _sum_blocks_jvp(n_groups: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Moments, Moments]:
    """Differentiate without blocks. Through the loop, every block would get a gradient the size of all the rows."""
    return jax.jvp(functools.partial(_sum_rows, n_groups), primals, tangents)


@jit_kernel()
def risks(moments: Moments, coef: Float[Array, "*models d"]) -> Float[Array, "*models K"]:
    """Compute each group's mean squared error, R_k = yy_k - 2 coef' xy_k + coef' xx_k coef.

    The linear model need not be correctly specified.

    Args:
        moments: The moments of K groups.
        coef: (*models, d) the coefficients of one or more models.

    Returns:
        (*models, K) each group's risk under each model.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.moments(jnp.ones((2, 1)), jnp.array([0.0, 2.0]), jnp.array([0, 1]))
        >>> core.risks(moments, jnp.array([[0.0], [1.0]])).tolist()
        [[0.0, 4.0], [1.0, 1.0]]
    """
    return compute_group_risks(moments, coef)
