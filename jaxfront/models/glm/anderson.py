"""The fast solver: preconditioned gradient steps with Anderson mixing, for many points in shared passes."""

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.models.glm.objective import Objective

HISTORY_LENGTH = 5
"""The usual depth. A longer history saves no pass when the steps already shrink tenfold."""
MAX_PASSES = 16
"""Slower convergence than this costs more than Newton's method does."""
ERROR_TOLERANCE = 1e-9
"""The estimated error in root mean square eta, relative to the model's size."""
MAX_CONTRACTION = 0.8
"""The safeguard: a point whose step shrinks by less is left to Newton's method."""


def minimize_by_anderson(
    objective: Objective, group_weights: Floats, start: Floats, inverse_hessians: Floats
) -> tuple[Floats, Mask]:
    """Return the minimizers (L, p), and the mask of the points that converged. The others get their best iterate.

    The iteration is b <- b - M gradient(b), for approximate `inverse_hessians` M (L, p, p). Each new iterate is the
    combination of the last few whose step, to first order, is shortest.
    """
    result, is_converged = start.copy(), np.zeros(len(start), bool)
    active, coef = np.arange(len(start)), start
    previous_lengths = np.full(len(start), np.inf)
    history = np.zeros((2, len(start), 0, start.shape[1]))
    for _ in range(MAX_PASSES):
        with np.errstate(all="ignore"):
            steps = -np.matvec(inverse_hessians, objective.compute_gradients(group_weights[active], coef))
            lengths = np.linalg.norm(steps, axis=1)
            contractions = lengths / previous_lengths
        tolerances = ERROR_TOLERANCE * (objective.eta_unit + np.linalg.norm(coef, axis=1))
        is_improved = (contractions < MAX_CONTRACTION) | (lengths < tolerances)
        result[active[is_improved]] = coef[is_improved]
        steps[~is_improved] = 0

        latest = np.stack([steps, coef + steps])[:, :, None]
        coef = coef + steps - _mix_history(steps, *(latest - history)) if history.shape[2] else coef + steps
        # One contraction can be lucky, so the estimate of the next is three times the last, and at least 3%.
        errors = lengths * np.clip(3 * contractions, 0.03, 1) if history.shape[2] else lengths
        is_done = is_improved & (errors < tolerances)
        result[active[is_done]], is_converged[active[is_done]] = coef[is_done], True
        history = np.concatenate([history[:, :, 1 - HISTORY_LENGTH :], latest], axis=2)
        previous_lengths = lengths
        if not (is_running := is_improved & ~is_done).all():
            if not is_running.any():
                break
            active, coef, previous_lengths = active[is_running], coef[is_running], lengths[is_running]
            history, inverse_hessians = history[:, is_running], inverse_hessians[is_running]
    return result, is_converged


def _mix_history(steps: Floats, step_changes: Floats, iterate_changes: Floats) -> Floats:
    """Return the combination of `iterate_changes` (L, m, p) whose `step_changes` best fit `steps` (L, p)."""
    grams = step_changes @ step_changes.mT
    # Old steps are longer by orders of magnitude, so the regularization is relative to each one.
    grams += np.eye(grams.shape[1]) * (1e-8 * grams + np.finfo(float).tiny)
    return (np.linalg.solve(grams, step_changes @ steps[..., None]).mT @ iterate_changes)[:, 0]
