"""The path of a generalized linear model, fitted to a dataset."""

import contextlib
import dataclasses
from typing import Any, Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.gap import Outcome
from jaxfront.formulas.losses import Loss
from jaxfront.frontier.model_path import Landmarks, Models
from jaxfront.frontier.point import Point
from jaxfront.models.glm.design import Design
from jaxfront.models.glm.grid_fit import GlmFit
from jaxfront.models.glm.landmarks import extend_to_gap, find_minimax_by_quadratics
from jaxfront.models.glm.pair_path import PairPath
from jaxfront.models.glm.ridge import select_ridge
from jaxfront.models.glm.separation import describe_separation
from jaxfront.models.glm.solver import Solutions, Solver
from jaxfront.models.glm.stored_path import StoredGlmPath

DEFAULT_LEVELLING_COUNT = 18
"""The models between the two ends of the default `Frontier.levelling_down()`."""


@dataclasses.dataclass
class _State:
    """What a path remembers between calls.

    Attributes:
        loaded_solver: The solver with its cache of the rows, until the first grid is fitted.
        extensions: The models past the path's ends, by the bytes of their weights.
        fairest: The fairest model, if it levels down.
    """

    loaded_solver: Solver | None
    extensions: dict[bytes, Solutions] = dataclasses.field(default_factory=dict)
    fairest: Point | None = None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GlmPath(StoredGlmPath):
    """The minimizers of sum_k w_k R_k + ridge |standardized coefficients|^2, for any `Loss`.

    The points that a `StoredGlmPath` lacks are fitted on request, so this path refers to the rows, without copying
    them. Its pickle or copy is the `StoredGlmPath`.

    Attributes:
        solver: The anchors, and the reference to the rows.
        working_pair_path: `pair_path`, with working coefficients.
    """

    solver: Solver
    working_pair_path: PairPath | None
    _state: _State

    @classmethod
    def from_dataset(cls, dataset: Dataset, loss: Loss, ridge: float | str) -> Self:
        """Fit the path under the penalty `ridge`, or "loo" to select one.

        Raises:
            InputError: If the target has one class only, or the loss cannot be minimized.
        """
        design = Design.from_dataset(dataset, loss)
        ridge = select_ridge(design) if isinstance(ridge, str) else ridge
        solver = Solver.from_design(design, ridge)
        identity = np.eye(len(dataset.groups))
        pair_path = PairPath.from_solver(solver) if len(identity) == 2 else None
        vertices = pair_path.evaluate(identity) if pair_path else solver.solve(solver.settle_weights(identity))
        return cls(
            groups=dataset.groups,
            sizes=dataset.sizes,
            encoding=dataset.encoding,
            ridge=ridge,
            loss=solver.objective.kernel.loss,
            notes=describe_separation(solver, dataset),
            vertices=_tabulate(design, vertices),
            pair_path=pair_path and pair_path.transform_coef(design.parameter_matrix),
            levelling_down=np.zeros((0, 0)),
            solver=solver.replace_cache(False),
            working_pair_path=pair_path,
            _state=_State(solver),
        )

    @property
    def has_all_weights(self) -> bool:
        return True

    def to_stored(self) -> StoredGlmPath:
        """Return this path without any reference to the rows, and with the default `Frontier.levelling_down()`."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(StoredGlmPath)}
        if (fairest := self._state.fairest) is not None:
            end = self.solve_point("minimax", np.eye(2)[fairest.group_weights.argmax()])
            with contextlib.suppress(InputError, OSError):  # a model must be storable after its rows are gone
                fields["levelling_down"] = np.stack(
                    [
                        np.hstack([point.group_weights, point.intercept, point.coef, point.risks, point.mean_residuals])
                        for point in self.trace_levelling_down(end, fairest, DEFAULT_LEVELLING_COUNT)
                    ]
                )
        return StoredGlmPath(**fields)

    def __reduce__(self) -> Any:
        return _restore_path, (self.to_stored(),)

    def evaluate(self, group_weights: Floats) -> Models:
        if self.pair_path is not None or (np.count_nonzero(group_weights, axis=1) == 1).all():
            return super().evaluate(group_weights)
        solver = self._open_solver()
        return self._describe(solver.solve(solver.settle_weights(group_weights)))

    def fit_grid(self, dataset: Dataset, group_weights: Floats) -> GlmFit:
        solver, pair_path = self._open_solver(), self.working_pair_path
        self._state.loaded_solver = None  # the cache now lives only as long as the fit
        solutions = self._state.extensions.get(group_weights.tobytes())
        if pair_path is not None and solutions is None:
            coef, models = pair_path.evaluate(group_weights).coef, self.evaluate(group_weights)
        else:
            solutions = solutions or solver.solve(solver.settle_weights(group_weights))
            coef, models = solutions.coef, self._describe(solutions)
        return GlmFit(self, dataset, group_weights, solver, coef, models, pair_path)

    def solve_minimax(self, reference_risks: Floats) -> tuple[Floats, Models | None]:
        if self.pair_path is None:
            group_weights = find_minimax_by_quadratics(self._open_solver(), reference_risks)
            if group_weights is not None:
                return group_weights, None
        return super().solve_minimax(reference_risks)

    def find_landmarks(self, grid: Floats) -> Landmarks:
        landmarks = super().find_landmarks(grid)
        if landmarks.outcome != "skewed" or not (extension := self._extend("fairest", 0.0, self._open_solver())):
            return landmarks
        self._state.fairest, outcome = extension
        return landmarks._replace(fairest=self._state.fairest, outcome=outcome.name.lower())

    def solve_for_gap(self, gap: float) -> Point:
        """Return the model whose signed gap is nearest to `gap`, past the ends of the path if necessary."""
        return self.try_solve_for_gap("chosen", gap) or self._require_extension(gap, self._open_solver())

    def trace_levelling_down(self, start: Point, stop: Point, count: int) -> list[Point]:
        # From the fairest model backwards, so that all points are on its branch of local solutions.
        solver, points = self._open_solver(), [stop]
        for gap in np.linspace(np.subtract(*stop.risks), np.subtract(*start.risks), count + 2)[1:-1]:
            previous = self._state.extensions[points[-1].group_weights.tobytes()]
            points.append(self._require_extension(gap, solver, previous.coef[0]))
        return points[:0:-1]

    def _open_solver(self) -> Solver:
        """Return the solver, ready for passes. Raise `InputError` if the rows were modified after the fit."""
        if self._state.loaded_solver is not None:
            return self._state.loaded_solver
        solver = self.solver.replace_cache(True)
        objective, center = solver.objective, solver.center
        values = objective.measure(center[None])[0][0] + center @ objective.penalty @ center
        if not np.allclose(values, solver.center_expansions.values, rtol=1e-9, atol=1e-12 * objective.loss_unit):
            raise InputError(
                "This result is computed from the training rows, and ",
                Parameter("X"),
                " or another argument was modified in place after the fit. Fit again.",
            )
        return solver

    def _describe(self, solutions: Solutions) -> Models:
        return self._unpack(_tabulate(self.solver.design, solutions))

    def _require_extension(self, gap: float, solver: Solver, start: Floats | None = None) -> Point:
        if extension := self._extend("chosen", gap, solver, start):
            return extension[0]
        raise InputError("No finite model with ", Parameter("gap", float(gap)), " was found past the path's end.")

    def _extend(
        self, name: str, gap: float, solver: Solver, start: Floats | None = None
    ) -> tuple[Point, Outcome] | None:
        """Return the model with this gap, past the end of the path that is nearest to it, or None."""
        assert self.working_pair_path is not None
        vertices = self.working_pair_path.evaluate(np.eye(2))
        group = int(np.subtract(*vertices.risks[0]) < gap)
        if group in solver.separated_features:  # the path ends at infinity
            return None
        solution = extend_to_gap(solver.objective, vertices.coef[group] if start is None else start, gap)
        if solution is None:
            return None
        coef, group_weights, outcome = solution
        solutions = Solutions(coef[None], *solver.objective.measure(coef[None]))
        self._state.extensions[group_weights.tobytes()] = solutions
        point = self.make_point(name, group_weights, self._describe(solutions), 0)
        return point, Outcome.REGULAR if outcome == Outcome.BALANCED else outcome


def _tabulate(design: Design, solutions: Solutions) -> Floats:
    """Return `solutions` as a table in the user's units."""
    return np.hstack([np.matvec(design.parameter_matrix, solutions.coef), solutions.risks, solutions.mean_residuals])


def _restore_path(path: StoredGlmPath) -> StoredGlmPath:
    return path
