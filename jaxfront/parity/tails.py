"""Extrapolating a map beyond its group's calibration range, so that scores keep their order."""

from jaxfront.formulas.maps import Map, add_bound_knots


def extend_to_bounds(score_map: Map) -> Map:
    """Return `score_map` with a knot added at each of its bounds that lies outside its knots."""
    inputs, outputs, _, bounds = add_bound_knots(score_map)
    kept = slice(0 if bounds[0] < inputs[1] else 1, None if bounds[1] > inputs[-2] else -1)
    return score_map._replace(inputs=inputs[kept], outputs=outputs[kept])
