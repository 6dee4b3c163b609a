"""Each column's location, spread and rounding error, estimated from a small sample of rows."""

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.chunks import Chunk
from jaxfront.data.encoding import Encoding
from jaxfront.data.tables import Table

FLOAT64_PRECISION = 1e-13
"""About 500 eps: relative variation up to this is the rounding of the arithmetic that produced a column."""
FLOAT32_PRECISION = 2 * float(np.finfo(np.float32).eps)
"""The same for a float32 column. A larger value would drop real variation, since float32 has only seven digits."""
SAMPLE_SIZE = 64
"""Enough rows for a median and a 90% quantile, and few enough to add nothing to the time of a fit."""


def choose_sample_rows(chunk: Chunk) -> Integers:
    """Return up to `SAMPLE_SIZE` row indices, spaced by the golden ratio so that no period in the rows can alias."""
    row_mask = chunk.row_mask
    candidates = None if row_mask is True else np.flatnonzero(row_mask)
    count = chunk.table.row_count if candidates is None else len(candidates)
    fractions = np.arange(SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1
    indices = np.arange(count) if count <= SAMPLE_SIZE else (fractions * count).astype(np.intp)
    return indices if candidates is None else candidates[indices]


def choose_shift(sample: Floats) -> Floats:
    """Return a typical row (0, x, y): each column's median, or 0 where subtracting it would round small values away."""
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    medians[0] = 0
    smallest = np.min(np.abs(sample), axis=0, where=sample != 0, initial=np.inf)
    return np.where(1e-6 * np.abs(medians) > smallest, 0, medians)


def estimate_spreads(sample: Floats, shift: Floats) -> Floats:
    """Return the 90% quantile of each column's distance from `shift`, or infinity where that is 0."""
    spreads = np.sort(np.abs(sample - shift), axis=0)[9 * (len(sample) - 1) // 10]
    return np.where(spreads > 0, spreads, np.inf)


def estimate_precision(sample: Floats, table: Table, encoding: Encoding) -> Floats:
    """Return the relative precision of each column of the raw rows (1, x, y) in `sample`.

    A column counts as float32 if it has that dtype, or was evidently converted from it: every value is a float32,
    and some value that is no integer uses the last bit.
    """
    with np.errstate(over="ignore"):
        rounded = sample.astype(np.float32)
    uses_last_bit = (rounded.view(np.int32) & 1 == 1) & (sample % 1 != 0)
    is_float32 = (rounded == sample).all(axis=0) & uses_last_bit.any(axis=0)
    if table.matrix is not None:
        is_float32[1 : -1 - encoding.has_base] |= table.matrix.dtype == np.float32
    else:
        for column, features in zip(table.columns, encoding.feature_slices, strict=True):
            if getattr(column, "dtype", None) == np.float32:
                is_float32[1:-1][features] = True
    return np.where(is_float32, FLOAT32_PRECISION, FLOAT64_PRECISION)
