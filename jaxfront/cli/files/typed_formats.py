"""Reading the formats whose cells have types: Parquet, workbooks, Stata, SPSS and JSON lines."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxfront.cli.files.options import ReadOptions
from jaxfront.cli.files.source import MAX_HEADER_SEARCH_ROWS, Source, count_batch_rows, find_header, format_cell
from jaxfront.data.results import format_values
from jaxfront.data.text import normalize_name


def open_parquet(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Source:
    """Open a Parquet file, which is read again on each pass. A dataframe's unnamed index is left out."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        schema = ParquetFile(file).schema_arrow
    index_names = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    fields = [field for field in schema if not (field.name in index_names and field.name.startswith("__index_level_"))]

    def read_batches(indices: list[int]) -> Iterator[pa.RecordBatch]:
        with path.open("rb") as file:
            names = [fields[index].name for index in indices]
            for batch in ParquetFile(file, pre_buffer=False).iter_batches(count_batch_rows(len(names)), columns=names):
                yield batch.select(names)

    return Source([field.name for field in fields], [field.type for field in fields], read_batches, None, index_names)


def open_workbook(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Source:
    """Read the sheet that `options` name, or else the only one that names the most `expected_columns`."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    names = [
        name
        for name in workbook.sheet_names
        if options.sheet is None or normalize_name(name) == normalize_name(options.sheet)
    ]
    if not names:
        raise ValueError(
            f"{path.name} has no sheet {options.sheet!r}. It has {format_values(workbook.sheet_names, 20)}."
        )
    sheets, matches = {}, {}
    for name in names:
        sheets[name] = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=options.skip is None
        )[options.skip :]
        if match := find_header(sheets[name][:MAX_HEADER_SEARCH_ROWS], () if options.no_header else expected_columns):
            matches[name] = match
    if not matches:
        raise ValueError(f"{path.name} has no rows.")
    name_count = max(match.name_count for match in matches.values())
    name, *others = (name for name, match in matches.items() if match.name_count == name_count)
    if others:
        raise ValueError(
            f"Several sheets of {path.name} could be meant: {format_values([name, *others], 20)}. Pass --sheet."
        )
    rows = sheets[name][-matches[name].negative_index :]
    header = [str(index + 1) for index in range(len(rows[0]))] if options.no_header else rows.pop(0)
    cells = [[None if cell == "" else cell for cell in row] for row in rows if any(str(cell).strip() for cell in row)]
    columns: Any = zip(*cells, strict=True) if cells else [()] * len(header)
    return Source.from_columns([format_cell(cell) or "" for cell in header], columns)


def open_statistical(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Source:
    """Read a Stata or an SPSS file. A labelled value is read as its label, and a user-missing one is missing."""
    import pyreadstat

    read = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    with path.open("rb") as file:
        columns, metadata = read(file, encoding=options.encoding, output_format="dict")
    for name, labels in metadata.variable_value_labels.items():
        columns[name] = [labels.get(value, value) for value in columns[name]]
    return Source.from_columns(list(columns), columns.values())


def open_json_lines(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Source:
    """Read a file with one JSON object on each line. A key that a line omits is a missing value."""
    records = []
    with path.open(encoding=options.encoding or "utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                record = None
            if not isinstance(record, dict):
                raise ValueError(
                    f"Line {line_number:,} is no JSON object: {line.strip()[:80]!r}. Give one on each line."
                )
            records.append(record)
    header = list(dict.fromkeys(name for record in records for name in record))
    return Source.from_columns(header, ([record.get(name) for record in records] for name in header))


READERS_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), open_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), open_workbook),
    **dict.fromkeys((".dta", ".sav", ".zsav"), open_statistical),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), open_json_lines),
}
