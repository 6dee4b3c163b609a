"""The validated rows of an audit."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from jaxfront.audit.strata import Strata
from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import GroupedValues, require_squarable
from jaxfront.data.response import Response, find_classes
from jaxfront.data.results import format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.formulas.losses import Loss
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads

MAX_BINS = 100
"""Binning takes one comparison for each edge and row, and a bin's index must fit in one byte."""


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredRows:
    """The n rows of positive sample weight, sorted by group and then by bin of the score.

    Attributes:
        groups: The K labels, sorted.
        y: (n,).
        scores: (n,).
        sample_weight: (n,), or None.
        clusters: (n,) codes, or None.
        bin_edges: (B - 1,).
        bin_sizes: (K, B) row counts.
        is_binary: Whether every target is 0 or 1.
        pos_label: The label that became 1, or None if the targets were numbers.
    """

    groups: tuple[Any, ...]
    y: Floats
    scores: Floats
    sample_weight: Floats | None
    clusters: Integers | None
    bin_edges: Floats
    bin_sizes: Integers
    is_binary: bool
    pos_label: Any

    @classmethod
    def validate(
        cls,
        y: Any,
        scores: Any,
        sensitive_features: Any,
        sample_weight: Any,
        clusters: Any,
        loss: Loss,
        pos_label: Any,
        bin_count: int,
    ) -> Self:
        """Build from the arguments of `audit_predictions`."""
        validator = RowValidator()
        response = Response(loss)
        if pos_label is None and np.size(y) and (classes := find_classes([y])):
            pos_label = classes[1]
        y = response.validate_target(validator, y) if pos_label is None else _encode_target(validator, y, pos_label)
        scores = response.validate_predictions(validator, scores, "scores")
        grouped = GroupedValues.validate(validator, scores, "scores", sensitive_features, sample_weight)
        require_squarable(y, "y")
        cluster_codes = None if clusters is None else validator.validate_labels(clusters, "clusters").codes

        columns: list[Any] = [y, scores, grouped.sample_weight, cluster_codes, grouped.codes]
        if not (is_used := grouped.codes >= 0).all():
            columns = [None if column is None else column[is_used] for column in columns]
        edges = _find_bin_edges(columns[1], columns[2], bin_count)
        order, sizes = _sort_by_cell(columns.pop(), len(grouped.groups), columns[1], edges)
        if is_binary := bool(((is_positive := columns[0] == 1) | (columns[0] == 0)).all()):
            columns[0] = is_positive  # gathering bytes stays in the cache

        def sort_column(column: Any) -> Any:
            return None if column is None else column.take(order, mode="clip")

        y, scores, sample_weight, cluster_codes = map_tasks(sort_column, columns, len(order))
        y = y.astype(float, copy=False)
        return cls(grouped.groups, y, scores, sample_weight, cluster_codes, edges, sizes, is_binary, pos_label)

    @property
    def sizes(self) -> Integers:
        """(K,) row counts."""
        return self.bin_sizes.sum(axis=1)

    def build_strata(self, row_counts: Integers) -> Strata:
        """Return the runs of these rows whose lengths are `row_counts`."""
        return Strata(row_counts, self.sample_weight, self.clusters)

    @functools.cached_property
    def possible_targets(self) -> Floats:
        """(P, 1) targets that any group can have, although a small one may lack them.

        Those are both values of a yes/no target, and the mean non-zero value of a target that is mostly 0.
        """
        if self.is_binary:
            return np.array([[0.0], [1.0]])
        event_count = np.count_nonzero(self.y)
        return np.array([[self.y.sum() / event_count]]) if 2 * event_count < len(self.y) else np.empty((0, 1))


def _encode_target(validator: RowValidator, y: Any, pos_label: Any) -> Floats:
    """Return 1 where `y` is `pos_label`, and 0 where it is its one other label."""
    labels = validator.validate_labels(y, "y")
    if len(labels.values) != 2 or pos_label not in labels.values:
        raise InputError(
            Parameter("pos_label", pos_label),
            " must be one of two labels of ",
            Parameter("y"),
            f", which has {format_values(labels.values)}.",
        )
    return (labels.codes == labels.values.index(pos_label)).astype(float)


def map_tasks(function: Callable[[Any], Any], tasks: Sequence[Any], row_count: int) -> Iterator[Any]:
    """Yield `function(task)` in order, on threads if `row_count` repays starting them."""
    return map_on_threads(function, tasks) if row_count > ROWS_PER_TASK else map(function, tasks)


def _find_bin_edges(scores: Floats, sample_weight: Floats | None, bin_count: int) -> Floats:
    """Return the inner edges of at most `bin_count` non-empty bins of about equal weight."""
    ranks = np.arange(1, bin_count + 1)
    if sample_weight is None:  # a SIMD sort is faster than the repeated selection of `np.quantile`
        quantiles = np.sort(scores)[(ranks * len(scores) - 1) // bin_count]
    else:
        quantiles = np.quantile(scores, ranks / bin_count, weights=sample_weight, method="inverted_cdf")
    return np.unique(quantiles)[:-1]


def _sort_by_cell(codes: Integers, group_count: int, scores: Floats, edges: Floats) -> tuple[Integers, Integers]:
    """Return the indices that sort the rows by group and then by bin, and the row counts (K, B)."""
    bin_count = len(edges) + 1
    cell_count = group_count * bin_count
    cells: Any = codes.astype(np.min_scalar_type(cell_count)) * bin_count  # NumPy sorts 8- and 16-bit keys by radix
    for start in range(0, len(cells), ROWS_PER_TASK):
        rows = slice(start, start + ROWS_PER_TASK)
        cells[rows] += np.add.reduce((scores[rows] > edges[:, None]).view(np.uint8), dtype=np.uint8)
    order = np.argsort(cells, kind="stable")
    starts = np.searchsorted(cells, np.arange(cell_count + 1, dtype=cells.dtype), sorter=order)
    return order, np.diff(starts).reshape(group_count, bin_count)
