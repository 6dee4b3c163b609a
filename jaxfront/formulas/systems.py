"""The weighted normal equations of a grid of L weight vectors on K groups, with d coefficients."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxfront.formulas.arrays import (
    Array,
    are_eigenvalues_above,
    divide_no_nan,
    get_namespace,
    get_rank_tolerance,
    run_cond,
)
from jaxfront.formulas.pencil import Pencil, compute_whitening, diagonalize_pair, is_rounding_noise

Operators = Float[Array, "L d *d"]
"""A symmetric matrix for each weight vector, or only its diagonal if the systems are diagonal."""


class Systems(NamedTuple):
    """The matrices S = sum_k w_k xx_k for each weight vector w, in a basis where sum_k xx_k is I.

    In the null space of S the weighted groups have no data, and there all groups count equally instead. That is the
    limit of the path, whereas a pseudo-inverse would raise the other groups' risks with no benefit.

    Attributes:
        group_weights: The group weights w.
        basis: (d, d) the basis, as columns, or None for the identity. With two groups it diagonalizes S.
        curvature: basis' S basis, plus `null_projector`.
        null_projector: The projector onto the null space of S.
        inverse: The inverse of `curvature`, or None until `with_inverse` sets it.
    """

    group_weights: Float[Array, "L K"]
    basis: Array
    curvature: Operators
    null_projector: Operators
    inverse: Array = None

    @property
    def is_diagonal(self) -> bool:
        """Whether the operators are stored as their diagonals."""
        return self.curvature.ndim == 2

    @property
    def rank(self) -> int:
        """The number of coefficients that all groups together determine."""
        return self.curvature.shape[1] if self.basis is None else int(np.count_nonzero(self.basis.any(axis=0)))

    @property
    def ranks(self) -> Int[Array, " L"]:
        """The rank of S for each weight vector."""
        return self.rank - self.get_diagonals(self.null_projector).sum(axis=1).round().astype(int)

    def with_inverse(self) -> "Systems":
        """Return a copy with `inverse` set, which `compute_influence` requires and which speeds up repeated solves."""
        invert = get_namespace(self.curvature).linalg.inv
        return self._replace(inverse=1 / self.curvature if self.is_diagonal else invert(self.curvature))

    def project(self, vectors: Float[Array, "... d"]) -> Float[Array, "... d"]:
        """Return basis' v for each v in `vectors`."""
        return vectors if self.basis is None else vectors @ self.basis

    def lift(self, coordinates: Float[Array, "... d"]) -> Float[Array, "... d"]:
        """Return basis c for each c in `coordinates`."""
        return coordinates if self.basis is None else coordinates @ self.basis.T

    def apply(self, operators: Operators, coordinates: Float[Array, "... L d"]) -> Float[Array, "... L d"]:
        """Return `operators[l] @ coordinates[..., l, :]` for each grid index l."""
        return operators * coordinates if self.is_diagonal else (operators @ coordinates[..., None])[..., 0]

    def compose(self, first: Operators, second: Operators) -> Operators:
        """Return `first[l] @ second[l]` for each grid index l."""
        return first * second if self.is_diagonal else first @ second

    def get_diagonals(self, operators: Operators) -> Float[Array, "L d"]:
        """Return the diagonals of `operators`."""
        return operators if self.is_diagonal else operators.diagonal(axis1=1, axis2=2)

    def to_dense(self, operators: Operators) -> Float[Array, "L d d"]:
        """Return `operators` as full matrices."""
        if not self.is_diagonal:
            return operators
        return operators[..., None] * np.eye(operators.shape[-1], dtype=operators.dtype)

    def mix_groups(self, vectors: Float[Array, "*L K d"]) -> Float[Array, "L d"]:
        """Return the right sides (I - P) basis' sum_k w_k v_k + P basis' sum_k v_k, where P is `null_projector`."""
        xp = get_namespace(vectors, self.group_weights)
        if vectors.ndim == 2:
            weighted = self.group_weights @ self.project(vectors)
        else:
            weighted = self.project(xp.vecdot(self.group_weights[..., None], vectors, axis=1))
        return weighted + self.apply(self.null_projector, self.project(xp.sum(vectors, axis=-2)) - weighted)

    def apply_inverse(self, coordinates: Float[Array, "L d"]) -> Float[Array, "L d"]:
        """Return `inv(curvature[l]) @ coordinates[l]` for each grid index l."""
        if self.inverse is not None:
            return self.apply(self.inverse, coordinates)
        if self.is_diagonal:
            return coordinates / self.curvature
        return get_namespace(self.curvature).linalg.solve(self.curvature, coordinates[..., None])[..., 0]

    def solve(self, vectors: Float[Array, "*L K d"]) -> Float[Array, "L d"]:
        """Return S^-1 sum_k w_k v_k for the groups' `vectors` v_k."""
        return self.lift(self.apply_inverse(self.mix_groups(vectors)))

    def compute_influence(self, group: int) -> Operators:
        """Return w_k S^-1 for k = `group`, in `basis`: the derivative of the fit in that group's xy."""
        return compute_group_influence(self.group_weights[:, group], self.inverse, self.null_projector)


