"""Group and category labels as integer codes."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers, RowMask
from jaxfront.data.errors import InputError, Name, Parameter, as_parameter
from jaxfront.data.limits import MAX_GROUPS
from jaxfront.data.text import escape_controls, isolate_text
from jaxfront.data.vectors import as_array, raise_if_invalid_rows
from jaxfront.formulas.imports import get_imported_module

type ColumnNames = tuple[Any, ...] | None

FEW_ROWS = 64
"""Up to this many rows, a Python loop is faster than the fixed cost of a pandas or narwhals call."""
FEW_LABELS = 8
"""Up to this many labels, one vectorized comparison per label is faster than hashing or sorting the rows."""


class Labels(NamedTuple):
    """A dictionary-encoded column.

    Attributes:
        values: The distinct labels, in no particular order.
        codes: (n,) each row's index in `values`.
        columns: The names of the columns behind intersections.
    """

    values: Sequence[Any]
    codes: Integers
    columns: ColumnNames = None

    def map_codes(self, label_indices: Mapping[Hashable, int]) -> Integers:
        """Return each row's index in `label_indices`, or -1 for an unknown label, in the smallest signed dtype."""
        count = len(label_indices)
        dtype: Any = np.int8 if count < 2**7 - 1 else np.int16 if count < 2**15 - 1 else np.intp
        return np.array([label_indices.get(value, -1) for value in self.values], dtype)[self.codes]

    def recode(self, label_indices: Mapping[Hashable, int], name: Name, row_mask: RowMask = True) -> Integers:
        """Return `map_codes(label_indices)`. Raise `InputError` if a row within `row_mask` has an unknown label."""
        codes = self.map_codes(label_indices)
        if not all(value in label_indices for value in self.values) and (is_unknown := (codes < 0) & row_mask).any():
            label = self.values[self.codes[np.argmax(is_unknown)]]
            known = ", ".join(map(repr, list(label_indices)[:10])) + (", ..." if len(label_indices) > 10 else "")
            problem = f"holds a label not seen at fit ({label!r})"
            raise_if_invalid_rows(is_unknown, name, problem, f"The fit saw {known}.")
        return codes


def index_labels(labels: Sequence[Any]) -> dict[Hashable, int]:
    """Return a map from each label to its index."""
    return {label: index for index, label in enumerate(labels)}


def sort_labels(labels: Any, name: Name) -> tuple[Any, ...]:
    """Return `labels` sorted. Raise `InputError` if their types cannot be compared."""
    try:
        return tuple(sorted(labels))
    except TypeError as error:
        raise InputError(
            as_parameter(name), f" mixes labels of different types ({error}). Convert them to one."
        ) from None


def validate_groups(labels: Collection[Any]) -> tuple[Any, ...]:
    """Return the distinct group `labels` sorted. Raise `InputError` unless there are from 2 to `MAX_GROUPS`."""
    parameter = Parameter("sensitive_features")
    if len(labels) > MAX_GROUPS:
        raise InputError(parameter, f" has {len(labels):,} groups. The limit is {MAX_GROUPS:,}.")
    if len(labels) < 2:
        raise InputError(parameter, f" holds one group, {next(iter(labels))!r}. It needs two or more.")
    return sort_labels(labels, parameter)


