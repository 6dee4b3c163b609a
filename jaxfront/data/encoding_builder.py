"""Deriving an `Encoding` from the labels that columns hold."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from jaxfront.data.array_types import RowMask
from jaxfront.data.encoding import Encoding
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import ColumnNames, Labels, count_labels, sort_labels
from jaxfront.data.limits import MAX_FEATURES
from jaxfront.data.tables import Table, name_column, require_feature_count
from jaxfront.data.text import hash_label

NUMBER_PATTERN = re.compile(r"\s*[-+(\u2212]?[$€£]?\s*[-+]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s*[%€)]?\s*")
DATE_PATTERN = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1(\d{1,2}|\d{4})([ T]\d.*)?\s*")
INFREQUENT = "(infrequent)"


class EncodingBuilder:
    """Counts the labels of each categorical column over the chunks of a dataset."""

    def __init__(self) -> None:
        self._names: ColumnNames = None
        self._column_count = 0
        self._label_counts: dict[int, Counter[Any]] = {}
        self._declared_categorical: set[int] = set()

    def add(self, table: Table, row_mask: RowMask) -> None:
        """Count the labels in the rows of `table` within `row_mask`."""
        if not self._column_count:
            self._names, self._column_count = table.names, table.column_count
        self._declared_categorical |= table.declared_categorical
        for index, column in enumerate(table.columns[: self._column_count]):
            if isinstance(column, Labels):
                counts = self._label_counts.setdefault(index, Counter())
                counts.update(count_labels(column, row_mask))
                if len(counts) > MAX_FEATURES:
                    self._require_categorical(index)

    def build(self, baseline: bool, group_columns: ColumnNames, min_frequency: int) -> Encoding:
        """Return the encoding of all the tables added. Labels with under `min_frequency` rows are merged."""
        categories: list[tuple[Any, ...] | None] = [None] * self._column_count
        merged: list[dict[str, int]] = [{} for _ in categories]
        for index, counts in self._label_counts.items():
            self._require_categorical(index)
            categories[index], merged[index] = _merge_rare_labels(counts, self._name_column(index), min_frequency)
        encoding = Encoding(self._names, tuple(categories), baseline, group_columns, tuple(merged))
        if not encoding.feature_count and any(merged):
            raise InputError(
                Parameter("X"),
                " has no feature left once rare categories are merged, with ",
                Parameter("min_frequency", min_frequency),
                ".",
            )
        require_feature_count(encoding.feature_count)
        return encoding

    def _name_column(self, index: int) -> Parameter:
        return name_column(self._names[index] if self._names else index)

    def _require_categorical(self, index: int) -> None:
        """Raise `InputError` if a column's labels are numbers, dates or ids rather than categories."""
        counts = self._label_counts[index]
        if index not in self._declared_categorical and (cause := describe_misread_column(counts)):
            raise InputError(self._name_column(index), f" {cause}. Make it numeric or categorical.")
        if cause := describe_id_column(len(counts), counts.total()):
            raise InputError(self._name_column(index), f" {cause}. Drop it.")


def _merge_rare_labels(
    counts: Counter[Any], name: Parameter, min_frequency: int
) -> tuple[tuple[Any, ...], dict[str, int]]:
    """Return a column's categories, and the category index of each label with under `min_frequency` rows, by digest.

    Rare labels form one category, or join the most frequent one if they are too few even together.
    """
    labels = sort_labels(counts, name)
    categories = [label for label in labels if counts[label] >= min_frequency]
    rare_labels = [label for label in labels if counts[label] < min_frequency]
    if not rare_labels:
        return labels, {}
    if categories and sum(counts[label] for label in rare_labels) < min_frequency:
        destination = max(categories, key=counts.__getitem__)
    else:
        destination = INFREQUENT
        categories = list(dict.fromkeys([*categories, INFREQUENT]))
    # Sorted by digest, since the order of the labels would hint at their spelling.
    return tuple(categories), dict.fromkeys(sorted(map(hash_label, rare_labels)), categories.index(destination))


def describe_id_column(label_count: int, row_count: int) -> str | None:
    """Return why a column with `label_count` distinct labels is an identifier, or None if it can be a feature."""
    if label_count <= min(max(row_count / 2, 8), MAX_FEATURES):
        return None
    count = f"over {MAX_FEATURES:,}" if label_count > MAX_FEATURES else f"{label_count:,}"
    return f"looks like an id: it has {count} labels in {row_count:,} rows"


def describe_misread_column(counts: Mapping[Any, int]) -> str | None:
    """Return why a text column with these label counts holds dates or numbers, or None if it holds categories."""
    for pattern, kind in ((DATE_PATTERN, "dates"), (NUMBER_PATTERN, "numbers")):
        matches = {label for label in counts if pattern.fullmatch(str(label))}
        # Distinct labels count too: a column can be mostly "?" and otherwise numbers.
        if 2 * sum(counts[label] for label in matches) > sum(counts.values()) or 2 * len(matches) > len(counts):
            mismatch = next((label for label in counts if label not in matches), None)
            if mismatch is None or kind == "dates":
                return f"holds {kind} as text, such as {min(map(str, matches))!r}"
            return f"mostly holds numbers, but {mismatch!r} is no number"
    return None
