"""Sections of text and tables, which both the terminal and the HTML reports show, and the formats of their numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.labels import format_label

MAX_LISTED_ITEMS = 4


class Section(NamedTuple):
    """A title, paragraphs, and a table whose first row is its heading."""

    title: str
    paragraphs: Sequence[str]
    table: Sequence[Sequence[str]] = ()


def build_table(row_labels: Sequence[Any], columns: dict[str, Any], label_heading: str = "group") -> list[list[str]]:
    """Return a heading row, then a row of text for each of `row_labels`. A column that is None is omitted."""
    columns = {heading: values for heading, values in columns.items() if values is not None}
    rows = zip(row_labels, *columns.values(), strict=True)
    return [[label_heading, *columns], *([format_label(label), *map(format_cell, values)] for label, *values in rows)]


def format_cell(value: Any) -> str:
    """Return text unchanged, and a number with thousands separators or 4 significant digits, without an exponent.

    Infinity is a band's missing upper limit.
    """
    if isinstance(value, str):
        return value
    if value == np.inf:
        return "no bound"
    if isinstance(value, int | np.integer) or 1e3 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e-9 <= abs(value) < 1e3:
        return np.format_float_positional(value, precision=4, fractional=False, trim="-")
    return f"{value:z.4g}"


def format_percentages(fractions: Floats) -> list[str]:
    """Return each of `fractions` as a signed percentage."""
    return [f"{fraction:+z,.1%}" for fraction in fractions]


def join_items(items: Sequence[str]) -> str:
    """Return the first few `items` as a list in a sentence."""
    if len(items) > MAX_LISTED_ITEMS + 1:
        items = [*items[:MAX_LISTED_ITEMS], f"and {len(items) - MAX_LISTED_ITEMS} more groups"]
    return "; ".join(items)
