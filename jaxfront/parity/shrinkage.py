"""Shrinking the repair of groups whose measured gap is partly sampling noise."""

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.sketch import get_cells
from jaxfront.parity.calibration import Calibration

FULL_REPAIR_EVIDENCE = 8.0
"""A gap this many times what sampling noise would give, in mean square, is repaired in full. Chosen empirically."""
FULL_REPAIR_SIZE = 100
"""A comparison with at least this effective size is never shrunk. Chosen empirically."""


def compute_support(calibration: Calibration) -> Floats:
    """Return the fraction (K,) of a full repair that each group's rows justify.

    Repairing noise makes new rows less fair. Let e be the mean squared difference in rank between a group and the
    barycenter of the others, divided by its mean under sampling noise alone. The fraction is the James-Stein factor
    1 - 1 / e, scaled to reach 1 at e = `FULL_REPAIR_EVIDENCE`.
    """
    sketches = calibration.sketches
    group_weights = calibration.group_weights
    sizes = calibration.scores.sizes
    cells = get_cells(sketches)
    support = np.ones(len(sizes))
    for group in np.flatnonzero(group_weights < 1):
        other_weights = np.where(np.arange(len(sizes)) == group, 0, group_weights) / (1 - group_weights[group])
        inverse_size = 1 / sizes[group] + other_weights**2 @ (1 / sizes)
        if inverse_size > 1 / FULL_REPAIR_SIZE:
            sample = Sample(sketches[group], cells.edges[1:])
            barycenter = other_weights @ sketches
            differences = np.clip(cells.ranks, sample.cdf(barycenter, "left"), sample.cdf(barycenter)) - cells.ranks
            # The squared Brownian bridge has mean integral 1 / 6.
            evidence = max(cells.probabilities @ differences**2 / (inverse_size / 6), 1)
            support[group] = min(1, (1 - 1 / evidence) / (1 - 1 / FULL_REPAIR_EVIDENCE))
    return support
