"""The models at any group weights, from anchors: rough fits at equal weights and at each vertex of the simplex.

The anchors give every other point a starting model and a preconditioner. They also show where there is no finite
minimizer, which is called separation:

- If there is none at equal weights, there is none at any. The features that diverge get a weak Gaussian prior.
- If only some groups' rows are separated, the other groups keep a small weight where they would have none.
"""

import dataclasses
from typing import NamedTuple, NoReturn, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.models.glm.anderson import minimize_by_anderson
from jaxfront.models.glm.design import Design
from jaxfront.models.glm.newton import MAX_PASSES, NewtonResult, minimize_by_newton
from jaxfront.models.glm.objective import Expansions, Objective, Problems

SEPARATION_WEIGHT = 1e-4
"""The total weight that the other groups keep beside separated ones. It is a hundredth of the default grid's step."""
NEGLIGIBLE_WEIGHT = 1e-10
"""A smaller weight counts as 0: its group's gradient would keep under six digits beside the others' rounding."""
ANCHOR_SHIFT = 0.3
"""An anchor's last step moves no linear predictor by more. Towards a separation, every step moves one by about 1."""
EARLY_ANCHOR_SHIFT = 2.0
"""After a step of this size, quadratic convergence usually leaves less than `ANCHOR_SHIFT`."""
MAX_TRUSTED_DISTANCE = 7.0
"""A row this far in eta from the anchor can have 1,000 times less curvature than the preconditioner assumes. A short
step then proves nothing, so Newton's method confirms the model."""


class Solutions(NamedTuple):
    """L models: working coefficients (L, p), and each group's risks and mean residuals (L, K)."""

    coef: Floats
    risks: Floats
    mean_residuals: Floats


