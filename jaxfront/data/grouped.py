"""One value per row, with the row's group and sample weight."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask, RowMask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import FEW_LABELS, ColumnNames, Labels, count_labels, index_labels, validate_groups
from jaxfront.data.row_validator import RowValidator
from jaxfront.formulas.losses import Loss

MAX_MAGNITUDE = 1e150
"""Sums of the squares of larger values can overflow float64."""


def get_row_mask(sample_weight: Floats | None) -> RowMask:
    """Return the mask of the rows with a positive `sample_weight`."""
    return True if sample_weight is None or sample_weight.all() else sample_weight > 0


def raise_no_rows(name: str, row_count: int) -> NoReturn:
    """Raise the `InputError` for an argument of `row_count` rows, of which none has a positive sample weight."""
    cause = (": every ", Parameter("sample_weight"), " is zero.") if row_count else (".",)
    raise InputError(Parameter(name), " has no rows", *cause)


def require_squarable(values: Floats, name: str) -> None:
    """Raise `InputError` if the non-empty `values` exceed `MAX_MAGNITUDE`."""
    if (magnitude := max(values.max(), -values.min())) > MAX_MAGNITUDE:
        raise InputError(
            "The squares of ", Parameter(name), f" overflow float64: it reaches {magnitude:.3g}. Rescale it."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class GroupedValues:
    """Validated targets or scores.

    Attributes:
        groups: The K labels, sorted.
        values: (n,).
        codes: (n,) each row's index in `groups`, or -1 if its sample weight is 0.
        sample_weight: (n,) scaled to at most 1, so that its squares neither overflow nor underflow. None if equal.
        group_columns: The names of the columns behind intersections.
    """

    groups: tuple[Any, ...]
    values: Floats
    codes: Integers
    sample_weight: Floats | None
    group_columns: ColumnNames

    @classmethod
    def validate(
        cls, validator: RowValidator, values: Any, name: str, sensitive_features: Any, sample_weight: Any
    ) -> Self:
        """Build from a caller's arguments. `name` is the parameter that holds `values`."""
        vector = validator.validate_vector(values, name)
        labels = validator.validate_labels(sensitive_features, "sensitive_features")
        sample_weight = validator.validate_sample_weight(sample_weight)
        if not len(vector) or (sample_weight is not None and not sample_weight.any()):
            raise_no_rows(name, len(vector))
        require_squarable(vector, name)
        return cls.encode(vector, labels, sample_weight)

    @classmethod
    def encode(
        cls,
        values: Floats,
        labels: Labels,
        sample_weight: Floats | None,
        groups: tuple[Any, ...] | None = None,
        max_weight: float | None = None,
    ) -> Self:
        """Build from validated arrays. One chunk of a source takes the `groups` and `max_weight` of all its chunks."""
        row_mask = get_row_mask(sample_weight)
        groups = groups or validate_groups(labels.values if sample_weight is None else count_labels(labels, row_mask))
        codes = labels.recode(index_labels(groups), "sensitive_features", row_mask)
        if row_mask is not True:
            codes[~row_mask] = -1
        if sample_weight is not None:
            sample_weight = sample_weight / (max_weight or sample_weight.max())
        return cls(groups, values, codes, sample_weight, labels.columns)

    def subset(self, row_mask: Mask) -> Self:
        """Return a copy in which the rows outside `row_mask` have sample weight 0. Row indices do not change."""
        labels = Labels(self.groups, self.codes, self.group_columns)
        return self.encode(self.values, labels, mask_sample_weight(self.sample_weight, row_mask))

    def compute_means(self, values: Floats) -> Floats:
        """Return each group's weighted mean (K,) of `values` (n,)."""
        bins = self.codes + np.intp(1)
        weighted = values if self.sample_weight is None else values * self.sample_weight
        return np.bincount(bins, weighted)[1:] / np.bincount(bins, self.sample_weight)[1:]

    def compute_risks(self, loss: Loss, predictions: Floats) -> Floats:
        """Return each group's mean `loss` (K,) of `predictions` (n,), with `values` as the targets."""
        return self.compute_means(loss.evaluate(self.values, predictions))


def mask_sample_weight(sample_weight: Floats | None, row_mask: Mask) -> Floats:
    """Return `sample_weight`, or ones, with 0 outside `row_mask`."""
    return row_mask * (1.0 if sample_weight is None else sample_weight)


def split_rows_by_code(codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each non-negative code that occurs, with the indices of its rows in ascending order."""
    max_code = int(codes.max(initial=-1))
    if max_code < FEW_LABELS:
        indices: Iterable[Integers] = (np.flatnonzero(codes == code) for code in range(max_code + 1))
    else:
        order = np.argsort(codes, kind="stable")
        indices = np.split(order, np.searchsorted(codes[order], np.arange(max_code + 1)))[1:]
    return ((code, rows) for code, rows in enumerate(indices) if len(rows))
