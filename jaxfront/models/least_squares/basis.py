"""Coordinates in which raw rows are well conditioned, so that their moments lose no accuracy."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.precision import FLOAT64_PRECISION
from jaxfront.formulas.arrays import Array, are_eigenvalues_above, divide_no_nan

MIN_EIGENVALUE_RATIO = 1e-6
"""The eigenvalue ratio down to which normal equations are as good as a QR fit."""


@dataclasses.dataclass(frozen=True)
class Basis:
    """A raw row (1, x, y) has the working row (z, t) = (row - shift) @ transform, and `inverse` maps it back.

    With an intercept, z starts with 1. The working target t keeps y's units, so risks need no rescaling.
    """

    intercept: bool
    shift: Floats
    transform: Floats
    inverse: Floats

    def to_residual_vectors(self, working_coef: Floats) -> Floats:
        """Return the vectors v (..., p) for which (row - shift) @ v is the residual under `working_coef` (..., d)."""
        return self.transform[:, -1] - working_coef @ self.transform[:, :-1].T

    def to_raw(self, working_coef: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients on x, and the intercepts."""
        vectors = self.to_residual_vectors(working_coef)
        return 0.0 - vectors[..., 1:-1], vectors @ self.shift - vectors[..., 0]

    @property
    def parameter_matrix(self) -> Floats:
        """The derivative of the raw (intercept, coef) in the working coefficients."""
        matrix = self.transform[:, :-1]
        return np.vstack([matrix[0] - self.shift @ matrix, matrix[1:-1]])

    @property
    def unshifted_inverse(self) -> Floats:
        """The matrix from working rows to the user's: (1, x, y) with an intercept, otherwise (x, y)."""
        return (self.inverse + np.outer(self.inverse[:, 0], self.shift))[:, not self.intercept :]

    def compose(self, change: Array, inverse_change: Array) -> "Basis":
        """Return the basis whose working rows are this one's times `change`."""
        return dataclasses.replace(self, transform=self.transform @ change, inverse=inverse_change @ self.inverse)


def _build_centering_matrix(means: Floats, intercept: bool) -> Floats:
    matrix = np.eye(len(means))
    matrix[0, 1:] = -means[1:] * intercept
    return matrix


def _build_standardizing_basis(intercept: bool, shift: Floats, means: Floats, scales: Floats) -> Basis:
    """Return the basis that centers and scales each column. A scale of 0 drops its column."""
    scales = np.concatenate([[1], scales[1:-1], [1]])
    transform = _build_centering_matrix(means, intercept) * divide_no_nan(1, scales)
    inverse = scales[:, None] * _build_centering_matrix(-means, intercept)
    return Basis(intercept, shift, transform[:, not intercept :], inverse[not intercept :])


def _bound_rounding(means: Floats, scales: Floats, shift: Floats, precision: Floats | float) -> Floats:
    """Return the rounding error in each raw column, from the mean and the spread of its shifted values."""
    return precision * np.hypot(scales, shift + means) + FLOAT64_PRECISION * np.abs(shift) / 100


def build_basis_from_gram(gram: Floats, shift: Floats, intercept: bool, precision: Floats) -> Basis | None:
    """Return the standardizing basis of the second moments `gram` (p, p), or None if they are ill-conditioned."""
    squares = np.diagonal(gram)
    is_nonzero = (squares != 0) | gram.any(axis=0)
    is_nonzero[0] = intercept
    if not np.isfinite(gram).all() or squares[is_nonzero].min(initial=1) < 1e-280:
        return None
    norms = np.sqrt(squares[is_nonzero])
    correlation = gram[np.ix_(is_nonzero, is_nonzero)] / norms / norms[:, None]
    if not are_eigenvalues_above(correlation, MIN_EIGENVALUE_RATIO * np.abs(correlation).sum(0).max(initial=0)):
        return None
    scales = np.sqrt(squares - intercept * gram[0] ** 2)
    # Rounding error this large could hide a collinearity from the test above.
    if (_bound_rounding(intercept * gram[0], scales, shift, precision) > 1e-4 * scales)[1:][is_nonzero[1:]].any():
        return None
    return _build_standardizing_basis(intercept, shift, gram[0], scales)


