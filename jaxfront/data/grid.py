"""Validation of per-group values and of grids of group weights."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.limits import MAX_GRID
from jaxfront.data.scalars import validate_integer
from jaxfront.data.vectors import as_array, raise_if_invalid_rows, validate_vector
from jaxfront.runtime.limits import require_memory


def order_by_group(values: Any, groups: Sequence[Any], name: str) -> Any:
    """Return the values of a mapping by label in the order of `groups`, and anything else unchanged."""
    if not hasattr(values, "keys"):
        return values
    mapping = dict(values.items())
    if set(mapping) != set(groups):
        raise InputError(Parameter(name), f" is given for {list(mapping)}, but the groups are {list(groups)}.")
    return [mapping[group] for group in groups]


def validate_group_values(values: Any, groups: Sequence[Any], name: str) -> Floats:
    """Return (K,) numbers from a mapping by label, a sequence in the order of `groups`, or one number for all."""
    if isinstance(values, str):
        raise InputError(Parameter(name), f" must be a number, or a number for each group; got {values!r}.")
    values = order_by_group(values, groups, name)
    vector = validate_vector(np.full(len(groups), values) if np.ndim(values) == 0 else values, name)
    if len(vector) != len(groups):
        raise InputError(
            Parameter(name), f" has {len(vector)} values, but there are {len(groups)} groups: {list(groups)}."
        )
    return vector


def validate_grid(lambdas: Any, groups: Sequence[Any]) -> Floats:
    """Return (L, K) group weights whose rows sum to 1, from a count, an array of lambdas, or rows of weights."""
    if isinstance(lambdas, int | np.integer):
        return _build_even_grid(validate_integer(lambdas, "lambdas", 2, MAX_GRID), len(groups))
    if hasattr(lambdas, "keys") and not hasattr(lambdas, "iloc"):
        return validate_point(lambdas, groups, "lambdas")[None]
    array = np.atleast_1d(as_array(lambdas))
    if not 0 < len(array) <= MAX_GRID:
        raise InputError(Parameter("lambdas"), f" has {len(array):,} points. It needs from 1 to {MAX_GRID:,}.")
    if array.ndim == 1 and len(groups) == 2:
        vector = validate_vector(array, "lambdas")
        is_outside = (vector < 0) | (vector > 1)
        raise_if_invalid_rows(is_outside, "lambdas", "is outside [0, 1]", "Give a count as an integer.")
        return np.column_stack([vector, 1 - vector])
    if array.shape[1:] != (len(groups),):
        raise InputError(
            f"With {len(groups)} groups, ",
            Parameter("lambdas"),
            f" must be a count, or weights of shape (L, {len(groups)}); got shape {array.shape}.",
        )
    return _normalize_rows(validate_vector(array.ravel(), "lambdas").reshape(array.shape), "lambdas")


def validate_point(point: Any, groups: Sequence[Any], name: str) -> Floats:
    """Return (K,) group weights that sum to 1, from a lambda or from a weight for each group."""
    if hasattr(point, "keys") or np.ndim(point) > 0:
        return _normalize_rows(validate_group_values(point, groups, name)[None], name)[0]
    if len(groups) != 2:
        raise InputError(
            f"With {len(groups)} groups, ",
            Parameter(name),
            f" must give a weight for each of {list(groups)}; got {point!r}.",
        )
    lam = validate_vector([point], name)[0]
    if not 0 <= lam <= 1:
        raise InputError(Parameter(name), f" must be in [0, 1], not {lam:g}.")
    return np.array([lam, 1 - lam])


def validate_point_or_grid(lam: Any, groups: Sequence[Any]) -> Floats:
    """Return one point's weights (K,), or a grid's (L, K). A lambda of 0.5 is equal weights for any K."""
    if hasattr(lam, "keys"):
        return validate_point(lam, groups, "lam")
    if np.ndim(lam) == 0:
        return np.full(len(groups), 1 / len(groups)) if lam == 0.5 else validate_point(lam, groups, "lam")
    return validate_point(lam, groups, "lam") if np.ndim(lam) == 1 and len(groups) > 2 else validate_grid(lam, groups)


def check_grid_memory(grid: Floats, column_count: int) -> None:
    """Raise `ValueError` if the linear systems of `grid` (L, K), with `column_count` columns, cannot fit in memory.

    Each point holds about 12 + 3 K vectors and, unless two groups make the systems diagonal, 6 matrices.
    """
    point_count, group_count = grid.shape
    vector_count = 12 + 3 * group_count + (0 if group_count == 2 else 6 * column_count)
    subject = f"A grid of {point_count:,} points on {column_count:,} columns"
    require_memory(point_count * column_count * vector_count, subject, "Use fewer lambdas.")


def find_central_point(grid: Floats) -> int:
    """Return the index of the row of `grid` (L, K) that is nearest to equal weights."""
    return int(np.argmin(np.sum(grid**2, axis=1)))


def _normalize_rows(group_weights: Floats, name: str) -> Floats:
    raise_if_invalid_rows((group_weights < 0).any(axis=1), name, "has a negative weight", "Weights must be 0 or more.")
    raise_if_invalid_rows(~group_weights.any(axis=1), name, "has no positive weight", "Give some group a weight.")
    return group_weights / group_weights.sum(axis=1, keepdims=True)


def _build_even_grid(max_points: int, group_count: int) -> Floats:
    """Return the finest simplex lattice with at most `max_points` points.

    With many groups such a lattice is all boundary, so the grid steps from equal weights to each vertex instead.
    """
    if group_count == 2:
        lambdas = np.linspace(0, 1, max_points)
        return np.column_stack([lambdas, 1 - lambdas])
    step_count = 0
    while math.comb(step_count + group_count, group_count - 1) <= max_points:
        step_count += 1
    if step_count >= group_count:  # compositions of step_count into group_count parts, by stars and bars
        bars = np.array(list(itertools.combinations(range(step_count + group_count - 1), group_count - 1)))
        return (np.diff(bars, axis=1, prepend=-1, append=step_count + group_count - 1) - 1) / step_count
    step_count = max(1, (max_points - 1) // group_count)
    fractions = np.arange(1, step_count + 1)[:, None] / step_count
    segments = (1 - fractions) / group_count + fractions * np.eye(group_count)[:, None]
    return np.vstack([np.full(group_count, 1 / group_count), *segments])