def compute_group_influence(group_weight: Float[Array, " L"], inverse: Array, null_projector: Array) -> Array:
    """Return w inverse + (1 - w) null_projector, where w is one group's weight at each grid index.

    The last two arguments have one shape (L, ...): operators, or operators already applied to vectors.
    """
    group_weight = group_weight.reshape(-1, *[1] * (null_projector.ndim - 1))
    return group_weight * inverse + (1 - group_weight) * null_projector


def build_pair_systems(pencil: Pencil, group_weights: Float[Array, "L 2"]) -> Systems:
    """Return two groups' diagonal systems, w_0 shares_0 + w_1 shares_1. Without a minimizer the curvature is NaN."""
    xp = get_namespace(pencil.shares, group_weights)
    shares = pencil.shares
    # Below this weight, a group's data count for less than the rounding noise in the other group's null space.
    is_other_negligible = xp.abs(group_weights[:, ::-1]) < get_rank_tolerance(shares) ** 0.6
    null_projector = xp.minimum(is_other_negligible.astype(shares.dtype) @ (shares == 0).astype(shares.dtype), 1)
    curvature = xp.where((null_projector > 0) | ~pencil.is_kept, 1, group_weights @ shares)
    return Systems(group_weights, pencil.basis, xp.where(curvature > 0, curvature, xp.nan), null_projector)


def build_systems(xx: Float[Array, "K d d"], group_weights: Float[Array, "L K"], noise: float = 0.0) -> Systems:
    """Return the systems sum_k w_k xx_k for each row w of `group_weights`. A share of up to `noise` counts as 0."""
    if len(xx) == 2:
        return build_pair_systems(diagonalize_pair(xx, noise), group_weights)
    xp = get_namespace(xx, group_weights)
    basis, kept = compute_whitening(xp.sum(xx, axis=0))
    whitened_xx = basis.T @ xx @ basis + xp.diag(~kept).astype(xx.dtype)
    weighted_xx = xp.tensordot(group_weights, whitened_xx, axes=1)

    def build_definite_operators() -> tuple[Operators, Operators]:
        return weighted_xx, xp.zeros(weighted_xx.shape, weighted_xx.dtype)

    def build_general_operators() -> tuple[Operators, Operators]:
        eigenvalues, vectors = xp.linalg.eigh(weighted_xx)
        variances = xp.abs(group_weights) @ xp.linalg.diagonal(xx)
        uncorrelated_values = (variances[:, None] @ (basis @ vectors) ** 2)[:, 0]
        max_weight = xp.max(xp.abs(group_weights), axis=1, keepdims=True)
        is_null = is_rounding_noise(
            divide_no_nan(xp.abs(eigenvalues), max_weight), divide_no_nan(uncorrelated_values, max_weight), noise
        )
        eigenvalues = xp.where(is_null, 1, xp.where(eigenvalues > 0, eigenvalues, xp.nan))
        return (vectors * eigenvalues[:, None]) @ vectors.mT, (vectors * is_null[:, None]) @ vectors.mT

    is_definite = (
        are_eigenvalues_above(whitened_xx, max(get_rank_tolerance(xx), noise))
        & xp.all(group_weights >= 0)
        & xp.all(xp.any(group_weights, axis=1))
    )
    curvature, null_projector = run_cond(is_definite, build_definite_operators, build_general_operators)
    return Systems(group_weights, basis, curvature, null_projector)
