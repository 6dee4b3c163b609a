"""Validation of rows under `jit`, where nothing can raise."""

import jax.numpy as jnp
from jaxtyping import Bool, Int

from jaxfront.formulas.arrays import Array


def are_rows_valid(groups: Int[Array, " n"], n_groups: int, sample_weight: Array) -> Bool[Array, ""]:
    """Return whether every row is padding, or has an integer group index below `n_groups` and a weight >= 0."""
    is_integer = groups == jnp.floor(groups) if jnp.issubdtype(groups.dtype, jnp.floating) else True
    return jnp.all((groups < 0) | ((groups < n_groups) & is_integer & (sample_weight >= 0)))
