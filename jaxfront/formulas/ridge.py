"""The normal equations of many ridge penalties, from one decomposition."""

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.pencil import diagonalize_pair
from jaxfront.formulas.systems import Systems

RIDGE_CANDIDATES = tuple(10 ** (step / 4) for step in range(-24, 13))
"""The penalties tried when one is chosen from the data: four per decade, from negligible (1e-6) to dominant (1e3)."""


def build_ridge_systems(
    xx: Float[Array, "K d d"],
    group_weights: Float[Array, " K"],
    penalty: Float[Array, "d d"],
    ridges: Float[Array, " A"],
) -> Systems:
    """Return the diagonal systems sum_k w_k xx_k + ridge * penalty, one for each of `ridges`."""
    xp = get_namespace(xx)
    weighted_xx = xp.tensordot(group_weights, xx, axes=1)
    pencil = diagonalize_pair(xp.stack([weighted_xx, penalty]))
    curvature = pencil.shares[0] + ridges[:, None] * pencil.shares[1]
    return Systems(xp.tile(group_weights, (len(ridges), 1)), pencil.basis, curvature, xp.zeros_like(curvature))
