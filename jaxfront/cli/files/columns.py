"""Reading a file's validated columns as dataframes, in chunks."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxfront.cli.files.cells import Column
from jaxfront.cli.files.inspection import ColumnInspector
from jaxfront.cli.files.numbers import NumberParser
from jaxfront.cli.files.table import FileTable, convert_to_text
from jaxfront.data.labels import spell_label
from jaxfront.data.results import format_values
from jaxfront.runtime.parallel import map_on_threads

CACHED_CELLS = 2**25
"""Up to this cell count, the chunks stay in memory after the first pass. It trades memory against parsing again."""


class ColumnReader:
    """Reads `columns` of `table`. The constructor validates every cell, so reading raises no parse error.

    Attributes:
        row_count: The number of data rows, including incomplete ones.
        decimal_mark: The one mark that the flags or the cells show, or None.
        dropped_counts: The number of incomplete rows, by the formatted label of their group.
    """

    def __init__(
        self,
        table: FileTable,
        columns: list[Column],
        allow_missing: bool,
        allow_missing_flag: str,
        groups: Sequence[Column] = (),
    ) -> None:
        """Unless `allow_missing`, raise a `ValueError` that names `allow_missing_flag` if a cell is missing."""
        self.table = table
        self.columns = columns
        self._positions = {column: position for position, column in enumerate(columns)}
        self._parser = NumberParser(table.options)
        self._cache: list[pd.DataFrame] | None = None
        for column in columns:
            column.index = table.find_column(column.name)
        inspector = ColumnInspector(table, columns, allow_missing)
        self.row_count, self.decimal_mark = inspector.row_count, inspector.decimal_mark
        self._incomplete_columns = [
            column for column in columns if inspector.missing_counts[column] and not column.is_optional
        ]
        if self._incomplete_columns and not allow_missing:
            counts = [f"{column.name}: {inspector.missing_counts[column]:,}" for column in self._incomplete_columns]
            raise ValueError(f"Values are missing, by column: {format_values(counts, 20)}. Pass {allow_missing_flag}.")
        self.dropped_counts: dict[Any, int] = {}
        if self._incomplete_columns and groups:
            self._count_dropped(groups)

    def describe_format(self) -> dict[str, Any]:
        """Return what a saved model must remember to read other files as this one was. See `ReadOptions.with_saved`."""
        options = self.table.options
        return {
            "missing": options.missing,
            "not_missing": options.not_missing,
            "separator": self.table.source.separator,
            "decimal_mark": self.decimal_mark,
        }

    def _count_dropped(self, groups: Sequence[Column]) -> None:
        """Set `dropped_counts`, by the labels in the columns `groups`."""
        dropped_counts: collections.Counter[str] = collections.Counter()
        for frame in self.read_frames():
            labels = self.select_columns(frame[~frame[len(self.columns)]], groups).astype(object).fillna("(missing)")
            for group, count in labels.value_counts().items():
                dropped_counts[spell_label(group)] += count
        self.dropped_counts = dict(sorted(dropped_counts.items()))
        self.table.add_note(
            f"Dropped {dropped_counts.total():,} rows with missing values, by group: "
            f"{format_values([f'{label}: {count:,}' for label, count in self.dropped_counts.items()], 50)}."
        )
        if dropped_counts.total() == self.row_count:
            raise ValueError("Every row has a missing value. Leave the emptiest columns out, with --exclude.")

    def read_frames(self) -> Iterator[pd.DataFrame]:
        """Yield all rows in order, in chunks. Column i is `columns[i]`, and a last column marks the complete rows."""
        if self._cache is not None:
            yield from self._cache
            return
        cached_frames = []
        is_cacheable = self.row_count * len(self.columns) <= CACHED_CELLS
        for batch in self.table.read_batches([column.index for column in self.columns]):
            frame = self.convert_batch(batch)
            cached_frames += [frame] * is_cacheable
            yield frame
        self._cache = cached_frames if is_cacheable else None

    def convert_batch(self, batch: Sequence[pa.Array]) -> pd.DataFrame:
        """Return a chunk of `read_frames` from the cells of `columns`."""
        arrays = list(
            map_on_threads(lambda task: self._convert_cells(*task), list(zip(self.columns, batch, strict=True)))
        )
        is_complete = np.ones(len(batch[0]), bool)
        for column in self._incomplete_columns:
            is_complete &= pd.notna(arrays[self._positions[column]])
        return pd.DataFrame(dict(enumerate([*arrays, is_complete])), copy=False)

    def read_complete_frames(self) -> Iterator[pd.DataFrame]:
        """Yield the chunks of `read_frames` without their incomplete rows."""
        for frame in self.read_frames():
            is_complete = frame[len(self.columns)]
            yield frame if is_complete.all() else frame[is_complete]

    def select_columns(self, frame: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
        """Return `columns` of the chunk `frame`, labelled by name."""
        return frame[[self._positions[column] for column in columns]].set_axis(
            [column.name for column in columns], axis=1
        )

    def _convert_cells(self, column: Column, cells: pa.Array) -> Any:
        if column.kind == "number":
            return self._parser.parse(cells, column.decimal_mark, allows_booleans=True).values
        texts = convert_to_text(cells)
        if column.kind == "text":
            texts = pc.utf8_trim_whitespace(texts)
            return pc.if_else(pc.is_in(texts, pa.array(self.table.options.markers)), None, texts).to_pandas().array
        encoded = texts.dictionary_encode()
        code_by_label = {label: code for code, label in enumerate(dict.fromkeys(column.label_by_spelling.values()))}
        codes = [code_by_label.get(column.label_by_spelling.get(text), -1) for text in encoded.dictionary.to_pylist()]
        row_codes = np.array([*codes, -1])[encoded.indices.fill_null(len(codes)).to_numpy()]
        return pd.Categorical.from_codes(row_codes, pd.Index(list(code_by_label), dtype=object))
