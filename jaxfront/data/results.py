"""What all results share: read-only arrays, long-format dataframes and short descriptions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.labels import format_label

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """A base for frozen dataclasses that makes their arrays read-only too."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                view = value.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)


def build_long_frame(groups: Sequence[Any], grid: Floats | None = None, **columns: Any) -> "pd.DataFrame":
    """Return one row per group, or per grid point and group. `columns` broadcast to (K,) or (L, K); None is omitted."""
    import pandas as pd

    labels = np.fromiter(groups, dtype=object, count=len(groups))
    table = {"group": labels, **columns}
    if grid is not None:
        point_column = {"lam": grid[:, :1]} if len(groups) == 2 else {"point": np.arange(len(grid))[:, None]}
        table = {**point_column, "group": labels, "weight": grid, **columns}
    table = {name: column for name, column in table.items() if column is not None}
    flat_columns = (array.ravel() for array in np.broadcast_arrays(*table.values()))
    return pd.DataFrame(dict(zip(table, flat_columns, strict=True))).infer_objects()


def format_values(values: Any, max_count: int = 6) -> str:
    """Return the first `max_count` numbers or labels in parentheses, with an ellipsis if there are more."""
    items = [f"{value:.4g}" if isinstance(value, float) else format_label(value) for value in list(values)[:max_count]]
    return f"({', '.join([*items, '...'] if len(values) > max_count else items)})"


def describe_design(sizes: Any, n_clusters: int | None) -> str:
    """Return a phrase such as "(30, 60) rows in 5 clusters"."""
    return f"{format_values(sizes)} rows" + ("" if n_clusters is None else f" in {n_clusters:,} clusters")
