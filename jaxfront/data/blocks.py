"""Blocks: cache-sized matrices of encoded rows, each from one group."""

from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.chunks import Chunk
from jaxfront.data.encoding import Encoding
from jaxfront.data.grouped import GroupedValues
from jaxfront.formulas.arrays import get_namespace

BLOCK_FLOATS = 2**19
"""A block and its temporaries stay in cache, yet take long enough that threads seldom wait for the GIL."""
MAX_COLUMN_MAJOR_WIDTH = 12
"""Up to this many columns are stored column-major, since NumPy's inner loops would be short along a row."""


class BlockClusters(NamedTuple):
    """The clusters of one block's n rows, among the C whole clusters of a batch of blocks.

    Attributes:
        codes: (n,) each row's cluster index.
        is_first_block: (C,) whether this is the first block with rows of the cluster. A cluster can span groups, and
            so blocks, and a per-cluster term is counted in its first block.
    """

    codes: Integers
    is_first_block: Mask

    def sum(self, values: Floats) -> Floats:
        """Return the sums (..., C) of `values` (..., n) over this block's rows of each cluster."""
        from scipy.sparse import csr_array

        row_count, cluster_count = len(self.codes), len(self.is_first_block)
        indicator = csr_array((np.ones(row_count), self.codes, np.arange(row_count + 1)), (row_count, cluster_count))
        return (values.reshape(-1, row_count) @ indicator).reshape(*values.shape[:-1], cluster_count)


class Block(NamedTuple):
    """n rows of one group. In a pass on an accelerator, its fields are traced JAX arrays.

    Attributes:
        group: The group's index.
        rows: (n, d + 2) the rows (1, x, y), minus `Dataset.shift`.
        row_indices: (n,) their indices in their chunk.
        sample_weight: (n,) their scaled sample weights, or None if the dataset has none.
        group_total: The sum of the scaled sample weights over the whole group.
        clusters: Their clusters, in a pass that keeps clusters whole. Otherwise None.
        offset: (n,) what they add to any model's linear predictor, or None if the dataset has no offset.
        chunk_target: The targets of their whole chunk.
        first_row: The number of rows in the earlier chunks.
    """

    group: int
    rows: Floats
    row_indices: Integers
    sample_weight: Floats | None
    group_total: float
    clusters: BlockClusters | None = None
    offset: Floats | None = None
    chunk_target: Any = None
    first_row: int = 0

    @property
    def target(self) -> Floats:
        """(n,) the exact targets. Adding the shift back to `rows` would round a tiny positive one to 0."""
        return self.chunk_target[self.row_indices]

    @property
    def row_ids(self) -> Integers:
        """(n,) the rows' indices among all chunks."""
        return self.row_indices + self.first_row

    @property
    def row_weights(self) -> Floats:
        """(n,) the sample weights, or ones."""
        return np.ones(len(self.rows)) if self.sample_weight is None else self.sample_weight

    @property
    def shares(self) -> Floats:
        """(n,) each row's share of its group's weight. A group's mean is the sum of `values @ shares` over blocks."""
        return self.row_weights / self.group_total

    @property
    def weighted_rows(self) -> Floats:
        """(n, d + 2) the rows times the roots of their weights, whose Gram matrix is the weighted one."""
        xp = get_namespace(self.rows)
        return self.rows if self.sample_weight is None else self.rows * xp.sqrt(self.sample_weight)[:, None]


class BlockReader:
    """Encodes rows of one chunk on demand, so that the whole design matrix is never in memory."""

    def __init__(
        self,
        chunk: Chunk,
        target: GroupedValues,
        encoding: Encoding,
        shift: Floats,
        group_totals: Floats,
        first_row: int,
    ) -> None:
        self.chunk = chunk
        self.target = target
        self._shift = shift
        self._first_row = first_row
        self._group_totals = group_totals
        self._write_features = encoding.build_feature_writer(chunk.table, chunk.row_mask)
        self._order: Any = "F" if chunk.table.matrix is None or len(shift) <= MAX_COLUMN_MAJOR_WIDTH else "C"

    def read_rows(self, row_indices: Integers) -> Floats:
        """Return the rows (1, x, y) at `row_indices`, minus the shift."""
        rows = np.empty((len(row_indices), len(self._shift)), order=self._order)
        rows[:, 0] = 1
        self._write_features(row_indices, self._shift[1:-1], rows[:, 1:-1])
        np.subtract(self.target.values[row_indices], self._shift[-1], out=rows[:, -1])
        return rows

    def read_block(self, group: int, row_indices: Integers, clusters: BlockClusters | None = None) -> Block:
        """Return the block of the rows at `row_indices`, which all belong to `group`."""
        sample_weight = None if self.target.sample_weight is None else self.target.sample_weight[row_indices]
        rows = self.read_rows(row_indices)
        offset = None if self.chunk.table.offset is None else self.chunk.table.offset[row_indices]
        total, target = self._group_totals[group], self.target.values
        return Block(group, rows, row_indices, sample_weight, total, clusters, offset, target, self._first_row)
