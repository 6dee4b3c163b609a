"""The indices of a replicate's rows, in arrays of a fixed length, so that sample sizes are values and not shapes."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, UInt32

from jaxfront.core.sampling.clusters import TwoStageSampler
from jaxfront.core.sampling.samplers import ROW_BLOCK_SIZE, RowSampler, draw_indexed_block
from jaxfront.formulas.arrays import Array


class Selection(NamedTuple):
    """One sample, in n slots.

    Attributes:
        indices: Each slot's index among the population's rows.
        sample_weight: Its weight in a fit, or 0 if the slot is empty.
        unbiased_shares: Its weight in an unbiased estimate of its group's mean. Unlike shares of `sample_weight`,
            these sum to 1 only on average if clusters are drawn.
    """

    indices: Int[Array, " n"]
    sample_weight: Float[Array, " n"]
    unbiased_shares: Float[Array, " n"]


def _assign_blocks(sizes: Int[Array, " C"], block_count: int) -> tuple[Int[Array, " B"], Int[Array, "B m"]]:
    """Give consecutive blocks of slots to cells of `sizes` rows. Return each block's cell, and its slots in that cell.

    Surplus blocks go to the last cell, with slots beyond its size.
    """
    block_counts = -(-sizes // ROW_BLOCK_SIZE)
    ends = jnp.cumsum(block_counts)
    blocks = jnp.arange(block_count)
    cells = jnp.searchsorted(ends[:-1], blocks, side="right", method="compare_all")
    return cells, (blocks - (ends - block_counts)[cells])[:, None] * ROW_BLOCK_SIZE + jnp.arange(ROW_BLOCK_SIZE)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowSelector:
    """Selects the independent rows that the population's `RowSampler` draws from the same stream.

    Attributes:
        sampler: That sampler, with the row indices as its rows.
        sizes: Each group's rows.
        block_count: The blocks of `ROW_BLOCK_SIZE` slots: at least enough for every group. It is static.
    """

    sampler: RowSampler
    sizes: Int[Array, " K"]
    block_count: int = dataclasses.field(metadata={"static": True})

    def select(self, stream: UInt32[Array, " 2"]) -> Selection:
        """Return the sample of `stream`."""

        def draw_block(group: Array, index: Array) -> Array:
            return draw_indexed_block(self.sampler.draw_block, stream, group, len(self.sizes), index)

        groups, slots = _assign_blocks(self.sizes, self.block_count)
        sizes = self.sizes[groups, None]
        indices = jax.vmap(draw_block)(groups, slots[:, 0] // ROW_BLOCK_SIZE)
        return Selection(indices.ravel(), (slots < sizes).ravel() * 1.0, ((slots < sizes) / sizes).ravel())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClusterSelector:
    """Selects the rows that a `TwoStageSampler` draws from the same stream.

    Attributes:
        sampler: That sampler. With unlimited `wave_sizes`, it keeps its clusters whole.
        relative_weights: Each population row's weight in a fit.
        block_count: The blocks of `ROW_BLOCK_SIZE` slots. It is static.
    """

    sampler: TwoStageSampler
    relative_weights: Float[Array, " N"]
    block_count: int = dataclasses.field(metadata={"static": True})

    def select(self, stream: UInt32[Array, " 2"]) -> Selection:
        """Return the sample of `stream`. Its weights are NaN if it exceeds the slots."""
        sampler = self.sampler
        wave_count, group_count = sampler.wave_sizes.shape
        tables = jax.vmap(sampler.draw_clusters, (None, 0))(stream, jnp.arange(wave_count))
        pooled_sizes = tables[:, :, 1, -1]
        sizes = jnp.minimum(sampler.wave_sizes, pooled_sizes)

        def select_block(cell: Array, slots: Array) -> tuple[Array, Array]:
            wave, group = jnp.divmod(cell, group_count)
            return sampler.select_rows(stream, wave, group, tables[wave], slots)

        cells, slots = _assign_blocks(sizes.ravel(), self.block_count)
        indices, is_drawn = jax.vmap(select_block)(cells, slots)
        sample_weight = jnp.where(is_drawn.sum() == sizes.sum(), is_drawn * self.relative_weights[indices], jnp.nan)
        scales = (sampler.wave_scales * pooled_sizes / jnp.maximum(sizes, 1)).ravel()
        return Selection(indices.ravel(), sample_weight.ravel(), (sample_weight * scales[cells, None]).ravel())
