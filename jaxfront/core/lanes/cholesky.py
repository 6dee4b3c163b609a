"""Inverse Cholesky factors of small positive semidefinite matrices, one in each lane."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxfront.core.lanes.arrays import contract, set_row, squeeze_single_lane, sum_products
from jaxfront.formulas.arrays import Array, get_rank_tolerance

BLOCK_SIZE = 64
"""The rows in one step of the blocked algorithm. It trades the speed of matrix products against padding."""


def _get_diagonal(matrix: Float[Array, "d d R"]) -> Float[Array, "d R"]:
    return matrix.reshape(-1, *matrix.shape[2:])[:: len(matrix) + 1]


@squeeze_single_lane
def compute_inverse_cholesky(matrix: Float[Array, "d d R"]) -> Float[Array, "d d R"]:
    """Return the lower-triangular W with W matrix W' = I. A column that depends on earlier ones gets a row of zeros."""
    factorize = _factorize_by_rows if len(matrix) <= BLOCK_SIZE else _factorize_by_blocks
    return factorize(matrix, _get_diagonal(matrix))


def _factorize_by_rows(matrix: Float[Array, "d d *R"], variances: Float[Array, "d *R"]) -> Float[Array, "d d *R"]:
    """Run Gram-Schmidt in the inner product of A = `matrix`: with p = W A_i, W_i = (e_i - p' W) / sqrt(A_ii - p'p).

    A pivot that is negligible beside its entry of `variances` gives a row of zeros.
    """
    column_indices = lax.broadcasted_iota(int, variances.shape, 0)

    def add_row(whitening: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        index, column, diagonal_entry, variance = inputs
        projections = contract("ij,j->i", whitening, column)
        pivot = diagonal_entry - sum_products(projections, projections)
        scale = jnp.where(pivot > get_rank_tolerance(matrix) * variance, lax.rsqrt(pivot), 0)
        row = (column_indices == index) - contract("i,ij->j", projections, whitening)
        return set_row(whitening, row * scale, index), None

    return lax.scan(
        add_row, jnp.zeros_like(matrix), (jnp.arange(len(matrix)), matrix, _get_diagonal(matrix), variances)
    )[0]


def _factorize_by_blocks(matrix: Float[Array, "d d"], variances: Float[Array, " d"]) -> Float[Array, "d d"]:
    """Run `_factorize_by_rows` on each block's Schur complement, by matrix products. So large a matrix has no lanes."""
    n_features = len(matrix)
    pad_width = (0, -n_features % BLOCK_SIZE)
    matrix = jnp.pad(matrix, pad_width)
    variances = jnp.pad(variances, pad_width)

    def add_block(index: Array, whitening: Array) -> Array:
        def get_block(array: Array, axis: int = 0) -> Array:
            return lax.dynamic_slice_in_dim(array, index * BLOCK_SIZE, BLOCK_SIZE, axis)

        projections = get_block(matrix) @ whitening.T
        schur_complement = get_block(get_block(matrix), 1) - projections @ projections.T
        block_whitening = _factorize_by_rows(schur_complement, get_block(variances))
        rows = block_whitening @ (get_block(jnp.eye(len(matrix), dtype=matrix.dtype)) - projections @ whitening)
        return lax.dynamic_update_slice_in_dim(whitening, rows, index * BLOCK_SIZE, 0)

    return lax.fori_loop(0, len(matrix) // BLOCK_SIZE, add_block, jnp.zeros_like(matrix))[:n_features, :n_features]


def find_independent_columns(matrix: Float[Array, "d d R"]) -> Bool[Array, "d R"]:
    """Return a mask of the columns of `matrix` that are linearly independent of the earlier ones."""
    return _get_diagonal(compute_inverse_cholesky(matrix)) != 0
