"""Exact residuals of influential clusters under the fits that leave each out."""

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.systems import build_systems
from jaxfront.models.least_squares.residuals import LeaveOneOut

SINGULAR_TOLERANCE = 1e-8
"""The root of eps. A cluster whose leverage is within this of 1 in some direction is the only data there."""


def solve_cluster_residuals(
    leave_one_out: LeaveOneOut, groups: Integers, coordinates: Floats, residuals: Floats
) -> Floats:
    """Return (I - H)^-1 e (C, L, m) for C clusters of m rows, where H is a cluster's block of the hat matrix.

    Args:
        leave_one_out: The fits.
        groups: (C, m) each row's group.
        coordinates: (C, m, d) times the root of each row's share.
        residuals: (C, L, m) the in-sample residuals e, scaled likewise.
    """
    systems = leave_one_out.systems
    _, row_count, coefficient_count = coordinates.shape
    design = coordinates[:, None]
    group_weights = systems.group_weights.T[groups].mT[:, :, None]

    def apply_to_rows(operators: Floats) -> Floats:
        return operators[..., None] * design.mT if systems.is_diagonal else operators @ design.mT

    steps = group_weights * apply_to_rows(systems.inverse)
    if systems.null_projector.any():
        steps += (1 - group_weights) * apply_to_rows(systems.null_projector)
    # design @ steps and steps @ design have the same nonzero eigenvalues, so the smaller one is inverted.
    has_few_rows = row_count <= coefficient_count
    complement = np.eye(min(row_count, coefficient_count)) - (design @ steps if has_few_rows else steps @ design)
    is_singular = np.linalg.slogdet(complement)[1] < np.log(SINGULAR_TOLERANCE)
    is_singular[is_singular] = np.linalg.svdvals(complement[is_singular])[:, -1] < SINGULAR_TOLERANCE
    complement[is_singular] = np.eye(complement.shape[-1])
    if has_few_rows:
        held_out = np.linalg.solve(complement, residuals[..., None])[..., 0]
    else:
        held_out = residuals + np.linalg.solve(complement, steps @ residuals[..., None])[..., 0] @ coordinates.mT
    for cluster in np.flatnonzero(is_singular.any(axis=1)):
        points = np.flatnonzero(is_singular[cluster])
        held_out[cluster, points] = _refit_without_cluster(
            leave_one_out, points, groups[cluster], coordinates[cluster], residuals[cluster, points]
        )
    return held_out


def _refit_without_cluster(
    leave_one_out: LeaveOneOut, points: Integers, groups: Integers, coordinates: Floats, residuals: Floats
) -> Floats:
    """Subtract one cluster from the moments, solve again at the P grid indices `points`, and return (P, m) residuals.

    As for a single row, the least norm of the effects determines a direction in which no other row has data.
    """
    basis = leave_one_out.systems.basis
    second_moments = leave_one_out.second_moments.copy()
    residual_moments = leave_one_out.residual_moments[:, points]
    for group in np.unique(groups).tolist():
        rows = coordinates[groups == group]
        second_moments[group] -= rows.T @ rows
        residual_moments[group] -= residuals[:, groups == group] @ rows
    is_collinear = ~basis.any(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(second_moments.sum(axis=0) - np.diag(is_collinear))
    range_basis = eigenvectors[:, eigenvalues > SINGULAR_TOLERANCE]
    null_basis = eigenvectors[:, np.abs(eigenvalues) <= SINGULAR_TOLERANCE]
    if not range_basis.size:  # the cluster is all of the data, which the caller refuses
        return residuals
    group_weights = leave_one_out.systems.group_weights[points]
    systems = build_systems(range_basis.T @ second_moments @ range_basis, group_weights, SINGULAR_TOLERANCE)
    change = systems.solve(residual_moments.swapaxes(0, 1) @ range_basis) @ range_basis.T

    effects = leave_one_out.effect_matrix
    to_effects = effects[:, :-1] @ basis
    fitted_effects = (leave_one_out.coef[points] @ effects[:, :-1].T - effects[:, -1]) / leave_one_out.summary.unit
    change -= np.linalg.lstsq(to_effects @ null_basis, (fitted_effects + change @ to_effects.T).T)[0].T @ null_basis.T
    return residuals - change @ coordinates.T
