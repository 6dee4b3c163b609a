"""The path of a generalized linear model as it is saved: models and risks, and neither rows nor moments."""

import dataclasses

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.frontier.model_path import ModelPath, Models
from jaxfront.frontier.point import Point
from jaxfront.models.glm.pair_path import PairPath

NO_ROWS = "This frontier was saved or copied without its rows"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredGlmPath(ModelPath):
    """Each group's best model and, for two groups, the model at every lambda in [0, 1].

    In a table, a model is a row of C numbers: its intercept, coefficients, risks and mean residuals.

    Attributes:
        vertices: (K, C) the models that give all weight to one group.
        pair_path: The intercepts and coefficients of two groups, or None if there are more.
        levelling_down: (M, 2 + C) the weights and models that `Frontier.levelling_down()` lists between its two ends.
        notes: What was done about any separation.
    """

    name = "generalised linear model"

    vertices: Floats
    pair_path: PairPath | None
    levelling_down: Floats
    notes: tuple[str, ...] = ()

    @property
    def has_all_weights(self) -> bool:
        return self.pair_path is not None

    def evaluate(self, group_weights: Floats) -> Models:
        if self.pair_path is not None:
            return self._unpack(np.hstack(self.pair_path.evaluate(group_weights)))
        if (is_mixed := np.count_nonzero(group_weights, axis=1) > 1).any():
            raise InputError(
                f"The weights {group_weights[is_mixed][0].round(4).tolist()} are not on the grid. {NO_ROWS}, which "
                "three or more groups require. Fit again with these weights in ",
                Parameter("lambdas"),
                ".",
            )
        return self._unpack(self.vertices[group_weights.argmax(axis=1)])

    def try_solve_for_gap(self, name: str, gap: float) -> Point | None:
        assert self.pair_path is not None
        group_weights = self.pair_path.find_gap(gap)
        return None if group_weights is None else self.solve_point(name, group_weights)

    def solve_for_gap(self, gap: float) -> Point:
        if point := self.try_solve_for_gap("chosen", gap):
            return point
        raise InputError("No lambda in [0, 1] has ", Parameter("gap", gap), f". {NO_ROWS}, which other models require.")

    def trace_levelling_down(self, start: Point, stop: Point, count: int) -> list[Point]:
        if count != len(self.levelling_down):
            stored_count = Parameter("count", len(self.levelling_down) + 2)
            raise InputError(f"{NO_ROWS}, and holds only ", stored_count, f", not {count + 2}.")
        models = self._unpack(self.levelling_down[:, 2:])
        return [self.make_point("chosen", self.levelling_down[index, :2], models, index) for index in range(count)]

    def _unpack(self, table: Floats) -> Models:
        risks_start, residuals_start = -2 * len(self.groups), -len(self.groups)
        risks = table[:, risks_start:residuals_start]
        return Models(table[:, 1:risks_start], table[:, 0], risks, table[:, residuals_start:])
