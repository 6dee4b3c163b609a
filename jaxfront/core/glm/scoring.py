"""Exact risks of many models on a population of rows."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.glm.log_loss_lanes import LogLossLanes
from jaxfront.core.glm.objective import WeightedRows
from jaxfront.core.lanes.arrays import is_true_for_any_replicate
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.losses import LOG_LOSS, Loss

SCORING_BLOCK_SIZE = 512
"""The rows scored at a time. One replicate's linear predictors then stay in a CPU's cache, and a batch's fill a GPU."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PopulationRows:
    """A population's rows, sorted by group, and its loss.

    Attributes:
        rows: The rows, padded to a multiple of `SCORING_BLOCK_SIZE` so that populations share compiled programs.
        row_count: The rows before the padding.
        group_count: K. It is static.
        loss: The loss. It is static.
        lanes: The same rows, arranged for faster scoring, or None if the loss or the weights do not allow that.
    """

    rows: WeightedRows
    row_count: Int[Array, ""]
    group_count: int = dataclasses.field(metadata={"static": True})
    loss: Loss = dataclasses.field(metadata={"static": True})
    lanes: LogLossLanes | None

    @classmethod
    def from_rows(cls, rows: WeightedRows, row_count: int, group_count: int, loss: Loss) -> Self:
        """Build from NumPy arrays."""
        lanes = LogLossLanes.from_rows(rows, group_count) if loss == LOG_LOSS else None
        return cls(rows, np.int64(row_count), group_count, loss, lanes)

    def compute_risks(self, coef: Float[Array, "M d"]) -> Float[Array, "M K"]:
        """Return each group's risk under each model."""
        if self.lanes is None:
            return self._sum_deviances(coef)
        risks = self.lanes.compute_risks(coef)
        has_overflow = is_true_for_any_replicate(jnp.any(~jnp.isfinite(risks) & jnp.isfinite(coef[:, :1])))
        return lax.cond(has_overflow, self._sum_deviances, lambda _: risks, coef)

    def _sum_deviances(self, coef: Float[Array, "M d"]) -> Float[Array, "M K"]:
        def add_block(index: Array, risks: Array) -> Array:
            start = index * SCORING_BLOCK_SIZE
            block = WeightedRows(*(lax.dynamic_slice_in_dim(column, start, SCORING_BLOCK_SIZE) for column in self.rows))
            deviances = self.loss.compute_deviance(block.y, coef @ block.x.T + block.offset)
            return risks + deviances @ block.compute_group_shares(self.group_count).T

        block_count = -(-self.row_count // SCORING_BLOCK_SIZE)
        return lax.fori_loop(0, block_count, add_block, jnp.zeros((len(coef), self.group_count), coef.dtype))
