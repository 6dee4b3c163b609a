"""A quantile sketch of fixed size, so that the cost of later steps does not depend on the number of rows."""

import functools
import statistics
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.search import search_sorted

CELL_COUNT = 512
"""R, the size of a sketch. It trades resolution (the outermost cells have probability 1e-5) against solver time."""
MIDDLE_CELL = CELL_COUNT // 2
"""The index of the cell that starts at the median."""


class Cells(NamedTuple):
    """A partition of the ranks (0, 1) that is finest in the tails.

    Attributes:
        edges: The cells' boundaries.
        probabilities: The cells' lengths.
        ranks: The cells' midpoints.
        normal_scores: The standard normal quantiles at `ranks`.
    """

    edges: Float[Array, " R+1"]
    probabilities: Float[Array, " R"]
    ranks: Float[Array, " R"]
    normal_scores: Float[Array, " R"]


@functools.cache
def get_rank_edges(cell_count: int) -> Float[Array, " cell_count+1"]:
    """Return the edges sin^2(pi r / (2 cell_count)) for r = 0, ..., cell_count."""
    return np.sin(np.linspace(0, np.pi / 2, cell_count + 1)) ** 2


@functools.cache
def _build_cells() -> Cells:
    edges = get_rank_edges(CELL_COUNT)
    ranks = (edges[:-1] + edges[1:]) / 2
    return Cells(edges, np.diff(edges), ranks, np.array([statistics.NormalDist().inv_cdf(rank) for rank in ranks]))


def get_cells(like: Array) -> Cells:
    """Return the cells in the dtype of `like`. They are copies: JAX cannot close over one array in two precisions."""
    return Cells(*(field.astype(like.dtype) for field in _build_cells()))


def compute_sketch(values: Float[Array, " n"], cumulative: Float[Array, " n"]) -> Float[Array, " R"]:
    """Return the mean of the quantile function over each cell, for sorted `values` with `cumulative` probabilities."""
    xp = get_namespace(values, cumulative)
    cells = get_cells(values)
    minimum = get_namespace(cumulative).minimum  # constant probabilities are searched once, in NumPy
    last_index = search_sorted(cumulative, cumulative[-1])
    starts = minimum(search_sorted(cumulative, cells.edges, side="right"), last_index)
    stops = minimum(search_sorted(cumulative, cells.edges[1:]), last_index)
    median = values[starts[MIDDLE_CELL]]
    partial_sums = xp.cumsum((values - median) * xp.diff(cumulative, prepend=xp.zeros_like(median)))
    integrals = partial_sums[starts] - (values[starts] - median) * (cumulative[starts] - cells.edges)
    # The clip removes the rounding of the partial sums, and with it any decrease from cell to cell.
    return xp.clip(median + xp.diff(integrals) / cells.probabilities, values[starts[:-1]], values[stops])


def compute_sketch_deviations(sketches: Float[Array, "M R"]) -> Float[Array, " M"]:
    """Return each sketch's mean absolute deviation about its middle cell, sum_r p_r |S_r - S_middle|."""
    xp = get_namespace(sketches)
    return xp.abs(sketches - sketches[:, MIDDLE_CELL, None]) @ get_cells(sketches).probabilities


def compute_effective_size(sample_weight: Float[Array, " n"]) -> Float[Array, ""]:
    """Return Kish's effective sample size, (sum_i w_i)^2 / sum_i w_i^2."""
    probabilities = sample_weight / sample_weight.sum()
    return 1 / (probabilities @ probabilities)
