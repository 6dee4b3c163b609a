"""What commands print without `--json`."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxfront.data.text import escape_controls

if TYPE_CHECKING:
    from jaxfront.report.tables import Section

LINE_WIDTH = 100


def print_sections(*sections: "Section") -> None:
    """Print each section's title, wrapped paragraphs and aligned table as plain text."""
    for section in sections:
        print(f"{section.title}\n{'-' * len(section.title)}")
        for paragraph in section.paragraphs:
            print(textwrap.fill(escape_controls(paragraph), LINE_WIDTH, break_on_hyphens=False, break_long_words=False))
        if section.table:
            if section.paragraphs:
                print()
            _print_table(section.table)
        print()


def _print_table(table: Sequence[Sequence[str]]) -> None:
    """Print `table` with its first column aligned left and the others aligned right."""
    label_width, *cell_widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *cells in table:
        print("", label.ljust(label_width), *map(str.rjust, cells, cell_widths), sep="  ")
