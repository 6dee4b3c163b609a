"""Bases that whiten or diagonalize the groups' second moments.

Nothing here is differentiated: `eigh` has no gradient at repeated eigenvalues, which is the spherical case.
"""

from typing import NamedTuple

from jaxtyping import Bool, Float

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace, get_rank_tolerance, run_while_loop


class Pencil(NamedTuple):
    """The simultaneous diagonalization of two matrices: basis' xx_k basis = diag(shares[k]).

    Attributes:
        basis: The generalized eigenvectors, as columns.
        shares: Each matrix's share of each direction. They sum to 1, and are exactly 0 in a matrix's null space.
        is_kept: False for directions in both null spaces, whose columns are 0 and whose shares are 1/2.
    """

    basis: Float[Array, "d d"]
    shares: Float[Array, "2 d"]
    is_kept: Bool[Array, " d"]


class _ProjectionState(NamedTuple):
    """The state of the loop that projects a whitening matrix off the null space.

    Attributes:
        needs_projection: Whether there is a null space that has not been removed yet.
        whitening: The whitening matrix.
    """

    needs_projection: Bool[Array, ""]
    whitening: Float[Array, "d d"]


def compute_whitening(matrix: Float[Array, "d d"]) -> tuple[Float[Array, "d d"], Bool[Array, " d"]]:
    """Return W with W W' = pinv(matrix), and the mask of its nonzero columns. Zero columns keep the shapes static.

    The rank is decided on columns of unit scale, so that a small column is not mistaken for a collinear one.
    """
    xp = get_namespace(matrix)
    scale = divide_no_nan(1, xp.sqrt(xp.diagonal(matrix)))
    eigenvalues, eigenvectors = xp.linalg.eigh(matrix * scale * scale[:, None])
    kept = eigenvalues > get_rank_tolerance(matrix) * eigenvalues[-1]
    whitening = scale[:, None] * eigenvectors * divide_no_nan(1, xp.sqrt(xp.where(kept, eigenvalues, 0)))

    def remove_null_space(_: _ProjectionState) -> _ProjectionState:
        # Eigenvalues ascend, so the leading columns of the QR factor span the null space.
        null_basis = xp.linalg.qr(xp.where(scale == 0, 1, scale)[:, None] * eigenvectors)[0] * ~kept
        return _ProjectionState(xp.asarray(False), whitening - null_basis @ (null_basis.T @ whitening))

    # A loop of at most one step, since under `vmap` a conditional would run both of its branches.
    initial_state = _ProjectionState(~xp.all(kept), whitening)
    return run_while_loop(lambda state: state.needs_projection, remove_null_space, initial_state).whitening, kept


def get_share_resolution(array: Array) -> float:
    """Return the smallest share that an eigendecomposition in the dtype of `array` can distinguish from 0."""
    return 30 * float(get_namespace(array).finfo(array.dtype).eps)


def is_rounding_noise(shares: Array, uncorrelated_shares: Array, noise: float) -> Bool[Array, "..."]:
    """Return whether each of `shares` is 0 up to rounding, or at most `noise`.

    `uncorrelated_shares` are the shares that the group would have if its columns were uncorrelated. If a feature
    merely has a smaller scale than in another group, both are small, and the group is not singular.
    """
    xp = get_namespace(shares)
    tolerance = get_rank_tolerance(shares)
    rounding_error = xp.minimum(tolerance, tolerance * uncorrelated_shares + get_share_resolution(shares))
    return shares <= xp.maximum(rounding_error, noise)


def diagonalize_pair(xx: Float[Array, "2 d d"], noise: float = 0.0) -> Pencil:
    """Diagonalize two positive semidefinite matrices together. A share of up to `noise` counts as 0.

    The basis is W V, where W whitens xx_0 + xx_1 and V holds the eigenvectors of W' xx_0 W. It serves every lambda.
    """
    xp = get_namespace(xx)
    whitening, kept = compute_whitening(xx[0] + xx[1])
    # With eigenvalue -1, the dropped directions cannot mix with the null space of the first matrix.
    eigenvalues, eigenvectors = xp.linalg.eigh(whitening.T @ xx[0] @ whitening - xp.diag(~kept).astype(xx.dtype))
    kept = ~(eigenvalues < -0.5)
    basis = whitening @ eigenvectors * kept
    # Unlike 1 - eigenvalues, these keep their relative precision when they are small.
    shares = xp.sum(basis * (xx @ basis), axis=1)
    shares = xp.where(is_rounding_noise(shares, xp.linalg.diagonal(xx) @ basis**2, noise), 0, shares)
    return Pencil(basis, xp.where(kept, shares, 0.5), kept)
