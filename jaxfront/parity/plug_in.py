"""The quantile plug-in: the barycenter's quantile function, at a score's rank within its group.

It depends only on each group's weighted distribution, so that integer sample weights equal repeated rows.
"""

import dataclasses
import functools

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.maps import Map
from jaxfront.formulas.plug_in import compute_barycenter, interpolate_steps
from jaxfront.formulas.sketch import get_rank_edges
from jaxfront.parity.calibration import Calibration
from jaxfront.parity.tails import extend_to_bounds

MAX_KNOTS = 4096
"""Larger samples are thinned to about this many ranks, which moves no rank by more than pi / (2 * 4096) = 0.0004."""
MAX_BARYCENTER_STEPS = 8 * MAX_KNOTS
"""The limit on the size of the `Splitter`'s barycenter, which otherwise has a step for each knot of each group."""


@dataclasses.dataclass(frozen=True, eq=False)
class Splitter:
    """One group's randomized map: equal scores are spread over the ranks that they share.

    Attributes:
        values: (m,) the knots, which are calibration scores.
        ranks: (m, 2) the group's probability below each knot, and at or below it.
        barycenter: The distribution that every group is mapped onto.
        ends: The map for scores outside the range of `values`.
    """

    values: Floats
    ranks: Floats
    barycenter: Sample
    ends: Map

    @functools.cached_property
    def _rank_knots(self) -> tuple[Floats, Floats]:
        return np.repeat(self.values, 2), self.ranks.flatten()

    def __call__(self, scores: Floats, draws: Floats) -> Floats:
        """Return the fully repaired `scores`, given a uniform draw for each."""
        knot_indices = self.values[:-1].searchsorted(scores)
        low, high = self.ranks[knot_indices].T
        ranks = low + draws * (high - low)
        is_knot = self.values[knot_indices] == scores
        if is_knot.all():
            return self.barycenter.quantile(ranks)
        repaired = self.barycenter.quantile(np.where(is_knot, ranks, np.interp(scores, *self._rank_knots)))
        if (is_outside := (scores < self.values[0]) | (scores > self.values[-1])).any():
            repaired[is_outside] = self.ends(scores[is_outside])
        return repaired


type GroupMaps = tuple[Map, ...] | tuple[Splitter, ...]


def fit_quantile_maps(calibration: Calibration) -> tuple[Map, ...]:
    """Return each group's deterministic map. Equal scores take their midrank."""
    quantile_functions = [interpolate_steps(sample) for sample in calibration.samples]
    if sum(len(sample.values) for sample in calibration.samples) <= MAX_KNOTS:
        shared_ranks = np.unique(np.concatenate([ranks for ranks, _ in quantile_functions]))
    else:
        shared_ranks = get_rank_edges(MAX_KNOTS)
    quantiles = [np.interp(shared_ranks, ranks, values) for ranks, values in quantile_functions]
    barycenter = compute_barycenter(np.stack(quantiles), calibration.group_weights)
    maps = []
    for sample, outer_slope in zip(calibration.samples, calibration.outer_slopes, strict=True):
        inputs, ranks = _tabulate_midranks(sample, shared_ranks)
        outputs = np.interp(ranks, shared_ranks, barycenter)
        maps.append(extend_to_bounds(Map(inputs, outputs, outer_slope, calibration.bounds)))
    return tuple(maps)


def fit_splitters(calibration: Calibration) -> tuple[Splitter, ...]:
    """Return each group's randomized map, onto one shared distribution."""
    tables = [_tabulate_rank_intervals(sample) for sample in calibration.samples]
    edges = np.unique(np.concatenate([ranks.ravel() for _, ranks in tables]))
    if len(edges) > MAX_BARYCENTER_STEPS:
        edges = get_rank_edges(MAX_BARYCENTER_STEPS)
    quantiles = [sample.quantile((edges[:-1] + edges[1:]) / 2) for sample in calibration.samples]
    barycenter = Sample(compute_barycenter(np.stack(quantiles), calibration.group_weights), edges[1:])
    splitters = []
    for (knots, ranks), outer_slope in zip(tables, calibration.outer_slopes, strict=True):
        ends = Map(knots[[0, -1]], barycenter.values[[0, -1]], outer_slope, calibration.bounds)
        splitters.append(Splitter(knots, ranks, barycenter, extend_to_bounds(ends)))
    return tuple(splitters)


def _select_knots(sample: Sample) -> Integers:
    """Return the indices of the scores to keep as knots. They include each heavy tie and both of its neighbors."""
    count = len(sample.values)
    if count <= MAX_KNOTS:
        return np.arange(count)
    selected = np.searchsorted(sample.cumulative[:-1], get_rank_edges(MAX_KNOTS))
    tied = selected[1:][selected[1:] == selected[:-1]]
    is_knot = np.zeros(count, bool)
    is_knot[np.clip(np.concatenate([selected, tied - 1, tied + 1]), 0, count - 1)] = True
    return np.flatnonzero(is_knot)


def _tabulate_midranks(sample: Sample, shared_ranks: Floats) -> tuple[Floats, Floats]:
    """Return the knots (scores, ranks) of the interpolated midrank function, at its scores and at `shared_ranks`."""
    midranks = sample.midranks
    knot_indices = _select_knots(sample)
    knots = sample.values[knot_indices]
    extra_ranks = np.clip(shared_ranks, midranks[0], midranks[-1])
    extra_scores = np.interp(extra_ranks, midranks, sample.values)
    # Rounding can put an extra rank on a calibration score's knot, which must keep its midrank.
    is_duplicate = knots[np.minimum(np.searchsorted(knots, extra_scores), len(knots) - 1)] == extra_scores
    ranks = np.sort(np.concatenate([midranks[knot_indices], extra_ranks[~is_duplicate]]))
    return np.maximum.accumulate(np.interp(ranks, midranks, sample.values)), ranks


def _tabulate_rank_intervals(sample: Sample) -> tuple[Floats, Floats]:
    """Return the `values` (m,) and `ranks` (m, 2) of a `Splitter`."""
    knot_indices = _select_knots(sample)
    lower_ranks = np.append(0, sample.cumulative)[knot_indices]
    return sample.values[knot_indices], np.column_stack([lower_ranks, sample.cumulative[knot_indices]])