@dataclasses.dataclass(frozen=True)
class Solver:
    """The anchors of one objective.

    Attributes:
        design: The working coordinates.
        objective: The objective, with any ridge penalty and prior.
        center: (p,) the rough model at equal weights.
        center_expansions: Each group's expansion there.
        vertices: (K, p) each group's rough model. It is `center` if the group's rows are separated.
        vertex_hessians: (K, p, p) each group's Hessian there.
        is_singular: (K,) whether the group's rows leave some direction undetermined.
        prior_features: (d,) the features that have the prior.
        separated_features: For each group whose own rows are separated, the mask (d,) of the features that diverge.
    """

    design: Design
    objective: Objective
    center: Floats
    center_expansions: Expansions
    vertices: Floats
    vertex_hessians: Floats
    is_singular: Mask
    prior_features: Mask
    separated_features: dict[int, Mask]

    @classmethod
    def from_design(cls, design: Design, ridge: float) -> Self:
        """Fit the anchors under the penalty `ridge`. Raise `InputError` if one does not converge."""
        solver = cls._fit_anchors(design, ridge, np.zeros(len(design.summary.deviations), bool))
        while groups := list(solver.separated_features):
            group_weights = solver.settle_weights(np.eye(len(solver.vertices))[groups])
            result = solver._run_newton(group_weights, solver.vertices[groups])
            if result.is_converged.all():
                break
            # The other groups' rows are all but separated too, and so their small weight settles nothing.
            failed_groups = np.compress(~result.is_converged, groups)
            features = np.any([solver.separated_features[group] for group in failed_groups], axis=0)
            _require((features & ~solver.prior_features).any(keepdims=True), solver.objective)
            solver = cls._fit_anchors(design, ridge, solver.prior_features | features)
        return solver

    @classmethod
    def _fit_anchors(cls, design: Design, ridge: float, prior_features: Mask) -> Self:
        objective, center, expansions, prior_features = _fit_center(design, ridge, prior_features)
        group_count = len(objective.second_moments)
        vertices = np.tile(center, (group_count, 1))
        hessians = expansions.hessians.copy()
        identity = np.eye(group_count)
        projectors = [design.find_null_projector(vertex > 0, objective.penalty) for vertex in identity]
        is_singular = np.array([projector is not None for projector in projectors])

        # One Newton step is known already, and it is usually most of the way.
        starts = vertices.copy()
        regular = np.flatnonzero(~is_singular)
        starts[regular] -= np.matvec(objective.invert(hessians[regular]), expansions.gradients[regular])
        batches = [regular[batch] for batch in objective.split_batches(len(regular))]
        separated_features = {}
        for groups in [*batches, *np.flatnonzero(is_singular)[:, None]]:
            result = minimize_by_newton(
                objective,
                Problems(identity[groups]),
                starts[groups],
                (center, expansions.values[groups]),
                ANCHOR_SHIFT,
                _complement(projectors[groups[0]]),
            )
            _require(result.is_converged | result.is_separated, objective)
            converged = groups[result.is_converged]
            vertices[converged] = result.coef[result.is_converged]
            hessians[converged] = result.hessians[result.is_converged]
            for group, step in zip(groups[result.is_separated], result.steps[result.is_separated], strict=True):
                separated_features[int(group)] = design.find_moved_features(step)
        return cls(
            design, objective, center, expansions, vertices, hessians, is_singular, prior_features, separated_features
        )

    @property
    def min_weight(self) -> float:
        """The weight that each other group keeps beside separated ones."""
        return SEPARATION_WEIGHT / (len(self.vertices) - 1)

    @property
    def is_separated(self) -> Mask:
        """(K,) whether each group's own rows are separated."""
        return np.array([group in self.separated_features for group in range(len(self.vertices))])

    def replace_cache(self, is_loaded: bool) -> Self:
        """Return this solver with its rows read into a new cache, or without a cache."""
        objective = self.objective.replace_cache(is_loaded)
        design = dataclasses.replace(self.design, objective=self.design.objective.replace_cache(False))
        return dataclasses.replace(self, design=design, objective=objective)

    def settle_weights(self, group_weights: Floats) -> Floats:
        """Return the weights (L, K) that are fitted in place of `group_weights`, so that a minimizer exists."""
        settled = np.where(np.abs(group_weights) < NEGLIGIBLE_WEIGHT, 0, group_weights)
        if not self.separated_features or (settled < 0).any():
            return settled
        for support, points in self._group_by_support(settled >= self.min_weight):
            if self._is_face_separated(support):
                kept = settled[points] * support
                kept *= (1 - self.min_weight * np.sum(~support)) / kept.sum(axis=1, keepdims=True)
                settled[points] = np.where(support, kept, self.min_weight)
        return settled

    def find_singular_faces(self, group_weights: Floats) -> list[tuple[Integers, Floats]]:
        """Return the points whose weighted groups leave directions undetermined, with the projectors onto those."""
        if not self.is_singular.any():
            return []
        faces = [
            (points, self.design.find_null_projector(support, self.objective.penalty))
            for support, points in self._group_by_support(group_weights != 0)
            if self.is_singular[support].all() and not support.all()
        ]
        return [(points, projector) for points, projector in faces if projector is not None]

    def solve(self, group_weights: Floats, start: Floats | None = None) -> Solutions:
        """Return the models at the settled `group_weights` (L, K). Raise `InputError` if one does not converge."""
        batches = [
            self._solve_batch(group_weights[batch], None if start is None else start[batch])
            for batch in self.objective.split_batches(len(group_weights))
        ]
        return Solutions(*map(np.concatenate, zip(*batches, strict=True)))

    def _solve_batch(self, group_weights: Floats, start: Floats | None) -> Solutions:
        inverse_hessians, coef = self._interpolate_anchors(group_weights)
        coef = coef if start is None else start.copy()
        is_regular = np.ones(len(coef), bool)
        for points, null_projector in self.find_singular_faces(group_weights):
            coef[points] = self._solve_singular_face(group_weights[points], null_projector)
            is_regular[points] = False
        is_fast = np.zeros(len(coef), bool)
        if is_regular.any():
            coef[is_regular], is_fast[is_regular] = minimize_by_anderson(
                self.objective, group_weights[is_regular], coef[is_regular], inverse_hessians[is_regular]
            )
        is_far = self.objective.find_long_steps(coef - self.center, MAX_TRUSTED_DISTANCE) & (group_weights != 0)
        if (is_slow := is_regular & (~is_fast | is_far.any(axis=1))).any():
            result = self._run_newton(group_weights[is_slow], coef[is_slow])
            _require(result.is_converged, self.objective)
            coef[is_slow] = result.coef
        return Solutions(coef, *self.objective.measure(coef))

    def _interpolate_anchors(self, group_weights: Floats) -> tuple[Floats, Floats]:
        """Return the inverse Hessians (L, p, p) and the minimizers (L, p) of quadratic approximations.

        A group's quadratic moves from that at `center` to that at its vertex as its weight grows from 1/K to 1.
        """
        _, gradients, hessians = self.center_expansions
        group_count = len(gradients)
        progress = np.maximum(group_count * group_weights - 1, 0) / (group_count - 1) * ~self.is_separated
        anchor_weights = np.hstack([group_weights * (1 - progress), group_weights * progress])
        mixed_hessians = np.tensordot(anchor_weights, np.concatenate([hessians, self.vertex_hessians]), 1)
        anchor_gradients = np.vstack([gradients, np.matvec(self.vertex_hessians, self.center - self.vertices)])
        inverses = self.objective.invert(mixed_hessians)
        return inverses, self.center - np.matvec(inverses, anchor_weights @ anchor_gradients)

    def _run_newton(self, group_weights: Floats, start: Floats, null_projector: Floats | None = None) -> NewtonResult:
        fallback = self.center, group_weights @ self.center_expansions.values
        return minimize_by_newton(
            self.objective, Problems(group_weights), start, fallback, projector=_complement(null_projector)
        )

    def _solve_singular_face(self, group_weights: Floats, null_projector: Floats) -> Floats:
        """Return the limits of the path: where the weighted groups have no data, the others count equally."""
        first = self._run_newton(group_weights, np.tile(self.center, (len(group_weights), 1)), null_projector)
        other_weights = (group_weights == 0) / np.sum(group_weights == 0, axis=1, keepdims=True)
        second = minimize_by_newton(self.objective, Problems(other_weights), first.coef, projector=null_projector)
        _require(first.is_converged & second.is_converged, self.objective)
        return second.coef

    def _is_face_separated(self, support: Mask) -> bool:
        """Return whether the groups in `support` are separated. Then one is alone, and none has a unique minimizer."""
        is_separated = self.is_separated
        if support.all() or not is_separated[support].any() or not (is_separated | self.is_singular)[support].all():
            return False
        if support.sum() == 1:
            return True
        null_projector = self.design.find_null_projector(support, self.objective.penalty)
        result = self._run_newton(support[None] / support.sum(), self.center[None], null_projector)
        return bool(result.is_separated[0])

    @staticmethod
    def _group_by_support(supports: Mask) -> list[tuple[Mask, Integers]]:
        """Return each distinct row of `supports` (L, K), with its indices."""
        distinct, codes = np.unique(supports, axis=0, return_inverse=True)
        return [(support, np.flatnonzero(codes == code)) for code, support in enumerate(distinct)]


