"""Many small positive definite systems at once, by Cholesky factorization."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from jaxfront.core.lanes.arrays import MAX_SIMD_FEATURES, set_row, sum_products, take_slice
from jaxfront.formulas.arrays import Array

MAX_CHUNK_FLOATS = 2**16
"""The matrix entries in one chunk: 512 KiB of float64, to fit a CPU's cache."""
MIN_CHUNK_SYSTEMS = 128
"""The systems in one chunk even if they exceed the cache, so that the vectorized loops stay long."""
STAGE_COUNT = 4
"""The loops into which a factorization is split. More loops skip more zeros, but take longer to compile."""


def solve_batch(matrices: Float[Array, "L d d"], vectors: Float[Array, "L d"]) -> Float[Array, "L d"]:
    """Return `inv(matrices[l]) @ vectors[l]` for each index l."""

    def solve_chunk(systems: Array) -> Array:
        return solve_lanes(jnp.moveaxis(systems, 0, -1)[None])[0].T

    return solve_in_chunks(solve_chunk, jnp.concatenate([matrices, vectors[..., None]], axis=2), vectors.shape[1], 1)


def solve_in_chunks(solve: Callable[[Array], Array], rows: Array, n_features: int, lane_count: int) -> Array:
    """Return `solve(rows)`, where each row defines `lane_count` systems. A CPU solves cache-sized chunks of rows."""
    chunk_systems = 1 if n_features > MAX_SIMD_FEATURES else max(MAX_CHUNK_FLOATS // n_features**2, MIN_CHUNK_SYSTEMS)
    chunk_count = math.ceil(len(rows) / max(1, chunk_systems // lane_count))
    if chunk_count <= 1:
        return solve(rows)

    # `lax.map` has a batch size, but would compile `solve` again for the remainder.
    def map_chunks() -> Array:
        padded = jnp.pad(rows, [(0, -len(rows) % chunk_count)] + [(0, 0)] * (rows.ndim - 1), mode="edge")
        solutions = lax.map(solve, padded.reshape(chunk_count, -1, *rows.shape[1:]))
        return solutions.reshape(-1, *solutions.shape[2:])[: len(rows)]

    return lax.platform_dependent(cpu=map_chunks, default=lambda: solve(rows))


def solve_lanes(systems: Float[Array, "P d d+1 R"]) -> Float[Array, "P d R"]:
    """Solve A x = b for P augmented matrices [A | b] in each lane.

    Factorizing A = U' U row by row turns [A | b] into [U | c] with U' c = b. Back substitution then solves U x = c.
    """
    system_count, d, _, lane_count = systems.shape
    if d > MAX_SIMD_FEATURES:
        return _solve_by_lapack(systems)
    factor = jnp.zeros((d, d + 1, system_count, lane_count), systems.dtype)
    stage_size = max(4, math.ceil(d / STAGE_COUNT))
    # A loop's shapes are fixed, so a few consecutive loops skip most of the zeros outside the triangle.
    for start in range(0, d, stage_size):

        def add_row(index: Array, factor: Array, start: int = start) -> Array:
            leading_rows = factor[: start + stage_size]
            row = take_slice(systems, index, 1).swapaxes(0, 1)
            row = row[start:] - sum_products(leading_rows[:, start:], take_slice(leading_rows, index, 1)[:, None])
            row = row * lax.rsqrt(take_slice(row, index - start))
            return lax.dynamic_update_slice(factor, row[None], (index, start, 0, 0), allow_negative_indices=False)

        factor = lax.fori_loop(start, min(start + stage_size, d), add_row, factor)

    def substitute_row(solution: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        index, row = inputs
        return set_row(solution, (row[d] - sum_products(row[:d], solution)) / take_slice(row, index), index), None

    solution, _ = lax.scan(substitute_row, jnp.zeros_like(factor[:, 0]), (jnp.arange(d), factor), reverse=True)
    return solution.swapaxes(0, 1)


def _solve_by_lapack(systems: Float[Array, "P d d+1 R"]) -> Float[Array, "P d R"]:
    systems = jnp.moveaxis(systems, -1, 1)
    factors = lax.linalg.cholesky(systems[..., :-1], symmetrize_input=False)
    return cho_solve((factors, True), systems[..., -1:])[..., 0].mT
