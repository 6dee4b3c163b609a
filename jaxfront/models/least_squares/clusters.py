"""Residuals under the fits that leave out all the rows of a cluster together."""

from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block, BlockClusters
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.models.least_squares.cluster_refit import solve_cluster_residuals
from jaxfront.models.least_squares.residuals import LeaveOneOut, Residuals

MAX_APPROXIMATE_LEVERAGE = 0.05
"""Leverages sum to d, so at most 20 d clusters exceed this at one grid point, however many rows there are."""


def compute_batch_residuals(leave_one_out: LeaveOneOut, blocks: list[Block]) -> list[Residuals]:
    """Return the residuals of each block of a batch, with each cluster, or else each row, left out in turn.

    A cluster c changes the coefficients by the step u_c = sum_i s_i e_i G x_i over its rows, to first order. One of
    little influence gets a single leverage h_c = sum_i s_i e_i x_i' u_c / sum_i s_i e_i^2, and its rows the residuals
    e_i + x_i' u_c / (1 - h_c). That is exact for copies of one row, and otherwise errs by a fraction of h_c^2. The
    other clusters are solved exactly.
    """
    row_residuals = list(map(leave_one_out.compute_residuals, blocks))
    block_clusters = [block.clusters for block in blocks if block.clusters]
    if not block_clusters:
        return row_residuals
    systems = leave_one_out.systems
    pairs = list(zip(block_clusters, row_residuals, strict=True))
    cluster_count = len(block_clusters[0].is_first_block)
    steps = np.zeros((cluster_count, *leave_one_out.coef.shape))
    for block, (clusters, residuals) in zip(blocks, pairs, strict=True):
        weighted = residuals.shares * residuals.in_sample
        residual_sums = np.stack([clusters.sum(weighted * coordinate) for coordinate in residuals.coordinates])
        steps += systems.apply(systems.compute_influence(block.group), residual_sums.T)

    shifts = [np.einsum("nld,dn->ln", steps[clusters.codes], residuals.coordinates) for clusters, residuals in pairs]
    shift_sums, square_sums = np.zeros((2, len(leave_one_out.coef), cluster_count))
    for (clusters, residuals), shift in zip(pairs, shifts, strict=True):
        shift_sums += clusters.sum(residuals.shares * residuals.in_sample * shift)
        square_sums += clusters.sum(residuals.shares * residuals.in_sample**2)
    one_minus_leverage = np.clip(1 - divide_no_nan(shift_sums, square_sums), 0.01, 1)
    steps /= np.sqrt(one_minus_leverage.T)[..., None]

    row_counts: Any = sum(np.bincount(clusters.codes, minlength=cluster_count) for clusters in block_clusters)
    results = []
    for (clusters, residuals), shift in zip(pairs, shifts, strict=True):
        held_out = residuals.in_sample + shift / one_minus_leverage[:, clusters.codes]
        np.copyto(held_out, residuals.held_out, where=row_counts[clusters.codes] == 1)
        results.append(
            residuals._replace(held_out=held_out, cluster_steps=steps[clusters.is_first_block], cluster_shifts=shift)
        )
    return _solve_influential_clusters(leave_one_out, blocks, block_clusters, results, row_counts)


def _solve_influential_clusters(
    leave_one_out: LeaveOneOut,
    blocks: list[Block],
    block_clusters: list[BlockClusters],
    approximations: list[Residuals],
    row_counts: Any,
) -> list[Residuals]:
    """Return `approximations` with exact held-out residuals for the clusters whose total leverage is high."""
    pairs = zip(block_clusters, approximations, strict=True)
    leverages: Any = sum(clusters.sum(1 - residuals.one_minus_leverage) for clusters, residuals in pairs)
    influential = np.flatnonzero((row_counts > 1) & (leverages.max(axis=0) > MAX_APPROXIMATE_LEVERAGE))
    if not len(influential):
        return approximations

    def concatenate(field: str) -> Floats:
        return np.concatenate([getattr(residuals, field) for residuals in approximations], axis=-1)

    block_sizes = [len(block.rows) for block in blocks]
    groups = np.repeat([block.group for block in blocks], block_sizes)
    root_shares = np.sqrt(concatenate("shares"))
    coordinates = concatenate("coordinates") * root_shares
    in_sample = concatenate("in_sample") * root_shares
    held_out = concatenate("held_out")
    order = np.argsort(np.concatenate([clusters.codes for clusters in block_clusters]), kind="stable")
    starts = np.cumsum(row_counts) - row_counts
    for row_count in np.unique(row_counts[influential]):  # clusters of one size are solved as one batch
        rows = order[starts[influential[row_counts[influential] == row_count], None] + np.arange(row_count)]
        solved = solve_cluster_residuals(leave_one_out, groups[rows], coordinates.T[rows], in_sample.T[rows].mT)
        held_out[:, rows] = solved.swapaxes(0, 1) / root_shares[rows]
    by_block = np.hsplit(held_out, np.cumsum(block_sizes[:-1], dtype=int))
    return [residuals._replace(held_out=exact) for residuals, exact in zip(approximations, by_block, strict=True)]
