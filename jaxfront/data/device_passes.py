"""Passes over a `Dataset` whose features are on an accelerator. Importing this module imports JAX.

The host holds the targets, groups and sample weights, and selects each block's rows. Blocks are padded to one of a few
sizes, so that a function is not compiled again for each row count.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.grouped import GroupedValues, split_rows_by_code
from jaxfront.formulas.arrays import Array
from jaxfront.runtime.jax_scope import use_float64_scope

BLOCK_SIZES = (2**10, 2**13, 2**16)
"""Far apart, so that few are compiled. The largest leaves some 15 blocks, and their launches, for a million rows."""
MAX_BLOCK_FLOATS = 2**26
"""512 MiB for a block and its temporaries, which leaves nearly all of the device's memory to the caller."""


def sum_on_device(dataset: Dataset, function: Callable[..., Any], *arguments: Any, floats_per_row: int = 0) -> Any:
    """Return each group's sum of `function(block, *arguments)`, as NumPy arrays with a new first axis (K).

    `function` is traced in float64, and returns a pytree of arrays to which rows of sample weight 0 add nothing.
    `arguments` are pytrees. Their NumPy arrays are inputs of the compiled program, and their other leaves are static.
    """
    (chunk,) = dataset.chunks
    matrix = chunk.table.matrix
    target = dataset.encode_target(chunk)
    block_size = _choose_block_size(dataset, floats_per_row)
    leaves, structure = jax.tree.flatten(arguments)
    static_leaves = tuple(None if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
    arrays = [leaf if isinstance(leaf, np.ndarray) else None for leaf in leaves]

    with use_float64_scope(), jax.default_device(matrix.device):
        arrays, shift = jax.device_put((arrays, dataset.shift))

        def sum_block(group: int, row_indices: Integers) -> Any:
            row_indices, sample_weight = _pad_block(row_indices, target, block_size)
            block = Block(group, matrix.take_rows(row_indices), row_indices, sample_weight, dataset.group_totals[group])
            return _apply_to_block(function, structure, static_leaves, arrays, block, target.values[row_indices], shift)

        totals = []
        for group, rows in split_rows_by_code(target.codes):
            block_sums = (
                sum_block(group, rows[start : start + block_size]) for start in range(0, len(rows), block_size)
            )
            totals.append(jax.device_get(functools.reduce(_add_sums, block_sums)))
    return jax.tree.map(lambda *group_sums: np.stack(group_sums), *totals)


def _choose_block_size(dataset: Dataset, floats_per_row: int) -> int:
    """Return the smallest of `BLOCK_SIZES` that holds a group of average size, or less if memory requires it."""
    size = next((size for size in BLOCK_SIZES if size >= dataset.sizes.mean()), BLOCK_SIZES[-1])
    return min(size, max(MAX_BLOCK_FLOATS // (dataset.column_count + floats_per_row), 1))


def _pad_block(row_indices: Integers, target: GroupedValues, block_size: int) -> tuple[Integers, Floats]:
    """Return `block_size` row indices and sample weights. The padding repeats the last row with weight 0."""
    sample_weight = np.zeros(block_size)
    sample_weight[: len(row_indices)] = 1 if target.sample_weight is None else target.sample_weight[row_indices]
    return np.pad(row_indices, (0, block_size - len(row_indices)), mode="edge"), sample_weight


@functools.partial(jax.jit, static_argnames=("function", "structure", "static_leaves"))
def _apply_to_block(
    function: Callable[..., Any],
    structure: Any,
    static_leaves: tuple[Hashable, ...],
    arrays: list[Array],
    block: Block,
    target: Array,
    shift: Array,
) -> Any:
    """Return `function` of `block`, whose rows hold only the raw features, once they are (1, x, y) minus `shift`."""
    rows = jnp.column_stack([jnp.ones_like(target), block.rows.astype(target.dtype), target]) - shift
    leaves = [leaf if array is None else array for leaf, array in zip(static_leaves, arrays, strict=True)]
    return function(block._replace(rows=rows), *structure.unflatten(leaves))


@jax.jit
def _add_sums(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)
