"""The one decision of whether an array is processed on its device. It does not import JAX."""

from typing import Any

from jaxfront.formulas.imports import get_imported_module

ACCELERATOR_PLATFORMS = ("gpu",)
"""On a CPU, NumPy reads a JAX array without a copy and is faster. A TPU has no native float64."""


def is_on_accelerator(array: Any) -> bool:
    """Return whether `array` is a concrete JAX array, all of which is in the memory of one accelerator."""
    jax = get_imported_module("jax")
    if jax is None or not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return False
    is_accelerator = all(device.platform in ACCELERATOR_PLATFORMS for device in array.devices())
    return is_accelerator and array.is_fully_replicated and array.sharding.memory_kind == "device"
