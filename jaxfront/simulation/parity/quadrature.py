"""The grid of ranks on which a population's quantile functions are integrated and inverted."""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats

MAX_NORMAL_SCORE = 7.0
"""The grid omits a probability of 1e-12 at each end. Float64 still resolves ranks that close to 1 to four digits."""
NODE_COUNT = 2048
"""The nodes of an expectation. The widest cell, at the median, has probability 0.003."""
TABLE_SIZE = 8 * NODE_COUNT
"""The points at which a quantile function is checked, and tabulated to give the distribution function."""


class RankGrid(NamedTuple):
    """A partition of the ranks (0, 1) into cells that are evenly spaced in normal score.

    Attributes:
        ranks: (T,) the rank at each cell's central normal score.
        probabilities: (T,) the cells' probabilities, which sum to 1.
    """

    ranks: Floats
    probabilities: Floats


@functools.cache
def build_rank_grid() -> RankGrid:
    """Return the grid of `TABLE_SIZE` cells."""
    normal_scores = MAX_NORMAL_SCORE * ((2 * np.arange(TABLE_SIZE) + 1) / TABLE_SIZE - 1)
    densities = np.exp(-(normal_scores**2) / 2)
    return RankGrid(np.array([math.erfc(-z / 2**0.5) / 2 for z in normal_scores]), densities / densities.sum())
