"""What every file format is read into, and how a header is found among the first rows."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from jaxfront.data.text import normalize_name

MAX_HEADER_SEARCH_ROWS = 200
"""The documented number of rows in which the header is searched for."""
BATCH_CELLS = 2**21
"""The approximate cell count of a batch. It trades peak memory against the overhead of each batch."""


class Source(NamedTuple):
    """The cells of a file.

    Attributes:
        header: The header's cells, unchanged.
        types: Each column's Arrow type.
        read_batches: From ascending column indices to batches of those columns. It can be called repeatedly.
        separator: That of a delimited text file, or else None.
        index_names: The columns that hold a dataframe's named index.
    """

    header: list[str]
    types: list[pa.DataType]
    read_batches: Callable[[list[int]], Iterable[pa.RecordBatch]]
    separator: str | None = None
    index_names: Sequence[str] = ()

    @classmethod
    def from_columns(cls, header: Sequence[str], columns: Iterable[Sequence[Any]]) -> Self:
        """Hold columns of Python values in memory. None and NaN are missing."""
        table = pa.Table.from_arrays(list(map(_convert_values, columns)), list(header))

        def read_batches(indices: list[int]) -> Iterable[pa.RecordBatch]:
            return table.select(indices).to_batches(count_batch_rows(len(indices)))

        return cls(list(header), table.schema.types, read_batches)


def count_batch_rows(column_count: int) -> int:
    """Return the rows in a batch of `column_count` columns."""
    return max(BATCH_CELLS // (column_count + 8), 256)


def format_cell(value: Any) -> str | None:
    """Return a Python value as a CSV file would hold it."""
    if value is None or value != value:
        return None
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _convert_values(values: Sequence[Any]) -> pa.Array:
    """Return an array of the values' common type, or of their text if they have none."""
    types = set(map(type, values)) - {type(None)}
    if len(types) == 1 or types == {int, float}:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            pass  # nested values of several types, or integers past 64 bits
    return pa.array(map(format_cell, values), pa.string())


class HeaderMatch(NamedTuple):
    """How well a row serves as the header. The largest is the best.

    Attributes:
        name_count: How many of the expected columns it names.
        negative_index: Minus its index, so that the first of equal rows wins.
        cell_count: Its number of cells.
    """

    name_count: int
    negative_index: int
    cell_count: int


def find_header(rows: Iterable[Sequence[Any]], expected_columns: Sequence[str]) -> HeaderMatch | None:
    """Return the first row that names the most `expected_columns`, or None if all `rows` are blank."""
    expected = set(map(normalize_name, expected_columns))
    matches = (
        HeaderMatch(len(expected.intersection(names)), -index, len(row))
        for index, row in enumerate(rows)
        if any(names := [normalize_name(format_cell(cell) or "") for cell in row])
    )
    return max(matches, default=None)
