"""Damped Newton steps for many problems at once. It is the method that always ends with a verdict."""

from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.models.glm.objective import Expansions, Objective, Problems

MAX_PASSES = 200
"""A step undoes an overshoot in an exponential by only 1, and so does each step towards a separation."""
STEP_TOLERANCE = 1e-6
"""The relative size of the last step. The error after it is about its square."""
MAX_NOISE_STEP = 1e-4
"""Smaller relative steps that no longer shrink are the gradient's rounding error, times a condition number."""
MAX_RELATIVE_STEP = 5.0
"""A longer step, in root mean square eta beyond the model's own size, is outside any quadratic approximation."""
SUFFICIENT_DECREASE = 1e-4
"""Armijo's usual constant."""
VALUE_RESOLUTION = 1e-13
"""About 500 eps: an objective can rise by this share from rounding alone."""
MIN_CURVATURE_RATIO = 1e-11
"""A step that moves only rows with less relative curvature than this moves means that are within 1e-11 of a bound."""


class NewtonResult(NamedTuple):
    """The outcome for L problems.

    Attributes:
        coef: (L, p) the last iterates.
        steps: (L, p) the last steps. Where there is no finite minimizer, the objective falls forever along them.
        hessians: (L, p, p) at the start of those steps.
        is_converged: (L,).
        is_separated: (L,) whether there is no finite minimizer.
    """

    coef: Floats
    steps: Floats
    hessians: Floats
    is_converged: Mask
    is_separated: Mask


def minimize_by_newton(
    objective: Objective,
    problems: Problems,
    start: Floats,
    fallback: tuple[Floats, Floats] | None = None,
    max_last_shift: float = 0.0,
    projector: Floats | None = None,
) -> NewtonResult:
    """Minimize each problem from its row of `start` (L, p).

    Args:
        objective: The loss and the rows.
        problems: The L problems.
        start: The first iterates.
        fallback: A moderate model (p,) and its objectives (L,). A worse `start` is moved towards it.
        max_last_shift: If positive, a step that moves no linear predictor by more than this is the last one.
        projector: (p, p) if given, the steps stay in its range.
    """
    point_count, dimension = start.shape
    coef, steps = start.copy(), np.zeros_like(start)
    hessians = np.zeros((point_count, dimension, dimension))
    values, decrements, fractions = np.full(point_count, np.inf), np.zeros(point_count), np.ones(point_count)
    previous_sizes = np.full(point_count, np.inf)
    is_converged, is_separated = np.zeros((2, point_count), bool)
    if fallback is not None:
        coef[:], values[:] = fallback
        steps = start - coef

    active = np.arange(point_count)
    for _ in range(MAX_PASSES):
        trial = coef[active] + fractions[active, None] * steps[active]
        expansions = objective.expand(problems.select(active), trial)
        rounding = VALUE_RESOLUTION * (np.abs(values[active]) + 10 * objective.loss_unit)
        limits = values[active] - SUFFICIENT_DECREASE * fractions[active] * decrements[active] + rounding
        is_accepted = (expansions.values <= limits) & np.isfinite(expansions.hessians).all(axis=(1, 2))
        is_accepted &= np.isfinite(expansions.gradients).all(axis=1)
        fractions[active[~is_accepted]] /= 4

        accepted = active[is_accepted]
        expansions = Expansions(*(array[is_accepted] for array in expansions))
        coef[accepted], values[accepted], hessians[accepted] = trial[is_accepted], *expansions[::2]
        steps[accepted] = new_steps = _solve_steps(objective, expansions, projector)
        decrements[accepted] = -np.vecdot(new_steps, expansions.gradients)
        lengths = np.linalg.norm(new_steps, axis=1)
        sizes = lengths / (objective.eta_unit + np.linalg.norm(coef[accepted], axis=1))
        fractions[accepted] = MAX_RELATIVE_STEP / np.maximum(sizes, MAX_RELATIVE_STEP)

        is_separated[accepted] = _is_flat(objective, problems.group_weights[accepted], new_steps, decrements[accepted])
        max_shifts = lengths * objective.max_row_norm / objective.eta_unit
        is_noise = (sizes < MAX_NOISE_STEP) & (sizes > previous_sizes[accepted] / 2) & (max_shifts < 0.5)
        is_last = (sizes < STEP_TOLERANCE) | is_noise | (max_shifts < max_last_shift)
        previous_sizes[accepted] = sizes
        is_separated[accepted] &= ~is_last
        is_converged[accepted] = is_last
        coef[accepted[is_last]] += new_steps[is_last]
        active = np.flatnonzero(~is_converged & ~is_separated & (fractions > 1e-30))
        if not len(active):
            break
    return NewtonResult(coef, steps, hessians, is_converged, is_separated)


def _solve_steps(objective: Objective, expansions: Expansions, projector: Floats | None) -> Floats:
    _, gradients, hessians = expansions
    if projector is not None:
        gradients = gradients @ projector
        hessians = projector @ hessians @ projector + objective.curvature_unit * (np.eye(len(projector)) - projector)
    return -np.matvec(objective.invert(hessians), gradients)


def _is_flat(objective: Objective, group_weights: Floats, steps: Floats, decrements: Floats) -> Mask:
    """Return whether each step moves weighted rows, but only rows whose losses are already at their infimum."""
    is_negligible = decrements < 100 * MIN_CURVATURE_RATIO * objective.loss_unit
    if not is_negligible.any():
        return is_negligible
    mean_squares = np.vecdot(group_weights, np.vecdot(steps @ objective.second_moments, steps).T)
    return is_negligible & (decrements < MIN_CURVATURE_RATIO * objective.curvature_unit * mean_squares)
