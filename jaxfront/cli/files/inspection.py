"""Deciding from all its cells whether a column holds numbers or labels, and how they are spelled."""

import collections
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfront.cli.files.cells import Column
from jaxfront.cli.files.numbers import (
    DECIMAL_MARKS,
    PLAIN,
    NumberParser,
    NumberProfile,
    choose_decimal_mark,
    is_numeric,
    parse_number,
)
from jaxfront.cli.files.spellings import match_known_labels, merge_spellings
from jaxfront.cli.files.table import FileTable, convert_to_text
from jaxfront.data.encoding_builder import describe_id_column, describe_misread_column
from jaxfront.data.limits import MAX_FEATURES, MIN_SHARED_ROWS
from jaxfront.data.results import format_values
from jaxfront.runtime.parallel import map_on_threads

AMBIGUOUS_MARKER = "NA"
"""Among labels it may also stand for North America, Namibia or Native American."""


class ColumnInspector:
    """Sets the kind, the decimal mark and the labels of `columns`. It raises `ValueError` if a cell could be misread.

    Attributes:
        row_count: The number of data rows.
        missing_counts: Each column's missing cells. With `drops_unknown`, they include labels that the model refuses.
        decimal_mark: The one mark that the flags or the cells show, or None.
    """

    def __init__(self, table: FileTable, columns: Sequence[Column], drops_unknown: bool) -> None:
        self._table = table
        self._drops_unknown = drops_unknown
        self._parser = NumberParser(table.options)
        self.row_count = sum(len(cells) for (cells,) in table.read_batches([columns[0].index]))
        if not self.row_count:
            raise ValueError(f"{table.path.name} has no rows under its header.")
        self.missing_counts: dict[Column, int] = {}
        self.decimal_mark = table.options.decimal_mark
        self._inspect_numbers([column for column in columns if column.kind not in ("label", "text")])
        self._inspect_labels([column for column in columns if column.kind != "number"])

    def _read_cells(self, columns: Sequence[Column]) -> Iterator[list[tuple[Column, pa.Array]]]:
        for batch in self._table.read_batches([column.index for column in columns]):
            yield list(zip(columns, batch, strict=True))

    def _inspect_numbers(self, columns: list[Column]) -> None:
        """Make a "number" of each of `columns` that holds only numbers."""
        table = self._table
        text_marks = [self.decimal_mark] if self.decimal_mark else list(DECIMAL_MARKS)
        is_text = {column: not is_numeric(table.source.types[column.index]) for column in columns}
        profiles = {column: NumberProfile(text_marks if is_text[column] else ["."]) for column in columns}

        def add_cells(task: tuple[Column, pa.Array]) -> None:
            column, cells = task
            profiles[column].add(cells, self._parser, column.kind == "number")

        for tasks in self._read_cells(columns):
            list(map_on_threads(add_cells, tasks))
        shown_marks = {
            profile.marks[0] for column, profile in profiles.items() if is_text[column] and len(profile.marks) == 1
        }
        if len(shown_marks) == 1:
            (self.decimal_mark,) = shown_marks
        for column, profile in profiles.items():
            if not profile.marks:
                if column.kind == "number":
                    self._raise_not_numbers(column)
                continue
            if len(profile.units if "%" in profile.units else profile.units - {PLAIN}) > 1:
                units = format_values([unit or "none" for unit in sorted(profile.units)])
                raise ValueError(f"Column {column.name!r} mixes the units {units}. Give all its cells the same one.")
            mark = choose_decimal_mark(profile, shown_marks, table.source.separator, table.options)
            if mark is None:
                raise ValueError(
                    f"In column {column.name!r}, {profile.ambiguous_cell!r} could be a decimal or a number with a "
                    "thousands separator. Pass --decimal-point or --decimal-comma."
                )
            column.kind, column.decimal_mark = "number", mark
            if profile.ambiguous_cell and not shown_marks:
                self.decimal_mark = mark
            self.missing_counts[column] = profile.missing_count
            if "%" in profile.units:
                table.add_note(f"In column {column.name!r}, read percentages as fractions: 12% is 0.12.")

    def _raise_not_numbers(self, column: Column) -> NoReturn:
        """Raise `ValueError` with the first cell that is invalid under the mark that reads the most cells."""
        failures = []
        for mark in [self._table.options.decimal_mark] if self._table.options.decimal_mark else DECIMAL_MARKS:
            invalid_count, row_count, first_failure = 0, 0, ""
            for ((_, cells),) in self._read_cells([column]):
                indices = np.flatnonzero(self._parser.parse(cells, mark, column.kind == "number").is_invalid)
                if len(indices) and not invalid_count:
                    first_failure = (
                        f"data row {row_count + indices[0] + 1:,} has {str(cells[indices[0]].as_py())[:40]!r}"
                    )
                invalid_count += len(indices)
                row_count += len(cells)
            failures.append((invalid_count, first_failure))
        invalid_count, first_failure = min(failures, key=lambda failure: failure[0])
        alternative = "; --categorical takes it as labels" if column.kind == "feature" else ""
        raise ValueError(
            f"Column {column.name!r} should hold numbers, but {first_failure} ({invalid_count:,} such). Fix it, or "
            f"pass --missing if that marks a missing value{alternative}."
        )

    def _inspect_labels(self, columns: list[Column]) -> None:
        """Count the missing cells of `columns`, and resolve the labels of those that are not "text"."""
        markers = pa.array(self._table.options.markers)
        counts: dict[Column, collections.Counter[str]] = {column: collections.Counter() for column in columns}
        self.missing_counts |= dict.fromkeys(columns, 0)
        for tasks in self._read_cells(columns):
            for column, cells in tasks:
                texts = convert_to_text(cells)
                self.missing_counts[column] += texts.null_count
                if column.kind == "text":
                    texts = texts.filter(pc.is_in(pc.utf8_trim_whitespace(texts), markers))
                labels, label_counts = pc.value_counts(texts.drop_null()).flatten()
                counts[column].update(dict(zip(labels.to_pylist(), label_counts.to_pylist(), strict=True)))
                if len(counts[column]) > 2 * MAX_FEATURES:
                    self._require_categories(column, counts[column])
        for column, label_counts in counts.items():
            for label in list(label_counts):
                if self._is_missing(column, label):
                    self.missing_counts[column] += label_counts.pop(label)
            if column.kind != "text":
                self._require_categories(column, label_counts)
                column.kind = "label"
                self._resolve_labels(column, label_counts)

    def _is_missing(self, column: Column, label: str) -> bool:
        options, text = self._table.options, label.strip()
        if text in options.markers and text in (column.known_labels or ()):
            return False
        if (
            text == AMBIGUOUS_MARKER
            and column.known_labels is None
            and text not in options.missing + options.not_missing
        ):
            raise ValueError(
                f"In column {column.name!r}, {text!r} could be a label or a missing value. Pass --missing {text} or "
                f"--not-missing {text}."
            )
        number = options.missing and parse_number(text, ".")
        return text in options.markers or bool(
            number and any(number == parse_number(marker, ".") for marker in options.missing)
        )

    def _require_categories(self, column: Column, label_counts: dict[str, int]) -> None:
        """Raise `ValueError` if the labels of `column` are misread numbers, dates or ids."""
        if column.kind != "label" and (cause := describe_misread_column(label_counts)):
            if column.kind == "feature" and "dates" in cause:
                raise ValueError(
                    f"Column {column.name!r} {cause}. Convert them to numbers, or pass --exclude or --categorical."
                )
            self._raise_not_numbers(column)
        if (column.kind == "feature" or len(label_counts) > MAX_FEATURES) and (
            cause := describe_id_column(len(label_counts), sum(label_counts.values()))
        ):
            raise ValueError(f"Column {column.name!r} {cause}. Leave it out, with --exclude.")

    def _resolve_labels(self, column: Column, label_counts: dict[str, int]) -> None:
        """Map all spellings of a label to the matching known label, or else to the most frequent spelling."""
        labels = match_known_labels(list(label_counts), column.known_labels or ())
        other_counts = {text: count for text, count in label_counts.items() if text not in labels}
        case = self._table.options.case if column.known_labels is None else "merge"
        for text, label in merge_spellings(other_counts, case, column.name).items():
            if self._drops_unknown and not column.is_accepted(label):
                self.missing_counts[column] += label_counts[text]
                self._table.add_note(f"Column {column.name!r} has labels that the model has not seen.")
            else:
                labels[text] = label
        column.label_by_spelling = labels
        texts_by_label = collections.defaultdict(list)
        for text, label in labels.items():
            texts_by_label[label].append(text)
        for label, texts in texts_by_label.items():
            if variants := [text for text in texts if text != str(label)]:
                # Notes go into reports, which must not name a rare category.
                is_rare = column.known_labels is None and sum(map(label_counts.__getitem__, texts)) < MIN_SHARED_ROWS
                description = (
                    "the spellings of a rare label as one"
                    if is_rare
                    else f"{', '.join(map(repr, variants))} as {label!r}"
                )
                self._table.add_note(f"In column {column.name!r}, read {description}.")