def _fit_center(design: Design, ridge: float, prior_features: Mask) -> tuple[Objective, Floats, Expansions, Mask]:
    """Return the objective with any prior, its rough minimizer, the groups' expansions, and the prior's features."""
    ridge_objective = design.objective.add_penalty(design.build_ridge_penalty(ridge))
    group_count = len(ridge_objective.second_moments)
    problems = Problems(np.full((1, group_count), 1 / group_count))
    # The first attempt stops a step early, since the groups' expansions usually show that this step is short enough.
    start, max_last_shift = design.start[None], EARLY_ANCHOR_SHIFT
    while True:
        objective = ridge_objective.add_penalty(design.build_prior_penalty(prior_features))
        result = minimize_by_newton(objective, problems, start, max_last_shift=max_last_shift)
        if result.is_converged[0]:
            expansions = objective.expand_groups(result.coef.repeat(group_count, axis=0))
            if max_last_shift == ANCHOR_SHIFT or _is_next_step_short(objective, expansions):
                return objective, result.coef[0], expansions, prior_features
            start = result.coef - result.steps  # no line search has accepted the last step
        else:
            new_features = design.find_moved_features(result.steps[0]) & ~prior_features
            _require(result.is_separated & new_features.any(), objective)
            prior_features = prior_features | new_features
            start = design.start[None]
        max_last_shift = ANCHOR_SHIFT


@np.errstate(all="ignore")
def _is_next_step_short(objective: Objective, expansions: Expansions) -> bool:
    step = objective.invert(expansions.hessians.sum(axis=0, keepdims=True))[0] @ expansions.gradients.sum(axis=0)
    return bool(np.linalg.norm(step) * objective.max_row_norm < ANCHOR_SHIFT * objective.eta_unit)


def _complement(projector: Floats | None) -> Floats | None:
    return None if projector is None else np.eye(len(projector)) - projector


def _require(is_converged: Mask, objective: Objective) -> None:
    if not is_converged.all():
        raise_not_converged(objective)


def raise_not_converged(objective: Objective) -> NoReturn:
    """Raise the `InputError` for a model that could not be found."""
    raise InputError(
        f"The {objective.kernel.loss.name} was not minimized in {MAX_PASSES} steps at some group weights. It must be "
        "smooth and convex, and finite for these rows.",
        remedies=[
            ("check ", Parameter("X"), " and any offset for extreme values"),
            ("pass a larger ", Parameter("ridge")),
        ],
    )
