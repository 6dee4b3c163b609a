"""Cohen-Daubechies-Feauveau (2, 2) spline wavelets on the unit interval."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxfront.formulas.arrays import Array

PIECE_COUNT = 128
"""G, the number of pieces on which the wavelets are tabulated: four for each interval of the finest level."""
LEVELS = range(-1, 6)
"""Level -1 is the constant, which gives affine maps. Up to level j >= 0 there are 2^j + 1 functions."""


class Wavelets(NamedTuple):
    """A basis of B functions, tabulated on G pieces.

    Attributes:
        values: Each function's values at the midpoints of the pieces.
        levels: Each function's level.
        starts: The index of the knot at which each function's dyadic interval starts.
        stops: The index of the knot at which it ends.
    """

    values: Float[Array, "G B"]
    levels: Int[Array, " B"]
    starts: Int[Array, " B"]
    stops: Int[Array, " B"]


@functools.cache
def _build_wavelets() -> Wavelets:
    """Tabulate 1, 2u - 1, and psi_jk = hat_(j, 2k+1) - (hat_(j-1, k) + hat_(j-1, k+1)) / 4 for each level j >= 1."""
    midpoints = (np.arange(PIECE_COUNT) + 0.5) / PIECE_COUNT

    def compute_hat(level: int, index: int) -> Array:
        return np.maximum(0, 1 - np.abs(2**level * midpoints - index))

    functions = [(np.ones(PIECE_COUNT), -1, 0, 0), (2 * midpoints - 1, 0, 0, PIECE_COUNT)]
    for level in LEVELS[2:]:
        count = 2 ** (level - 1)
        for index in range(count):
            # At a boundary the coarse hat is halved, so it counts double, and the wavelet's mean stays 0.
            left = (2 if index == 0 else 1) * compute_hat(level - 1, index)
            right = (2 if index == count - 1 else 1) * compute_hat(level - 1, index + 1)
            values = compute_hat(level, 2 * index + 1) - (left + right) / 4
            functions.append((values, level, index * PIECE_COUNT // count, (index + 1) * PIECE_COUNT // count))
    values, levels, starts, stops = map(np.array, zip(*functions, strict=True))
    return Wavelets(values.T, levels, starts, stops)


def get_wavelets(like: Array) -> Wavelets:
    """Return a copy of the basis, with values in the dtype of `like`."""
    values, *integer_fields = _build_wavelets()
    return Wavelets(values.astype(like.dtype), *(field.astype(np.int32) for field in integer_fields))
