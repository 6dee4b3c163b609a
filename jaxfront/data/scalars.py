"""Validation of scalar options."""

import numbers
from typing import Any

import numpy as np

from jaxfront.data.array_types import Integers
from jaxfront.data.errors import InputError, Parameter


def validate_integer(value: Any, name: str, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int. Raise `InputError` unless it is a whole number in the closed range."""
    is_integer = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not is_integer or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of {minimum:,} or more" if maximum is None else f"from {minimum:,} to {maximum:,}"
        raise InputError(Parameter(name), f" must be a whole number {bounds}, not {value!r}.")
    return int(value)


def validate_number(value: Any, name: str, minimum: float, maximum: float = np.inf) -> float:
    """Return `value` as a float. Raise `InputError` unless it is a finite number in the closed range."""
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf" or not (np.isfinite(array) and minimum <= array <= maximum):
        bounds = f"of {minimum:g} or more" if maximum == np.inf else f"from {minimum:g} to {maximum:g}"
        raise InputError(Parameter(name), f" must be a number {bounds}, not {value!r}.")
    return float(array)


def validate_choice(value: Any, name: str, choices: tuple[str, ...]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(Parameter(name), f" must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def validate_level(level: Any) -> float:
    """Return a confidence level. Resampling cannot estimate a quantile above the upper limit."""
    return validate_number(level, "level", 0.5, 0.9999)


def validate_ridge(ridge: Any) -> float | str:
    """Return a non-negative penalty, or "loo"."""
    if not isinstance(ridge, str):
        return validate_number(ridge, "ridge", 0)
    if ridge != "loo":
        raise InputError(Parameter("ridge"), f" must be a number or 'loo', not {ridge!r}.")
    return ridge


def derive_seed_words(seed: Any, name: str = "seed") -> Integers:
    """Validate `seed` and hash it to two uint32 words, so that consecutive seeds give independent streams."""
    return np.random.SeedSequence(validate_integer(seed, name, 0)).generate_state(2)
