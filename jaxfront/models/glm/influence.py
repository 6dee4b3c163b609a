"""The influence of each row, or cluster of rows, on the groups' risks along the path of a generalized linear model.

With m_g the gradient of group g's risk and G_k = w_k H^-1, a row of group k with the held-out loss l and derivative l'
has the influence

    psi_g = [k = g] l - l' m_g' G_k z

on group g's risk. The second term is the effect of estimating the model.
"""

from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.passes import Sums
from jaxfront.frontier.influence import InfluenceMeans, Influences
from jaxfront.models.glm.leave_out import HeldOutRows, LeaveOut
from jaxfront.models.glm.objective import MAX_RELATIVE_RISK, sum_outer_products
from jaxfront.models.glm.rows import WorkingBlock
from jaxfront.models.least_squares.influence import MIN_ONE_MINUS_LEVERAGE

DIFFERENCE_STEP = 1e-5
"""The step in eta of the finite difference that gives the loss's third derivative, to about five digits."""


class _FirstPassSums(NamedTuple):
    """Sums over one group's rows at M points, with shares s and in-sample derivatives g and h.

    Attributes:
        isolated_counts: (M,) the rows with a leverage near 1.
        optimism: (M,) sum s g (held-out eta - eta): by how much a row lowers its own loss.
        gradients: (M, p) sum s g z.
        held_out_gradients: (M, p) the same with the held-out derivatives.
        shift_moments: (M, p) sum s h v z, where v is how far the row's unit shifts its own prediction.
        scatter: sum (w s g)^2 z z' / (1 - leverage), packed. With clusters, the sum of their steps' outer products.
    """

    isolated_counts: Floats
    optimism: Floats
    gradients: Floats
    held_out_gradients: Floats
    shift_moments: Floats
    scatter: Floats


