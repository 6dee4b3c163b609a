"""The performance of fitted maps on the population."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.maps import Map
from jaxfront.formulas.search import interpolate
from jaxfront.simulation.parity.quadrature import NODE_COUNT, TABLE_SIZE, build_rank_grid

METRICS = ("map_error", "ks", "cost")
TAIL_POINT_COUNT = 16
"""The points at which the KS distance is evaluated beyond each end of a map's knots, a range of about 1 / n in rank."""


class PopulationTables(NamedTuple):
    """A population of K groups, tabulated.

    Attributes:
        group_weights: The barycenter's weights.
        ranks: The ranks of the columns of `quantiles`.
        quantiles: Each group's quantile function.
        probabilities: The quadrature's weights.
        scores: Each group's scores at the quadrature's nodes.
    """

    group_weights: Float[Array, " K"]
    ranks: Float[Array, " T"]
    quantiles: Float[Array, "K T"]
    probabilities: Float[Array, " J"]
    scores: Float[Array, "K J"]

    @classmethod
    def from_quantiles(cls, quantiles: Floats, group_weights: Floats) -> Self:
        """Build from the quantile functions' values on the grid of `TABLE_SIZE` ranks."""
        stride = TABLE_SIZE // NODE_COUNT
        ranks, probabilities = build_rank_grid()
        nodes = slice(stride // 2, None, stride)
        node_probabilities = probabilities[nodes] / probabilities[nodes].sum()
        return cls(group_weights.copy(), ranks.copy(), quantiles, node_probabilities, quantiles[:, nodes].copy())


def measure_maps(tables: PopulationTables, maps: Map, largest_group: Array) -> Float[Array, " 3"]:
    """Return the `METRICS` of the stacked `maps` theta_s, of which that of `largest_group` has the finest knots.

    map_error = sum_s w_s E (theta_s(X_s) - theta*_s(X_s))^2 and cost = sum_s w_s E (theta_s(X_s) - X_s)^2.
    """
    repaired = jax.vmap(Map.__call__)(maps, tables.scores)

    def compute_mean_square(differences: Array) -> Array:
        return tables.group_weights @ (differences**2 @ tables.probabilities)

    map_error = compute_mean_square(repaired - tables.group_weights @ tables.scores)
    return jnp.stack(
        [map_error, _compute_ks(tables, maps, largest_group), compute_mean_square(repaired - tables.scores)]
    )


def _compute_ks(tables: PopulationTables, maps: Map, largest_group: Array) -> Float[Array, ""]:
    """Return max_z (max_s F_s(z) - min_s F_s(z)), where F_s is the distribution function of theta_s(X_s).

    The maximum is taken over the maps' knots, where the differences have their kinks, and over points in the tails.
    """
    fractions = np.arange(1, TAIL_POINT_COUNT + 1) / TAIL_POINT_COUNT

    def tabulate_cdf(score_map: Map, quantiles: Array) -> tuple[Array, Array]:
        knot_ranks = interpolate(score_map.inputs, quantiles, tables.ranks)
        # The outermost knots are at the bounds of all groups' scores, far beyond this group's own.
        low_rank, high_rank = knot_ranks[1], knot_ranks[-2]
        tail_ranks = jnp.stack([low_rank * (1 - fractions[::-1]), high_rank + (1 - high_rank) * fractions])
        tails = score_map(interpolate(tail_ranks, tables.ranks, quantiles))

        return _join_tails(tails, score_map.outputs[1:-1]), _join_tails(tail_ranks, knot_ranks[1:-1])

    outputs, ranks = jax.vmap(tabulate_cdf)(maps, tables.quantiles)
    # Equal outputs are an atom. All but the last of them are moved just below it, to give the left limit.
    points = jnp.where(jnp.diff(outputs, append=jnp.inf) == 0, jnp.nextafter(outputs, -jnp.inf), outputs)
    end_count = TAIL_POINT_COUNT + 1
    points = jnp.concatenate([points[largest_group], points[:, :end_count].ravel(), points[:, -end_count:].ravel()])
    return jnp.ptp(jax.vmap(interpolate, (None, 0, 0))(points, outputs, ranks), axis=0).max()


def _join_tails(tails: Float[Array, "2 P"], knots: Float[Array, " G"]) -> Float[Array, " G+2P"]:
    """Return the lower tail, the knots and the upper tail, in ascending order despite rounding."""
    return jnp.concatenate([jnp.minimum(tails[0], knots[0]), knots, jnp.maximum(tails[1], knots[-1])])
