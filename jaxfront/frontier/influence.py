"""The sums of influences from which a band is built.

To first order, the error in group g's estimated risk at a grid point is sum_i s_i psi_gi. Row i has the share s_i of
its own group's weight, and the influence psi_gi: its loss if it is in group g, plus its effect on the fitted model.
Everything is in the fit's `risk_unit`.
"""

import abc
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.grid import find_central_point
from jaxfront.data.passes import Sums, sum_batches, sum_batches_by_group
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.frontier.model_path import GridFit
from jaxfront.frontier.tail_index import LargestLosses

MAX_JOINT_GROUPS = 4
"""The joint covariance grows as K^2. More groups are treated as independent, which by Sidak's inequality only widens
a band."""


class InfluenceMeans(NamedTuple):
    """What a model derives from the first pass.

    Attributes:
        means: (K, K, L) the mean of psi_g over the rows of group k, with axes (k, g, point).
        bias: (K, L) the bias of the in-sample risks, to order d / n.
        isolated_counts: (L,) the number of rows that alone determine a coefficient.
    """

    means: Floats
    bias: Floats
    isolated_counts: Floats


class Influences(abc.ABC):
    """A model's part of the two passes. The methods that take blocks are called from several threads at once."""

    @abc.abstractmethod
    def sum_blocks(self, blocks: list[Block]) -> list[tuple[Floats, Sums]]:
        """Return, for each block of a batch, its held-out losses (L, n) and the sums that `estimate_means` needs."""

    @abc.abstractmethod
    def estimate_means(self, totals: list[Floats], mean_losses: Floats, effective_sizes: Floats) -> InfluenceMeans:
        """Finish the first pass from each group's `totals`, mean held-out losses (K, L) and effective clusters (K,)."""

    @abc.abstractmethod
    def compute_influences(self, blocks: list[Block]) -> list[Floats]:
        """Return psi (K, L, n) for each block of a batch. The caller may overwrite it."""


class SampleStatistics(NamedTuple):
    """What the first pass measures for any model.

    Attributes:
        kurtosis: (K, L) E[loss^2] / E[loss]^2. For squared error it is the uncentred kurtosis of the residuals.
        tail_indices: (K,) Hill's index of each group's losses, at the point nearest to equal weights.
        row_concentrations: (K,) the sum of the rows' squared shares, which is 1 over their effective number.
        cluster_concentrations: (K,) the same for clusters. Without clusters it equals `row_concentrations`.
        indicator_counts: (2, K, d) how many rows hold 0, and 1, in each feature.
    """

    kurtosis: Floats
    tail_indices: Floats
    row_concentrations: Floats
    cluster_concentrations: Floats
    indicator_counts: Floats


class InfluenceVariances(NamedTuple):
    """Sums, over rows or clusters, of powers of the centred and weighted influences.

    Attributes:
        variances: (K, L) of the estimated risks.
        variance_of_variances: (K, L) the sampling variance of `variances`.
        pair_covariances: (L,) between the risks of the first two groups.
        anchor_covariances: Between the risks at A anchor points: (1, K A, K A), or (K, A, A) past `MAX_JOINT_GROUPS`.
    """

    variances: Floats
    variance_of_variances: Floats
    pair_covariances: Floats
    anchor_covariances: Floats


def run_first_pass(fit: GridFit, influences: Influences) -> tuple[SampleStatistics, InfluenceMeans]:
    """Compute the sums that need no mean."""
    feature_shift = fit.dataset.shift[1:-1]
    possible_indicators = np.flatnonzero((feature_shift == 0) | (feature_shift == 1))
    largest_losses = LargestLosses(fit.dataset.sizes)
    central_point = find_central_point(fit.group_weights)

    def sum_block(block: Block, losses: Floats) -> Sums:
        shares = cluster_shares = block.shares
        central_losses = losses[central_point] * shares
        if block.clusters:
            cluster_shares = block.clusters.sum(shares)
            central_losses = block.clusters.sum(central_losses)[cluster_shares > 0]
        largest_losses.add(block.group, central_losses)
        features = block.rows[:, 1 + possible_indicators] + feature_shift[possible_indicators]
        indicator_counts = np.zeros((2, len(feature_shift)))
        indicator_counts[:, possible_indicators] = np.sum(features == 0, axis=0), np.sum(features == 1, axis=0)
        return losses @ shares, losses**2 @ shares, shares @ shares, cluster_shares @ cluster_shares, indicator_counts

    def sum_batch(blocks: list[Block]) -> list[Sums]:
        pairs = zip(blocks, influences.sum_blocks(blocks), strict=True)
        return [(*sum_block(block, losses), *model_sums) for block, (losses, model_sums) in pairs]

    mean_losses, mean_squares, row_squares, cluster_squares, indicator_counts, *model_totals = sum_batches_by_group(
        fit.dataset, sum_batch, fit.floats_per_row
    )
    statistics = SampleStatistics(
        kurtosis=divide_no_nan(mean_squares, mean_losses**2),
        tail_indices=largest_losses.estimate_tail_indices(),
        row_concentrations=row_squares,
        cluster_concentrations=cluster_squares,
        indicator_counts=indicator_counts.swapaxes(0, 1),
    )
    return statistics, influences.estimate_means(model_totals, mean_losses, 1 / cluster_squares)


def run_second_pass(
    fit: GridFit, influences: Influences, statistics: SampleStatistics, means: InfluenceMeans, anchors: Integers
) -> InfluenceVariances:
    """Compute the sums of the influences about their `means`, with covariances at the grid indices `anchors`."""
    point_count, group_count = fit.group_weights.shape
    bessel_factors = 1 / np.sqrt(1 - statistics.cluster_concentrations)

    def center(block: Block, psi: Floats) -> Floats:
        psi -= means.means[block.group][..., None]
        psi *= bessel_factors[block.group] * block.shares
        return block.clusters.sum(psi) if block.clusters else psi

    def sum_batch(blocks: list[Block]) -> Sums:
        psi: Any
        psi, *others = map(center, blocks, influences.compute_influences(blocks))
        psi = sum(others, psi)
        anchored = psi[:, anchors] if len(anchors) < point_count else psi
        anchored = anchored.reshape(1, -1, psi.shape[2]) if group_count <= MAX_JOINT_GROUPS else anchored
        anchor_covariances = anchored @ anchored.mT
        pair_covariances = np.vecdot(psi[0], psi[1])
        squares = np.square(psi, out=psi)
        # Each group is a stratum of fixed size. A cluster belongs to the stratum of its first block.
        stratum_squares = np.zeros((group_count, group_count, point_count))
        stratum_sizes = np.zeros(group_count)
        for block in blocks:
            members = block.clusters.is_first_block if block.clusters else np.ones(len(block.rows))
            stratum_squares[:, block.group] = squares @ members
            stratum_sizes[block.group] = members.sum()
        return stratum_squares, stratum_sizes, np.vecdot(squares, squares), pair_covariances, anchor_covariances

    stratum_squares, stratum_sizes, fourth_powers, pair_covariances, anchor_covariances = sum_batches(
        fit.dataset, sum_batch, fit.floats_per_row + group_count * point_count
    )
    variance_of_variances = fourth_powers - divide_no_nan(stratum_squares**2, stratum_sizes[:, None]).sum(axis=1)
    return InfluenceVariances(
        stratum_squares.sum(axis=1), np.maximum(variance_of_variances, 0), pair_covariances, anchor_covariances
    )
