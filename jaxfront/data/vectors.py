"""Validation of numeric vectors. Each error names the argument, the count of invalid rows and the first of them."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Name, as_parameter
from jaxfront.formulas.imports import get_imported_module


def raise_if_invalid_rows(is_invalid: Any, name: Name, problem: str, remedy: str, first_row: int = 0) -> None:
    """Raise `InputError` if the mask `is_invalid` has a true entry. Its first entry is row `first_row`."""
    if count := int(np.count_nonzero(is_invalid)):
        rows = "1 row, at" if count == 1 else f"{count:,} rows, first at"
        index = first_row + int(np.argmax(is_invalid))
        raise InputError(as_parameter(name), f" {problem} in {rows} row {index}. {remedy}")


def require_finite(values: NDArray[Any], name: Name, first_row: int = 0) -> None:
    """Raise `InputError` if the vector `values` holds NaN or infinity."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise_if_invalid_rows(~np.isfinite(values), name, "is missing or infinite", "Drop or fill them.", first_row)


def as_array(values: Any) -> NDArray[Any]:
    """Return a NumPy view where possible. Masked entries become None, and a list's items keep their types."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data) if values.mask.any() else values.data
    if (jax := get_imported_module("jax")) and isinstance(values, jax.core.Tracer):
        raise TypeError(
            "The top level of jaxfront cannot take a traced array. Under jit, vmap or grad use jaxfront.core."
        )
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" and not hasattr(values, "dtype") else array


def validate_numbers(values: NDArray[Any], name: Name, first_row: int = 0) -> NDArray[Any]:
    """Return the vector `values` as finite real numbers. A numeric dtype is preserved, so nothing is copied."""
    if values.dtype.kind == "O":
        import pandas as pd

        is_missing = pd.isna(values)
        is_number = np.array([isinstance(value, numbers.Number | np.bool_) for value in values], dtype=bool)
        if (is_invalid := ~is_missing & ~is_number).any():
            problem = f"holds no number (such as {values[is_invalid][0]!r})"
            raise_if_invalid_rows(is_invalid, name, problem, "Convert it.", first_row)
        values = np.where(is_missing, np.nan, values).astype(np.float64)
    if values.dtype.kind not in "biuf":
        # scikit-learn's estimator checks require this sentence.
        complex_note = " Complex data not supported." if values.dtype.kind == "c" else ""
        raise InputError(as_parameter(name), f" has dtype {values.dtype}.{complex_note} Convert it to real numbers.")
    require_finite(values, name, first_row)
    return values


def validate_vector(values: Any, name: Name, first_row: int = 0) -> Floats:
    """Return a vector or a single column as finite float64 values of shape (n,)."""
    if values is None:
        raise InputError(as_parameter(name), " is required; got None.")
    if hasattr(values, "tocsr"):
        raise InputError(as_parameter(name), " is sparse. Convert it to a dense vector.")
    array = as_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(as_parameter(name), f" must hold one number a row, but has shape {array.shape}.")
    return validate_numbers(array, name, first_row).astype(np.float64, copy=False)
