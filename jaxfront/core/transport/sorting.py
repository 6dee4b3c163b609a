"""Sorting rows by score, and splitting them by group, with shapes that do not depend on the groups' sizes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.core.rows import are_rows_valid
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.maps import Map
from jaxfront.formulas.search import take_in_bounds
from jaxfront.formulas.status import Status


def argsort_values(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """Return the indices that sort `values`.

    XLA sorts one integer array several times faster than floats with their indices. So each float64 becomes an
    integer of the same order, whose lowest bits are replaced by its index. Only if values differ in those bits alone
    can the result be out of order, and then the general sort runs.
    """
    values = lax.stop_gradient(values)
    if values.dtype != jnp.float64:
        return jnp.argsort(values)
    index_mask = (1 << (len(values) - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(values, jnp.int64)
    keys = jnp.where(bits < 0, ~bits + jnp.iinfo(jnp.int64).min, bits)
    order = (lax.sort(keys & ~index_mask | jnp.arange(len(values)), is_stable=False) & index_mask).astype(jnp.int32)
    is_sorted = jnp.all(jnp.diff(take_in_bounds(values, order)) >= 0)

    def sort_exactly(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Sorting the current order keeps XLA from hoisting the sort out of the loop.
        return lax.sort_key_val(take_in_bounds(values, state[0]), state[0])[1], jnp.asarray(True)

    # Under `vmap` a `cond` would always run both branches, and this loop runs only if some lane needs it.
    return lax.while_loop(lambda state: ~state[1], sort_exactly, (order, is_sorted))[0]


class SortedRows(NamedTuple):
    """The rows in order of score.

    Attributes:
        scores: The scores, with 0 in dropped rows.
        weight_matrix: Row i's sample weight at (its group, i), and 0 elsewhere.
        row_mask: Whether each row has a group and a positive weight.
        has_rows: Whether each group has such a row.
        bounds: The minimum and maximum score of those rows, or NaN if any row is invalid.
    """

    scores: Float[Array, " n"]
    weight_matrix: Float[Array, "M n"]
    row_mask: Bool[Array, " n"]
    has_rows: Bool[Array, " M"]
    bounds: Float[Array, " 2"]


def sort_rows(scores: Array, groups: Array, n_groups: int, sample_weight: Array | None) -> SortedRows:
    """Sort the rows by `scores`. A negative group index or a sample weight of 0 drops its row."""
    scores = jnp.asarray(scores, jnp.result_type(scores, float))
    sample_weight = 1 if sample_weight is None else sample_weight
    # Padding may hold NaN, which would force the general sort.
    order = argsort_values(jnp.where(groups < 0, 0, scores))
    weight_matrix = ((groups == jnp.arange(n_groups)[:, None]) * sample_weight).astype(scores.dtype)
    weight_matrix = jax.vmap(take_in_bounds, (0, None))(weight_matrix, order)
    scores = take_in_bounds(scores, order)
    row_mask = weight_matrix.sum(axis=0) > 0
    has_rows = weight_matrix.sum(axis=1) > 0
    bounds = jnp.stack([jnp.where(row_mask, scores, jnp.inf).min(), jnp.where(row_mask, scores, -jnp.inf).max()])
    is_valid = are_rows_valid(groups, n_groups, sample_weight) & ~jnp.any(row_mask & jnp.isnan(scores))
    bounds = jnp.where(is_valid, jnp.where(row_mask.any(), bounds, 0), jnp.nan)
    return SortedRows(jnp.where(row_mask, scores, 0), weight_matrix, row_mask, has_rows, bounds)


def fill_empty_groups(rows: SortedRows, group_weights: Array | None) -> tuple[Float[Array, "M n"], Float[Array, " M"]]:
    """Return a weight matrix in which no group is empty, and group weights that sum to 1.

    An empty group becomes a copy of the group with the largest weight and shares that weight, which leaves the
    barycenter unchanged. If every group is empty, all weights are equal.
    """
    scores, weight_matrix, row_mask, has_rows, _ = rows
    group_weights = weight_matrix.sum(axis=1) if group_weights is None else jnp.asarray(group_weights, scores.dtype)
    source = jnp.argmax(group_weights * has_rows)
    is_copy = ~has_rows | (jnp.arange(len(has_rows)) == source)
    group_weights = jnp.where(is_copy, group_weights[source] / is_copy.sum(), group_weights)
    group_weights = jnp.where(row_mask.any(), group_weights, 1)
    weight_matrix = jnp.where(has_rows[:, None], weight_matrix, weight_matrix[source])
    return jnp.where(row_mask.any(), weight_matrix, 1), group_weights / group_weights.sum()


def accumulate_weights(weight_matrix: Float[Array, "M n"]) -> Float[Array, "M n"]:
    """Return each group's cumulative probability at each row. It is constant across the rows of weight 0."""
    cumulative = jnp.cumsum(weight_matrix, axis=1)
    # A parallel cumulative sum can change in its last digit at a weight of 0, and so select another group's row.
    monotone = lax.cummax(lax.stop_gradient(jnp.where(weight_matrix > 0, cumulative, 0)), axis=1)
    cumulative = cumulative + (monotone - lax.stop_gradient(cumulative))
    # A compiler may multiply by the reciprocal, and then the total's quotient is not exactly 1.
    return jnp.where(monotone == monotone[:, -1:], 1, cumulative / cumulative[:, -1:])


def reset_empty_groups(maps: Map, status: Int[Array, ""], has_rows: Bool[Array, " M"]) -> tuple[Map, Int[Array, ""]]:
    """Give each empty group the identity map, and report `EMPTY_GROUP` unless `status` is `NOT_FINITE`."""
    maps = maps._replace(
        outputs=jnp.where(has_rows[:, None], maps.outputs, maps.inputs),
        outer_slope=jnp.where(has_rows, maps.outer_slope, 1),
    )
    return maps, jnp.where(has_rows.all() | (status == Status.NOT_FINITE), status, int(Status.EMPTY_GROUP))
