"""Landmarks that no interpolant gives, by solving a sequence of quadratic approximations of the groups' risks."""

from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.gap import Outcome, locate_gap
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.pencil import diagonalize_pair
from jaxfront.frontier.minimax import find_minimax_weights
from jaxfront.models.glm.objective import Expansions, Objective
from jaxfront.models.glm.solver import Solver

MAX_MINIMAX_STEPS = 12
MAX_GAP_PASSES = 80
"""Full steps converge quadratically, in about five passes. Past the path's end, many steps can be shortened."""
MAX_STEP = 1.0
"""A quadratic approximation does not hold for longer steps, in root mean square eta."""
STEP_TOLERANCE = 1e-4
"""The last step, in root mean square eta. The error after it is about its square."""


class GapSolution(NamedTuple):
    """A model (p,) past an end of the path, the weights (2,) at which it is stationary, and how it was reached."""

    coef: Floats
    group_weights: Floats
    outcome: Outcome


class _GapStep(NamedTuple):
    """The arc t direction + t^2 correction, which follows a curved constraint, and the weight of group 0 at its end."""

    direction: Floats
    correction: Floats
    lam: float
    outcome: Outcome


def find_minimax_by_quadratics(solver: Solver, reference_risks: Floats) -> Floats | None:
    """Return the weights (K,) that minimize max_k (R_k - `reference_risks`_k), or None if the steps do not converge.

    Each step takes one pass for one model, where a search over the weights would fit K + 1 models.
    """
    objective, coef = solver.objective, solver.center
    moments = _build_step_moments(solver.center_expansions, objective.loss_unit)
    center_risk = moments.yy.max()
    jitter = 1e-14 / objective.eta_unit**2 * np.eye(objective.dimension)

    def solve_steps(group_weights: Floats) -> Floats:
        matrices = np.tensordot(group_weights, moments.xx, 1) + jitter
        return np.linalg.solve(matrices, (group_weights @ moments.xy)[..., None])[..., 0]

    for _ in range(MAX_MINIMAX_STEPS):
        group_weights = find_minimax_weights(
            lambda points: compute_group_risks(moments, solve_steps(points)),  # noqa: B023 (called at once)
            reference_risks / objective.loss_unit,
        )
        step = solve_steps(group_weights[None])[0]
        if np.linalg.norm(step) < STEP_TOLERANCE * objective.eta_unit:
            return group_weights
        coef = coef + step
        moments = _expand_moments(objective, coef)
        if not (np.isfinite(moments.joint).all() and moments.yy.max() < 1e3 * center_risk):
            break
    return None


def extend_to_gap(objective: Objective, start: Floats, gap: float) -> GapSolution | None:
    """Return a model with the lowest risks among those near `start` (p,) with R_0 - R_1 = `gap`, or None.

    One group's weight is negative there, so the problem is not convex, and the solution is a local one. Steps go to
    the global solution of the quadratic approximation until the gap's error is small, or while that has no root. The
    global solution can jump between branches, so Newton steps on the constraint finish the search.
    """
    gap /= objective.loss_unit
    coef, moments = start, _expand_moments(objective, start)
    is_local, pass_count = False, 0
    while np.isfinite(moments.joint).all():
        with np.errstate(all="ignore"):
            step = _find_local_step(moments, gap, objective.eta_unit) if is_local else _find_global_step(moments, gap)
        length = np.linalg.norm(step.direction + step.correction) / objective.eta_unit
        if length < STEP_TOLERANCE:
            group_weights = np.array([step.lam, 1 - step.lam])
            return GapSolution(coef + step.direction + step.correction, group_weights, step.outcome)

        # An exact penalty must weigh the gap's error by more than its multiplier, which is lam - 1/2.
        error_weight = 1.2 * np.fmin(abs(step.lam - 0.5), 1e6) + 0.1
        fraction = min(1, MAX_STEP / length)
        while True:
            if (pass_count := pass_count + 1) > MAX_GAP_PASSES:
                return None
            trial = coef + fraction * step.direction + fraction**2 * step.correction
            trial_moments = _expand_moments(objective, trial)
            with np.errstate(all="ignore"):
                errors = np.abs([np.subtract(*moments.yy) - gap, np.subtract(*trial_moments.yy) - gap])
                rise = is_local * np.mean(trial_moments.yy - moments.yy) + error_weight * (errors[1] - errors[0])
            if rise <= 0 or (not is_local and errors[1] < 1e-3 * moments.yy.max()):
                break
            fraction /= 2
        coef, moments = trial, trial_moments
        is_local |= step.outcome != Outcome.UNCLOSABLE and errors[1] < 0.1 * moments.yy.max()
    return None


def _find_global_step(moments: Moments, gap: float) -> _GapStep:
    step, lam, _, outcome, _ = locate_gap(moments, diagonalize_pair(moments.xx), gap)
    return _GapStep(step, np.zeros_like(step), float(lam), Outcome(int(outcome)))


def _find_local_step(moments: Moments, gap: float, eta_unit: float) -> _GapStep:
    """Return Newton's step for the mean risk on the surface R_0 - R_1 = `gap`, with positive curvature along it."""
    gap_gradient, gap_curvature = -2 * np.subtract(*moments.xy), np.subtract(*moments.xx)
    normal = gap_gradient / (gap_gradient @ gap_gradient)
    lam = 2 * moments.xy[1] @ normal
    normal_step = (gap - np.subtract(*moments.yy)) * normal
    hessian = 2 * (moments.xx[1] + lam * gap_curvature)
    projector = np.eye(len(normal)) - np.outer(normal, gap_gradient)
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(projector @ hessian @ projector))
    gradient = projector @ (hessian @ normal_step - 2 * moments.xy[1])
    direction = normal_step - vectors @ (gradient @ vectors / np.maximum(np.abs(eigenvalues), 1e-6 / eta_unit**2))
    lam -= normal @ hessian @ direction
    return _GapStep(direction, -(direction @ gap_curvature @ direction) * normal, float(lam), Outcome.REGULAR)


def _expand_moments(objective: Objective, coef: Floats) -> Moments:
    expansions = objective.expand_groups(np.tile(coef, (len(objective.second_moments), 1)))
    return _build_step_moments(expansions, objective.loss_unit)


def _build_step_moments(expansions: Expansions, loss_unit: float) -> Moments:
    """Return the moments whose least-squares risks, as functions of a step, are `expansions` in `loss_unit`."""
    with np.errstate(all="ignore"):
        values, gradients, hessians = (array / loss_unit for array in expansions)
    return Moments(hessians / 2, -gradients / 2, values, np.ones(len(values)))
