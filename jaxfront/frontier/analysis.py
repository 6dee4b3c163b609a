"""Everything that a report says about one dataset."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.passes import reduce_by_group
from jaxfront.frontier.band import Band
from jaxfront.frontier.dominance import DominanceTest
from jaxfront.frontier.fit import build_frontier
from jaxfront.frontier.point import Point
from jaxfront.frontier.result import Frontier

WEIGHT_STEPS = np.linspace(0, 1, 21)
MAX_RAISED_GROUPS = 12
"""Each group whose weight a reader can raise costs a leave-one-out fit at every step."""


@dataclasses.dataclass(frozen=True)
class FrontierAnalysis:
    """A frontier with its inference.

    Attributes:
        frontier: The frontier.
        lowered_shares: (K,) from `compute_lowered_shares`.
        band: The band, or None.
        no_band_reason: Why there is no band.
        incumbent_risks: (K,) if the dataset has an incumbent.
        incumbent_residuals: (K,) its mean residuals.
        dominance_test: The test of the incumbent, or None.
        no_test_reason: Why an incumbent has no test.
    """

    frontier: Frontier
    lowered_shares: Floats | None
    band: Band | None
    no_band_reason: str
    incumbent_risks: Floats | None
    incumbent_residuals: Floats | None
    dominance_test: DominanceTest | None
    no_test_reason: str


def compute_lowered_shares(dataset: Dataset, frontier: Frontier) -> Floats | None:
    """Return the share (K,) of each group whose prediction the recommended model lowers, or None without a gain."""
    if not (frontier.gain and frontier.gain.found):
        return None
    recommended, baseline = frontier.recommended, frontier.baseline
    change = np.concatenate([[recommended.intercept - baseline.intercept], recommended.coef - baseline.coef, [0]])

    def sum_block(block: Block) -> float:
        return block.shares @ (block.rows @ change + dataset.shift @ change < 0)

    return np.array(reduce_by_group(dataset, sum_block))


class WeightPaths(NamedTuple):
    """S models around one, along which one group's weight rises while the others keep their ratios.

    Attributes:
        groups: The K labels.
        group_weights: (S, K).
        risks: (S, K) leave-one-out risks.
        mean_residuals: (S, K).
        coef: (S, d + 1) with the intercept first.
        start: The index of the model that all paths pass through.
        steps: By group index, the indices of its path, in ascending order of its weight.
    """

    groups: tuple[Any, ...]
    group_weights: Floats
    risks: Floats
    mean_residuals: Floats
    coef: Floats
    start: int
    steps: dict[int, list[int]]


def trace_weight_paths(dataset: Dataset, frontier: Frontier, point: Point) -> WeightPaths:
    """Return the paths through the weights of `point`: for two groups the grid, and else those of the largest risks."""
    start = np.maximum((frontier.pooled if point.is_base else point).group_weights, 0)
    start = start / start.sum()
    if len(frontier.groups) == 2:
        grid = frontier.group_weights
        is_on_grid = np.isclose(grid, start, rtol=0, atol=1e-12).all(axis=1).any()
        grid = grid if is_on_grid else np.vstack([grid, start])
        steps = {group: np.argsort(grid[:, group]).tolist() for group in np.argsort(-frontier.baseline.risks).tolist()}
    else:
        rows, steps = [start], {}
        for group in np.argsort(-frontier.baseline.risks)[:MAX_RAISED_GROUPS].tolist():
            vertex = np.arange(len(start)) == group
            others = ~vertex * (start if start[group] < 1 else 1.0)
            weights = WEIGHT_STEPS[np.abs(WEIGHT_STEPS - start[group]) > 1e-3]
            indices = np.append(len(rows) + np.arange(len(weights)), 0)
            steps[group] = indices[np.argsort(np.append(weights, start[group]))].tolist()
            rows += list(np.outer(weights, vertex) + np.outer(1 - weights, others / others.sum()))
        grid = np.array(rows)
    start_index = int(np.abs(grid - start).sum(axis=1).argmin())
    # Only weights that the frontier lacks need a pass over the rows.
    parts: list[Any] = [frontier] if len(frontier.groups) == 2 else []
    if len(new_weights := grid[len(parts) * len(frontier.group_weights) :]):
        is_known = len(new_weights) == 1 and point.loo_risks is not None and not point.is_base
        parts.append(point if is_known else build_frontier(frontier._path, dataset, new_weights))
    risks = np.vstack([part.loo_risks for part in parts])
    mean_residuals = np.vstack([part.mean_residuals for part in parts])
    coef = np.vstack([np.column_stack([np.atleast_1d(part.intercept), np.atleast_2d(part.coef)]) for part in parts])
    return WeightPaths(frontier.groups, grid, risks, mean_residuals, coef, start_index, steps)
