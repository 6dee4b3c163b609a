"""Validated scores, and each group's scores as a sorted sample."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.grouped import GroupedValues, split_rows_by_code
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.sketch import compute_effective_size
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads


@dataclasses.dataclass(frozen=True, eq=False)
class GroupScores:
    """The weighted distribution of one group's scores.

    Attributes:
        sample: The m distinct scores, sorted, with their cumulative probabilities.
        counts: (m,) the number of rows at each score.
        squared_probabilities: (m,) for each score, the sum of its rows' squared shares of the sample weight.
            None without sample weights.
        size: The effective number of rows.
        total_weight: The sum of the sample weights.
    """

    sample: Sample
    counts: Floats
    squared_probabilities: Floats | None
    size: float
    total_weight: float

    @classmethod
    def from_rows(cls, scores: Floats, sample_weight: Floats | None) -> Self:
        """Sort `scores` (n,), and merge equal ones."""
        if sample_weight is None:
            values = np.sort(scores)
        else:
            order = np.argsort(scores)
            values = scores[order]
            sample_weight = sample_weight[order]
        row_count = len(values)
        is_run_end = values[1:] != values[:-1]
        has_ties = not is_run_end.all()
        # Without ties, as is usual, a slice and a broadcast avoid copies.
        run_ends: Any = np.flatnonzero(np.append(is_run_end, True)) if has_ties else slice(None)
        cumulative_counts = np.arange(1.0, row_count + 1)[run_ends]
        counts = np.diff(cumulative_counts, prepend=0) if has_ties else np.broadcast_to(1.0, row_count)
        if sample_weight is None:
            return cls(Sample(values[run_ends], cumulative_counts / row_count), counts, None, row_count, row_count)
        cumulative_weight = np.cumsum(sample_weight)
        total_weight = cumulative_weight[-1]
        run_starts = (cumulative_counts - counts).astype(np.intp)
        squared_probabilities = np.add.reduceat((sample_weight / total_weight) ** 2, run_starts)
        sample = Sample(values[run_ends], cumulative_weight[run_ends] / total_weight)
        return cls(sample, counts, squared_probabilities, compute_effective_size(sample_weight), total_weight)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @functools.cached_property
    def heavy_tie_indices(self) -> Integers:
        """The indices in `sample` of the scores that several rows share, with probability above 0.5 / sqrt(size).

        That is the largest standard error of an empirical distribution function, so noise cannot hide such a tie.
        """
        is_tied = self.counts > 1
        if not is_tied.any():
            return np.empty(0, np.intp)
        return np.flatnonzero(is_tied & (self.sample.probabilities > 0.5 / self.size**0.5))

    @property
    def max_tie_probability(self) -> float:
        """The probability of the heaviest heavy tie, or 0 if there is none."""
        indices = self.heavy_tie_indices
        return float(self.sample.probabilities[indices].max()) if len(indices) else 0.0


class Scores(GroupedValues):
    """Validated scores, with each group's distribution computed on first use."""

    @functools.cached_property
    def samples(self) -> list[GroupScores]:
        """Each group's sorted scores."""
        row_sets = [rows for _, rows in split_rows_by_code(self.codes)]
        map_groups = map_on_threads if len(self.values) > 4 * ROWS_PER_TASK else map
        return list(map_groups(self.sort_rows, row_sets))

    @functools.cached_property
    def sizes(self) -> Floats:
        """(K,) each group's effective number of rows."""
        return np.array([group.size for group in self.samples], float)

    @functools.cached_property
    def shares(self) -> Floats:
        """(K,) each group's share of the sample weight."""
        totals = np.array([group.total_weight for group in self.samples])
        return totals / totals.sum()

    def sort_rows(self, rows: Any) -> GroupScores:
        """Return the distribution of the scores of `rows`, which are indices or a mask."""
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return GroupScores.from_rows(self.values[rows], sample_weight)
