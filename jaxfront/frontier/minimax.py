"""The group weights of a minimax model, for any number of groups, from the risks along a path alone."""

from collections.abc import Callable

import numpy as np

from jaxfront.data.array_types import Floats

DIFFERENCE_STEP = 1e-4
"""The relative step in a weight: the square root of the accuracy of an iterative fit's risks."""
DUALITY_GAP_TOLERANCE = 1e-9
"""As a share of the largest risk. The gap bounds how far the largest excess is above the lowest possible one."""
CENTERING = 0.1
"""The factor by which each step aims to shrink the products w s, as is usual in interior-point methods."""
BOUNDARY_FRACTION = 0.9
"""A step goes at most this share of the way to a weight or slack of 0, where the risks can be far from linear."""
MAX_ITERATIONS = 60
"""Several times the dozen that the tolerance takes with full steps."""


def find_minimax_weights(compute_risks: Callable[[Floats], Floats], reference_risks: Floats) -> Floats:
    """Return the weights w (K,) of the model that minimizes max_k (R_k - `reference_risks`_k).

    `compute_risks` takes weights (L, K) to their models' risks (L, K). At the solution, the excesses r(w) and slacks
    s >= 0 satisfy r + s = max(r) and w s = 0. A primal-dual interior-point method solves these equations, with a
    finite-difference Jacobian, so each step is one call at K + 1 points and no weight is ever 0.
    """
    group_count = len(reference_risks)
    perturbations = 1 + DIFFERENCE_STEP * np.eye(group_count + 1, group_count, -1)
    weights = best_weights = np.full(group_count, 1 / group_count)
    slacks, best_gap = None, np.inf
    for _ in range(MAX_ITERATIONS):
        points = weights * perturbations
        risks = compute_risks(points / points.sum(axis=1, keepdims=True))
        excesses = risks[0] - reference_risks
        gap = excesses.max() - weights @ excesses
        if gap < best_gap:
            best_weights, best_gap = weights, gap
        if gap <= DUALITY_GAP_TOLERANCE * risks[0].max():
            break
        if slacks is None:
            slacks = excesses.max() - excesses + gap

        # The unknowns are the relative steps in the weights, and the new level of r + s.
        target_slacks = CENTERING * max(weights @ slacks, gap) / (group_count * weights)
        jacobian = (risks[1:] - risks[0]).T / DIFFERENCE_STEP - np.diag(slacks)
        system = np.block([[jacobian, -np.ones((group_count, 1))], [weights, 0]])
        steps = np.linalg.solve(system, np.append(-excesses - target_slacks, 0))[:-1]
        slack_steps = target_slacks / slacks - 1 - steps
        step_size = BOUNDARY_FRACTION / max(BOUNDARY_FRACTION, -steps.min(), -slack_steps.min())
        weights = weights * (1 + step_size * steps)
        slacks = slacks * (1 + step_size * slack_steps)
    return best_weights / best_weights.sum()
