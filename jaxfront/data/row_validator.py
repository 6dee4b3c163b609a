"""Validation of the arguments that have one entry per row. Every entry point uses it."""

from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import ColumnNames, Labels, validate_labels
from jaxfront.data.tables import Table, validate_table
from jaxfront.data.vectors import raise_if_invalid_rows, validate_vector
from jaxfront.formulas.imports import get_imported_module


class RowValidator:
    """Validates the per-row arguments of one call, and checks that each is aligned with the earlier ones.

    Args:
        first_row: The index that errors give to the first row. It is positive in a later chunk of a source.
    """

    def __init__(self, first_row: int = 0) -> None:
        self.first_row = first_row
        self._length: tuple[str, int] | None = None
        self._index: tuple[str, Any] | None = None

    def require_aligned(self, argument: Any, name: str, row_count: int) -> None:
        """Raise `InputError` if `row_count`, or the pandas index of `argument`, differs from an earlier argument's."""
        first_name, expected_count = self._length = self._length or (name, row_count)
        if row_count != expected_count:
            raise InputError(
                Parameter(name), f" has {row_count:,} rows but ", Parameter(first_name), f" has {expected_count:,}."
            )
        if (pandas := get_imported_module("pandas")) and isinstance(argument, pandas.Series | pandas.DataFrame):
            first_name, expected_index = self._index = self._index or (name, argument.index)
            if not argument.index.equals(expected_index):
                differs = argument.index.to_numpy(dtype=object) != expected_index.to_numpy(dtype=object)
                problem = f"has an index that differs from that of {first_name}"
                raise_if_invalid_rows(differs, name, problem, "Align them.")

    def validate_table(self, X: Any, expected_columns: ColumnNames = None, keep_on_device: bool = False) -> Table:
        """Return the features. Of a dataframe, only the `expected_columns` are taken, if they are given."""
        table = validate_table(X, expected_columns, self.first_row, keep_on_device=keep_on_device)
        self.require_aligned(X, "X", table.row_count)
        return table

    def validate_vector(self, values: Any, name: str) -> Floats:
        """Return one finite float64 per row."""
        vector = validate_vector(values, name, self.first_row)
        self.require_aligned(values, name, len(vector))
        return vector

    def validate_labels(self, values: Any, name: str, expected_columns: ColumnNames = None) -> Labels:
        """Return one label per row. Several columns give their intersections, in the order of `expected_columns`."""
        labels = validate_labels(values, name, self.first_row, expected_columns)
        self.require_aligned(values, name, len(labels.codes))
        return labels

    def validate_offset(self, offset: Any, exposure: Any) -> Floats | None:
        """Return `offset` + log(`exposure`) for the rows validated so far, or None. One number stands for every row."""
        total = None if offset is None else self._broadcast_vector(offset, "offset")
        if exposure is None:
            return total
        vector = self._broadcast_vector(exposure, "exposure")
        raise_if_invalid_rows(vector <= 0, "exposure", "is 0 or less", "Drop those rows.", self.first_row)
        return np.log(vector) if total is None else total + np.log(vector)

    def _broadcast_vector(self, values: Any, name: str) -> Floats:
        assert self._length is not None
        return self.validate_vector(np.full(self._length[1], values) if np.isscalar(values) else values, name)

    def validate_sample_weight(self, sample_weight: Any) -> Floats | None:
        """Return one non-negative weight per row, or None if `sample_weight` is None."""
        if sample_weight is None:
            return None
        vector = self.validate_vector(sample_weight, "sample_weight")
        raise_if_invalid_rows(vector < 0, "sample_weight", "is negative", "Weights must be 0 or more.", self.first_row)
        return vector
