"""The weighted objective of a generalized linear model and its derivatives, for a whole grid in one pass over rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxfront.formulas.arrays import Array
from jaxfront.formulas.losses import Loss

CPU_BLOCK_FLOATS = 2**17
"""The floats of one block of rows on a CPU: 1 MiB of float64, about a core's second-level cache."""
ACCELERATOR_BLOCK_FLOATS = 2**26
"""512 MiB of float64. An accelerator needs long kernels, so its blocks only bound the memory."""
MIN_BLOCK_SIZE = 256
"""The rows of a block even if they exceed the cache, so that adding up the blocks' Hessians stays negligible."""


class WeightedRows(NamedTuple):
    """The rows of K groups. Group k's risk is the sum over its rows of shares * deviance(y, offset + x' coef).

    Attributes:
        x: The features.
        y: The targets. They are in the loss's range even where `shares` is 0.
        offset: The known part of each linear predictor.
        groups: Each row's group index.
        shares: Each row's share of its group's total weight, or 0 for padding.
    """

    x: Float[Array, "n d"]
    y: Float[Array, " n"]
    offset: Float[Array, " n"]
    groups: Int[Array, " n"]
    shares: Float[Array, " n"]

    def compute_group_shares(self, group_count: int) -> Float[Array, "K n"]:
        """Return the matrix that takes the groups' means: each row's share in its own group, and 0 in the others."""
        return jnp.where(self.groups == jnp.arange(group_count)[:, None], self.shares, 0)

    def compute_second_moments(self, group_count: int) -> Float[Array, "K d d"]:
        """Return each group's E[x x']."""
        return (self.compute_group_shares(group_count)[:, None] * self.x.T) @ self.x


class Objective(NamedTuple):
    """The objective at one model for each grid point.

    Attributes:
        value: sum_k w_k (R_k(coef) + coef' penalty coef).
        gradient: Its gradient in the coefficients.
        hessian: Its Hessian.
    """

    value: Float[Array, " L"]
    gradient: Float[Array, "L d"]
    hessian: Float[Array, "L d d"]


type Evaluator = Callable[[Float[Array, "L d"]], Objective]


def build_evaluator(
    loss: Loss, rows: WeightedRows, group_weights: Float[Array, "L K"], penalty: Float[Array, "d d"]
) -> Evaluator:
    """Return a function from models (L, d) to their `Objective`. It is for values only: it has no derivatives."""
    point_count = len(group_weights)
    row_count, feature_count = rows.x.shape
    # Pairs of columns are shared by the whole grid and halve the Hessians' arithmetic, but only a grid repays them.
    use_pairs = 2 * point_count > feature_count
    row_floats = 4 * point_count + feature_count * (feature_count // 2 + 1 if use_pairs else point_count)

    def sum_blocks(coef: Array, block_floats: int) -> Objective:
        block_count = math.ceil(row_count / max(block_floats // row_floats, MIN_BLOCK_SIZE))
        block_size = math.ceil(row_count / block_count)

        def add_block(index: Array, sums: Objective) -> Objective:
            start = jnp.minimum(index * block_size, row_count - block_size)  # the last block overlaps its predecessor
            block = WeightedRows(*(lax.dynamic_slice_in_dim(column, start, block_size) for column in rows))
            is_new = start + jnp.arange(block_size) >= index * block_size
            block = block._replace(shares=is_new * block.shares)
            return jax.tree.map(jnp.add, sums, _bind_block(loss, block, group_weights, use_pairs)(coef))

        zeros = Objective(*(jnp.zeros((point_count, *[feature_count] * order), coef.dtype) for order in range(3)))
        return lax.fori_loop(0, block_count, add_block, zeros)

    def sum_by_platform(coef: Array) -> Objective:
        return lax.platform_dependent(
            cpu=lambda: sum_blocks(coef, CPU_BLOCK_FLOATS), default=lambda: sum_blocks(coef, ACCELERATOR_BLOCK_FLOATS)
        )

    is_one_block = row_count * row_floats <= 2 * CPU_BLOCK_FLOATS
    sum_rows = _bind_block(loss, rows, group_weights, use_pairs) if is_one_block else sum_by_platform
    penalty_hessians = 2 * group_weights.sum(axis=1)[:, None, None] * penalty

    def evaluate_objective(coef: Array) -> Objective:
        penalty_gradients = 2 * group_weights.sum(axis=1, keepdims=True) * (coef @ penalty)
        penalties = Objective(jnp.vecdot(coef, penalty_gradients) / 2, penalty_gradients, penalty_hessians)
        return jax.tree.map(jnp.add, sum_rows(coef), penalties)

    return evaluate_objective


def _bind_block(loss: Loss, block: WeightedRows, group_weights: Float[Array, "L K"], use_pairs: bool) -> Evaluator:
    """Return the unpenalized evaluator of `block`. What does not depend on the models is computed once, here."""
    columns = block.x.T
    row_weights = (group_weights.T[block.groups] * block.shares[:, None]).T
    first, second = np.triu_indices(len(columns))
    pair_indices = np.zeros((len(columns), len(columns)), int)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    pairs: Array = (columns[first] * columns[second]).T if use_pairs else None

    def evaluate_block(coef: Array) -> Objective:
        eta = coef @ columns + block.offset
        # A model may overflow on the rows that it does not weight.
        deviances, slopes, curvatures = (
            jnp.where(row_weights == 0, 0, row_weights * values)
            for values in (loss.compute_deviance(block.y, eta), *loss.compute_derivatives(block.y, eta))
        )
        hessian = (curvatures @ pairs)[:, pair_indices] if use_pairs else curvatures[:, None] * columns @ block.x
        return Objective(deviances @ jnp.ones_like(block.y), slopes @ block.x, hessian)

    return evaluate_block


def compute_gradients(
    loss: Loss,
    rows: WeightedRows,
    coef: Float[Array, "*L d"],
    group_weights: Float[Array, "L K"],
    penalty: Float[Array, "d d"],
) -> Float[Array, "L d"]:
    """Return the gradients of the `Objective`. They are differentiable in everything, even in a weight of 0."""
    slopes, _ = loss.compute_derivatives(rows.y, coef @ rows.x.T + rows.offset)
    risk_gradients = (group_weights[:, rows.groups] * rows.shares * slopes) @ rows.x
    return risk_gradients + 2 * group_weights.sum(axis=1, keepdims=True) * (coef @ penalty)
