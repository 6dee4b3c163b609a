"""Piecewise Chebyshev interpolation along a path of two groups.

The path is analytic in lambda, with singularities at distances delta_0 and delta_1 beyond its ends. In the position

    u = log((w_0 + delta_0) / (w_1 + delta_1))

they are all about pi from the real line, so the nodes needed grow only as the logarithm of the condition number.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxfront.data.array_types import Floats

NODE_COUNTS = (9, 17, 33)
"""Each set of Chebyshev-Lobatto nodes contains the previous one. A panel that needs more is halved."""
FULL_ACCURACY_PANELS = 24
"""A sharp bend takes two panels for each halving. Many more mean kinks or rounding noise all along the path."""
MAX_RELAXATION = 4096
"""So the tolerance then doubles with every second panel, up to this factor."""
MAX_PANELS = 128


@dataclasses.dataclass(frozen=True, eq=False)
class Interpolant:
    """C functions of the weights of two groups. Beyond the breakpoints they are constant.

    Attributes:
        pole_distances: (2,) delta_0 and delta_1.
        breakpoints: (P + 1,) the positions u of the ends of the panels.
        series: (P, N, C) each panel's Chebyshev coefficients, padded with zeros.
    """

    pole_distances: Floats
    breakpoints: Floats
    series: Floats

    @classmethod
    def fit(
        cls,
        solve: Callable[[Floats, Floats | None], Floats],
        measure_error: Callable[[Floats, Floats], float],
        pole_distances: Floats,
        end_weights: Floats,
    ) -> Self | None:
        """Interpolate between `end_weights` (2, 2), or return None if the functions are not smooth enough.

        `solve(group_weights, guess)` gives the values (L, C) at the nodes. `measure_error(tail, values)` gives the
        size of the last two coefficients (2, C) of a panel, relative to the tolerance.
        """
        empty = cls(pole_distances, np.zeros(0), np.zeros(0))
        ends = empty.to_positions(end_weights)

        def solve_nodes(start: float, stop: float, nodes: Floats, guess: Floats | None) -> Floats:
            positions = (start * (1 - nodes) + stop * (1 + nodes)) / 2
            return solve(empty.to_weights(positions), guess)

        breakpoints, pending = [ends[0]], [ends[1]]
        panels: list[Floats] = []
        while pending:
            start, stop = breakpoints[-1], pending[-1]
            if (panel_count := len(panels) + len(pending)) > MAX_PANELS:
                return None
            tolerance = np.clip(2 ** ((panel_count - FULL_ACCURACY_PANELS) / 2), 1, MAX_RELAXATION)
            series = _fit_panel(functools.partial(solve_nodes, start, stop), measure_error, tolerance)
            if series is None:
                pending.append((start + stop) / 2)
            else:
                breakpoints.append(pending.pop())
                panels.append(series)
        padded = np.zeros((len(panels), max(map(len, panels)), panels[0].shape[1]))
        for row, series in zip(padded, panels, strict=True):
            row[: len(series)] = series
        return cls(pole_distances, np.array(breakpoints), padded)

    def to_positions(self, group_weights: Floats) -> Floats:
        """Return the positions u (L,) of `group_weights` (L, 2)."""
        return np.subtract(*np.log(group_weights + self.pole_distances).T)

    def to_weights(self, positions: Floats) -> Floats:
        """Return the group weights (L, 2) at `positions` (L,)."""
        shares = 1 / (1 + np.exp(np.multiply.outer(positions, [-1, 1])))
        return np.clip(shares * (1 + self.pole_distances.sum()) - self.pole_distances, 0, 1)

    def evaluate(self, positions: Floats) -> Floats:
        """Return the values (L, C) at `positions` (L,). A row does not depend on the other positions."""
        panels, polynomials = self._evaluate_polynomials(positions)
        if len(self.series) == 1:
            return np.vecmat(polynomials, self.series[0])
        values = np.empty((len(positions), self.series.shape[2]))
        for panel in np.unique(panels):
            values[panels == panel] = np.vecmat(polynomials[panels == panel], self.series[panel])
        return values

    def build_node_map(self, group_weights: Floats, node_count: int) -> tuple[Floats, Floats] | None:
        """Return the weights (N, 2) of N = `node_count` nodes, and the map (L, N) from those to `group_weights`.

        It is None if there are several panels, or if the nodes would save no work.
        """
        if len(self.series) > 1 or node_count >= len(group_weights):
            return None
        nodes, to_series = _build_nodes(node_count)
        start, stop = self.breakpoints
        polynomials = self._evaluate_polynomials(self.to_positions(group_weights))[1][:, :node_count]
        return self.to_weights((start * (1 - nodes) + stop * (1 + nodes)) / 2), polynomials @ to_series

    def _evaluate_polynomials(self, positions: Floats) -> tuple[np.ndarray, Floats]:
        panels = np.searchsorted(self.breakpoints[1:-1], positions)
        starts, stops = self.breakpoints[panels], self.breakpoints[panels + 1]
        return panels, _evaluate_chebyshev(2 * (positions - starts) / (stops - starts) - 1, self.series.shape[1])


def _evaluate_chebyshev(points: Floats, count: int) -> Floats:
    return np.cos(np.multiply.outer(np.arccos(np.clip(points, -1, 1)), np.arange(count)))


@functools.cache
def _build_nodes(count: int) -> tuple[Floats, Floats]:
    """Return `count` ascending nodes in [-1, 1], and the matrix that takes values there to Chebyshev coefficients."""
    nodes = np.sin(np.linspace(-np.pi / 2, np.pi / 2, count))
    return nodes, np.linalg.inv(_evaluate_chebyshev(nodes, count))


def compute_series(values: Floats) -> Floats:
    """Return the Chebyshev coefficients (N, C) of the polynomials with `values` (N, C) at a panel's nodes."""
    return _build_nodes(len(values))[1] @ values


def _fit_panel(
    solve: Callable[[Floats, Floats | None], Floats], measure_error: Callable[[Floats, Floats], float], tolerance: float
) -> Floats | None:
    """Return the coefficients (N, C) from the fewest nodes that meet `tolerance`, or None."""
    series = None
    for count in NODE_COUNTS:
        nodes = _build_nodes(count)[0]
        if series is None:
            values = solve(nodes, None)
        else:
            new_values = solve(nodes[1::2], _evaluate_chebyshev(nodes[1::2], len(series)) @ series)
            values = np.insert(values, np.arange(1, len(values)), new_values, axis=0)
        series = compute_series(values)
        if measure_error(series[-2:], values) <= tolerance:
            return series
    return None
