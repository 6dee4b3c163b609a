"""What every method of repair is fitted to."""

from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.plug_in import compute_spread_ratios
from jaxfront.formulas.sketch import compute_sketch
from jaxfront.parity.outliers import winsorize_scores
from jaxfront.parity.samples import Scores


class Calibration(NamedTuple):
    """The calibration scores of K groups, and the summaries of them that maps are built from.

    Attributes:
        scores: The rows.
        group_weights: (K,) the barycenter's weights.
        samples: Each group's winsorized scores.
        sketches: (K, R) the quantile sketches of `samples`.
        outer_slopes: (K,) the slope of each group's map beyond its scores.
        bounds: (2,) the minimum and maximum over `samples`.
    """

    scores: Scores
    group_weights: Floats
    samples: list[Sample]
    sketches: Floats
    outer_slopes: Floats
    bounds: Floats

    @classmethod
    def from_scores(cls, scores: Scores, group_weights: Floats) -> Self:
        """Winsorize and summarize each group's scores."""
        samples = [winsorize_scores(group.sample) for group in scores.samples]
        sketches = np.stack([compute_sketch(*sample) for sample in samples])
        bounds = np.array([min(sample.values[0] for sample in samples), max(sample.values[-1] for sample in samples)])
        return cls(scores, group_weights, samples, sketches, compute_spread_ratios(sketches, group_weights), bounds)

    @property
    def outlier_count(self) -> int:
        """The number of distinct scores that were winsorized."""
        pairs = zip(self.scores.samples, self.samples, strict=True)
        return sum(len(group.sample.values) - len(winsorized.values) for group, winsorized in pairs)
