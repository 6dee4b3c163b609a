"""Binary search and linear interpolation in sorted tables, for NumPy or JAX arrays.

JAX's own versions check every index, and on a GPU launch several kernels for each step of the search.
"""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace

MAX_DENSE_TABLE_SIZE = 512
"""On a GPU, comparing every entry is one kernel, and bisection is one a step. The limit covers a sketch."""


def take_in_bounds(table: Array, indices: Int[Array, "..."]) -> Array:
    """Return `table[indices]`. The indices must be non-negative and in range."""
    xp = get_namespace(table, indices)
    if xp is np:
        return table[indices]
    return xp.asarray(table).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def search_sorted(table: Float[Array, " n"], queries: Array, side: Literal["left", "right"] = "left") -> Array:
    """Return the number of entries of `table` that are below each query or, if `side` is "right", at most it."""
    if get_namespace(table, queries) is np:
        return np.searchsorted(table, queries, side)
    return _build_jax_search(side)(table, queries)


@functools.cache
def _build_jax_search(side: str) -> Callable[[Array, Array], Array]:
    import jax
    import jax.numpy as jnp
    from jax import lax

    precedes = jnp.less if side == "left" else jnp.less_equal

    @jax.jit
    def search(table: Array, queries: Array) -> Array:
        table, queries = lax.stop_gradient((table, queries))

        def advance(counts: Array, stride: Array) -> tuple[Array, None]:
            candidates = jnp.minimum(counts + stride, len(table))
            return jnp.where(precedes(take_in_bounds(table, candidates - 1), queries), candidates, counts), None

        def bisect(unroll: bool) -> Array:
            strides = 2 ** np.arange((len(table) - 1).bit_length(), dtype=np.int32)[::-1]
            # Derived from the queries, since XLA would spend seconds folding an unrolled first step of constants.
            counts = jnp.where(precedes(table[0], queries), jnp.int32(1), jnp.int32(0))
            return lax.scan(advance, counts, strides, unroll=unroll)[0]

        def search_on_accelerator() -> Array:
            if len(table) > MAX_DENSE_TABLE_SIZE:
                return bisect(unroll=True)
            return jnp.sum(precedes(table, queries[..., None]), axis=-1, dtype=jnp.int32)

        return lax.platform_dependent(cpu=lambda: bisect(unroll=False), default=search_on_accelerator)

    return search


def interpolate(queries: Array, inputs: Float[Array, " n"], outputs: Float[Array, " n"]) -> Array:
    """Return `numpy.interp(queries, inputs, outputs)`. `inputs` may repeat a value, and gradients stay finite.

    If only `outputs` is a JAX array, the search runs in NumPy, and so only once for a compiled program.
    """
    if get_namespace(queries, inputs, outputs) is np:
        return np.interp(queries, inputs, outputs)
    xp = get_namespace(queries, inputs)
    counts = search_sorted(inputs, queries, "right")
    lower, upper = xp.maximum(counts - 1, 0), xp.minimum(counts, len(inputs) - 1)
    start, stop = take_in_bounds(inputs, lower), take_in_bounds(inputs, upper)
    fractions = xp.where(xp.isnan(queries), xp.nan, divide_no_nan(queries - start, stop - start))
    lower_outputs = take_in_bounds(outputs, lower)
    return lower_outputs + fractions * (take_in_bounds(outputs, upper) - lower_outputs)
