"""The models of two groups at every lambda in [0, 1], from a few fitted nodes. It holds no rows."""

import dataclasses
from typing import Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.gap import find_root_by_multisection
from jaxfront.formulas.pencil import diagonalize_pair
from jaxfront.models.glm.interpolant import NODE_COUNTS, Interpolant
from jaxfront.models.glm.solver import MAX_TRUSTED_DISTANCE, NEGLIGIBLE_WEIGHT, Solutions, Solver, raise_not_converged

COEF_TOLERANCE = 5e-9
"""For the last Chebyshev coefficients, in root mean square eta, so that a row 100 deviations out is within 1e-6."""
RISK_TOLERANCE = 1e-7
"""For those of a risk, relative to it. Its error is that of the model times the slope of the frontier."""
SCALE_FACTOR = 100
"""Risks and mean residuals are interpolated almost linearly up to this multiple of their typical size."""
MAX_RESOLVED_RISK = 1e9
"""Past this multiple of its scale, a risk only shows that a model is useless, and needs no further digits."""
MIN_POLE_DISTANCE = 10 * NEGLIGIBLE_WEIGHT
STEEP_POLE_DISTANCE = 1e-5
"""This near to a singularity, counting a negligible weight as 0 makes the path jump. The interpolant then stops at
the weight `MIN_POLE_DISTANCE`, and the end is solved by itself."""


