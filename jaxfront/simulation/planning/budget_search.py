"""The smallest budget at which an objective reaches a target."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxfront.simulation.designs import ROUNDING_TOLERANCE
from jaxfront.simulation.planning.arguments import MIN_TARGET
from jaxfront.simulation.planning.constraints import Constraints

BUDGET_RESOLUTION = 2e-3
"""The relative precision of the smallest budget. Each further digit costs more evaluations."""
OVERSHOOT = 1.1
MAX_EXTRAPOLATIONS = 3
"""An extrapolated guess aims a little past the answer, to close the bracket. If caps defeat that, bisection follows."""


class Trial(NamedTuple):
    """A budget, and the objective that it reaches."""

    budget: float
    value: float


def find_min_budget(compute_value: Callable[[float], float], target: float, constraints: Constraints) -> float:
    """Return the smallest budget whose value is at most `target`, or infinity if the constraints allow none.

    A bracket is narrowed in multiples of the cheapest row's cost.
    """
    min_budget, max_budget = constraints.compute_budget_range()
    upper = latest = Trial(max_budget, compute_value(max_budget))
    if upper.value > target:
        return np.inf
    lower = Trial(min_budget, np.inf)  # the smallest designs are the slowest to evaluate, and seldom needed
    min_cost = constraints.costs.min()
    for iteration in itertools.count():
        step = min_cost * np.ceil(BUDGET_RESOLUTION * lower.budget / min_cost + ROUNDING_TOLERANCE)
        step_count = np.ceil((upper.budget - lower.budget) / step - 1e-6)
        if step_count <= 1:
            break
        # The inverse of the objective is nearly proportional to the total spending.
        if upper.budget < 4 * lower.budget and lower.value < np.inf:
            inverses = [1 / max(trial.value, MIN_TARGET) for trial in (lower, upper)]
            guess = float(np.interp(1 / target, inverses, (lower.budget, upper.budget)))
        elif iteration < MAX_EXTRAPOLATIONS:
            guess = (latest.budget + constraints.sunk_cost) * latest.value / target - constraints.sunk_cost
            guess *= OVERSHOOT if latest is lower else 1 / OVERSHOOT
        else:
            guess = np.sqrt((lower.budget + step) * upper.budget)
        budget = float(lower.budget + step * np.clip(np.ceil((guess - lower.budget) / step), 1, step_count - 1))
        latest = Trial(budget, compute_value(budget))
        if latest.value <= target:
            upper = latest
        else:
            lower = latest
    return min_budget if lower.budget == min_budget and compute_value(min_budget) <= target else upper.budget
