"""A uniform draw for each row that depends only on its id and the seed."""

import hashlib
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import encode_column
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.vectors import as_array

type RowIds = NDArray[Any]

INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,18}")
"""An integer in canonical form, of at most the 19 digits of an int64."""
WORD_MASK = 2**64 - 1


def draw_tie_breakers(validator: RowValidator, row_ids: Any, seed: int, splits_ties: bool) -> Floats | None:
    """Validate `row_ids`, and return each row's uniform draw if `splits_ties` is true, or otherwise None."""
    if row_ids is None:
        if splits_ties:
            raise InputError(
                "This repair splits ties, so it requires ",
                Parameter("row_ids"),
                ", a stable id for each row; got None.",
            )
        return None
    ids = as_array(row_ids)
    if ids.ndim != 1:
        raise InputError(Parameter("row_ids"), f" must hold one id a row, but has shape {ids.shape}.")
    validator.require_aligned(row_ids, "row_ids", len(ids))
    return draw_uniforms(ids, seed) if splits_ties else None


def draw_uniforms(row_ids: RowIds, seed: int) -> Floats:
    """Return a draw on (0, 1) for each id. The generator is written out, so no library can change a saved model."""
    key = _mix_bits((int(seed) + 1) * 0x9E3779B97F4A7C15 & WORD_MASK)  # SplitMix64's increment

    def draw(words: Any) -> Any:
        return ((_mix_bits(_mix_bits(words) + key & WORD_MASK) >> 12) + 0.5) / 2**52

    is_single = len(row_ids) == 1  # Python's integers are then several times faster than arrays
    if row_ids.dtype.kind in "iu":
        words = row_ids.astype(np.uint64)
    else:
        labels = encode_column(row_ids, "row_ids")
        words = np.fromiter(map(_hash_row_id, labels.values), np.uint64)[labels.codes]
    return np.array([draw(words.item())]) if is_single else draw(words)


def _hash_row_id(row_id: Any) -> int:
    """Return a 64-bit word. 17, 17.0 and "17" are one id, so that a file and a dataframe give the same draws."""
    text = str(int(row_id) if isinstance(row_id, float) and row_id.is_integer() else row_id)
    if INTEGER_PATTERN.fullmatch(text):
        return int(text) % 2**64
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mix_bits(words: Any) -> Any:
    """Apply SplitMix64's output function to an array of uint64, or to an int of 64 bits."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9 & WORD_MASK
    words = (words ^ words >> 27) * 0x94D049BB133111EB & WORD_MASK
    return words ^ words >> 31
