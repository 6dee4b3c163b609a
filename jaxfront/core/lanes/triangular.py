"""Triangular solves in each lane."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxfront.core.lanes.arrays import set_row, sum_products
from jaxfront.formulas.arrays import Array


def solve_lower(
    factor: Float[Array, "d d R"], right_sides: Float[Array, "d m R"], transpose: bool = False
) -> Float[Array, "d m R"]:
    """Return G^-1 B, or with `transpose` G^-T B, for the lower-triangular `factor` G and the `right_sides` B."""
    if factor.shape[-1] == 1:
        # LAPACK is column-major, so the transposed system needs no copies into its layout.
        arrays = factor[..., 0].T, right_sides[..., 0].T
        return lax.linalg.triangular_solve(*arrays, left_side=False, lower=False, transpose_a=transpose).T[..., None]

    def substitute_row(solution: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        index, row, right_side, inverse_pivot = inputs
        return set_row(solution, (right_side - sum_products(row[:, None], solution)) * inverse_pivot, index), None

    inverse_pivots = 1 / factor.reshape(-1, factor.shape[-1])[:: len(factor) + 1]
    inputs = jnp.arange(len(factor)), factor.swapaxes(0, 1) if transpose else factor, right_sides, inverse_pivots
    return lax.scan(substitute_row, jnp.zeros_like(right_sides), inputs, reverse=transpose)[0]
