"""The rows of a dataset in working coordinates z, in which the groups' mean second moment is the identity."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import BLOCK_FLOATS, Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.passes import Sums, reduce_by_group
from jaxfront.runtime.parallel import map_on_threads

MAX_CACHED_FLOATS = 2**23
"""64 MB. Larger data is encoded again in each pass, so that the extra memory does not grow with it."""


@dataclasses.dataclass
class WorkingBlock:
    """n rows of one group.

    Attributes:
        group: The group's index.
        stored: (m, n) the rows, as columns.
        transform: (m, p) the map from `stored` to z, or None if they are z. It is applied to whichever operand is
            smaller.
        target: (n,).
        offset: (n,) or None.
        shares: (n,) each row's share of its group's weight.
        row_ids: (n,) each row's index among all chunks.
    """

    group: int
    stored: Floats
    transform: Floats | None
    target: Floats
    offset: Floats | None
    shares: Floats
    row_ids: Integers

    @functools.cached_property
    def columns(self) -> Floats:
        """(p, n) the working rows z, as columns."""
        return self.stored if self.transform is None else self.transform.T @ self.stored

    @property
    def squared_norms(self) -> Floats:
        """(n,) each row's |z|^2."""
        return np.einsum("pn,pn->n", self.columns, self.columns)

    def multiply(self, coef: Floats) -> Floats:
        """Return z' b (..., n) for each b in `coef` (..., p)."""
        return (coef if self.transform is None else coef @ self.transform.T) @ self.stored

    def predict(self, coef: Floats) -> Floats:
        """Return the linear predictors (L, n) of `coef` (L, p), with the offset."""
        eta = self.multiply(coef)
        return eta if self.offset is None else np.add(eta, self.offset, out=eta)

    def sum_rows(self, values: Floats) -> Floats:
        """Return sum_i values[l, i] z_i, of shape (L, p)."""
        sums = values @ self.stored.T
        return sums if self.transform is None else sums @ self.transform

    def locate_rows(self, row_ids: Integers) -> tuple[Integers, Integers]:
        """Return the indices in `row_ids` of the rows that this block holds, and their indices in the block."""
        order = np.argsort(self.row_ids, kind="stable")
        indices = order[np.searchsorted(self.row_ids[order[:-1]], row_ids)]
        matches = np.flatnonzero(self.row_ids[indices] == row_ids)
        return matches, indices[matches]

    def split(self, max_size: int) -> list["WorkingBlock"]:
        """Return views of equal parts of at most `max_size` rows."""
        row_count = len(self.target)
        if row_count <= max_size:
            return [self]
        size = math.ceil(row_count / math.ceil(row_count / max_size))
        return [self._select(slice(start, start + size)) for start in range(0, row_count, size)]

    def _select(self, rows: slice) -> "WorkingBlock":
        offset = None if self.offset is None else self.offset[rows]
        vectors = self.target[rows], offset, self.shares[rows], self.row_ids[rows]
        return WorkingBlock(self.group, self.stored[:, rows], self.transform, *vectors)


@dataclasses.dataclass(frozen=True)
class WorkingRows:
    """Passes over `dataset` in working coordinates.

    Attributes:
        dataset: The rows.
        transform: (d + 1, p) the map from a shifted row (1, x) to z.
        is_ill_conditioned: Whether products with untransformed rows would cancel.
        cache: All blocks, or None if each pass reads `dataset`.
    """

    dataset: Dataset
    transform: Floats
    is_ill_conditioned: bool
    cache: list[WorkingBlock] | None = None

    def convert(self, block: Block, is_eager: bool = False) -> WorkingBlock:
        """Return `block` in working coordinates. Unless `is_eager`, its rows are transformed only when required."""
        stored = block.rows[:, :-1].T
        vectors = block.target, block.offset, block.shares, block.row_ids
        if is_eager or self.is_ill_conditioned:
            return WorkingBlock(block.group, self.transform.T @ stored, None, *vectors)
        return WorkingBlock(block.group, stored, self.transform, *vectors)

    def load_cache(self) -> Self:
        """Return these rows with a cache, if they fit in `MAX_CACHED_FLOATS`."""
        if self.dataset.sizes.sum() * (self.dataset.column_count + 2) > MAX_CACHED_FLOATS:
            return self
        by_group = reduce_by_group(self.dataset, lambda block: [self.convert(block, is_eager=True)])
        return dataclasses.replace(self, cache=[block for blocks in by_group for block in blocks])

    def sum_by_group(self, function: Callable[[WorkingBlock], Sums], floats_per_row: int) -> list[Any]:
        """Return each group's sum of `function` over its blocks. Overflow is silent, and gives infinity or NaN."""

        def add(first: Sums | None, second: Sums) -> Sums:
            with np.errstate(all="ignore"):
                return second if first is None else tuple(map(operator.add, first, second))

        def sum_block(block: WorkingBlock) -> Sums:
            with np.errstate(all="ignore"):
                return functools.reduce(add, map(function, block.split(max(BLOCK_FLOATS // floats_per_row, 64))))

        if self.cache is None:
            return reduce_by_group(self.dataset, lambda block: sum_block(self.convert(block)), add)
        is_large = self.dataset.sizes.sum() * floats_per_row > 2 * BLOCK_FLOATS  # else starting threads costs more
        block_sums = map_on_threads(sum_block, self.cache) if is_large else map(sum_block, self.cache)
        totals: list[Any] = [None] * len(self.dataset.groups)
        for block, sums in zip(self.cache, block_sums, strict=True):
            totals[block.group] = add(totals[block.group], sums)
        return totals