def standardize_grams(grams: Floats, basis: Basis) -> Floats:
    """Return transform' G transform for each G, for a basis that only centers and scales, in O(p^2) and not O(p^3)."""
    scales = np.diagonal(basis.transform, basis.intercept - 1)
    offsets = basis.transform[0].copy()
    offsets[0] = 0
    for _ in ("columns", "rows"):
        grams = (grams[..., not basis.intercept :] * scales + grams[..., :1] * offsets).mT
    return grams


class FeatureDecomposition(NamedTuple):
    """The SVD of the standardized features.

    Attributes:
        standardizing_basis: The basis that centers and scales them.
        left_vectors: U, by columns.
        singular_values: In descending order.
        right_vectors: V', by rows.
        is_kept: Whether each singular value is more than rounding error.
        centering_matrix: The matrix that centers shifted rows, if there is an intercept.
    """

    standardizing_basis: Basis
    left_vectors: Floats
    singular_values: Floats
    right_vectors: Floats
    is_kept: Mask
    centering_matrix: Floats


def decompose_features(
    factor: Floats, shift: Floats, intercept: bool, precision: Floats | float
) -> FeatureDecomposition:
    """Decompose the features of any `factor` F whose F' F is the second moments of the shifted rows."""
    means = factor[:, 0] @ factor
    centering_matrix = _build_centering_matrix(means, intercept)
    scales = np.hypot.reduce(factor @ centering_matrix, axis=0)
    rounding = _bound_rounding(intercept * means, scales, shift, precision)
    scales[scales <= rounding] = 0
    basis = _build_standardizing_basis(intercept, shift, means, scales)
    left, singular_values, right = np.linalg.svd(factor @ basis.transform[:, int(intercept) : -1], full_matrices=False)
    noise = np.linalg.norm(right * divide_no_nan(rounding, scales)[1:-1], axis=1)
    is_kept = singular_values > np.maximum(noise, FLOAT64_PRECISION * singular_values[0])
    return FeatureDecomposition(basis, left, singular_values, right, is_kept, centering_matrix)


def build_basis_from_factor(
    factor: Floats, shift: Floats, intercept: bool, residual_target: bool, precision: Floats | float = FLOAT64_PRECISION
) -> Basis:
    """Return a basis as accurate as a QR fit, from any `factor` F whose F' F is the second moments of the shifted rows.

    With `residual_target`, the working target is the residual of one fit, so that tiny risks do not cancel.
    """
    basis, left, singular_values, right, is_kept, _ = decompose_features(factor, shift, intercept, precision)
    # Later steps drop an eigenvalue ratio of 1e-14 by themselves, but would keep coarser rounding error.
    ratios = divide_no_nan(singular_values, singular_values[0]) ** 2
    needs_rotation = np.where(is_kept, ratios < MIN_EIGENVALUE_RATIO, ratios > 1e-14).any()
    left, singular_values, right = left[:, is_kept], singular_values[is_kept], right[is_kept]
    features = slice(int(intercept), -1)
    change, inverse_change = np.eye(len(basis.inverse)), np.eye(len(basis.inverse))
    if needs_rotation:
        pad_width = ((0, right.shape[1] - len(right)), (0, 0))
        change[features, features] = np.pad(right / singular_values[:, None], pad_width).T
        inverse_change[features, features] = np.pad(right * singular_values[:, None], pad_width)
    if residual_target:
        coef = (factor @ basis.transform[:, -1] @ left / singular_values) @ right
        change[features, -1] = -coef
        inverse_change[features, -1] = inverse_change[features, features] @ coef
    return basis.compose(change, inverse_change)
