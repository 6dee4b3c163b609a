"""The quantile plug-in, with shapes that depend only on the numbers of rows and groups."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.transport.samples import compact_sample
from jaxfront.core.transport.sorting import argsort_values, fill_empty_groups, reset_empty_groups, sort_rows
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.maps import Map, add_bound_knots
from jaxfront.formulas.plug_in import compute_barycenter, compute_spread_ratios, interpolate_steps, remove_decreases
from jaxfront.formulas.search import interpolate
from jaxfront.formulas.sketch import compute_sketch
from jaxfront.formulas.status import Status


class QuantileMaps(NamedTuple):
    """The result of `fit_quantile_maps`: the plug-in maps of M groups.

    Attributes:
        weights: (M,) the barycenter's weights.
        maps: Each group's `Map`, stacked.
        status: A `Status`, as an integer array: `OK`, `NOT_FINITE` or `EMPTY_GROUP`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> core.fit_quantile_maps(jnp.arange(4.0), jnp.array([0, 1, 1, 1])).weights.tolist()
        [0.25, 0.75]
    """

    weights: Float[Array, " M"]
    maps: Map
    status: Int[Array, ""]


@jit_kernel("n_groups")
def fit_quantile_maps(
    scores: Float[Array, " n"],
    groups: Int[Array, " n"],
    n_groups: int = 2,
    group_weights: Float[Array, " M"] | None = None,
    sample_weight: Float[Array, " n"] | None = None,
) -> QuantileMaps:
    """Fit theta_s = (sum_t w_t Q_t) o F_s from each group's interpolated quantile and distribution functions.

    These are the maps of `jaxfront.ParityTransformer(method="quantile", ties="keep")`, without its guard against
    outliers. Equal scores take their midrank, so heavy ties leave some disparity. Each map has 3 n + 2 knots.

    Args:
        scores: (n,) the calibration scores.
        groups: (n,) each row's group index, from 0. A negative index marks padding, and drops its row.
        n_groups: M, the number of groups. It is static.
        group_weights: (M,) the barycenter's weights w, up to scale. By default they are the groups' shares.
        sample_weight: (n,) non-negative row weights. By default they are 1.

    Returns:
        The maps, for `repair_scores`. A score that is not finite, a negative weight or a group index of `n_groups` or
        more gives NaN maps and the status `NOT_FINITE`. A group without rows gets the identity map and the status
        `EMPTY_GROUP`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> scores, groups = jnp.array([0.0, 1.0, 2.0, 5.0]), jnp.array([0, 0, 1, 1])
        >>> core.repair_scores(core.fit_quantile_maps(scores, groups), scores, groups).tolist()
        [1.0, 3.0, 1.0, 3.0]
    """
    rows = sort_rows(scores, groups, n_groups, sample_weight)
    weight_matrix, group_weights = fill_empty_groups(rows, group_weights)
    is_valid = jnp.isfinite(rows.bounds).all() & (group_weights >= 0).all()
    bounds = jnp.where(is_valid, rows.bounds, jnp.nan)
    samples = jax.vmap(compact_sample, (None, 0))(rows.scores, weight_matrix)
    ramp_ranks, ramp_values = jax.vmap(interpolate_steps)(samples)
    shared_ranks = _merge_ranks(samples, ramp_ranks, rows.has_rows)
    quantiles = jax.vmap(interpolate, (None, 0, 0))(shared_ranks, ramp_ranks, ramp_values)
    barycenter = compute_barycenter(quantiles, group_weights)

    def tabulate_map(sample: Sample, outer_slope: Array) -> Map:
        midranks = sample.midranks
        midranks = jnp.minimum(midranks, jnp.where(sample.probabilities > 0, midranks, 0).max())
        inputs = remove_decreases(interpolate(shared_ranks, midranks, sample.values))
        # Rounding can put another rank's knot on a calibration score, which must keep its midrank.
        outputs = interpolate(interpolate(inputs, sample.values, midranks), shared_ranks, barycenter)
        return add_bound_knots(Map(inputs, outputs, outer_slope, bounds))

    outer_slopes = compute_spread_ratios(jax.vmap(compute_sketch)(*samples), group_weights)
    status = jnp.where(is_valid, int(Status.OK), int(Status.NOT_FINITE))
    maps = jax.vmap(tabulate_map)(samples, outer_slopes)
    return QuantileMaps(group_weights, *reset_empty_groups(maps, status, rows.has_rows))


def _merge_ranks(samples: Sample, ramp_ranks: Float[Array, "M 2n"], has_rows: Array) -> Float[Array, " 3n"]:
    """Return the sorted ranks at which some map bends: each distinct score's midrank, and the ends of its ramps."""
    n_groups, row_count = samples.values.shape
    ranks = jnp.concatenate([samples.midranks[..., None], ramp_ranks.reshape(n_groups, row_count, 2)], axis=2)
    indices = jnp.flatnonzero((samples.probabilities > 0) & has_rows[:, None], size=row_count)
    ranks = ranks.reshape(-1, 3)[indices].ravel()
    return ranks[argsort_values(ranks)]
