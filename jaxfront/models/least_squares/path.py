"""The least-squares path: from a summary of the rows to models in the user's units."""

import dataclasses
import functools

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.dataset import Dataset
from jaxfront.formulas.gap import Outcome, locate_gap
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.pencil import Pencil, diagonalize_pair
from jaxfront.formulas.ridge import RIDGE_CANDIDATES, build_ridge_systems
from jaxfront.formulas.status import Status
from jaxfront.formulas.systems import Systems, build_pair_systems, build_systems
from jaxfront.frontier.held_out import estimate_held_out_risks
from jaxfront.frontier.model_path import Landmarks, ModelPath, Models
from jaxfront.frontier.point import Point
from jaxfront.models.least_squares.grid_fit import LeastSquaresFit
from jaxfront.models.least_squares.local_basis import Conditioning, localize_summary, measure_conditioning
from jaxfront.models.least_squares.summary import Summary, summarize_dataset


def fit_least_squares(dataset: Dataset, ridge: float | str) -> "LeastSquaresPath":
    """Summarize `dataset` in one pass, and return its path under the penalty `ridge`, or "loo" to select one."""
    summary = summarize_dataset(dataset, residual_target=not ridge)
    path = LeastSquaresPath(dataset.groups, dataset.sizes, dataset.encoding, 0.0, summary)
    return dataclasses.replace(path, ridge=_select_ridge(path, dataset) if isinstance(ridge, str) else ridge)


def _select_ridge(path: "LeastSquaresPath", dataset: Dataset) -> float:
    """Return the penalty with the lowest leave-one-out risk for the pooled model, averaged over the groups."""
    summary = path.summary
    root = summary.standardizing_matrix[:, :-1]
    systems = build_ridge_systems(summary.moments.xx, summary.shares, root.T @ root, np.array(RIDGE_CANDIDATES))
    risks = estimate_held_out_risks(LeastSquaresFit(path, dataset, systems)).risks
    return RIDGE_CANDIDATES[int(np.argmin(risks.mean(axis=1)))]


@dataclasses.dataclass(frozen=True, eq=False)
class LeastSquaresPath(ModelPath):
    """coef(w) = (sum_k w_k xx_k + penalty)^-1 sum_k w_k xy_k, from the groups' moments in `summary`."""

    name = "least squares"

    summary: Summary

    @functools.cached_property
    def moments(self) -> Moments:
        """The working moments with the ridge penalty: what the models minimize."""
        return self.summary.penalize_moments(self.ridge)

    @functools.cached_property
    def _pencil(self) -> Pencil:
        return diagonalize_pair(self.moments.xx)

    @functools.cached_property
    def conditioning(self) -> Conditioning:
        """How well the shared basis resolves each group, with the penalty."""
        if self.ridge:
            return measure_conditioning(dataclasses.replace(self.summary, moments=self.moments, factors=None))
        return measure_conditioning(self.summary)

    def evaluate(self, group_weights: Floats) -> Models:
        systems, unresolved = self._build_systems(group_weights)
        models = self._solve(systems)
        for index, local_weights in unresolved.items():
            local_path, local_systems = self.localize(local_weights)
            models.set_model(index, local_path._solve(local_systems))
        return models

    def fit_grid(self, dataset: Dataset, group_weights: Floats) -> LeastSquaresFit:
        return LeastSquaresFit(self, dataset, *self._build_systems(group_weights))

    def localize(self, group_weights: Floats) -> tuple["LeastSquaresPath", Systems]:
        """Return this path in a basis that resolves the point `group_weights` (K,), and that point's system."""
        summary, systems = localize_summary(self.summary, group_weights, self.conditioning.total_rank)
        return dataclasses.replace(self, summary=summary), systems

    def _solve(self, systems: Systems) -> Models:
        return self.summary.describe_models(systems.solve(self.moments.xy))

    def _find_unresolved_points(self, group_weights: Floats) -> dict[int, Floats]:
        """Return, by index, the rows of `group_weights` that the shared basis cannot resolve."""
        if self.ridge or self.summary.factors is None:
            return {}
        return {
            index: group_weights[index] for index in self.conditioning.find_unresolved_points(group_weights).tolist()
        }

    def _build_systems(self, group_weights: Floats) -> tuple[Systems, dict[int, Floats]]:
        """Return the normal equations of a grid, and its unresolved points, whose placeholder is the pooled model."""
        if unresolved := self._find_unresolved_points(group_weights):
            group_weights = group_weights.copy()
            group_weights[list(unresolved)] = self.summary.shares
        if len(self.groups) == 2:
            return build_pair_systems(self._pencil, group_weights), unresolved
        return build_systems(self.moments.xx, group_weights), unresolved

    def find_landmarks(self, grid: Floats) -> Landmarks:
        if len(self.groups) > 2:
            return super().find_landmarks(grid)
        fairest, outcome = self._locate_gap("fairest", 0.0)
        return Landmarks(np.clip(fairest.group_weights, 0, 1), None, fairest, outcome.name.lower())

    def solve_minimax(self, reference_risks: Floats) -> tuple[Floats, Models | None]:
        if len(self.groups) == 2:
            return np.clip(self.solve_for_gap(np.subtract(*reference_risks)).group_weights, 0, 1), None
        import jax

        from jaxfront.core import minimax
        from jaxfront.core.kernels import call_compiled
        from jaxfront.runtime.jax_scope import use_host_scope

        # Only the differences matter, and these keep every risk non-negative.
        moments = self.moments._replace(yy=self.moments.yy + (reference_risks.max() - reference_risks))
        with use_host_scope():
            solution = jax.device_get(call_compiled(minimax, moments))
        if solution.status != Status.OK:
            raise RuntimeError(f"No minimax model was found. {Status(int(solution.status)).message}")
        # Near a singular face of the simplex, the weights determine the model less accurately than the solver did.
        return solution.group_weights, self.summary.describe_models(solution.coef[None])

    def solve_for_gap(self, gap: float) -> Point:
        """Return the model whose signed gap is nearest to `gap`, past the ends of the path if necessary."""
        return self._locate_gap("chosen", gap)[0]

    def _locate_gap(self, name: str, gap: float) -> tuple[Point, Outcome]:
        if self._find_unresolved_points(np.eye(2)) and (point := self.try_solve_for_gap(name, gap)):
            return point, Outcome.BALANCED
        solution = locate_gap(self.moments, self._pencil, gap)
        models = self.summary.describe_models(solution.coef[None])
        return self.make_point(name, np.array([solution.lam, 1 - solution.lam]), models, 0), Outcome(
            int(solution.outcome)
        )
