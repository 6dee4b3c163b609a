"""Quantiles of excess risks from histograms, which take constant memory and merge by addition.

A cell with center c and resolution r puts the excess x at the position sign(x - c) log(1 + |x - c| / r), and its bins
have equal widths in that position. So an order statistic x is known to within 2% of |x - c| + r, whatever its scale.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import Array
from jaxfront.simulation.runner.job import BinIndices

BIN_WIDTH = math.log(1.02)
"""Adjacent bin edges differ by 2%."""
RESOLUTION = 2.0**-46
"""r, relative to the cell's scale. The narrowest bin, 0.02 r, is then the rounding error of a float64 risk."""
MAX_DEVIATION = 2.0**64
"""The largest x - c that is resolved, relative to the scale. Least squares has its heaviest tail with as many rows as
coefficients, where the probability of x falls as x^(-1/2), so this covers about the largest of 2^32 replicates."""
MIN_SCALE = 2.0**-40
"""The smallest scale, relative to the risk unit, for a population without noise, whose risks are 0."""
MIN_CENTER_Z_SCORE = 4
"""A cell is centered on its mean if that is this many standard deviations from 0, as for a biased estimator on large
samples. Otherwise c = 0, since a heavy tail would drag the mean away from the lower quantiles."""
NEGATIVE_BIN_COUNT = math.ceil(math.log1p(1 / RESOLUTION) / BIN_WIDTH) + 1
"""Risks are not negative, so x - c is at least minus the scale."""
BIN_COUNT = NEGATIVE_BIN_COUNT + math.ceil(math.log1p(MAX_DEVIATION / RESOLUTION) / BIN_WIDTH) + 1
"""The last bin takes all larger values."""


class HistogramGrid(NamedTuple):
    """The bins of each estimator, grid point and group.

    Attributes:
        centers: (E, L, K) c.
        resolutions: (E, L, K) r.
    """

    centers: Floats
    resolutions: Floats

    @classmethod
    def from_pilot(cls, mean: Floats, std: Floats, population_risks: Floats, risk_unit: float) -> Self:
        """Build from the `mean` and `std` (E, L, K) of a few replicates' excess. A cell's scale is its risk at c."""
        centers = np.where(np.abs(mean) > MIN_CENTER_Z_SCORE * std, mean, 0)
        return cls(centers, RESOLUTION * np.maximum(population_risks + centers, MIN_SCALE * risk_unit))

    def find_bins(self, estimator_index: int, excess: Float[Array, "L K R"]) -> BinIndices:
        """Return the bins of one estimator's excess risks. NaN goes to the last bin."""
        deviations = (excess - self.centers[estimator_index, ..., None]) / self.resolutions[estimator_index, ..., None]
        positions = jnp.sign(deviations) * jnp.log(1 + jnp.abs(deviations)) * (1 / BIN_WIDTH) + NEGATIVE_BIN_COUNT
        positions = jnp.where(positions < BIN_COUNT - 1, jnp.maximum(positions, 0), BIN_COUNT - 1)
        return BinIndices(positions.astype(jnp.int32), BIN_COUNT)

    def compute_quantiles(self, estimator_index: int, counts: Floats, levels: Floats) -> Floats:
        """Return the quantiles (Q, L, K) of one estimator's excess from its `counts` (L, K, BIN_COUNT).

        As in `np.quantile`, each interpolates two order statistics. One in the last bin is infinite.
        """
        cumulative_counts = np.cumsum(counts, axis=-1)

        def estimate_order_statistic(rank: int) -> Floats:
            bins = np.argmax(cumulative_counts > rank, axis=-1, keepdims=True)
            count, cumulative_count = (np.take_along_axis(array, bins, -1) for array in (counts, cumulative_counts))
            positions = BIN_WIDTH * (bins + 1 - NEGATIVE_BIN_COUNT - (cumulative_count - rank - 0.5) / count)[..., 0]
            deviations = np.sign(positions) * np.expm1(np.abs(positions))
            values = self.centers[estimator_index] + self.resolutions[estimator_index] * deviations
            return np.where(bins[..., 0] < BIN_COUNT - 1, values, np.inf)

        def interpolate(rank: float) -> Floats:
            lower = estimate_order_statistic(math.floor(rank))
            fraction = rank % 1
            return (1 - fraction) * lower + fraction * estimate_order_statistic(math.ceil(rank)) if fraction else lower

        return np.stack([interpolate(rank) for rank in levels * (cumulative_counts.flat[-1] - 1)])
