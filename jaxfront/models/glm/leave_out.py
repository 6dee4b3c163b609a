"""Held-out linear predictors and losses at L points."""

from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.models.glm.interpolant import compute_series
from jaxfront.models.glm.linearization import Linearization, RowSteps
from jaxfront.models.glm.objective import MAX_RELATIVE_RISK
from jaxfront.models.glm.refits import Refits, count_affordable_units, find_candidates, refit_candidates

MAX_INTERPOLATION_ERROR = 0.01
"""In the held-out eta of a refitted row. Such rows hold a small part of a risk, which must be within 1%."""


class HeldOutRows(NamedTuple):
    """One block's steps, with its held-out linear predictors and losses (L, n). The losses are in `loss_unit`."""

    steps: RowSteps
    eta: Floats
    losses: Floats


class LeaveOut(NamedTuple):
    """One Newton step for most units, and `refits`, if any, for the influential ones."""

    linearization: Linearization
    refits: Refits | None = None

    @classmethod
    def from_linearization(cls, linearization: Linearization, risks: Floats, prior: Floats) -> Self:
        """Find and refit the influential units, given the in-sample `risks` (L, K). See `refit_candidates`."""
        candidates = find_candidates(linearization, risks)
        return cls(linearization, refit_candidates(linearization, candidates, prior) if candidates else None)

    @classmethod
    def try_from_nodes(cls, linearization: Linearization, risks: Floats, prior: Floats) -> Self | None:
        """Like `from_linearization` at Chebyshev nodes, or None if the losses would not be smooth between those.

        A unit that is influential at any node is refitted at all, so that its losses do not jump.
        """
        if not (candidates := find_candidates(linearization, risks)):
            return cls(linearization)
        candidates.sort(key=lambda candidate: -candidate.importance)
        # Interpolation keeps digits only relative to the largest loss, and an isolated unit's loss can jump.
        if candidates[0].importance > 1 or any(candidate.is_isolated for candidate in candidates):
            return None
        distinct = {candidate.row_ids[0]: candidate for candidate in candidates}
        units = list(distinct.values())[: count_affordable_units(linearization)]
        node_count = len(risks)
        candidates = [unit._replace(point=node) for node in range(node_count) for unit in units]
        refits = refit_candidates(linearization, candidates, prior)
        tail = compute_series(refits.coef.reshape(node_count, -1))[-2:]
        objective = linearization.objective
        max_shift = np.linalg.norm(tail.reshape(2, len(units), -1), axis=2).max() * objective.max_row_norm
        is_smooth = refits.is_exact and max_shift < MAX_INTERPOLATION_ERROR * objective.eta_unit
        return cls(linearization, refits) if is_smooth else None

    @np.errstate(all="ignore")
    def hold_out(self, blocks: list[Block]) -> list[HeldOutRows]:
        """Return the held-out rows of each block of a batch."""
        objective = self.linearization.objective
        results = []
        for steps in self.linearization.compute_steps(blocks):
            eta = steps.steps
            eta += steps.eta
            if self.refits is not None:
                self.refits.overwrite(steps.block, eta)
            losses = objective.kernel.compute_losses(steps.block.target, eta)
            losses *= 1 / objective.loss_unit
            results.append(HeldOutRows(steps, eta, np.fmin(losses, MAX_RELATIVE_RISK, out=losses)))
        return results
