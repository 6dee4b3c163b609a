"""Encoding a table's columns as numeric features."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers, RowMask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import ColumnNames, Labels, encode_column, index_labels
from jaxfront.data.tables import Table, name_column
from jaxfront.data.text import hash_label
from jaxfront.data.vectors import validate_numbers

type FeatureWriter = Callable[[Any, Floats, Floats], None]
"""`write(rows, shift, out)` stores in `out` the features of `rows`, an index array or a slice, minus `shift`."""

MODEL_INPUTS = {
    "offset": "Give each row's, or 0 for none.",
    "exposure": "Give each row's, or 1 for a rate per unit.",
    "base_predictions": "Give the same model's predictions for these rows.",
}
"""The per-row arguments, other than X, that a prediction can depend on, with the remedy for omitting each."""


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How a table's columns become features.

    Attributes:
        columns: A dataframe's column names.
        categories: For each column, None if it is numeric, or else its sorted labels, which are one-hot encoded.
        baseline: Whether the model has an intercept. The first label of a column then gets no feature.
        group_columns: The names of the columns of `sensitive_features`, if it had several.
        merged: For each column, a map from the digest of each rare label to the index of the category that it joined.
        required_inputs: Those of `MODEL_INPUTS` that the fit had, and that every prediction therefore needs. The base
            predictions form one more feature, the last.
        classes: The text labels of the target that stand for 0 and 1, or None if it was numeric.
    """

    columns: ColumnNames
    categories: tuple[tuple[Any, ...] | None, ...]
    baseline: bool
    group_columns: ColumnNames
    merged: tuple[dict[str, int], ...]
    required_inputs: tuple[str, ...] = ()
    classes: tuple[str, str] | None = None

    @property
    def has_base(self) -> bool:
        """Whether the last feature is the prediction of the user's own model, on the link's scale."""
        return "base_predictions" in self.required_inputs

    def require_inputs(self, names: Collection[str]) -> None:
        """Raise `InputError` unless the `MODEL_INPUTS` among the given arguments `names` are `required_inputs`."""
        for name, remedy in MODEL_INPUTS.items():
            if name in self.required_inputs and name not in names:
                raise InputError(
                    "The model was fitted with ", Parameter(name), f", so it needs it to predict. {remedy}"
                )
            if name in names and name not in self.required_inputs:
                raise InputError("The model was fitted without ", Parameter(name), ", so it cannot use it.")

    @property
    def column_names(self) -> tuple[Any, ...]:
        """A dataframe's column names, or else x0, x1, ..."""
        return self.columns or tuple(f"x{index}" for index in range(len(self.categories)))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Each feature's name. A category's is `column=label`."""
        names: list[str] = []
        for column, labels in zip(self.column_names, self.categories, strict=True):
            names += [str(column)] if labels is None else [f"{column}={label}" for label in labels[self.baseline :]]
        return (*names, "base_predictions") if self.has_base else tuple(names)

    @functools.cached_property
    def feature_slices(self) -> list[slice]:
        """For each column, the slice of the features that encode it."""
        counts = (1 if labels is None else len(labels) - self.baseline for labels in self.categories)
        return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(counts, initial=0))))

    @property
    def feature_count(self) -> int:
        """The number of features, d."""
        return self.feature_slices[-1].stop + self.has_base

    def build_feature_writer(self, table: Table, row_mask: RowMask = True) -> FeatureWriter:
        """Return the writer of `table`'s features. Raise `InputError` for an unknown category within `row_mask`."""
        write_columns = self._build_column_writer(table, row_mask)
        if (base_feature := table.base_feature) is None:
            return write_columns

        def write_with_base(rows: Integers | slice, shift: Floats, out: Floats) -> None:
            write_columns(rows, shift[:-1], out[:, :-1])
            np.subtract(base_feature[rows], shift[-1], out=out[:, -1])

        return write_with_base

    def _build_column_writer(self, table: Table, row_mask: RowMask) -> FeatureWriter:
        if table.column_count != len(self.categories):
            raise InputError(
                Parameter("X"), f" has {table.column_count} columns, but the fit had {len(self.categories)}."
            )
        if table.matrix is not None and not any(self.categories):

            def write_from_matrix(rows: Integers | slice, shift: Floats, out: Floats) -> None:
                order: Any = "F" if out.strides[0] < out.strides[1] else "C"
                np.subtract(_take_rows(table, rows), shift, out=out, order=order)

            return write_from_matrix

        columns = [
            self._convert_column(index, column, row_mask)
            for index, column in enumerate(table.columns or table.matrix.T)
        ]

        def write_from_columns(rows: Integers | slice, shift: Floats, out: Floats) -> None:
            for column, labels, features in zip(columns, self.categories, self.feature_slices, strict=True):
                if labels is None:
                    np.subtract(column[rows], shift[features.start], out=out[:, features.start])
                else:
                    codes = np.arange(self.baseline, len(labels), dtype=column.dtype)
                    np.subtract((codes[:, None] == column[rows]).T, shift[features], out=out[:, features])

        return write_from_columns

    def _convert_column(self, index: int, column: Any, row_mask: RowMask) -> Any:
        """Return a numeric column's values, or a categorical column's indices in `categories[index]`."""
        labels, merged = self.categories[index], self.merged[index]
        if labels is None and not isinstance(column, Labels):
            return column
        name = name_column(self.columns[index] if self.columns else index)
        if labels is None:
            return validate_numbers(np.array(column.values, dtype=object)[column.codes], name)
        column = column if isinstance(column, Labels) else encode_column(column, name)
        label_indices = index_labels(labels)
        for label in column.values if merged else ():
            if label not in label_indices and (category := merged.get(hash_label(label))) is not None:
                label_indices[label] = category
        return column.recode(label_indices, name, row_mask)


def _take_rows(table: Table, rows: Integers | slice) -> Any:
    matrix = table.matrix
    if not isinstance(matrix, np.ndarray):
        return matrix.fetch_rows(rows) if table.is_on_device else matrix[rows].toarray()
    # `take` is three times faster than indexing, but would copy all of a non-contiguous matrix.
    if matrix.flags.c_contiguous and not isinstance(rows, slice):
        return matrix.take(rows, axis=0, mode="clip")
    return matrix[rows]
