"""The influence of each row, or cluster of rows, on the groups' risks along the least-squares path.

With held-out residuals f, residual moments m_g = E_g[x e] and G_k = w_k S^-1, a row of group k has the influence

    psi_g = [k = g] f^2 - 2 f m_g' G_k x

on group g's risk. The second term is the effect of estimating the model.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.passes import Sums
from jaxfront.frontier.influence import InfluenceMeans, Influences
from jaxfront.models.least_squares.clusters import compute_batch_residuals
from jaxfront.models.least_squares.residuals import LeaveOneOut, Residuals

MIN_ONE_MINUS_LEVERAGE = 0.01
"""A row with a higher leverage than 0.99 determines a coefficient all but alone."""


class _FirstPassSums(NamedTuple):
    """Sums over one group's rows, with shares s, in-sample residuals e and held-out residuals f.

    Attributes:
        isolated_counts: (L,) the rows with a leverage near 1.
        optimism: (L,) 2 sum s e (f - e): twice the covariance of the targets with their own predictions.
        residual_moments: (L, d) sum s f x.
        shift_moments: (L, d) sum s v x, where v is how far the row, or its cluster, shifts its own prediction.
        scatter: sum s^2 f e x x', packed. With clusters, the sum of the outer products of their steps.
    """

    isolated_counts: Floats
    optimism: Floats
    residual_moments: Floats
    shift_moments: Floats
    scatter: Floats


class LeastSquaresInfluences(Influences):
    """The first pass sums over the rows before it applies 2 G_k m_g, so its cost does not grow with K."""

    def __init__(self, leave_one_out: LeaveOneOut) -> None:
        self._leave_one_out = leave_one_out
        # Bounded, since all K results would take K^2 L d floats.
        self._get_sensitivities = functools.lru_cache(8)(functools.partial(_compute_sensitivities, leave_one_out))

    def sum_blocks(self, blocks: list[Block]) -> list[tuple[Floats, Sums]]:
        batch = compute_batch_residuals(self._leave_one_out, blocks)
        return [(residuals.held_out**2, self._sum_residuals(residuals)) for residuals in batch]

    def _sum_residuals(self, residuals: Residuals) -> _FirstPassSums:
        shares, in_sample, one_minus_leverage = residuals.shares, residuals.in_sample, residuals.one_minus_leverage
        products = residuals.held_out * in_sample
        optimism = 2 * (products @ shares - in_sample**2 @ shares)
        if residuals.cluster_steps is None or residuals.cluster_shifts is None:
            shifts = in_sample * (1 - one_minus_leverage)
            weighted_products = np.multiply(products, shares, out=products)
            scatter = self._leave_one_out.forms.sum_outer_products(weighted_products, residuals.expanded)
        else:
            shifts = residuals.cluster_shifts
            steps = residuals.cluster_steps.swapaxes(0, 1)
            scatter = np.sum(steps**2, axis=1) if self._leave_one_out.systems.is_diagonal else steps.mT @ steps
        isolated_counts = np.zeros(len(in_sample))
        if one_minus_leverage.min() < MIN_ONE_MINUS_LEVERAGE:
            isolated_counts += np.sum(one_minus_leverage < MIN_ONE_MINUS_LEVERAGE, axis=1)
        weighted_rows = (residuals.coordinates * shares).T
        return _FirstPassSums(
            isolated_counts, optimism, residuals.held_out @ weighted_rows, shifts @ weighted_rows, scatter
        )

    def estimate_means(self, totals: list[Floats], mean_losses: Floats, effective_sizes: Floats) -> InfluenceMeans:
        """Expand group g's in-sample risk to second order in the error of the coefficients. Its bias is

            - optimism_g + tr(xx_g V) + sum_k 2 m_g' G_k (shift_moments_k - xx_k u_k / n_k)
            - sum_k u_k' xx_g u_k / n_k + 2 m_g' u_g / n_g,

        where V = sum_k G_k scatter_k G_k is the covariance of the coefficients, u_k = G_k m_k, and n_k is the effective
        size. The terms in u arise because group sizes are fixed, so that a group's scores vary only about their mean.
        """
        sums = _FirstPassSums(*totals)
        leave_one_out = self._leave_one_out
        systems, second_moments = leave_one_out.systems, leave_one_out.second_moments
        group_count, point_count = mean_losses.shape
        means = np.zeros((group_count, group_count, point_count))
        bias = -sums.optimism
        coef_covariances = np.zeros_like(systems.null_projector)
        for group, (scatter, size) in enumerate(zip(sums.scatter, effective_sizes, strict=True)):
            sensitivities = self._get_sensitivities(group)
            means[group] = -np.vecdot(sensitivities, sums.residual_moments[group])
            means[group, group] += mean_losses[group]
            if not leave_one_out.dataset.is_clustered:
                influence = systems.compute_influence(group)
                scatter = systems.compose(systems.compose(influence, leave_one_out.forms.unpack(scatter)), influence)
            coef_covariances += scatter
            mean_step = sensitivities[group] / 2
            step_moments = mean_step @ second_moments
            bias += np.vecdot(sensitivities, sums.shift_moments[group] - step_moments[group] / size)
            bias -= np.vecdot(step_moments, mean_step) / size
            bias[group] += 2 * np.vecdot(leave_one_out.residual_moments[group], mean_step) / size
        metrics = np.linalg.diagonal(second_moments) if systems.is_diagonal else second_moments
        bias += metrics.reshape(group_count, -1) @ coef_covariances.reshape(point_count, -1).T
        return InfluenceMeans(means, bias, sums.isolated_counts.sum(axis=0))

    def compute_influences(self, blocks: list[Block]) -> list[Floats]:
        influences = []
        for block, residuals in zip(blocks, compute_batch_residuals(self._leave_one_out, blocks), strict=True):
            psi = -self._get_sensitivities(block.group) @ residuals.coordinates
            psi[block.group] += residuals.held_out
            psi *= residuals.held_out
            influences.append(psi)
        return influences


def _compute_sensitivities(leave_one_out: LeaveOneOut, group: int) -> Floats:
    """Return 2 G_k m_g (K, L, d) for k = `group` and each g."""
    systems = leave_one_out.systems
    return 2 * systems.apply(systems.compute_influence(group), leave_one_out.residual_moments)
