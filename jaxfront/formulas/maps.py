"""Increasing, piecewise linear maps from a score to its repaired score."""

from typing import NamedTuple

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.search import interpolate


def interpolate_and_extrapolate(
    scores: Array, inputs: Float[Array, " G"], outputs: Float[Array, " G"], slope: Array
) -> Array:
    """Interpolate the points (`inputs`, `outputs`) linearly at `scores`, and extrapolate with `slope`."""
    xp = get_namespace(scores, inputs)
    clipped = xp.minimum(xp.maximum(scores, inputs[0]), inputs[-1])
    return interpolate(clipped, inputs, outputs) + slope * (scores - clipped)


class Map(NamedTuple):
    """One group's map.

    Attributes:
        inputs: The scores at the knots, in ascending order.
        outputs: The repaired scores at the knots.
        outer_slope: The slope outside the knots.
        bounds: The minimum and maximum of all groups' calibration scores.
    """

    inputs: Float[Array, " G"]
    outputs: Float[Array, " G"]
    outer_slope: Float[Array, ""]
    bounds: Float[Array, " 2"]

    def __call__(self, scores: Array) -> Array:
        """Return fully repaired scores, each clipped to the range spanned by `bounds` and its original score."""
        xp = get_namespace(scores, self.inputs)
        repaired = interpolate_and_extrapolate(scores, self.inputs, self.outputs, self.outer_slope)
        lower = xp.minimum(scores, self.bounds[0])
        upper = xp.maximum(scores, self.bounds[1])
        return xp.minimum(xp.maximum(repaired, lower), upper)


def add_bound_knots(score_map: Map) -> Map:
    """Return `score_map` with a knot at each of its bounds. Where a bound is within the knots, an end knot repeats.

    Otherwise a steep extension would reach the bound early, and stay there for a whole range of scores.
    """
    inputs, outputs, _, bounds = score_map
    xp = get_namespace(*score_map)
    end_inputs = xp.stack([xp.minimum(bounds[0], inputs[0]), xp.maximum(bounds[1], inputs[-1])])
    end_outputs = score_map(end_inputs)
    return score_map._replace(
        inputs=xp.concatenate([end_inputs[:1], inputs, end_inputs[1:]]),
        outputs=xp.concatenate(
            [xp.minimum(end_outputs[:1], outputs[0]), outputs, xp.maximum(end_outputs[1:], outputs[-1])]
        ),
    )


def blend_scores(scores: Array, repaired: Array, strength: Array) -> Array:
    """Return (1 - strength) scores + strength repaired. Squared Wasserstein unfairness falls as (1 - strength)^2."""
    return (1 - strength) * scores + strength * repaired


def blend_within_range(scores: Array, repaired: Array, strength: float) -> Array:
    """Return `blend_scores`, clipped so that rounding carries no score past either end."""
    if strength == 1:
        return repaired
    xp = get_namespace(scores, repaired)
    blended = xp.maximum(blend_scores(scores, repaired, strength), xp.minimum(scores, repaired))
    return xp.minimum(blended, xp.maximum(scores, repaired))
