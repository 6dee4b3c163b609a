"""Validation of the feature matrix X, without copying it."""

from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.accelerator import is_on_accelerator
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import ColumnNames, encode_column, wrap_dataframe
from jaxfront.data.limits import MAX_FEATURES
from jaxfront.data.vectors import as_array, require_finite, validate_numbers
from jaxfront.runtime.parallel import ROWS_PER_TASK, map_on_threads


class Table(NamedTuple):
    """Validated features: all that a model needs to predict some rows.

    Attributes:
        row_count: The number of rows.
        names: A dataframe's column names.
        matrix: A numeric array, CSR matrix or `DeviceMatrix`, or None if the features are held in `columns`.
        columns: A numeric vector or `Labels` for each column. Empty if there is a `matrix`.
        declared_categorical: The indices of the columns that have a categorical dtype.
        offset: (n,) what each row adds to any model's linear predictor, with any log exposure. None if absent.
        base_feature: (n,) the linear predictors of the user's own model, minus `offset`. None if absent.
    """

    row_count: int
    names: ColumnNames
    matrix: Any
    columns: list[Any]
    declared_categorical: frozenset[int] = frozenset()
    offset: Floats | None = None
    base_feature: Floats | None = None

    @property
    def column_count(self) -> int:
        """The number of columns, before encoding."""
        return len(self.columns) if self.matrix is None else self.matrix.shape[1]

    @property
    def is_on_device(self) -> bool:
        """Whether `matrix` is a `DeviceMatrix`."""
        return hasattr(self.matrix, "fetch_rows")


def name_column(label: Any) -> Parameter:
    """Return how an error refers to the column of X with this name or index."""
    return Parameter("X", column=repr(label))


def validate_table(
    X: Any,
    expected_columns: ColumnNames = None,
    first_row: int = 0,
    check_finite: bool = True,
    keep_on_device: bool = False,
) -> Table:
    """Validate an array, a sparse matrix or a dataframe. Of a dataframe, take only the `expected_columns`.

    Without `check_finite`, a numeric matrix is not searched for NaN and infinity. With `keep_on_device`, one that is on
    an accelerator becomes a `DeviceMatrix`.
    """
    if keep_on_device and is_on_accelerator(X) and (table := _validate_on_device(X)):
        return table
    if hasattr(X, "to_frame") and not hasattr(X, "columns"):
        X = X.to_frame()
    if hasattr(X, "columns"):
        return _validate_dataframe(X, expected_columns, first_row)
    is_sparse = hasattr(X, "tocsr")
    matrix: Any = X.tocsr() if is_sparse else as_array(X)
    if matrix.ndim != 2:
        raise InputError(
            Parameter("X"), f" must have rows and columns, but has shape {matrix.shape}. Reshape your data."
        )
    row_count, column_count = matrix.shape
    require_feature_count(column_count)
    if matrix.dtype.kind not in "biuf":
        columns = [_validate_column(matrix[:, index], index, False, first_row) for index in range(column_count)]
        return Table(row_count, None, None, columns)
    if check_finite and matrix.dtype.kind == "f":
        with np.errstate(all="ignore"):  # a finite sum proves that the column is finite, in one BLAS call
            suspect_columns = np.flatnonzero(~np.isfinite(_sum_columns(matrix)))
        for index in suspect_columns.tolist():
            column = matrix[:, [index]].toarray()[:, 0] if is_sparse else matrix[:, index]
            require_finite(column, name_column(index), first_row)
    if not is_sparse and matrix.strides[0] < matrix.strides[1]:
        return Table(row_count, None, None, list(matrix.T))
    return Table(row_count, None, matrix, [])


def _validate_on_device(X: Any) -> Table | None:
    """Return the table of a finite numeric matrix. For anything else return None: the host reports the error."""
    from jaxfront.data.device_matrix import DeviceMatrix

    if X.ndim != 2 or getattr(X.dtype, "kind", "O") not in "biuf":
        return None
    require_feature_count(X.shape[1])
    matrix = DeviceMatrix(X)
    return Table(len(X), None, matrix, []) if X.dtype.kind != "f" or matrix.is_finite() else None


def _sum_columns(matrix: Any) -> Any:
    task_size = 2 * ROWS_PER_TASK
    if matrix.shape[0] <= task_size or not isinstance(matrix, np.ndarray):
        return np.ones(matrix.shape[0], matrix.dtype) @ matrix
    starts = range(0, len(matrix), task_size)
    return sum(map_on_threads(lambda start: _sum_columns(matrix[start : start + task_size]), starts))


def _validate_dataframe(X: Any, expected_columns: ColumnNames, first_row: int) -> Table:
    import narwhals as nw

    frame = wrap_dataframe(X, "X")
    names = tuple(frame.columns) if expected_columns is None else expected_columns
    require_feature_count(len(names))
    if missing_names := set(names).difference(frame.columns):
        raise InputError(Parameter("X"), f" lacks the columns {sorted(missing_names, key=str)}, which the fit used.")
    columns, declared_categorical = [], set()
    for index, name in enumerate(names):
        column = frame.get_column(name)
        dtype = column.dtype
        if dtype.is_temporal():
            raise InputError(name_column(name), " holds dates or times. Convert it to numbers, or drop it.")
        if dtype in (nw.Categorical, nw.Enum):
            declared_categorical.add(index)
        is_categorical = index in declared_categorical or dtype == nw.String
        columns.append(_validate_column(column.to_native(), name, is_categorical, first_row))
    return Table(len(frame), names, None, columns, frozenset(declared_categorical))


def _validate_column(column: Any, label: Any, is_categorical: bool, first_row: int) -> Any:
    if not is_categorical:
        column = as_array(column)
        kind = column.dtype.kind
        is_categorical = kind == "U" or (kind == "O" and any(isinstance(value, str) for value in column))
    return (encode_column if is_categorical else validate_numbers)(column, name_column(label), first_row)


def require_feature_count(feature_count: int) -> None:
    """Raise `InputError` unless X has from 1 to `MAX_FEATURES` features."""
    if not 0 < feature_count <= MAX_FEATURES:
        raise InputError(
            Parameter("X"), f" has {feature_count:,} features once encoded. It needs from 1 to {MAX_FEATURES:,}."
        )