@dataclasses.dataclass(frozen=True, eq=False)
class PairPath:
    """An interpolant of the coefficients, and of asinh(value / scale) for both risks and mean residuals.

    Those of an unweighted group can grow exponentially, which no polynomial follows.

    Attributes:
        interpolant: The p + 4 functions.
        scales: (4,) the scales of the risks and the mean residuals.
        vertices: (2, p + 4) their values where each group has all the weight, if the path can jump to those.
    """

    interpolant: Interpolant
    scales: Floats
    vertices: Floats | None

    @classmethod
    def from_solver(cls, solver: Solver) -> Self:
        """Solve at as many nodes as the tolerances require. Raise `InputError` if the path is not smooth."""
        objective = solver.objective
        # A risk below 1e-6 of the unit has under ten digits.
        risk_scales = np.maximum(solver.center_expansions.values, 1e-6 * objective.loss_unit)
        scales = SCALE_FACTOR * np.append(risk_scales, np.full(2, solver.design.summary.unit))

        def solve(group_weights: Floats, guess: Floats | None) -> Floats:
            coef, *values = solver.solve(solver.settle_weights(group_weights), None if guess is None else guess[:, :-4])
            return np.hstack([coef, np.arcsinh(np.hstack(values) / scales)])

        def measure_error(tail: Floats, values: Floats) -> float:
            model_size = objective.eta_unit + np.linalg.norm(values[:, :-4], axis=1).min()
            coef_error = np.linalg.norm(tail[:, :-4], axis=1).max() / model_size
            lowest_risks = values[:, -4:-2].min(axis=0)
            risk_errors = np.abs(tail[:, -4:-2]) / np.maximum(lowest_risks, 1 / SCALE_FACTOR)
            risk_errors *= lowest_risks < np.arcsinh(MAX_RESOLVED_RISK)
            return max(coef_error / COEF_TOLERANCE, risk_errors.max() / RISK_TOLERANCE)

        distances = _estimate_pole_distances(solver)
        min_weights = np.where(distances < STEEP_POLE_DISTANCE, MIN_POLE_DISTANCE, 0)
        end_weights = solver.settle_weights(np.abs(np.eye(2)[::-1] - min_weights[:, None]))
        interpolant = Interpolant.fit(solve, measure_error, np.maximum(distances, MIN_POLE_DISTANCE), end_weights)
        vertices = solve(np.eye(2), None) if min_weights.any() else None
        return cls(interpolant or raise_not_converged(objective), scales, vertices)

    def transform_coef(self, matrix: Floats) -> "PairPath":
        """Return the path whose coefficients are `matrix` times these."""

        def transform(table: Floats) -> Floats:
            return np.concatenate([table[..., :-4] @ matrix.T, table[..., -4:]], axis=-1)

        interpolant = dataclasses.replace(self.interpolant, series=transform(self.interpolant.series))
        return PairPath(interpolant, self.scales, None if self.vertices is None else transform(self.vertices))

    def evaluate(self, group_weights: Floats) -> Solutions:
        """Return the models at `group_weights` (L, 2)."""
        table = self.interpolant.evaluate(self.interpolant.to_positions(group_weights))
        if self.vertices is not None:
            is_vertex = group_weights.min(axis=1) < NEGLIGIBLE_WEIGHT
            table[is_vertex] = self.vertices[group_weights[is_vertex].argmax(axis=1)]
        return self._unpack(table)

    def build_node_map(self, group_weights: Floats, tolerance: float, eta_unit: float) -> tuple[Floats, Floats] | None:
        """Return `Interpolant.build_node_map` for the fewest nodes that give models and risks to `tolerance`.

        It is None if the path or a risk is too steep to interpolate losses.
        """
        if self.vertices is not None or self.evaluate(np.eye(2)).risks.max() > self.scales[:2].max():
            return None
        series = self.interpolant.series[0]
        risk_sizes = np.abs(divide_no_nan(series[:, -4:-2], series[0, -4:-2])).max(axis=1)
        sizes = np.maximum(np.linalg.norm(series[:, :-4], axis=1) / eta_unit, risk_sizes)
        node_count = next(count for count in NODE_COUNTS if sizes[count:].sum() <= tolerance)
        return self.interpolant.build_node_map(group_weights, node_count)

    def find_gap(self, gap: float) -> Floats | None:
        """Return the weights (2,) at which R_0 - R_1 is `gap`, or None if no lambda in [0, 1] has it."""

        def compute_errors(positions: Floats) -> Floats:
            return gap - np.subtract(*self._unpack(self.interpolant.evaluate(positions)).risks.T)

        start, stop = ends = self.interpolant.breakpoints[[0, -1]]
        first_error, last_error = compute_errors(ends)
        # Groups with the same rows have no gap at any lambda, but for rounding.
        if max(abs(first_error), abs(last_error)) < 1e-13 * self.scales[:2].max():
            return np.full(2, 0.5)
        if first_error > 0 or last_error < 0:
            return None
        return self.interpolant.to_weights(find_root_by_multisection(compute_errors, start, stop - start)[None])[0]

    def _unpack(self, table: Floats) -> Solutions:
        values = np.sinh(table[:, -4:]) * self.scales
        return Solutions(table[:, :-4], np.maximum(values[:, :2], 0), values[:, 2:])


def _estimate_pole_distances(solver: Solver) -> Floats:
    """Return how far below 0 each group's weight can go before the Hessian is singular, with a margin of 2.

    Beside a separated group, the path is logarithmic in the weight, so the distance is about 0.
    """
    objective, other_hessians = solver.objective, solver.center_expansions.hessians
    # A group's curvature at the other's model can be exponentially larger than at the center, if a row moves far.
    max_shift = objective.max_row_norm * np.linalg.norm(solver.vertices - solver.center, axis=1).max()
    if max_shift > MAX_TRUSTED_DISTANCE * objective.eta_unit:
        other_hessians = other_hessians + objective.expand_groups(solver.vertices[::-1]).hessians
    distances = np.zeros(2)
    for group, other in ((0, 1), (1, 0)):
        pair = np.stack([solver.vertex_hessians[other], other_hessians[group]])
        sizes = np.linalg.trace(pair)
        if other not in solver.separated_features and sizes[1] * MIN_POLE_DISTANCE**2 < sizes[0]:
            ratios = divide_no_nan(*diagonalize_pair(divide_no_nan(pair, sizes[:, None, None])).shares)
            distances[group] = min(ratios[ratios > 0].min(initial=np.inf) * sizes[0] / (sizes[1] or sizes[0]), 1) / 2
    return distances
