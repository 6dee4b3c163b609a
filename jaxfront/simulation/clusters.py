"""The clusters of a population of rows, and the samplers of designs on them."""

import functools

import numpy as np

from jaxfront.core.sampling.clusters import TwoStageSampler, WholeClusterSampler
from jaxfront.core.sampling.samplers import RowSampler
from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.designs import ClusterMoments, Design
from jaxfront.runtime.limits import require_memory

MIN_CAPACITY = 256
"""Cluster counts are padded to this times a power of 4, so that few programs are compiled."""
MIN_PADDED_ROWS = 2**14
"""Rows are padded to a power of two of at least this, so that all small populations share one compiled program."""


def count_padded_rows(row_count: int, minimum: int = MIN_PADDED_ROWS) -> int:
    """Return the length to which a table of `row_count` rows is padded."""
    return max(minimum, 1 << (row_count - 1).bit_length())


def _pad_rows(table: np.ndarray, minimum: int = MIN_PADDED_ROWS) -> np.ndarray:
    padding = count_padded_rows(len(table), minimum) - len(table)
    return np.pad(table, [(0, padding)] + [(0, 0)] * (table.ndim - 1), mode="edge")


class ClusterFrame:
    """C clusters of rows that are sorted by group and then by cluster.

    A cluster is drawn in proportion to the mean sample weight of its rows, and a fit weights each row relative to
    that mean. So the draws represent the weighted population, and clusters of one row are drawn as rows are.

    Attributes:
        rows: (n, d + 1) the working rows.
        codes: (n,) each row's cluster index.
        counts: (C, K) each cluster's rows of each group.
        probabilities: (C,) each cluster's probability of being drawn.
        relative_weights: (n,) each row's sample weight over its cluster's mean.
        mean_sizes: (K,) each group's expected rows in a drawn cluster.
    """

    def __init__(self, rows: Floats, sample_weight: Floats, codes: Integers, sizes: Integers) -> None:
        cluster_count, group_count = int(codes.max()) + 1, len(sizes)
        if cluster_count < 2:
            raise InputError(Parameter("clusters"), " has 1 distinct value. A population needs at least 2 clusters.")
        float_count = 6 * cluster_count * group_count * (rows.shape[1] + 1) ** 2
        require_memory(float_count, f"The moments of {cluster_count:,} clusters", "Use a sample of the clusters.")
        self.rows = rows
        self.codes = codes
        self._cells = np.repeat(np.arange(group_count), sizes) + group_count * codes
        self.counts = np.bincount(self._cells, minlength=cluster_count * group_count).reshape(-1, group_count)
        mean_weights = np.bincount(codes, sample_weight) / self.counts.sum(axis=1)
        self.probabilities = mean_weights / mean_weights.sum()
        self.relative_weights = sample_weight / mean_weights[codes]
        self.mean_sizes = self.probabilities @ self.counts
        self._mean_totals = np.bincount(self._cells % group_count, sample_weight) / mean_weights.sum()

    def __len__(self) -> int:
        return len(self.counts)

    def replace_rows(self, rows: Floats) -> "ClusterFrame":
        """Return the same clusters and weights, with other `rows` (n, d + 1)."""
        sample_weight = self.relative_weights * self.probabilities[self.codes]
        return ClusterFrame(rows, sample_weight, self.codes, self.counts.sum(axis=0))

    @functools.cached_property
    def moments(self) -> ClusterMoments:
        """The clusters' sums, for the first-order formulas."""
        return ClusterMoments(self._sums[..., :-1, :-1], self._sums[..., -1, -1], self.counts, self.probabilities)

    def build_sampler(self, design: Design) -> WholeClusterSampler | TwoStageSampler:
        """Return the sampler of `design`. Both kinds draw the same clusters from a seed."""
        waves = [(sizes, count) for sizes, count in design.waves if count]
        wave_sizes, cluster_counts = (np.array(values) for values in zip(*waves, strict=True))
        scales = divide_no_nan(wave_sizes, design.sizes * np.outer(cluster_counts, self._mean_totals))
        wave_sizes, cluster_counts = wave_sizes.astype(np.int64), cluster_counts.astype(np.int64)
        if design.is_whole:
            return WholeClusterSampler(self._sum_sampler, scales, cluster_counts[0], self._sums.shape[-1])
        capacity = MIN_CAPACITY
        while capacity < cluster_counts.max():
            capacity *= 4
        return TwoStageSampler(self._index_sampler, scales, self._scaled_rows, cluster_counts, wave_sizes, capacity)

    @functools.cached_property
    def _scaled_rows(self) -> Floats:
        rows = np.column_stack([self.rows, np.ones(len(self.rows))])
        return _pad_rows(rows * np.sqrt(self.relative_weights)[:, None])

    @functools.cached_property
    def _sums(self) -> Floats:
        """(C, K, d + 2, d + 2) the sums of the outer products of the scaled rows."""
        rows = self._scaled_rows[: len(self.rows)]
        starts = np.flatnonzero(np.diff(self._cells, prepend=-1))
        sums = np.zeros((self.counts.size, rows.shape[1], rows.shape[1]))
        for index, column in enumerate(rows.T):
            sums[self._cells[starts], index] = np.add.reduceat(rows * column[:, None], starts)
        return sums.reshape(*self.counts.shape, *sums.shape[1:])

    @functools.cached_property
    def _sum_sampler(self) -> RowSampler:
        return self._build_table_sampler(np.dstack([self._sums.reshape(*self.counts.shape, -1), self.counts]))

    @functools.cached_property
    def _index_sampler(self) -> RowSampler:
        ends = np.cumsum(self.counts.T).reshape(self.counts.T.shape).T
        return self._build_table_sampler(np.stack([ends, self.counts], axis=1))

    def _build_table_sampler(self, table: np.ndarray) -> RowSampler:
        """Return a sampler of the clusters' flattened entries in `table` (C, ...)."""
        cumulative = _pad_rows(np.cumsum(self.probabilities), MIN_CAPACITY) if np.ptp(self.probabilities) else None
        return RowSampler(_pad_rows(table.reshape(len(self), -1), MIN_CAPACITY), np.array([0, len(self)]), cumulative)
