"""Uniformly random orthonormal frames, which turn a Bartlett factor back into rows."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, UInt32

from jaxfront.core.lanes.arrays import set_row, take_slice
from jaxfront.core.sampling.draws import draw_uniform_pairs
from jaxfront.formulas.arrays import Array


def draw_haar_frame(
    stream: UInt32[Array, " 2"], shape: tuple[int, int], has_constant: Bool[Array, ""], dtype: Any
) -> Float[Array, "n r"]:
    """Draw Q of `shape` (n, r), with r <= n, uniformly among the matrices with Q' Q = I.

    With `has_constant`, the first column is 1 / sqrt(n), and the others are uniform in its orthogonal complement.

    Q is the Gram-Schmidt basis of Gaussian columns. Each is projected twice, which keeps Q orthonormal to rounding
    even if r = n, and needs only products, where a batched QR would call LAPACK.
    """
    row_count, rank = shape
    entry_count = row_count * rank
    # The widest float: in float32 a uniform can round to 1, whose normal quantile is infinite.
    uniforms = jnp.concatenate(draw_uniform_pairs(stream, math.ceil(entry_count / 2), jnp.result_type(float)))
    vectors = lax.erf_inv(2 * uniforms[:entry_count] - 1).astype(dtype).reshape(rank, row_count)
    vectors = jnp.where(has_constant & (jnp.arange(rank)[:, None] == 0), 1, vectors)

    def append_vector(index: Array, basis: Array) -> Array:
        vector = take_slice(vectors, index)
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis
        return set_row(basis, vector / jnp.linalg.norm(vector), index)

    return lax.fori_loop(0, rank, append_vector, jnp.zeros_like(vectors)).T
