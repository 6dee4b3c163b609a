"""Quadratic forms x' A x of n rows x under L symmetric matrices A, and weighted sums of x x'.

Rows are expanded once and matrices are packed once. Which representation is fastest depends on the shapes.
`expand` and `evaluate` also take traced JAX arrays, for which they can neither use views nor skip the scales of 0.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import get_namespace

MAX_PACKED_DIMENSION = 128
"""Past this, the d^2 / 2 products of a row leave too few rows in a cache-sized block."""


class QuadraticForms:
    """The interface, and its implementation for diagonal matrices, which are held as their diagonals (L, d)."""

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self.floats_per_row = dimension

    # Equal instances share a compiled program, of which they are a static argument.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._dimension == self._dimension

    def __hash__(self) -> int:
        return hash(self._dimension)

    def expand(self, columns: Floats) -> Floats:
        """Return the representation of the rows, which are the columns of `columns` (d, n)."""
        return columns**2

    def pack(self, matrices: Floats) -> Floats:
        """Return the representation of the matrices."""
        return matrices

    def evaluate(self, packed: Floats, scales: Floats, expanded: Floats) -> Floats:
        """Return scales[l] x_i' A_l x_i, of shape (L, n)."""
        return (packed * scales[:, None]) @ expanded

    def sum_outer_products(self, row_weights: Floats, expanded: Floats) -> Floats:
        """Return sum_i row_weights[l, i] x_i x_i' for each l, in a form that is additive and that `unpack` reads."""
        return row_weights @ expanded.T

    def unpack(self, sums: Floats) -> Floats:
        """Return the result of `sum_outer_products` in the shape of the matrices."""
        return sums


class PackedForms(QuadraticForms):
    """For many small matrices: one product of the entries of each A with the x_i x_j, of which symmetry saves half.

    The entries are ordered by wrapped diagonals, (i, i + s mod d), so that one multiplication makes all the x_i x_j.
    """

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension)
        self.floats_per_row = dimension * (dimension // 2 + 1)
        offsets, self._rows = np.divmod(np.arange(self.floats_per_row), dimension)
        self._columns = (self._rows + offsets) % dimension
        # An entry also represents its transpose, unless that is on the same wrapped diagonal.
        self._multiplicities = np.where(2 * offsets % dimension == 0, 1, 2)

    def expand(self, columns: Floats) -> Floats:
        if get_namespace(columns) is not np:
            return columns[self._rows] * columns[self._columns]
        wrapped = np.concatenate([columns, columns[: self._dimension // 2]]).ravel()
        shifted = sliding_window_view(wrapped, columns.size)[:: columns.shape[1]]
        return (shifted * shifted[0]).reshape(self.floats_per_row, -1)

    def pack(self, matrices: Floats) -> Floats:
        return matrices[:, self._rows, self._columns] * self._multiplicities

    def evaluate(self, packed: Floats, scales: Floats, expanded: Floats) -> Floats:
        if get_namespace(expanded) is not np:
            return super().evaluate(packed, scales, expanded)
        values = np.zeros((len(packed), expanded.shape[1]))
        is_nonzero = scales != 0  # half of a lattice's weights are 0
        values[is_nonzero] = super().evaluate(packed[is_nonzero], scales[is_nonzero], expanded)
        return values

    def unpack(self, sums: Floats) -> Floats:
        matrices = np.empty((len(sums), self._dimension, self._dimension))
        matrices[:, self._rows, self._columns] = matrices[:, self._columns, self._rows] = sums
        return matrices


class DenseForms(QuadraticForms):
    """For large matrices, or a few: one matrix product each."""

    def expand(self, columns: Floats) -> Floats:
        return columns

    def evaluate(self, packed: Floats, scales: Floats, expanded: Floats) -> Floats:
        xp = get_namespace(expanded)

        def evaluate_point(matrix: Floats, scale: Floats) -> Floats:
            return scale * xp.einsum("dn,dn->n", matrix @ expanded, expanded)

        if xp is not np:
            from jax import lax

            return lax.map(lambda point: evaluate_point(*point), (packed, scales))
        values = np.zeros((len(packed), expanded.shape[1]))
        for point in np.flatnonzero(scales):
            values[point] = evaluate_point(packed[point], scales[point])
        return values

    def sum_outer_products(self, row_weights: Floats, expanded: Floats) -> Floats:
        return np.stack([(expanded * point_weights) @ expanded.T for point_weights in row_weights])


def choose_quadratic_forms(matrices: Floats) -> QuadraticForms:
    """Return the fastest implementation for `matrices`, of shape (L, d) or (L, d, d)."""
    point_count, dimension = matrices.shape[:2]
    if matrices.ndim == 2:
        return QuadraticForms(dimension)
    return (PackedForms if dimension <= min(MAX_PACKED_DIMENSION, 2 * point_count) else DenseForms)(dimension)
