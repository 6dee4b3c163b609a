"""Selecting the ridge penalty by leave-one-out."""

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.passes import sum_batches_by_group
from jaxfront.formulas.ridge import RIDGE_CANDIDATES
from jaxfront.models.glm.design import Design
from jaxfront.models.glm.leave_out import LeaveOut
from jaxfront.models.glm.linearization import Linearization
from jaxfront.models.glm.newton import minimize_by_newton
from jaxfront.models.glm.objective import Objective, Problems

MAX_WORSE_CANDIDATES = 4
"""The search ends a decade past the best penalty: smaller ones are the slowest to fit and to refit."""


def select_ridge(design: Design) -> float:
    """Return the penalty with the lowest leave-one-out risk for the pooled model, averaged over the groups.

    The candidates are those of least squares, scaled from its curvature of 2 to that of the loss.
    """
    group_weights = design.objective.rows.dataset.pooled_weights[None]
    ridges = np.array(RIDGE_CANDIDATES[::-1]) * design.objective.curvature_unit / 2
    coef, risks = design.start[None], []
    for ridge in ridges:
        objective = design.objective.add_penalty(design.build_ridge_penalty(ridge))
        result = minimize_by_newton(objective, Problems(group_weights), coef)
        coef = result.coef
        is_converged = result.is_converged[0]
        risks.append(_estimate_mean_risk(design, objective, group_weights, coef) if is_converged else np.inf)
        # Under the largest penalties the risk is flat, and can rise by noise before it falls.
        if len(risks) - 1 - np.argmin(risks) >= MAX_WORSE_CANDIDATES and ridge < 0.01 * objective.curvature_unit:
            break
    return float(ridges[np.argmin(risks)])


def _estimate_mean_risk(design: Design, objective: Objective, group_weights: Floats, coef: Floats) -> float:
    linearization = Linearization(objective, group_weights, coef)
    in_sample_risks = objective.measure(coef)[0]
    leave_out = LeaveOut.from_linearization(linearization, in_sample_risks, design.build_prior_penalty())
    (risks,) = sum_batches_by_group(
        objective.rows.dataset,
        lambda blocks: [(rows.losses @ rows.steps.block.shares,) for rows in leave_out.hold_out(blocks)],
        linearization.floats_per_row,
    )
    return float(risks.mean())
