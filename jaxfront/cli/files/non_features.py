"""Recognizing columns that should not become features just because no flag mentions them."""

import re

import numpy as np
import pandas as pd

from jaxfront.data.array_types import Floats
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.text import normalize_name

ID_NAME_PATTERN = re.compile(r"(.*[\W_])?(id|index|row ?names?|row ?(num|number|no))|unnamed.*|column 1")
SAMPLE_ROWS = 2000
MIN_ROWS = 30
MAX_RANK_CORRELATION = 0.999
"""A rounded logarithm or another unit of the target exceeds this, and a real predictor almost never does."""
MIN_REMARK_COUNT = 8
MIN_REMARK_WORDS = 3


def describe_non_feature(column: pd.Series, target: pd.Series) -> str | None:
    """Return why `column`, which may have missing values, is an id, free text or a copy of `target`, or None."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        counts = column.value_counts()
        rare_labels = counts.index[counts < MIN_SHARED_ROWS]
        remark_count = sum(len(label.split()) >= MIN_REMARK_WORDS for label in rare_labels)
        return "looks like free text" if remark_count > max(MIN_REMARK_COUNT, len(counts) / 2) else None
    if _is_id_column(str(column.name), column.dropna().to_numpy()):
        return "looks like a row number or id"
    if isinstance(target.dtype, pd.CategoricalDtype):
        target = target.cat.codes.where(target.notna())
    step = max(len(column) // SAMPLE_ROWS, 1)
    ranks = (
        pd.DataFrame(np.column_stack([column.to_numpy()[::step], target.to_numpy()[::step]])).dropna().rank().to_numpy()
    )
    if (
        len(ranks) >= MIN_ROWS
        and np.ptp(ranks, axis=0).all()
        and abs(np.corrcoef(ranks.T)[0, 1]) > MAX_RANK_CORRELATION
    ):
        return "all but determines the target, as its logarithm or another unit of it would"
    return None


def _is_id_column(name: str, values: Floats) -> bool:
    """Return whether a numeric column is an identifier.

    Its `values` must be integers. Then either its `name` matches `ID_NAME_PATTERN` and many values are distinct, or
    all are distinct and they are dense, monotonic, or of one digit count of at least 6.
    """
    if len(values) < 10 or (values % 1).any():
        return False
    distinct_count = len(np.unique(values))
    differences = np.diff(values)
    if ID_NAME_PATTERN.fullmatch(normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))):
        return distinct_count > min(len(values) / 2, 100)
    has_fixed_digit_count = (
        values.min() >= 1e5 and int(np.log10(values.min())) == int(np.log10(values.max())) and len(values) >= 100
    )
    is_dense = np.ptp(values) < 2 * len(values)
    return distinct_count == len(values) and bool(
        is_dense or has_fixed_digit_count or (differences > 0).all() or (differences < 0).all()
    )
