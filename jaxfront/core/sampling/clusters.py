"""Samplers that draw clusters with replacement, and keep all their rows or a fixed number of each group's.

They sum the outer products of rows sqrt(weight) (x, y, 1), whose last entry is the total weight.
"""

import dataclasses
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxfront.core.lanes.arrays import map_lanes
from jaxfront.core.lanes.cholesky import find_independent_columns
from jaxfront.core.sampling.draws import derive_substream, draw_word_pairs
from jaxfront.core.sampling.samplers import ROW_BLOCK_SIZE, Draw, RowSampler
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.moments import Moments

SHUFFLE_ROUNDS = 16
"""After r rounds, two indices are still dependent with probability about 2^-r."""
WAVE_SUBSTREAM_STRIDE = 2**28
SHUFFLE_SUBSTREAM = 2**27
"""Within a wave's substreams, blocks of clusters count up from 0, and the groups' shuffles from this."""


def shuffle_indices(indices: Int[Array, " n"], count: Int[Array, ""], words: UInt32[Array, "r 2"]) -> Int[Array, " n"]:
    """Apply to `indices` the random permutation of range(`count`) that `words` determine, without building it.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway. A round pairs i with (pivot - i) mod count, and a
    hash of the pair decides whether the two are swapped.
    """
    count = jnp.maximum(count, 1).astype(jnp.uint32)

    def swap_pairs(shuffled: Array, round_words: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, salt = round_words
        partners = jnp.where(shuffled <= pivot, pivot, pivot + count) - shuffled
        hashes = (jnp.maximum(shuffled, partners) ^ salt) * jnp.uint32(0x85EBCA6B)  # MurmurHash3's multipliers
        hashes = (hashes ^ (hashes >> 15)) * jnp.uint32(0xC2B2AE35)
        return jnp.where(hashes >> 31 == 1, partners, shuffled), None

    # A loop, since XLA would compute unrolled rounds again in every fusion that reads them.
    initial = jnp.minimum(indices.astype(jnp.uint32), count - 1)
    return lax.scan(swap_pairs, initial, (words[:, 0] % count, words[:, 1]))[0].astype(indices.dtype)


def _build_draw(
    sums: Float[Array, "K d+2 d+2 R"], counts: Float[Array, "K R"], unbiased: Float[Array, "K d+2 d+2 R"]
) -> Draw:
    """Return the draw of weighted `sums`. A group without rows has moments and a rank of 0."""
    joint = divide_no_nan(sums[:, :-1, :-1], sums[:, -1:, -1:])
    ranks = lax.map(lambda xx: find_independent_columns(xx).sum(axis=0), joint[:, :-1, :-1])
    unbiased_moments = map_lanes(Moments.from_joint, unbiased[:, :-1, :-1], unbiased[:, -1, -1])
    return Draw(map_lanes(Moments.from_joint, joint, counts), ranks, unbiased=unbiased_moments)


@dataclasses.dataclass(frozen=True)
class _ClusterSampler:
    """The first stage of a design with W waves.

    Attributes:
        clusters: Draws the rows of a table with one row for each cluster, as one group.
        wave_scales: A wave's share of each group's rows, over the group's expected weight in the wave's clusters.
    """

    clusters: RowSampler
    wave_scales: Float[Array, "W K"]

    @property
    def cumulative(self) -> Array | None:
        """The clusters' cumulative probabilities, or None if they are equal."""
        return self.clusters.cumulative

    def draw_rows(self, stream: Array, sizes: tuple[int, ...]) -> NoReturn:
        """Raise: the number of rows differs between replicates."""
        raise TypeError("A sample of clusters has no fixed number of rows.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WholeClusterSampler(_ClusterSampler):
    """Draws whole clusters, at a cost that does not depend on their sizes.

    Attributes:
        clusters: A cluster's row holds, for each group, its flattened sums and then its row count.
        cluster_count: The clusters in a sample.
        column_count: d + 2. It is static.
    """

    cluster_count: Int[Array, ""]
    column_count: int = dataclasses.field(metadata={"static": True})

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Draw `cluster_count` clusters in each lane. A larger sample extends a smaller one."""

        def draw_sums(stream: Array) -> tuple[Array, ...]:
            def add_block(index: Array, sums: Array) -> Array:
                is_drawn = index * ROW_BLOCK_SIZE + jnp.arange(ROW_BLOCK_SIZE) < self.cluster_count
                return sums + is_drawn.astype(sums.dtype) @ self.clusters.draw_block(derive_substream(stream, index), 0)

            block_count = -(-self.cluster_count // ROW_BLOCK_SIZE)
            sums = lax.fori_loop(0, block_count, add_block, jnp.zeros_like(self.clusters.rows[0]))
            sums = sums.reshape(len(sizes), -1)
            sums, counts = sums[:, :-1].reshape(len(sizes), self.column_count, self.column_count), sums[:, -1]
            return sums, counts, self.wave_scales[0, :, None, None] * sums

        return _build_draw(*map_lanes(draw_sums, streams))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TwoStageSampler(_ClusterSampler):
    """In each of W waves, draws clusters, and then each group's rows without replacement from all their rows.

    If the drawn clusters hold fewer rows of a group than its size, the sample has all of them.

    Attributes:
        clusters: A cluster's row (2, K) holds each group's end index in `rows`, and its row count.
        rows: The rows sqrt(weight) (x, y, 1), sorted by group and then by cluster.
        cluster_counts: The clusters in each wave.
        wave_sizes: Each group's rows in each wave.
        capacity: An upper bound on `cluster_counts`. It is static.
    """

    rows: Float[Array, "n d+2"]
    cluster_counts: Int[Array, " W"]
    wave_sizes: Int[Array, "W K"]
    capacity: int = dataclasses.field(metadata={"static": True})

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Draw one sample in each lane. With the same cluster counts, a larger sample extends a smaller one."""

        def draw_group(stream: Array, wave: Array, group: Array, table: Array) -> tuple[Array, Array]:
            def add_block(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                slots = index * ROW_BLOCK_SIZE + jnp.arange(ROW_BLOCK_SIZE)
                indices, is_drawn = self.select_rows(stream, wave, group, table, slots)
                rows = jnp.where(is_drawn[:, None], self.rows.at[indices].get(mode="promise_in_bounds"), 0)
                return carry[0] + rows.T @ rows, carry[1] + is_drawn.sum(dtype=rows.dtype)

            initial = jnp.zeros(self.rows.shape[1:] * 2, self.rows.dtype), jnp.zeros((), self.rows.dtype)
            return lax.fori_loop(0, -(-self.wave_sizes[wave, group] // ROW_BLOCK_SIZE), add_block, initial)

        def draw_sums(stream: Array) -> tuple[Array, ...]:
            def draw_wave(wave: Array) -> tuple[Array, ...]:
                table = self.draw_clusters(stream, wave)
                sums, counts = lax.map(lambda group: draw_group(stream, wave, group, table), jnp.arange(len(sizes)))
                scales = self.wave_scales[wave] * table[:, 1, -1].astype(counts.dtype) / jnp.maximum(counts, 1)
                return sums, counts, scales[:, None, None] * sums

            return tuple(values.sum(axis=0) for values in lax.map(draw_wave, jnp.arange(len(self.cluster_counts))))

        return _build_draw(*map_lanes(draw_sums, streams))

    def draw_clusters(self, stream: UInt32[Array, " 2"], wave: Array) -> Int[Array, "K 2 capacity"]:
        """Return, for each group and drawn cluster, its end index in `rows` and among the wave's pooled rows."""
        drawn = self.clusters.draw_rows(derive_substream(stream, wave * WAVE_SUBSTREAM_STRIDE), (self.capacity,))
        ends, counts = drawn.T.reshape(2, -1, self.capacity)
        counts = jnp.where(jnp.arange(self.capacity) < self.cluster_counts[wave], counts, 0)
        return jnp.stack([ends, jnp.cumsum(counts, axis=1, dtype=ends.dtype)], axis=1)

    def select_rows(
        self, stream: UInt32[Array, " 2"], wave: Array, group: Array, table: Array, slots: Int[Array, " n"]
    ) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
        """Return the indices in `rows` of the `slots` of a group's sample in a wave, and whether each slot is filled.

        `table` is the result of `draw_clusters`.
        """
        ends, pooled_ends = table[group]
        substream = derive_substream(stream, wave * WAVE_SUBSTREAM_STRIDE + SHUFFLE_SUBSTREAM + group)
        words = jnp.stack(draw_word_pairs(substream, SHUFFLE_ROUNDS), axis=1)
        pooled = shuffle_indices(slots.astype(ends.dtype), pooled_ends[-1], words)
        is_drawn = slots < jnp.minimum(self.wave_sizes[wave, group], pooled_ends[-1])
        cluster_indices = jnp.searchsorted(pooled_ends[:-1], pooled, side="right", method="scan")
        return jnp.where(is_drawn, (ends - pooled_ends)[cluster_indices] + pooled, 0), is_drawn
