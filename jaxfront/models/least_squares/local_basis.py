"""A separate basis for a grid point that the shared basis cannot resolve.

In the shared basis all groups' second moments sum to I, and a group's *share* of a direction is its second moment
there. If one group's feature has a far larger scale or offset than another's, the other's share falls below rounding
error. This matters only where the first group has next to no weight, and there the weighted groups' QR factors are
whitened again.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.arrays import get_rank_tolerance
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.pencil import compute_whitening
from jaxfront.formulas.systems import Systems
from jaxfront.models.least_squares.basis import decompose_features
from jaxfront.models.least_squares.summary import MIN_GROUP_EIGENVALUE, Summary


class Conditioning(NamedTuple):
    """How well the shared basis resolves each of K groups.

    Attributes:
        min_shares: (K,) each group's smallest share of any direction in which it has data.
        ranks: (K,) the number of those directions.
        total_rank: The rank of all groups together.
    """

    min_shares: Floats
    ranks: Integers
    total_rank: int

    def find_unresolved_points(self, group_weights: Floats) -> Integers:
        """Return the indices of the rows of `group_weights` (L, K) that need a local basis."""
        full_rank_shares = np.where(self.ranks >= self.total_rank, self.min_shares, 0)
        eigenvalue_bounds = np.maximum(group_weights.min(axis=1), (group_weights * full_rank_shares).max(axis=1))
        has_weak_group = (group_weights > 0) @ (self.min_shares < MIN_GROUP_EIGENVALUE)
        return np.flatnonzero(has_weak_group & (eigenvalue_bounds < MIN_GROUP_EIGENVALUE * group_weights.max(axis=1)))


def measure_conditioning(summary: Summary) -> Conditioning:
    """Measure each group's shares, from its QR factor if the summary has one."""
    basis, xx = summary.basis, summary.moments.xx
    whitening, is_kept = compute_whitening(xx.sum(axis=0))
    if summary.factors is None or summary.precision is None:
        shares = np.linalg.eigvalsh(whitening.T @ xx @ whitening)[:, ::-1]
        ranks = np.sum(shares > get_rank_tolerance(xx), axis=1)
    else:
        shares, ranks = np.zeros(xx.shape[:2]), np.zeros(len(xx), np.intp)
        for group, factor in enumerate(summary.factors):
            whitened = factor[factor.any(axis=1)] @ basis.transform[:, :-1] @ whitening[:, is_kept]
            group_shares = np.linalg.svdvals(whitened) ** 2
            ranks[group] = len(group_shares)
            shares[group, : len(group_shares)] = group_shares
            # A small share can be told from none only at the group's own scale.
            if group_shares.min(initial=1) < MIN_GROUP_EIGENVALUE:
                decomposition = decompose_features(factor, basis.shift, basis.intercept, summary.precision)
                ranks[group] = min(basis.intercept + int(decomposition.is_kept.sum()), len(group_shares))
    min_shares = np.where(ranks > 0, shares[np.arange(len(xx)), ranks - 1], 1)
    return Conditioning(min_shares, ranks, int(is_kept.sum()))


def localize_summary(summary: Summary, group_weights: Floats, total_rank: int) -> tuple[Summary, Systems]:
    """Return the summary in a basis that whitens the groups under `group_weights` (K,), and that point's system."""
    assert summary.factors is not None
    assert summary.precision is not None
    basis, factors = summary.basis, summary.factors
    column_count = factors.shape[-1]

    def stack_factors(group_weights: Floats) -> Floats:
        return (np.sqrt(group_weights)[:, None, None] * factors).reshape(-1, column_count)

    def remove_projection(vectors: Floats, directions: Floats, factor: Floats) -> Floats:
        return vectors - directions @ ((factor @ directions).T @ (factor @ vectors))

    weighted_rows = stack_factors(group_weights)
    all_rows = factors.reshape(-1, column_count)
    # Below this weight, the rounding error in a heavier group would outweigh a lighter one's data in a null direction.
    dominant_weights = np.where(group_weights > 1e-8 * group_weights.max(), group_weights, 0)
    dominant_rows = stack_factors(dominant_weights / dominant_weights.sum())
    svd = decompose_features(dominant_rows, basis.shift, basis.intercept, summary.precision)
    standardizing = svd.standardizing_basis.transform[:, int(basis.intercept) : -1]
    range_basis = standardizing @ svd.right_vectors[svd.is_kept].T / svd.singular_values[svd.is_kept]
    range_basis = np.hstack([np.eye(column_count)[:, : int(basis.intercept)], range_basis])

    # The other groups determine the directions in which the weighted groups have no data, such as constant columns.
    constant_columns = svd.centering_matrix[:, 1:-1] / np.where(summary.deviations > 0, summary.deviations, np.inf)
    null_space = (
        np.where(standardizing.any(axis=0), standardizing, constant_columns) @ svd.right_vectors[~svd.is_kept].T
    )
    _, norms, rotation = np.linalg.svd(all_rows @ null_space, full_matrices=False)
    null_count = max(total_rank - range_basis.shape[1], 0)
    null_basis = null_space @ rotation[:null_count].T / norms[:null_count]

    range_basis = remove_projection(range_basis, null_basis, all_rows)
    _, norms, rotation = np.linalg.svd(weighted_rows @ range_basis, full_matrices=False)
    range_basis = range_basis @ rotation.T / norms
    target = remove_projection(np.eye(column_count)[:, -1:], range_basis, weighted_rows)
    target = remove_projection(target, null_basis, all_rows)
    _, norms, rotation = np.linalg.svd(all_rows @ range_basis, full_matrices=False)
    transform = np.hstack([range_basis @ rotation.T, null_basis, target])
    local_factors = factors @ transform
    local_summary = dataclasses.replace(
        summary,
        basis=dataclasses.replace(basis, transform=transform, inverse=np.linalg.pinv(transform)),
        moments=Moments.from_joint(local_factors.mT @ local_factors, summary.moments.count),
        means=np.vecdot(factors[..., :1], local_factors, axis=1),
    )
    scales = np.append(1 / norms, np.ones(null_count))
    null_projector = np.diag(np.arange(len(scales)) >= len(norms)).astype(float)
    return local_summary, Systems(group_weights[None], np.diag(scales), np.diag(scales**2)[None], null_projector[None])
