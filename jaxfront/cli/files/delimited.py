"""Reading delimited text. Arrow parses it, and the strict reader of `csv` finds the line of a malformed row."""

import csv
import gzip
import itertools
import mmap
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxfront.cli.files.options import ReadOptions
from jaxfront.cli.files.source import MAX_HEADER_SEARCH_ROWS, Source, find_header
from jaxfront.data.results import format_values

SEPARATORS = ",;\t|"
BLOCK_BYTES = 2**24
"""Arrow parses this much at a time, so it is also the documented limit on a row."""


class Layout(NamedTuple):
    """Where a text file's rows are.

    Attributes:
        separator: The character between cells.
        header: One name for each cell of a row.
        skipped_lines: The lines before the first row of data.
    """

    separator: str
    header: list[str]
    skipped_lines: int


def open_delimited(path: Path, expected_columns: Sequence[str], options: ReadOptions, directory: Path) -> Source:
    """Parse the text at `path` into an Arrow file in `directory`. Every cell stays text, as it was typed."""
    csv.field_size_limit(BLOCK_BYTES)
    try:
        text_path = _decode(path, options.encoding, directory)
        layout = _find_layout(text_path, path.name, expected_columns, options)
        _convert_to_arrow(text_path, layout, directory / "cells.arrow")
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise ValueError(
                f"{path.name} is not {options.encoding or 'UTF-8'} text. Pass its --encoding, such as cp1252 or utf-16."
            ) from None
        raise ValueError(
            f"{path.name} has a row of over {BLOCK_BYTES >> 20} MiB, which is the limit, or a quote that is never "
            f"closed ({error})."
        ) from None

    def read_batches(indices: list[int]) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(directory / "cells.arrow")) as file:
            yield from pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(included_fields=indices))

    return Source(layout.header, [pa.string()] * len(layout.header), read_batches, layout.separator)


def _decode(path: Path, encoding: str | None, directory: Path) -> Path:
    """Return the path of the file as uncompressed UTF-8: a temporary copy unless it is that already."""
    is_compressed = path.suffix.lower() == ".gz"
    if encoding is None and not is_compressed:
        return path
    opener: Any = gzip.open if is_compressed else open
    decoded_path = directory / "decoded.csv"
    try:
        with (
            opener(path, "rt", encoding=encoding or "utf-8", newline="") as source,
            decoded_path.open("w", encoding="utf-8", newline="") as destination,
        ):
            shutil.copyfileobj(source, destination)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path.name} is damaged, or is no gzip file ({error}).") from None
    return decoded_path


def _open_text(path: Path) -> Any:
    return path.open(encoding="utf-8-sig", newline="")


def _find_layout(path: Path, file_name: str, expected_columns: Sequence[str], options: ReadOptions) -> Layout:
    """Return the layout of the separator and the row that name the most `expected_columns`."""
    skip = options.skip or 0
    with _open_text(path) as file:
        lines = list(itertools.islice(file, skip, skip + MAX_HEADER_SEARCH_ROWS))
    candidates = []
    for separator in options.sep or SEPARATORS:
        reader = csv.reader(lines, delimiter=separator)
        rows = [(row, reader.line_num) for row in reader]
        if match := find_header((row for row, _ in rows), () if options.no_header else expected_columns):
            candidates.append((match, separator, rows))
    if not candidates:
        raise ValueError(f"{file_name} has no rows.")
    match, separator, rows = max(candidates, key=lambda candidate: candidate[0])
    index = -match.negative_index
    header, skipped_lines = rows[index]
    if options.no_header:
        skipped_lines = rows[index - 1][1] if index else 0
        return Layout(separator, [str(number + 1) for number in range(len(header))], skip + skipped_lines)
    if expected_columns and not match.name_count:
        raise ValueError(
            f"No row near the top of {file_name} names the columns {format_values(expected_columns)}; the first is "
            f"{separator.join(header).strip()[:80]!r}. Check the names, or pass --sep, --skip, --encoding or "
            "--no-header."
        )
    # Some programs end the header with a separator, and some every other row.
    first_row = next((row for row, _ in rows[index + 1 :] if not _is_blank(row)), header)
    if _is_blank(header[len(first_row) :]) and _is_blank(first_row[len(header) :]):
        header = (header + [""] * len(first_row))[: len(first_row)]
    return Layout(separator, header, skip + skipped_lines)


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def _convert_to_arrow(path: Path, layout: Layout, arrow_path: Path) -> None:
    """Write the rows that are not blank to `arrow_path`. Raise `ValueError` if a row is malformed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        has_quotes = contents.find(b'"') >= 0
    if has_quotes:  # Arrow drops a stray quote without an error
        _require_well_formed(path, layout)
    is_ragged = False

    def skip_ragged_row(_: Any) -> str:
        nonlocal is_ragged
        is_ragged = True
        return "skip"

    schema = pa.schema([(str(index), pa.string()) for index in range(len(layout.header))])
    with path.open("rb") as file, pa.ipc.new_stream(str(arrow_path), schema) as writer:
        with _open_text(path) as text:
            has_rows = any(line.strip() for line in itertools.islice(text, layout.skipped_lines, None))
        if not has_rows:
            return
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=layout.skipped_lines, column_names=schema.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=has_quotes, invalid_row_handler=skip_ragged_row
            ),
            pyarrow.csv.ConvertOptions(column_types=schema),
        ):
            writer.write_batch(_drop_blank_rows(batch))
    if is_ragged and not has_quotes:
        _require_well_formed(path, layout)


def _drop_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the rows of only empty cells. In a file of one column, such a cell is a missing value."""
    is_blank = np.full(batch.num_rows, batch.num_columns > 1)
    for cells in batch.columns:
        if not is_blank.any():
            return batch
        is_blank &= pc.binary_length(pc.utf8_trim_whitespace(cells)).to_numpy() == 0
    return batch.filter(~is_blank)


def _require_well_formed(path: Path, layout: Layout) -> None:
    """Raise `ValueError` with the line of the first row that has a stray quote, or too many or too few cells."""
    column_count = len(layout.header)
    quote_remedy = 'Remove it, or write the cell in quotes with each inner quote doubled: "say ""hi""".'
    with _open_text(path) as file:
        reader = csv.reader(itertools.islice(file, layout.skipped_lines, None), delimiter=layout.separator, strict=True)
        lines_read = 0
        try:
            for row in reader:
                if reader.line_num > lines_read + 1 and _holds_whole_rows(row, layout.separator):
                    raise csv.Error
                if len(row) != column_count and not _is_blank(row):
                    problem = "more" if len(row) > column_count else "fewer"
                    raise ValueError(
                        f"Line {layout.skipped_lines + lines_read + 1:,} has {problem} cells than the header's "
                        f"{column_count}: {layout.separator.join(row)[:100]!r}. Give every row all its cells, quote "
                        "those that hold the separator, or pass --sep or --skip."
                    )
                lines_read = reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise
            raise ValueError(
                f'Line {layout.skipped_lines + lines_read + 1:,} has a cell that opens a quote (") and does not close '
                f"it where the cell ends. {quote_remedy}"
            ) from None


def _holds_whole_rows(row: list[str], separator: str) -> bool:
    """Return whether each line that some cell spans would be a whole row, as between two ditto marks."""
    for index, cell in enumerate(row):
        counts = [line.count(separator) for line in cell.splitlines(keepends=True)]
        counts += [0] * cell.endswith(("\n", "\r"))
        if len(counts) > 1 and counts[0] == len(row) - 1 - index and counts[-1] == index:
            return True
    return False
