"""Sums of a kernel's statistics on one device, in constant memory."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool

from jaxfront.core.kernels import with_full_precision
from jaxfront.formulas.arrays import Array
from jaxfront.simulation.runner.job import BinIndices, Kernel, LaneArrays

type StackedArrays = dict[str, Array]


@with_full_precision
def sum_statistics(
    kernel: Kernel, start: Array, stop: Array, batch_size: int, reduce_each_batch: bool = False
) -> StackedArrays:
    """Return each statistic's sum (E, ...) over the indices in [start, stop), computed `batch_size` at a time.

    With `reduce_each_batch`, the loop holds one sum for each statistic. Otherwise it holds one in each lane, and the
    lanes are reduced once, after it.
    """

    @jax.jit  # traced once, for its shapes and for the loop
    def compute_batch(batch_index: Array) -> tuple[LaneArrays, LaneArrays]:
        indices = start + batch_index * batch_size + jnp.arange(batch_size)
        terms, bins = _mask_lanes(kernel(indices)[0], indices < stop)
        if reduce_each_batch:  # one lane takes every batch's rounding error, so it has the widest float
            terms = jax.tree.map(lambda array: array.sum(axis=-1, keepdims=True).astype(float), terms)
        return terms, bins

    def add_batch(batch_index: Array, totals: tuple[LaneArrays, StackedArrays]) -> tuple[LaneArrays, StackedArrays]:
        lane_sums, histograms = totals
        terms, bins = compute_batch(batch_index)
        return jax.tree.map(jnp.add, lane_sums, terms), _add_to_histograms(histograms, bins)

    terms, bins = jax.eval_shape(compute_batch, start)
    zeros = jax.tree.map(jnp.zeros_like, terms), _allocate_histograms(bins)
    batch_count = (stop - start + batch_size - 1) // batch_size
    lane_sums, histograms = lax.fori_loop(0 * start, batch_count, add_batch, zeros)
    return _reduce_lanes(lane_sums) | histograms


@with_full_precision
def record_batch(kernel: Kernel, start: Array, stop: Array, batch_size: int) -> tuple[StackedArrays, StackedArrays]:
    """Return the sums (E, ...) of one batch's indices below `stop`, and all its records (E, batch_size, ...)."""
    indices = start + jnp.arange(batch_size)
    statistics, records = kernel(indices)
    terms, bins = _mask_lanes(statistics, indices < stop)
    sums = _reduce_lanes(terms) | _add_to_histograms(_allocate_histograms(bins), bins)
    return sums, {name: jnp.moveaxis(jnp.stack(arrays), -1, 1) for name, arrays in records.items()}


def _mask_lanes(statistics: LaneArrays, lane_mask: Bool[Array, " R"]) -> tuple[LaneArrays, LaneArrays]:
    """Return the array statistics with 0 outside `lane_mask`, and the `BinIndices` with an out-of-range index there.

    Booleans become integers, so that their sums are counts.
    """
    bins = {name: items for name, items in statistics.items() if isinstance(items[0], BinIndices)}
    terms = {name: items for name, items in statistics.items() if name not in bins}
    return (
        jax.tree.map(lambda array: jnp.where(lane_mask, array, 0), terms),
        jax.tree.map(lambda indices: jnp.where(lane_mask, indices, jnp.iinfo(indices.dtype).max), bins),
    )


def _reduce_lanes(lane_sums: LaneArrays) -> StackedArrays:
    return {name: jnp.stack([array.sum(axis=-1) for array in arrays]) for name, arrays in lane_sums.items()}


def _allocate_histograms(bins: LaneArrays) -> StackedArrays:
    """Return zero counts (E, ..., bin_count). A call covers fewer than 2^32 replicates, so they cannot overflow."""
    return {
        name: jnp.zeros((len(items), *items[0].indices.shape[:-1], items[0].bin_count), jnp.uint32)
        for name, items in bins.items()
    }


def _add_to_histograms(histograms: StackedArrays, bins: LaneArrays) -> StackedArrays:
    """Add 1 to the bin of each lane and cell. Out-of-range indices are dropped."""

    def add_counts(counts: Array, items: list[Any]) -> Array:
        indices = jnp.stack([item.indices for item in items])
        add_to_cell = jax.vmap(lambda cell_counts, cell_indices: cell_counts.at[cell_indices].add(1, mode="drop"))
        return add_to_cell(counts.reshape(-1, counts.shape[-1]), indices.reshape(-1, indices.shape[-1])).reshape(
            counts.shape
        )

    return {name: add_counts(counts, bins[name]) for name, counts in histograms.items()}