class GlmInfluences(Influences):
    """Computes at the M points of `leave_out`, and maps the results to the grid by `to_grid` (L, M), if it is given."""

    def __init__(self, leave_out: LeaveOut, to_grid: Floats | None) -> None:
        self._leave_out = leave_out
        self._linearization = leave_out.linearization
        self._objective = leave_out.linearization.objective
        self._to_grid = to_grid
        self._sensitivities = np.zeros(0)

    def _map_to_grid(self, values: Floats) -> Floats:
        """Return `values` (..., M, n) at the grid's points."""
        return values if self._to_grid is None else self._to_grid @ values

    def _clip(self, values: Floats) -> Floats:
        """Return derivatives of the loss without the overflow that an unweighted group can have."""
        limit = np.sqrt(MAX_RELATIVE_RISK) * self._objective.curvature_unit * self._objective.eta_unit
        return np.fmax(np.fmin(values, limit), -limit)

    def _compute_held_out_gradients(self, rows: HeldOutRows) -> Floats:
        return self._clip(self._objective.kernel.compute_gradients(rows.steps.block.target, rows.eta))

    @np.errstate(all="ignore")
    def sum_blocks(self, blocks: list[Block]) -> list[tuple[Floats, Sums]]:
        return [(self._map_to_grid(rows.losses), self._sum_rows(rows)) for rows in self._leave_out.hold_out(blocks)]

    def _sum_rows(self, rows: HeldOutRows) -> _FirstPassSums:
        steps, block = rows.steps, rows.steps.block
        gradients = self._clip(steps.gradients) * block.shares
        if steps.cluster_steps is None:
            scores = gradients * self._linearization.group_weights[:, block.group, None]
            scatter = sum_outer_products(block, self._linearization.forms, scores**2 / steps.one_minus_leverage)
        else:
            scatter = steps.cluster_steps.mT @ steps.cluster_steps
        return _FirstPassSums(
            np.sum(steps.leverages > 1 - MIN_ONE_MINUS_LEVERAGE, axis=1, dtype=float),
            np.vecdot(gradients, rows.eta - steps.eta),
            block.sum_rows(gradients),
            block.sum_rows(self._compute_held_out_gradients(rows) * block.shares),
            block.sum_rows(self._clip(steps.curvatures) * steps.shifts * block.shares),
            scatter,
        )

    def estimate_means(self, totals: list[Floats], mean_losses: Floats, effective_sizes: Floats) -> InfluenceMeans:
        """Expand group g's in-sample risk to second order in the error of the coefficients. Its bias is

            - optimism_g + m_g' v_g / n_g + tr(H_g V) / 2 + m_g' sum_k G_k (shift_moments_k - c_k),

        where v_k = G_k m_k, n_k is the effective size, V = H^-1 scatter H^-1 - sum_k v_k v_k' / n_k is the covariance
        of the coefficients, and c_k = H_k v_k / n_k + E_k[l''' z' V z z] / 2. The terms in v arise because group sizes
        are fixed. Those in H_k and l''' take one more pass.
        """
        sums = _FirstPassSums(*totals)
        linearization, unit = self._linearization, self._objective.loss_unit
        inverses, group_weights = linearization.inverse_hessians, linearization.group_weights.T[..., None]
        directions = np.matvec(inverses, sums.gradients)
        self._sensitivities = directions / unit
        mean_steps = group_weights * directions
        scaled_steps = mean_steps / effective_sizes[:, None, None]
        covariances = sums.scatter.sum(axis=0)
        if not self._objective.rows.dataset.is_clustered:
            covariances = inverses @ linearization.forms.unpack(covariances) @ inverses
        covariances -= np.einsum("kmp,kmq->mpq", mean_steps, scaled_steps)
        traces, corrections = self._sum_second_order_terms(covariances, scaled_steps)

        bias = np.vecdot(sums.gradients, scaled_steps) - sums.optimism + traces / 2
        bias += np.vecdot(directions, np.sum(group_weights * (sums.shift_moments - corrections), axis=0))
        means = -np.einsum("kmp,gmp->kgm", group_weights * sums.held_out_gradients, self._sensitivities)
        means = self._map_to_grid(means[..., None])[..., 0]
        means[np.diag_indices(len(means))] += mean_losses
        isolated_counts = sums.isolated_counts.sum(axis=0) if self._to_grid is None else np.zeros(len(self._to_grid))
        return InfluenceMeans(means, self._map_to_grid(bias.T).T / unit, isolated_counts)

    def _sum_second_order_terms(self, covariances: Floats, scaled_steps: Floats) -> list[Floats]:
        """Return tr(H_k V) (K, M) and c_k (K, M, p), for V in `covariances` and v_k / n_k in `scaled_steps`."""
        forms, coef, kernel = self._linearization.forms, self._linearization.coef, self._objective.kernel
        packed, step = forms.pack(covariances), DIFFERENCE_STEP * self._objective.eta_unit

        def sum_block(block: WorkingBlock) -> Sums:
            eta = block.predict(coef)
            curvatures, shifted = (self._clip(kernel.compute_derivatives(block.target, eta + h)[1]) for h in (0, step))
            variances = forms.evaluate(packed, np.ones(len(coef)), forms.expand(block.columns))
            terms = curvatures * block.multiply(scaled_steps[block.group])
            terms += (shifted - curvatures) / (2 * step) * variances
            return (curvatures * variances) @ block.shares, block.sum_rows(terms * block.shares)

        by_group = self._objective.rows.sum_by_group(sum_block, self._linearization.floats_per_row)
        return list(map(np.array, zip(*by_group, strict=True)))

    @np.errstate(all="ignore")
    def compute_influences(self, blocks: list[Block]) -> list[Floats]:
        influences = []
        for rows in self._leave_out.hold_out(blocks):
            block = rows.steps.block
            psi = block.multiply(self._sensitivities * -self._linearization.group_weights[:, block.group, None])
            psi *= self._compute_held_out_gradients(rows)
            psi[block.group] += rows.losses
            influences.append(self._map_to_grid(psi))
        return influences
