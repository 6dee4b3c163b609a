"""Exact log losses of many models, with one logarithm for every 16 rows.

The loss is log(1 + exp(eta)) - y eta. The second term is linear in the model, so its mean needs no rows. Rows of equal
weight share one logarithm, that of the product of their factors 1 + exp(eta), which halves the time on a CPU.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.glm.objective import WeightedRows
from jaxfront.core.lanes.arrays import take_slice
from jaxfront.formulas.arrays import Array

ROWS_PER_LANE = 16
"""The factors in a product. It overflows only if their linear predictors average over 44."""
LANES_PER_BLOCK = 32
"""A block then has the 512 rows of `PopulationRows.compute_risks`."""
MIN_FILL = 0.6
"""The share of the slots that rows must fill, below which the padding costs more than the logarithms that it saves."""


class LogLossLanes(NamedTuple):
    """A population's rows in B blocks of m lanes. A lane holds rows of one group and one weight.

    Attributes:
        columns: The features of each block's slots. Slot i is in lane i mod m.
        offset: The slots' offsets, or minus infinity for an empty slot, whose factor is then 1.
        shares: The share that each of a lane's rows has of each group.
        block_count: The blocks before the padding.
        xy: Each group's E[x y].
        offset_y: Each group's E[offset y].
    """

    columns: Float[Array, "B d slots"]
    offset: Float[Array, "B slots"]
    shares: Float[Array, "B m K"]
    block_count: Int[Array, ""]
    xy: Float[Array, "K d"]
    offset_y: Float[Array, " K"]

    @classmethod
    def from_rows(cls, rows: WeightedRows, group_count: int) -> Self | None:
        """Build from NumPy `rows`, whose padding sets the slots'. Return None if too few weights are equal."""
        indices = np.flatnonzero(rows.shares)
        indices = indices[np.lexsort((rows.shares[indices], rows.groups[indices]))]
        x, y, offset, groups, shares = (column[indices] for column in rows)
        is_first = np.append(True, (np.diff(groups) != 0) | (np.diff(shares) != 0))
        positions = np.arange(len(y))
        depths = (positions - np.maximum.accumulate(positions * is_first)) % ROWS_PER_LANE
        blocks, lanes = np.divmod(np.cumsum(depths == 0) - 1, LANES_PER_BLOCK)
        block_size = ROWS_PER_LANE * LANES_PER_BLOCK
        if np.mean(depths == 0) * ROWS_PER_LANE * MIN_FILL > 1:
            return None

        capacity = max(len(rows.y) // block_size, blocks[-1] + 1)
        slots = depths * LANES_PER_BLOCK + lanes
        columns = np.zeros((capacity, x.shape[1], block_size))
        columns[blocks, :, slots] = x
        slot_offsets = np.full((capacity, block_size), -np.inf)
        slot_offsets[blocks, slots] = offset
        lane_shares = np.zeros((capacity, LANES_PER_BLOCK, group_count))
        lane_shares[blocks, lanes, groups] = shares
        means = np.array([np.bincount(groups, shares * y * column, group_count) for column in (*x.T, offset)])
        return cls(columns, slot_offsets, lane_shares, blocks[-1] + 1, means[:-1].T, means[-1])

    def compute_risks(self, coef: Float[Array, "M d"]) -> Float[Array, "M K"]:
        """Return each group's mean log loss under each model. It is not finite if a product overflows."""

        def add_block(index: Array, risks: Array) -> Array:
            columns, offset, shares = (take_slice(field, index) for field in (self.columns, self.offset, self.shares))
            factors = (1 + jnp.exp(coef @ columns + offset)).reshape(len(coef), ROWS_PER_LANE, LANES_PER_BLOCK)
            return risks + jnp.log(factors.prod(axis=1)) @ shares

        return lax.fori_loop(0, self.block_count, add_block, -coef @ self.xy.T - self.offset_y)