def _is_missing(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_missing, value))
    if isinstance(value, float):
        return not np.isfinite(value)
    pandas = get_imported_module("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def _factorize(column: Any) -> Labels:
    if len(column) <= FEW_ROWS:
        label_indices: dict[Any, int] = {}
        codes = [label_indices.setdefault(value, len(label_indices)) for value in as_array(column).tolist()]
        return Labels(list(label_indices), np.array(codes, np.intp))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufU":
        array = np.asarray(column)
        sampled_labels = np.unique(array[:: max(1, len(array) // 512)])
        if len(sampled_labels) <= FEW_LABELS:
            one_based_codes = np.zeros(len(array), np.int8)
            for code, label in enumerate(sampled_labels, start=1):
                one_based_codes += (array == label) * np.int8(code)
            if one_based_codes.all():
                return Labels(sampled_labels.tolist(), one_based_codes - 1)
    import pandas as pd

    row_codes, values = pd.factorize(column, use_na_sentinel=False)
    return Labels(values.tolist(), row_codes)


def _factorize_series(column: Any) -> Labels:
    """Factorize a polars series of text in polars, since converting it to Python strings takes far longer."""
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _factorize(as_array(column))
    series = series.cast(nw.String)
    values = series.unique(maintain_order=True).to_list()
    return Labels(values, series.replace_strict(values, range(len(values)), return_dtype=nw.Int32).to_numpy())


def encode_column(column: Any, name: Name, first_row: int = 0) -> Labels:
    """Return one column's labels, as plain Python values. Raise `InputError` if a label is missing."""
    if not hasattr(column, "to_frame") or len(column) <= FEW_ROWS:
        labels = _factorize(as_array(column))
    else:
        labels = _factorize(column) if hasattr(column, "iloc") else _factorize_series(column)
    values = [value.item() if isinstance(value, np.generic) else value for value in labels.values]
    if any(is_missing := list(map(_is_missing, values))):
        raise_if_invalid_rows(np.array(is_missing)[labels.codes], name, "is missing", "Drop or fill them.", first_row)
    return Labels(values, labels.codes)


def require_distinct_columns(table: Any, name: str) -> None:
    """Raise `InputError` if `table` is a pandas dataframe in which two columns share a name. Other types cannot."""
    if hasattr(table, "iloc") and hasattr(table, "columns") and table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(Parameter(name), f" has more than one column named {repeated!r}. Rename or drop all but one.")


def wrap_dataframe(native: Any, name: str) -> Any:
    """Wrap a pandas or polars dataframe in narwhals. Raise `InputError` if two columns share a name."""
    import narwhals as nw

    require_distinct_columns(native, name)
    return nw.from_native(native, eager_only=True)


def validate_labels(values: Any, name: str, first_row: int = 0, expected_columns: ColumnNames = None) -> Labels:
    """Return one label per row. Several columns give tuples of labels, in the order of `expected_columns`."""
    if values is None:
        raise InputError(Parameter(name), " is required: give each row's group.")
    names = None
    if hasattr(values, "columns"):
        frame = wrap_dataframe(values, name)
        names = expected_columns or tuple(frame.columns)
        if set(names) != set(frame.columns):
            raise InputError(Parameter(name), f" has the columns {frame.columns}, but the fit had {list(names)}.")
        columns = [frame.get_column(column).to_native() for column in names]
    elif hasattr(values, "to_frame"):
        columns = [values]
    else:
        array = as_array(values)
        if array.ndim not in (1, 2):
            raise InputError(Parameter(name), f" must hold one label a row, not {values!r:.60}.")
        columns = [array] if array.ndim == 1 else list(array.T)
    if not columns:
        raise InputError(Parameter(name), " has no columns.")
    first, *others = (encode_column(column, name, first_row) for column in columns)
    return _intersect_labels(first, others)._replace(columns=names) if others else first


def _intersect_labels(first: Labels, others: list[Labels]) -> Labels:
    """Return the tuples of labels that occur. Factorizing after each column keeps the codes within int64."""
    labels = Labels([(value,) for value in first.values], first.codes)
    for other in others:
        count = len(other.values)
        pairs = _factorize(labels.codes.astype(np.int64) * count + other.codes)
        values = [(*labels.values[pair // count], other.values[pair % count]) for pair in pairs.values]
        labels = Labels(values, pairs.codes)
    return labels


def count_labels(labels: Labels, row_mask: RowMask = True, sample_weight: Floats | None = None) -> dict[Any, Any]:
    """Return the row count, or the total `sample_weight`, of each label that occurs within `row_mask`."""
    label_count = len(labels.values)
    counts: Any = np.zeros(label_count, int)
    slice_size = max(2**16, label_count)  # bincount copies its input, so slices bound the temporaries
    for start in range(0, len(labels.codes), slice_size):
        rows = slice(start, start + slice_size)
        selected = slice(None) if row_mask is True else row_mask[rows]
        weights = None if sample_weight is None else sample_weight[rows][selected]
        counts = counts + np.bincount(labels.codes[rows][selected], weights, label_count)
    return {label: count for label, count in zip(labels.values, counts.tolist(), strict=True) if count}


def spell_label(label: Any) -> str:
    """Return a label as it was typed, with control characters escaped."""
    return escape_controls(" / ".join(map(str, label)) if isinstance(label, tuple) else str(label))


def format_label(label: Any) -> str:
    """Return a label for a sentence or a table. Right-to-left text is isolated, so that it reorders no neighbours."""
    return " / ".join(map(format_label, label)) if isinstance(label, tuple) else isolate_text(spell_label(label))


def quote_label(label: Any) -> str:
    """Return a label for an error message: in quotes, unless it is a number."""
    return f"'{format_label(label)}'" if isinstance(label, str | tuple) else format_label(label)
