"""Scores that many rows share, recognized despite the rounding of another dtype or batch."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.precision import FLOAT32_PRECISION, FLOAT64_PRECISION
from jaxfront.parity.samples import Scores


class Ties(NamedTuple):
    """Tied scores.

    Attributes:
        scores: (T,) sorted.
        tolerances: (T,) the distance within which a score counts as each.
    """

    scores: Floats
    tolerances: Floats

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        """Return the heavy ties of all groups."""
        tied = np.unique(np.concatenate([group.sample.values[group.heavy_tie_indices] for group in scores.samples]))
        if not len(tied):
            return cls(tied, tied)
        distinct = np.unique(np.concatenate([group.sample.values for group in scores.samples]))
        spread = np.ptp(np.quantile(distinct, [0.1, 0.9]))
        gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
        half_gaps = np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(distinct, tied)] / 2
        # A float32 may round 1e6 + 0.1 onto 1e6 + 0.15, yet calibration scores that far apart are distinct.
        tolerances = np.minimum(FLOAT32_PRECISION / 2 * np.abs(tied), np.maximum(1e-3 * spread, half_gaps))
        tolerances += FLOAT64_PRECISION * (np.abs(tied) + spread)
        is_distinct = np.diff(tied, prepend=-np.inf) > tolerances
        return cls(tied[is_distinct], tolerances[is_distinct])

    def find_nearest(self, scores: Floats) -> tuple[Floats, Mask]:
        """Return the tied score nearest to each of `scores`, and whether it is within its tolerance."""
        if not len(self.scores):
            return scores, np.zeros(len(scores), bool)
        indices = ((self.scores[:-1] + self.scores[1:]) / 2).searchsorted(scores)
        nearest = self.scores[indices]
        return nearest, np.abs(scores - nearest) <= self.tolerances[indices]

    def snap_values(self, scores: Floats) -> Floats:
        """Return `scores`, with each that is within tolerance of a tied score replaced by it."""
        if not len(self.scores):
            return scores
        nearest, is_tied = self.find_nearest(scores)
        return np.where(is_tied, nearest, scores)

    def snap_scores(self, scores: Scores) -> Scores:
        """Return `scores` with its values snapped. If none changes it is the same object, which saves a sort."""
        snapped = self.snap_values(scores.values)
        return scores if np.array_equal(snapped, scores.values) else dataclasses.replace(scores, values=snapped)
