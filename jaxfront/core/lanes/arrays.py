"""Array operations on many replicates at once.

A lane is an index on the last axis, R, of every array, and holds one replicate. One SIMD instruction then serves
eight replicates, whereas `vmap` would put them on the first axis and vectorize each small product separately.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Int

from jaxfront.formulas.arrays import Array

MAX_SIMD_FEATURES = 32
"""The longest sum that XLA keeps in registers. With more features, one replicate's products fill them anyway."""
MIN_LANE_COUNT = 16
"""With fewer lanes, the vectorized loops are too short to be faster than `vmap`. Chosen empirically."""


@jax.custom_jvp
def sum_products(left: Array, right: Array) -> Array:
    """Return sum_i left[i] * right[i]. Both arrays have the first axis in full, and their other axes broadcast."""
    products = left * right
    if products.ndim == 1:
        return products.sum()
    if len(products) > MAX_SIMD_FEATURES:
        return jnp.tensordot(jnp.ones(len(products), products.dtype), products, 1)
    # The double negation stops XLA from recognizing a sum and calling a library, which first stores every product
    # and is ten times slower.
    return lax.reduce(products, products.dtype.type(0), lambda total, term: total - -term, (0,))


sum_products.defjvps(
    lambda tangent, _, left, right: jnp.sum(tangent * right, axis=0),
    lambda tangent, _, left, right: jnp.sum(left * tangent, axis=0),
)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def contract(subscripts: str, left: Array, right: Array) -> Array:
    """Return `einsum(subscripts, left, right)` in each lane. `subscripts` sums one index and omits the lane axis."""
    inputs, output = subscripts.split("->")
    left_axes, right_axes = inputs.split(",")
    if left.ndim == len(left_axes):
        return jnp.einsum(subscripts, left, right)
    if left.shape[-1] == 1:
        return jnp.einsum(subscripts, left[..., 0], right[..., 0])[..., None]
    (summed_axis,) = set(left_axes) - set(output)
    all_axes = summed_axis + output

    def align_axes(array: Array, axes: str) -> Array:
        order = [axes.index(axis) for axis in all_axes if axis in axes]
        return array.transpose(*order, -1)[tuple(slice(None) if axis in axes else None for axis in all_axes)]

    return sum_products(align_axes(left, left_axes), align_axes(right, right_axes))


def take_slice(array: Array, index: Array, axis: int = 0) -> Array:
    """Return the slice of `array` at `index` along `axis`. `index` must be non-negative and in range."""
    return lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)


def set_row(array: Array, row: Array, index: Array) -> Array:
    """Return a copy of `array` with `row` at `index`, which must be non-negative and in range."""
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def map_lanes(function: Callable[..., Any], *arguments: Any) -> Any:
    """Map a `function` of one replicate over the lanes of `arguments`."""
    return jax.vmap(function, -1, -1)(*arguments)


def add_lane_axis(tree: Any) -> Any:
    """Append a lane axis of size 1 to every leaf of `tree`."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[..., None], tree)


def squeeze_single_lane[Function: Callable[..., Any]](function: Function) -> Function:
    """Call `function` without the lane axis when its size is 1, since in a loop that axis causes copies."""

    @functools.wraps(function)
    def wrapper(*arrays: Array) -> Any:
        if arrays[0].shape[-1] > 1:
            return function(*arrays)
        return add_lane_axis(function(*(array[..., 0] for array in arrays)))

    return cast(Function, wrapper)


@jax.custom_batching.custom_vmap
def is_true_for_any_replicate(condition: Array) -> Array:
    """Return `condition` or, under `vmap`, one value for the whole batch: whether it holds for any replicate.

    With a batched condition, `lax.while_loop` would copy its whole state at every step to freeze finished replicates.
    """
    return condition


is_true_for_any_replicate.def_vmap(lambda _size, _is_batched, conditions: (conditions.any(), False))


def map_replicates(function: Callable[[Array], Any], indices: Int[Array, " R"], n_features: int) -> Any:
    """Return `function(indices)`, which has one lane for each replicate index.

    With too many features or too few replicates for lanes to be faster, `function` runs on one lane under `vmap`.
    """
    if len(indices) == 1 or (n_features <= MAX_SIMD_FEATURES and len(indices) >= MIN_LANE_COUNT):
        return function(indices)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., 0], 0, -1), jax.vmap(function)(indices[:, None]))
