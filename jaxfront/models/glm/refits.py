"""Real refits without the units for which one Newton step is too inaccurate."""

import collections
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.passes import Sums, sum_batches
from jaxfront.models.glm.linearization import MAX_LEVERAGE, Linearization
from jaxfront.models.glm.newton import minimize_by_newton
from jaxfront.models.glm.objective import Problems
from jaxfront.models.glm.rows import WorkingBlock
from jaxfront.models.glm.solver import SEPARATION_WEIGHT

MAX_STEP = 0.4
"""The largest step in eta, and total leverage, that is trusted. A step errs by up to about half its square."""
MIN_IMPORTANCE = 2e-5
"""A unit whose step changes its group's risk by a smaller share is not refitted: hundreds of them make under 1%."""
MAX_ERROR = 5e-4
"""A unit with a shorter step is refitted too if its importance times its step exceeds this, as in a small group."""
MAX_WORK = 1e7
"""The rows that all refits together read in one pass, at ten features: a few seconds. It binds only on designs that
are wide or nearly separated, where the most important units go first."""
MIN_UNITS_PER_POINT = 3
"""So that gross outliers are refitted at any size."""
LAST_SHIFT = 0.05
"""The last Newton step of a refit, in eta. It leaves an error of about 0.001."""


class Candidate(NamedTuple):
    """A unit that needs a refit at one point.

    Attributes:
        importance: The share by which its step changes a risk.
        point: The point's index.
        row_ids: Its rows.
        is_isolated: Whether it determines a coefficient alone.
    """

    importance: float
    point: int
    row_ids: Integers
    is_isolated: bool


class Refits(NamedTuple):
    """The models without some units.

    Attributes:
        points: (R,) the index of each refit's point.
        coef: (R, p).
        excluded: (2, E) pairs of a refit's index and the id of a row that it leaves out.
        is_exact: Whether every refit has a unique, finite minimizer, which it found.
    """

    points: Integers
    coef: Floats
    excluded: Integers
    is_exact: bool

    def overwrite(self, block: WorkingBlock, eta: Floats) -> None:
        """Replace the held-out linear predictors `eta` (L, n) of the rows of `block` that have a refit."""
        matches, rows = block.locate_rows(self.excluded[1])
        refits = self.excluded[0, matches]
        offset = 0 if block.offset is None else block.offset[rows]
        eta[self.points[refits], rows] = np.vecdot(self.coef[refits], block.columns[:, rows].T) + offset


def find_candidates(linearization: Linearization, risks: Floats) -> list[Candidate]:
    """Return the units that need a refit, given the in-sample `risks` (L, K). It takes a pass, unless a bound holds."""
    objective = linearization.objective
    dataset = objective.rows.dataset
    # Below half of MAX_STEP, MAX_ERROR takes a group so small that its leverages would break this bound.
    if not dataset.is_clustered and linearization.max_step < MAX_STEP / 2:
        return []
    risks = np.maximum(risks, 1e-12 * objective.loss_unit)

    @np.errstate(all="ignore")
    def list_batch(blocks: list[Block]) -> Sums:
        totals: Any = 0
        for block, rows in zip(blocks, linearization.compute_steps(blocks), strict=True):
            steps = np.abs(rows.steps) / objective.eta_unit
            # A leverage near 1 can hide a long step behind a gradient of 0.
            steps[rows.leverages > MAX_STEP] += 1
            importances = np.abs(rows.gradients) + steps * (objective.eta_unit / 2) * rows.curvatures
            importances *= steps * np.outer(objective.eta_unit / risks[:, block.group], rows.block.shares)
            importances[steps == 0] = 0
            terms = [importances, importances * steps, steps > MAX_STEP, rows.leverages]
            terms.append(rows.one_minus_leverage <= 1 - MAX_LEVERAGE)
            totals = totals + block.clusters.sum(np.stack(terms)) if block.clusters else terms
        importances, errors, long_counts, leverages, isolated_counts = totals
        is_inaccurate = (long_counts > 0) | (leverages > MAX_STEP) | (errors > MAX_ERROR)
        points, units = np.nonzero(is_inaccurate & (importances > MIN_IMPORTANCE))
        row_ids = np.concatenate([block.row_ids for block in blocks])
        codes = np.concatenate(
            [block.clusters.codes if block.clusters else np.arange(len(row_ids)) for block in blocks]
        )
        members = {unit: row_ids[codes == unit] for unit in np.unique(units)}
        candidates = [
            Candidate(importances[point, unit], point, members[unit], isolated_counts[point, unit] > 0)
            for point, unit in zip(points, units, strict=True)
        ]
        return (candidates,)

    return sum_batches(dataset, list_batch, linearization.floats_per_row + 4 * len(risks))[0]


def refit_candidates(linearization: Linearization, candidates: list[Candidate], prior: Floats) -> Refits:
    """Refit the most important `candidates`. Where a refit has no finite or unique minimizer, `prior` settles it."""
    objective = linearization.objective
    candidates = _select_within_budget(candidates, count_affordable_units(linearization))
    points = np.array([candidate.point for candidate in candidates])
    row_ids = [candidate.row_ids for candidate in candidates]
    excluded = np.stack([np.repeat(np.arange(len(points)), list(map(len, row_ids))), np.concatenate(row_ids)])
    group_weights = linearization.group_weights[points]
    raised_weights = np.maximum(group_weights, SEPARATION_WEIGHT / (group_weights.shape[1] - 1))
    is_isolated = np.array([candidate.is_isolated for candidate in candidates])
    # Without its unit, a problem can be separated or singular. It is then settled as a fit to those rows would be.
    attempts = [
        (objective, group_weights, ~is_isolated),
        (objective, raised_weights, (raised_weights > group_weights).any(axis=1)),
        (objective.add_penalty(prior), raised_weights, True),
    ]

    coef = linearization.coef[points]
    is_pending = np.ones(len(points), bool)
    is_exact = ~is_isolated
    for attempt, (attempt_objective, weights, is_eligible) in enumerate(attempts):
        problems = Problems(weights, excluded)
        is_exact &= ~is_pending | (attempt == 0)
        indices = np.flatnonzero(is_pending & is_eligible)
        for batch in objective.split_batches(len(indices)):
            refits = indices[batch]
            result = minimize_by_newton(
                attempt_objective, problems.select(refits), coef[refits], max_last_shift=LAST_SHIFT
            )
            coef[refits[result.is_converged]] = result.coef[result.is_converged]
            is_pending[refits[result.is_converged]] = False
    return Refits(points, coef, excluded[:, ~is_pending[excluded[0]]], bool(is_exact.all()))


def count_affordable_units(linearization: Linearization) -> int:
    """Return the number of units that may be refitted at each point. It is the same, so that points stay comparable."""
    point_count, dimension = linearization.coef.shape
    # Measured in rows of few features: a Hessian's update doubles their cost at 20, and a solve costs p^3 / 300.
    work = linearization.objective.rows.dataset.sizes.sum() * (1 + dimension**2 / 400) + dimension**3 / 300
    return max(int(MAX_WORK / (work * point_count)), MIN_UNITS_PER_POINT)


def _select_within_budget(candidates: list[Candidate], limit: int) -> list[Candidate]:
    """Return the `limit` most important candidates of each point, in the order of the points."""
    by_point = collections.defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: (candidate.point, -candidate.importance)):
        by_point[candidate.point].append(candidate)
    return [candidate for point_candidates in by_point.values() for candidate in point_candidates[:limit]]
