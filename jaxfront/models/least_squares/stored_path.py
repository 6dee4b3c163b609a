"""A least-squares path without the groups' second moments, from which whole rows could be recovered."""

import dataclasses
import math
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.frontier.model_path import ModelPath, Models
from jaxfront.frontier.point import Point
from jaxfront.models.least_squares.path import LeastSquaresPath

NODE_COUNT, PANEL_RATIO = 30, 4
"""No pole of the path is nearer to a panel than a third of its width, so the error is about 3^-30."""
REMEDY = "This frontier was saved without its moments. Save it with jaxfront.save(..., include_moments=True)."


@dataclasses.dataclass(frozen=True, eq=False)
class StoredPath(ModelPath):
    """Each group's best model and, for two groups, a piecewise Chebyshev interpolant in lambda.

    A model is a row of C numbers: its coefficients, intercept, risks and mean residuals.

    Attributes:
        vertices: (K, C) the models that give all weight to one group.
        breakpoints: (P + 1,) the ends of the panels, in the smaller of the two weights, from 0 to 1/2.
        series: (2, P, NODE_COUNT, C) each panel's Chebyshev coefficients, where group 0 or 1 has the smaller weight.
        levelling_down: (M, 2 + C) the weights and models that `Frontier.levelling_down()` lists between its two ends.
    """

    name = LeastSquaresPath.name

    vertices: Floats
    breakpoints: Floats | None
    series: Floats | None
    levelling_down: Floats

    @classmethod
    def from_path(cls, path: LeastSquaresPath, levelling_down: list[Point]) -> Self:
        """Tabulate `path`, and the points `levelling_down` past its end."""
        vertices = np.column_stack(path.evaluate(np.eye(len(path.groups))))
        breakpoints, series = _fit_interpolant(path) if len(path.groups) == 2 else (None, None)
        rows = [
            np.hstack([point.group_weights, point.coef, point.intercept, point.risks, point.mean_residuals])
            for point in levelling_down
        ]
        table = np.reshape(rows, (-1, 2 + vertices.shape[1]))
        return cls(path.groups, path.sizes, path.encoding, path.ridge, vertices, breakpoints, series, table)

    @property
    def has_all_weights(self) -> bool:
        return self.series is not None

    def evaluate(self, group_weights: Floats) -> Models:
        return self._unpack(np.stack([self._interpolate(row) for row in group_weights]))

    def _unpack(self, table: Floats) -> Models:
        offsets = np.cumsum([self.encoding.feature_count, 1, len(self.groups)])
        coef, intercept, risks, mean_residuals = np.hsplit(table, offsets)
        return Models(coef, intercept[:, 0], np.maximum(risks, 0), mean_residuals)

    def _interpolate(self, group_weights: Floats) -> Floats:
        if np.count_nonzero(group_weights) == 1:
            return self.vertices[np.argmax(group_weights)]
        if self.breakpoints is None or self.series is None:
            raise InputError(f"The weights {group_weights.round(4).tolist()} are not on the grid. {REMEDY}")
        min_weight = group_weights.min()
        panel = np.searchsorted(self.breakpoints[1:-1], min_weight)
        start, stop = self.breakpoints[panel : panel + 2]
        return chebyshev.chebval(
            2 * (min_weight - start) / (stop - start) - 1, self.series[np.argmin(group_weights), panel]
        )

    def solve_for_gap(self, gap: float) -> Point:
        try:
            return super().solve_for_gap(gap)
        except InputError as error:
            raise InputError(*error.parts, f" {REMEDY}") from None

    def trace_levelling_down(self, start: Point, stop: Point, count: int) -> list[Point]:
        if count != len(self.levelling_down):
            stored_count = Parameter("count", len(self.levelling_down) + 2)
            raise InputError("Only ", stored_count, f" is stored, not {count + 2}. {REMEDY}")
        group_weights = self.levelling_down[:, :2]
        models = self._unpack(self.levelling_down[:, 2:])
        return [self.make_point("chosen", group_weights[index], models, index) for index in range(count)]


def _fit_interpolant(path: LeastSquaresPath) -> tuple[Floats, Floats]:
    """Return the breakpoints and the series of a two-group path."""
    # The nearest pole lies beyond an end by the smallest share, so the panels shrink until they are that narrow.
    min_share = max(path.conditioning.min_shares.min(), 1e-30)
    depth = max(0, math.ceil(math.log(0.5 / (3 * min_share), PANEL_RATIO)))
    breakpoints = np.append(0, 0.5 / float(PANEL_RATIO) ** np.arange(depth, -1, -1))
    nodes = chebyshev.chebpts1(NODE_COUNT)
    min_weights = (breakpoints[:-1, None] + np.diff(breakpoints)[:, None] * (nodes + 1) / 2).ravel()
    group_weights = np.column_stack([min_weights, 1 - min_weights])
    values = np.column_stack(path.evaluate(np.vstack([group_weights, group_weights[:, ::-1]])))
    vandermonde = chebyshev.chebvander(nodes, NODE_COUNT - 1).astype(float)
    return breakpoints, np.linalg.solve(vandermonde, values.reshape(2, depth + 1, NODE_COUNT, -1))
