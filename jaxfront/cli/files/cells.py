"""The description of a column to read."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(eq=False)
class Column:
    """A column to read. `ColumnReader` sets `index`, `decimal_mark` and `label_by_spelling`.

    Attributes:
        name: The name to look up in the header.
        kind: "number", "label", "text" for labels that are too many to list, "feature", or "outcome" for a
            target that may be text. The last two become "number" or "label" once the cells have been inspected.
        known_labels: The labels of a fitted model, to which the cells are matched.
        is_accepted: Whether the model takes a label that matches none of those. By default it takes any.
        is_optional: Whether a row is complete without this cell.
        index: The column's index in the file.
        decimal_mark: The mark with which its numbers are read.
        label_by_spelling: The label for each distinct cell text that is not missing.
    """

    name: str
    kind: str
    known_labels: Sequence[Any] | None = None
    is_accepted: Callable[[str], bool] = lambda _: True
    is_optional: bool = False
    index: int = -1
    decimal_mark: str = "."
    label_by_spelling: dict[str, Any] = dataclasses.field(default_factory=dict)
