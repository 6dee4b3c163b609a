"""Writing a file's rows again, with further columns."""

import datetime
import gzip
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxfront.cli.files.source import format_cell
from jaxfront.cli.files.table import convert_to_text
from jaxfront.cli.files.typed_formats import READERS_BY_SUFFIX
from jaxfront.runtime.atomic import write_atomically

TYPED_SUFFIXES = (".parquet", ".pq", ".xlsx")
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_SHEET_TEXT = 2**20, 2**14, 2**15 - 1


def require_output_format(path: Path) -> None:
    """Raise `ValueError` if the suffix of `path` names a format that can be read, but not written."""
    if path.suffix.lower() in set(READERS_BY_SUFFIX) - set(TYPED_SUFFIXES):
        raise ValueError(f"{path.name} would be misnamed. Give it the ending .csv, .csv.gz, .parquet or .xlsx.")


def write_batches(path: Path, batches: Iterator[pa.RecordBatch], separator: str, decimal_mark: str) -> None:
    """Write at least one batch in the format that the suffix of `path` names, by default as delimited text."""
    first_batch = next(batches)
    batches = itertools.chain([first_batch], batches)
    with write_atomically(path) as temporary_path:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                from pyarrow.parquet import ParquetWriter

                with temporary_path.open("wb") as file, ParquetWriter(file, first_batch.schema) as writer:
                    for batch in batches:
                        writer.write_batch(batch)
            case ".xlsx":
                _write_workbook(temporary_path, first_batch.schema.names, batches)
            case suffix:
                opener: Any = gzip.open if suffix == ".gz" else open
                names = first_batch.schema.names
                header = pa.record_batch([pa.array([name]) for name in names], names)
                with opener(temporary_path, "wb") as file:
                    for batch in itertools.chain([header], batches):
                        file.write(_format_delimited(batch, separator, decimal_mark))


def _format_delimited(batch: pa.RecordBatch, separator: str, decimal_mark: str) -> pa.Buffer:
    def format_column(cells: pa.Array) -> pa.Array:
        if not pa.types.is_float64(cells.type):
            return convert_to_text(cells)
        return cells if decimal_mark == "." else pc.replace_substring(convert_to_text(cells), ".", decimal_mark)

    def format_rows(quoting_style: str) -> pa.Buffer:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting_style)
        pyarrow.csv.write_csv(texts, stream := pa.BufferOutputStream(), options)
        return stream.getvalue()

    texts = pa.record_batch(list(map(format_column, batch.columns)), batch.schema.names)
    try:
        return format_rows("none")
    except pa.ArrowInvalid:  # some cell needs quotes, and Arrow then quotes all text
        return format_rows("needed")


def _write_workbook(path: Path, names: list[str], batches: Iterable[pa.RecordBatch]) -> None:
    """Write one sheet, in which text is never a formula, a number or a link."""
    import xlsxwriter

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    options |= {"nan_inf_to_errors": True, "remove_timezone": True}
    rows = (row for batch in batches for row in zip(*(cells.to_pylist() for cells in batch.columns), strict=True))
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet = workbook.add_worksheet()
        date_formats = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}
        formats = {cell_type: workbook.add_format({"num_format": text}) for cell_type, text in date_formats.items()}
        for row_index, row in enumerate(itertools.chain([names], rows)):
            for column_index, value in enumerate(row):
                if type(value) in formats:
                    status = sheet.write_datetime(row_index, column_index, value, formats[type(value)])
                elif (isinstance(value, float) and value == value) or (isinstance(value, int) and abs(value) < 10**15):
                    status = sheet.write(row_index, column_index, value)
                else:  # a spreadsheet keeps 15 digits of a number, so a longer id is text too
                    status = (text := format_cell(value)) and sheet.write_string(row_index, column_index, text)
                if status:
                    raise ValueError(
                        f"A sheet holds {MAX_SHEET_ROWS:,} rows, {MAX_SHEET_COLUMNS:,} columns and {MAX_SHEET_TEXT:,} "
                        f"characters in a cell, and row {row_index + 1:,} exceeds that. Write .csv or .parquet."
                    )
