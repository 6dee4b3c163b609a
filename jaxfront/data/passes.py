"""Parallel passes over a `Dataset`. Results are combined in a fixed order, whatever the number of threads.

A *batch* is a list of blocks whose rows are independent of all other rows: one block or, if the dataset is clustered,
the blocks of some whole clusters. `floats_per_row` is the size of the temporaries that a function allocates for each
row, from which the block size follows.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import BLOCK_FLOATS, Block, BlockClusters, BlockReader
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads

type Sums = tuple[Any, ...]
"""Arrays or numbers that combine by addition."""


def reduce_by_group[Result](
    dataset: Dataset,
    function: Callable[[Block], Result],
    combine: Callable[[Result, Result], Result] = operator.add,
    floats_per_row: int = 0,
) -> list[Any]:
    """Return, for each group, `function` of its blocks folded by `combine`, or None. Clusters are ignored."""
    totals = _reduce_blocks(dataset, lambda block: (block.group, function(block)), combine, floats_per_row)
    return [totals.get(group) for group in range(len(dataset.groups))]


def sum_batches(dataset: Dataset, function: Callable[[list[Block]], Sums], floats_per_row: int) -> Sums:
    """Return the sum of `function` over all batches."""
    if dataset.is_clustered:
        return functools.reduce(_add_sums, _map_cluster_batches(dataset, function, floats_per_row))
    return _reduce_blocks(dataset, lambda block: (0, function([block])), _add_sums, floats_per_row)[0]


def sum_batches_by_group(
    dataset: Dataset, function: Callable[[list[Block]], Sequence[Sums]], floats_per_row: int
) -> list[Floats]:
    """Return each group's total of `function`, which gives sums for each block of a batch, on a new first axis (K)."""
    if not dataset.is_clustered:
        totals = reduce_by_group(dataset, lambda block: function([block])[0], _add_sums, floats_per_row)
        return list(map(np.array, zip(*totals, strict=True)))

    def sum_batch(blocks: list[Block]) -> Sums:
        membership = np.eye(len(dataset.groups))[:, [block.group for block in blocks]]
        return tuple(np.tensordot(membership, sums, 1) for sums in zip(*function(blocks), strict=True))

    return list(sum_batches(dataset, sum_batch, floats_per_row))


def _add_sums(first: Sums, second: Sums) -> Sums:
    return tuple(map(operator.add, first, second))


def _choose_block_size(dataset: Dataset, floats_per_row: int) -> int:
    """Return a row count that fits the cache, unless so few rows would not outweigh adding up their d x d sums."""
    row_floats = dataset.column_count + floats_per_row
    amortizing_size = min(max(2 * dataset.column_count, 128), 4 * BLOCK_FLOATS // row_floats)
    return max(BLOCK_FLOATS // row_floats, amortizing_size, 16)


def _choose_task_size(row_count: int, max_size: int) -> int:
    """Return the size of an even number of equal tasks, so that no thread runs the last one alone."""
    return max_size if row_count <= max_size else math.ceil(row_count / (2 * math.ceil(row_count / (2 * max_size))))


def _reduce_blocks[Result](
    dataset: Dataset,
    function: Callable[[Block], tuple[int, Result]],
    combine: Callable[[Result, Result], Result],
    floats_per_row: int,
) -> dict[int, Result]:
    """Fold the results of `function`, which returns a key and a result for each block, by key."""
    block_size = _choose_block_size(dataset, floats_per_row)
    max_task_size = max(min(ROWS_PER_TASK, 8 * block_size), block_size * len(dataset.groups))

    def accumulate(totals: dict[int, Result], key: int, result: Result) -> None:
        totals[key] = combine(totals[key], result) if key in totals else result

    def run_task(reader: BlockReader, task_size: int, start: int) -> dict[int, Result]:
        task_totals: dict[int, Result] = {}
        for group, rows in split_rows_by_code(reader.target.codes[start : start + task_size]):
            for row_indices in np.array_split(start + rows, math.ceil(len(rows) / block_size)):
                accumulate(task_totals, *function(reader.read_block(group, row_indices)))
        return task_totals

    totals: dict[int, Result] = {}
    for reader in dataset.open_readers():
        row_count = reader.chunk.table.row_count
        task_size = _choose_task_size(row_count, max_task_size)
        for task_totals in map_on_threads(
            functools.partial(run_task, reader, task_size), range(0, row_count, task_size)
        ):
            for key, result in task_totals.items():
                accumulate(totals, key, result)
    return totals


def _map_cluster_batches(
    dataset: Dataset, function: Callable[[list[Block]], Sums], floats_per_row: int
) -> Iterator[Sums]:
    batch_size = 4 * _choose_block_size(dataset, floats_per_row)
    seen_labels: set[Any] = set()

    def run_task(reader: BlockReader, row_indices: Integers) -> Sums:
        return function(_read_cluster_batch(reader, row_indices))

    for reader in dataset.open_readers():
        clusters = reader.chunk.clusters
        assert clusters is not None
        if repeated := seen_labels.intersection(clusters.values):
            raise InputError(
                "Each of ", Parameter("clusters"), f" must lie in one chunk; {repeated.pop()!r} is in two chunks."
            )
        seen_labels.update(clusters.values)
        order = np.flatnonzero(reader.target.codes >= 0)
        order = order[np.argsort(clusters.codes[order], kind="stable")]
        sorted_codes = clusters.codes[order]
        starts = np.unique(np.searchsorted(sorted_codes, sorted_codes[::batch_size]))
        yield from map_on_threads(functools.partial(run_task, reader), np.split(order, starts)[1:])


def _read_cluster_batch(reader: BlockReader, row_indices: Integers) -> list[Block]:
    """Return one block for each group that has rows among `row_indices`, which hold whole clusters."""
    assert reader.chunk.clusters is not None
    distinct_codes, codes = np.unique(reader.chunk.clusters.codes[row_indices], return_inverse=True)
    is_unseen = np.ones(len(distinct_codes), bool)
    blocks = []
    for group, members in split_rows_by_code(reader.target.codes[row_indices]):
        is_first_block = is_unseen & (np.bincount(codes[members], minlength=len(is_unseen)) > 0)
        is_unseen &= ~is_first_block
        blocks.append(reader.read_block(group, row_indices[members], BlockClusters(codes[members], is_first_block)))
    return blocks
