"""A feature matrix that stays on its accelerator. Importing this module imports JAX."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from jaxfront.data.array_types import Integers
from jaxfront.formulas.arrays import Array
from jaxfront.runtime.jax_scope import use_float64_scope


class DeviceMatrix:
    """A numeric JAX matrix. It is no array itself, so that NumPy cannot copy it to the host implicitly.

    Only the programs of this module, each one gather or one reduction, are compiled for each row count.
    """

    def __init__(self, array: jax.Array) -> None:
        self._array = array.addressable_data(0)
        self.shape = array.shape
        self.dtype = array.dtype
        self.device = self._array.device

    def is_finite(self) -> bool:
        """Return whether the matrix is free of NaN and infinity."""
        with use_float64_scope():
            return bool(jax.device_get(_is_finite(self._array)))

    def take_rows(self, row_indices: Integers) -> jax.Array:
        """Return the rows at `row_indices`, on the device."""
        with use_float64_scope():
            return _take_rows(self._array, row_indices)

    def fetch_rows(self, row_indices: Integers) -> NDArray[Any]:
        """Return the rows at `row_indices`, on the host."""
        with use_float64_scope():
            return jax.device_get(self.take_rows(row_indices))

    @functools.cached_property
    def host_copy(self) -> NDArray[Any]:
        """The whole matrix on the host, for the passes that run only there."""
        with use_float64_scope():
            return jax.device_get(self._array)


@jax.jit
def _is_finite(matrix: Array) -> Array:
    return jnp.isfinite(matrix).all()


@jax.jit
def _take_rows(matrix: Array, row_indices: Array) -> Array:
    return matrix.at[row_indices].get(mode="promise_in_bounds")
