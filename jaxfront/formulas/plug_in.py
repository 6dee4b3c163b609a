"""The formulas of the quantile plug-in theta_s = (sum_t w_t Q_t) o F_s, for NumPy or JAX arrays.

Q_t is group t's quantile function with each step replaced by a ramp, and F_s interpolates group s's midranks.
"""

import numpy as np
from jaxtyping import Float

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.sketch import compute_sketch_deviations

MAX_RAMP_WIDTH = 0.02
"""The widest range of ranks over which a step of a quantile function is interpolated. A tie stays flat elsewhere."""


def interpolate_steps(sample: Sample) -> tuple[Float[Array, " 2n"], Float[Array, " 2n"]]:
    """Return the knots (ranks, values) of the quantile function, with each step replaced by a linear ramp."""
    xp = get_namespace(sample.cumulative)
    probabilities = sample.probabilities
    steps = sample.cumulative[:-1]
    half_widths = xp.minimum(xp.minimum(probabilities[:-1], probabilities[1:]), MAX_RAMP_WIDTH) / 2
    ramps = xp.column_stack([steps - half_widths, steps + half_widths]).ravel()
    ranks = xp.concatenate([xp.zeros(1, ramps.dtype), ramps, xp.ones(1, ramps.dtype)])
    return remove_decreases(ranks), sample.values.repeat(2)


def compute_barycenter(quantiles: Float[Array, "M G"], group_weights: Float[Array, " M"]) -> Float[Array, " G"]:
    """Return the weighted mean of `quantiles`, exact where the groups agree, so that a shared zero stays zero."""
    xp = get_namespace(quantiles, group_weights)
    mean = group_weights @ quantiles
    return remove_decreases(_correct_rounding(mean, xp.clip(mean, quantiles.min(axis=0), quantiles.max(axis=0))))


def compute_spread_ratios(sketches: Float[Array, "M R"], group_weights: Float[Array, " M"]) -> Float[Array, " M"]:
    """Return the barycenter's mean absolute deviation divided by each group's, or 1 where either is 0."""
    deviations = compute_sketch_deviations(sketches)
    ratios = divide_no_nan(group_weights @ deviations, deviations)
    return get_namespace(ratios).where(ratios > 0, ratios, 1)


def remove_decreases(values: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return the running maximum of `values`, which are sorted apart from rounding."""
    if get_namespace(values) is np:
        return np.maximum.accumulate(values)
    from jax import lax

    return _correct_rounding(values, lax.cummax(lax.stop_gradient(values)))


def _correct_rounding(values: Array, corrected: Array) -> Array:
    """Return `corrected`, with the derivatives of `values`."""
    if get_namespace(values) is np:
        return corrected
    from jax import lax

    return lax.stop_gradient(corrected) + (values - lax.stop_gradient(values))
