"""Operations that dispatch on NumPy or JAX arrays. JAX is imported only when an argument is a JAX array."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jaxfront.formulas.imports import get_imported_module

Array: TypeAlias = Any  # noqa: UP040 (jaxtyping cannot subscript a `type` alias)
"""A NumPy or JAX array."""


def get_namespace(*arrays: Array) -> Any:
    """Return `jax.numpy` if any of `arrays` is a JAX array, otherwise `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and (jax := get_imported_module("jax")) and isinstance(array, jax.Array):
            return jax.numpy
    return np


def get_rank_tolerance(array: Array) -> float:
    """Return the relative eigenvalue below which a direction is rounding noise in the dtype of `array`.

    A larger value would drop nearly collinear features, and a smaller one would invert rounding errors.
    """
    return 1e-10 if array.dtype == np.float64 else 1e-5


def divide_no_nan(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, or 0 where `denominator` is 0, with finite gradients there."""
    xp = get_namespace(numerator, denominator)
    is_zero = denominator == 0
    return xp.where(is_zero, 0, numerator / xp.where(is_zero, 1, denominator))


def map_first_axis(function: Callable[..., Array], *arrays: Array) -> Array:
    """Map `function` over the first axis of `arrays`, by `jax.vmap` or, for NumPy arrays, by a loop."""
    if get_namespace(*arrays) is np:
        return np.stack([function(*rows) for rows in zip(*arrays, strict=True)])
    import jax

    return jax.vmap(function)(*arrays)


def run_while_loop[State: tuple[Any, ...]](
    condition: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """Run `lax.while_loop`, or a Python loop if no field of `state` is a JAX array."""
    if get_namespace(*state) is np:
        while condition(state):
            state = step(state)
        return state
    import jax

    return jax.lax.while_loop(condition, step, state)


def run_cond[State: tuple[Any, ...]](
    condition: Array, if_true: Callable[[], State], if_false: Callable[[], State]
) -> State:
    """Run `lax.cond`, or a Python `if` when `condition` is not a JAX array."""
    if get_namespace(condition) is np:
        return if_true() if condition else if_false()
    import jax

    return jax.lax.cond(condition, if_true, if_false)


def are_eigenvalues_above(matrices: Array, floor: Array) -> Array:
    """Return whether every eigenvalue of the symmetric `matrices` (..., d, d) exceeds `floor`.

    That holds exactly when `matrices - floor * I` has a Cholesky factor, which costs far less than the eigenvalues.
    """
    xp = get_namespace(matrices)
    shifted = matrices - floor * xp.eye(matrices.shape[-1], dtype=matrices.dtype)
    try:
        return xp.isfinite(xp.linalg.cholesky(shifted)).all()
    except np.linalg.LinAlgError:
        return False
