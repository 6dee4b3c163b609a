"""A file of any format, as named columns that can be read in batches."""

import collections
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from jaxfront.cli.files.delimited import open_delimited
from jaxfront.cli.files.options import ReadOptions
from jaxfront.cli.files.source import Source, format_cell
from jaxfront.cli.files.typed_formats import READERS_BY_SUFFIX, open_workbook
from jaxfront.data.results import format_values
from jaxfront.data.text import normalize_name


class FileTable:
    """The columns of `source`, which was read from `path` under `options`.

    Attributes:
        names: The header's cells without outer whitespace. An unnamed column is "column N", counting from 1.
        notes: Sentences that tell the user how the file was interpreted.
    """

    def __init__(self, path: Path, source: Source, options: ReadOptions) -> None:
        self.path = path
        self.source = source
        self.options = options
        self.notes: list[str] = []
        self.names = [cell.strip() or f"column {index + 1}" for index, cell in enumerate(source.header)]
        self._indices = collections.defaultdict(list)
        for index, name in enumerate(self.names):
            self._indices[normalize_name(name)].append(index)

    def read_batches(self, indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield the cells of the columns at `indices`, for consecutive batches of at least one row."""
        distinct_indices = sorted(set(indices))
        for batch in self.source.read_batches(distinct_indices) if distinct_indices else ():
            if batch.num_rows:
                cells = dict(zip(distinct_indices, batch.columns, strict=True))
                yield [cells[index] for index in indices]

    def add_note(self, note: str) -> None:
        """Append `note` to `notes`, once."""
        if note not in self.notes:
            self.notes.append(note)

    def find_column(self, name: object) -> int:
        """Return the index of the column `name`. Raise `ValueError` if none matches, or several that differ do."""
        indices = self._indices.get(normalize_name(name), [])
        if not indices:
            raise ValueError(f"{self.path.name} has no column {name!r}. It has {format_values(self.names, 20)}.")
        if indices[1:] and any(cells != first for first, *copies in self.read_batches(indices) for cells in copies):
            raise ValueError(
                f"Columns {format_values([index + 1 for index in indices])} are all named {name!r}, and differ. "
                "Rename one, or --exclude them."
            )
        if self.names[indices[0]] != str(name):
            self.add_note(f"Took column {self.source.header[indices[0]]!r} for {name!r}.")
        return indices[0]

    def list_other_columns(self, names: Sequence[str]) -> list[str]:
        """Return each name not in `names`, except those of a dataframe's index and of unnamed, empty columns."""
        for name in names:
            if normalize_name(name) not in self._indices:
                self.find_column(name)
        reserved_names = set(map(normalize_name, [*names, *self.source.index_names]))
        return [
            self.names[index]
            for key, (index, *_) in self._indices.items()
            if key not in reserved_names and (self.source.header[index].strip() or self._has_values(index))
        ]

    def _has_values(self, index: int) -> bool:
        texts = (pc.utf8_trim_whitespace(convert_to_text(cells)) for (cells,) in self.read_batches([index]))
        return any(pc.max(pc.binary_length(text)).as_py() for text in texts)


def convert_to_text(cells: pa.Array) -> pa.Array:
    """Return `cells` as a CSV file would hold them. NaN is null."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    is_plain = any(
        test(cells.type)
        for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_string, pa.types.is_large_string)
    )
    return cells.cast(pa.string()) if is_plain else pa.array(map(format_cell, cells.to_pylist()), pa.string())


@contextlib.contextmanager
def open_file_table(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Iterator[FileTable]:
    """Open a local file whose header contains `expected_columns`. Its suffix gives its format, by default text."""
    if not path.is_file():
        raise ValueError(f"{path} is no file on this machine.")
    suffix = path.suffix.lower()
    if suffix == ".zip":
        raise ValueError(f"{path.name} is an archive. Unpack it first.")
    open_source = READERS_BY_SUFFIX.get(suffix)
    if options.sheet is not None and open_source is not open_workbook:
        raise ValueError(f"--sheet applies to a workbook, and {path.name} is none.")
    with tempfile.TemporaryDirectory(prefix="jaxfront-") as directory:
        if open_source is None:
            source = open_delimited(path, expected_columns, options, Path(directory))
        else:
            try:
                source = open_source(path, expected_columns, options)
            except Exception as error:  # each library has its own errors for a damaged file
                if type(error) is ValueError:
                    raise
                raise ValueError(f"Cannot read {path.name} as a {suffix} file: {error}") from None
        yield FileTable(path, source, options)
