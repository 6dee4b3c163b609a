"""Group and stratum labels that may be missing or unknown, and what becomes of their rows."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.labels import ColumnNames, Labels, validate_labels
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.vectors import as_array

POLICIES = ("error", "nan", "passthrough")
"""The choices of `handle_missing` and `handle_unknown`."""
POLICY_CODES = {"nan": -1, "passthrough": -2}
"""The code of a row that has no map, in place of a group index."""
_MISSING_LABEL = object()


class RowLabels(NamedTuple):
    """One validated argument of labels.

    Attributes:
        name: The parameter that held them.
        labels: The labels. A missing one is a placeholder that equals no other label.
        is_missing: (n,) the rows with a missing label, or None if there is none.
    """

    name: str
    labels: Labels
    is_missing: Mask | None = None

    @classmethod
    def validate(
        cls, validator: RowValidator, values: Any, name: str, handle_missing: str, columns: ColumnNames = None
    ) -> Self:
        """Build from a caller's argument. `columns` are the names to which a dataframe is matched."""
        filled, is_missing = (values, None) if handle_missing == "error" else fill_missing_labels(values)
        labels = validate_labels(filled, name, expected_columns=columns)
        validator.require_aligned(values, name, len(labels.codes))
        return cls(name, labels, is_missing)

    def get_only_label(self) -> Hashable:
        """Return the label that all rows share, or a placeholder that equals no label."""
        values = self.labels.values
        return values[0] if len(values) == 1 else _MISSING_LABEL

    def encode(self, label_indices: Mapping[Hashable, int], handle_missing: str, handle_unknown: str) -> Integers:
        """Return each row's index in `label_indices`, or the entry of `POLICY_CODES` for its policy."""
        if handle_unknown == "error":
            codes = self.labels.recode(label_indices, self.name, True if self.is_missing is None else ~self.is_missing)
        else:
            codes = self.labels.map_codes(label_indices)
            codes[codes < 0] = POLICY_CODES[handle_unknown]
        if self.is_missing is not None:
            codes[self.is_missing] = POLICY_CODES[handle_missing]
        return codes


def fill_unrepaired_rows(codes: Integers, scores: Floats) -> Floats:
    """Return `scores` where the code is that of "passthrough", and NaN elsewhere."""
    return np.where(codes == POLICY_CODES["passthrough"], scores, np.nan)


def fill_missing_labels(values: Any) -> tuple[Any, Mask | None]:
    """Return `values` with a placeholder for each missing label, and the mask of those rows if there are any."""
    array = as_array(values)
    if array.dtype.kind in "biuU" or array.ndim not in (1, 2):
        return values, None
    is_missing = _find_missing(array)
    if not is_missing.any():
        return values, None
    filled = array.astype(object)
    filled[is_missing] = _MISSING_LABEL
    row_mask = is_missing if array.ndim == 1 else is_missing.any(axis=1)
    if hasattr(values, "columns"):
        import pandas as pd

        return pd.DataFrame(filled, columns=list(values.columns)), row_mask
    return filled, row_mask


def _find_missing(array: Any) -> Mask:
    """Return the mask of None, NaN and pandas' markers. A service that scores lists should not import pandas."""
    try:
        return (array != array) | (array == None)  # noqa: E711 (elementwise)
    except TypeError:  # pandas.NA has no truth value
        import pandas as pd

        return pd.isna(array)
