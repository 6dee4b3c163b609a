"""What leaving out a unit does to its own linear predictors, by one Newton step. A unit is a row, or a cluster.

With a = w s a row's weight in the objective, and g and h the derivatives of its loss, leaving a unit out moves the
coefficients along u = H^-1 sum_i a_i g_i z_i. The quadratic objective without the unit is lowest at u / (1 - leverage),
where the leverage is sum_i a_i h_i (z_i' u)^2 / u' H u. For one row that is a h z' H^-1 z, and the step is Newton's.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.models.glm.objective import Objective
from jaxfront.models.glm.rows import WorkingBlock
from jaxfront.runtime.limits import require_memory

LIMIT_WEIGHT = 1e-9
"""The weight that stands for 0 where only unweighted groups determine some direction. It leaves seven digits."""
MAX_LEVERAGE = 1 - 1e-6
"""A unit with a higher leverage determines a coefficient alone."""


class RowSteps(NamedTuple):
    """One block's rows at L points. All arrays are (L, n), unless stated otherwise.

    Attributes:
        block: The rows.
        eta: The in-sample linear predictors.
        gradients: The loss's first derivatives there.
        curvatures: Its second derivatives.
        leverages: Each row's own leverage.
        shifts: z' u, for the row's unit.
        one_minus_leverage: That of the row's unit.
        cluster_steps: (L, C, p) with clusters, u / sqrt(1 - leverage) for those that this block is the first of.
    """

    block: WorkingBlock
    eta: Floats
    gradients: Floats
    curvatures: Floats
    leverages: Floats
    shifts: Floats
    one_minus_leverage: Floats
    cluster_steps: Floats | None = None

    @property
    def steps(self) -> Floats:
        """The change in each linear predictor when its unit is left out."""
        return self.shifts / self.one_minus_leverage


class Linearization:
    """The inverse Hessians at L fitted models.

    Attributes:
        objective: The loss and the rows.
        group_weights: (L, K) the weights, which must make every Hessian invertible.
        coef: (L, p) the models.
        inverse_hessians: (L, p, p).
        max_step: An upper bound on every row's leverage and on its shift, in `eta_unit`.
        forms: The representation of L matrices.
    """

    def __init__(self, objective: Objective, group_weights: Floats, coef: Floats) -> None:
        point_count, dimension = coef.shape
        subject = f"Holding out rows at {point_count:,} points with {dimension:,} coefficients"
        require_memory(point_count * (group_weights.shape[1] + 4) * dimension**2, subject, "Use fewer lambdas.")
        self.objective, self.group_weights, self.coef = objective, group_weights, coef
        hessians, row_sizes = objective.compute_hessians(group_weights, coef)
        self.inverse_hessians = objective.invert(hessians)
        self.max_step = float(np.max(row_sizes * np.abs(self.inverse_hessians).sum(axis=1).max(axis=1)))
        self.forms = objective.choose_forms(point_count)
        self._packed_inverses = self.forms.pack(self.inverse_hessians)

    @property
    def floats_per_row(self) -> int:
        """The size of the temporaries that `compute_steps` allocates for each row."""
        cluster_floats = 2 * self.coef.size if self.objective.rows.dataset.is_clustered else 0
        return 8 * len(self.coef) + self.forms.floats_per_row + cluster_floats

    def compute_steps(self, blocks: list[Block]) -> list[RowSteps]:
        """Return the steps of each block of a batch. If the blocks have clusters, those are the units."""
        batch = [self._compute_row_steps(self.objective.rows.convert(block, is_eager=True)) for block in blocks]
        pairs = [(block.clusters, rows) for block, rows in zip(blocks, batch, strict=True) if block.clusters]
        if not pairs:
            return batch

        def sum_weighted(terms: list[Floats]) -> Any:
            """Return the sums over each cluster of a times the `terms` (..., L, n) of each block."""
            return sum(
                clusters.sum(values * np.outer(self.group_weights[:, rows.block.group], rows.block.shares))
                for (clusters, rows), values in zip(pairs, terms, strict=True)
            )

        scores = sum_weighted([rows.block.columns[:, None] * self._mask(rows, rows.gradients) for rows in batch])
        directions = scores.transpose(1, 2, 0) @ self.inverse_hessians
        shifts = [
            np.einsum("lnp,pn->ln", directions[:, clusters.codes], rows.block.columns) for clusters, rows in pairs
        ]
        curvatures = [self._mask(rows, rows.curvatures) * shift**2 for rows, shift in zip(batch, shifts, strict=True)]
        leverages = divide_no_nan(sum_weighted(curvatures), np.einsum("lcp,plc->lc", directions, scores))
        one_minus_leverage = 1 - np.clip(leverages, 0, MAX_LEVERAGE)
        directions /= np.sqrt(one_minus_leverage)[..., None]
        return [
            rows._replace(
                shifts=shift,
                one_minus_leverage=one_minus_leverage[:, clusters.codes],
                cluster_steps=directions[:, clusters.is_first_block],
            )
            for (clusters, rows), shift in zip(pairs, shifts, strict=True)
        ]

    def _mask(self, rows: RowSteps, values: Floats) -> Floats:
        """Return `values` with 0 at the points that give the rows no weight, where they may have overflowed."""
        return np.where(self.group_weights[:, rows.block.group, None] != 0, values, 0)

    def _compute_row_steps(self, block: WorkingBlock) -> RowSteps:
        eta = block.predict(self.coef)
        gradients, curvatures = self.objective.kernel.compute_derivatives(block.target, eta)
        weights = self.group_weights[:, block.group]
        variances = self.forms.evaluate(self._packed_inverses, weights, self.forms.expand(block.columns))
        variances *= block.shares
        leverages, shifts = variances * curvatures, variances * gradients
        leverages[weights == 0] = shifts[weights == 0] = 0
        one_minus_leverage = np.maximum(1 - leverages, 1 - MAX_LEVERAGE)
        return RowSteps(block, eta, gradients, curvatures, leverages, shifts, one_minus_leverage)
