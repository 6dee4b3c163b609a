"""Predicting what a repair will do on new rows, at any strength."""

import functools
from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.maps import Map, blend_scores
from jaxfront.formulas.sketch import CELL_COUNT, get_cells, get_rank_edges
from jaxfront.parity.plug_in import GroupMaps, Splitter

BIN_COUNT = 40
"""The bins of a histogram, chosen for legibility in a plot."""
# The next three trade the accuracy of the simulated KS distance against the time of a fit.
BRIDGE_DRAW_COUNT = 128
MAX_BRIDGE_TERMS = 256
MAX_SIMULATED_GROUPS = 64
"""Only the smallest groups are simulated, since they have the largest errors."""


class Forecast(NamedTuple):
    """A repair on its calibration rows, from which its effect at any strength follows.

    Attributes:
        before: (K, R) each group's score at the middle of each cell of ranks.
        after: (K, R) their full repair.
        residual_ks: The KS distance between the rows of `after` that is only noise, and will not recur on new rows.
        sampling_ks: The KS distance that the sampling error of the maps will add on new rows.
    """

    before: Floats
    after: Floats
    residual_ks: float
    sampling_ks: float

    @classmethod
    def from_maps(
        cls, quantiles: Floats, maps: GroupMaps, sizes: Floats, level: int | None, reaches_parity: bool
    ) -> Self:
        """Apply each group's map to its row of `quantiles` (K, R). The arguments are the fields of a `Repair`."""
        ranks = get_cells(quantiles).ranks

        def repair_quantiles(score_map: Map | Splitter, scores: Floats) -> Floats:
            return score_map.barycenter.quantile(ranks) if isinstance(score_map, Splitter) else score_map(scores)

        after = np.stack(list(map(repair_quantiles, maps, quantiles)))
        # What a full repair leaves on its calibration rows is noise, unless ties or a fixed level limited it.
        residual_ks = _compute_max_ks(after) if reaches_parity else 0.0
        return cls(quantiles, after, residual_ks, _simulate_sampling_ks(sizes, level))

    def predict_unfairness(self, strengths: Floats, support: Floats, group_weights: Floats) -> tuple[Floats, Floats]:
        """Return the KS distance on new rows and the Wasserstein distance on the calibration rows, each (S,).

        At strength s, ks^2 = max(calibration_ks^2 - (s residual_ks)^2, 0) + (s max(support) sampling_ks)^2.
        """
        blended = blend_scores(self.before, self.after, (strengths[:, None] * support)[..., None])
        calibration_ks = np.array([_compute_max_ks(quantiles) for quantiles in blended])
        squared_bias = np.maximum(calibration_ks**2 - (self.residual_ks * strengths) ** 2, 0)
        ks = np.minimum(np.sqrt(squared_bias + (self.sampling_ks * strengths * support.max()) ** 2), 1)
        return ks, compute_barycenter_distance(blended, group_weights)

    def predict_price(self, strengths: Floats, support: Floats) -> Floats:
        """Return each group's mean squared change in score (S, K)."""
        full_price = (self.after - self.before) ** 2 @ get_cells(self.before).probabilities
        return (strengths[:, None] * support) ** 2 * full_price

    def choose_bins(self) -> Floats:
        """Return bin edges that omit the outer half percent of each group, so that a long tail does not widen them."""
        is_central = np.abs(get_cells(self.before).ranks - 0.5) < 0.495
        return np.histogram_bin_edges(self.before[:, is_central], BIN_COUNT)

    def compute_histograms(self, bins: Floats, strengths: Floats) -> Floats:
        """Return each group's share in each bin (2, K, B), before and after a repair at its strength (K,)."""
        edges = np.append(bins[:-1], np.nextafter(bins[-1], np.inf))  # the last bin holds its upper edge
        cumulative = get_cells(bins).edges[1:]
        stages = (self.before, blend_scores(self.before, self.after, strengths[:, None]))
        return np.diff([[Sample(scores, cumulative).cdf(edges, "left") for scores in stage] for stage in stages])


def compute_barycenter_distance(quantiles: Floats, group_weights: Floats) -> Floats:
    """Return the root mean square W2 distance (S,) from the groups' `quantiles` (S, K, R) to their barycenter."""
    variances = group_weights @ (quantiles - (group_weights @ quantiles)[:, None]) ** 2
    return np.sqrt(variances @ get_cells(quantiles).probabilities)


def _compute_max_ks(quantiles: Floats) -> float:
    """Return the largest KS distance between two rows of `quantiles` (K, R), to the resolution of the cells."""
    points = np.sort(quantiles, axis=None)[:: max(1, len(quantiles) - 1)]
    cdfs = get_rank_edges(CELL_COUNT)[[scores.searchsorted(points, side="right") for scores in quantiles]]
    return float((cdfs.max(axis=0) - cdfs.min(axis=0)).max())


@functools.lru_cache(maxsize=16)
def _draw_brownian_bridges(group_count: int, term_count: int) -> Floats:
    """Return B(u) = sum_j z_j sqrt(2) sin(pi j u) / (pi j) for j up to `term_count`, with a fixed seed.

    The shape is (group_count, BRIDGE_DRAW_COUNT, term_count + 32), and the last axis is an even grid of ranks u.
    """
    frequencies = np.pi * np.arange(1, term_count + 1)[:, None]
    basis = np.sin(frequencies * np.linspace(0, 1, term_count + 32)) * 2**0.5 / frequencies
    coefficients = np.random.default_rng(0).standard_normal((group_count, BRIDGE_DRAW_COUNT, term_count))
    return (coefficients @ basis).astype(np.float32)


def _simulate_sampling_ks(sizes: Floats, level: int | None) -> float:
    """Return the mean KS distance that sampling noise leaves after a full repair.

    A group's rank error is a Brownian bridge divided by sqrt(size). The sieve fits about one sine term of it for each
    of its parameters, and the plug-in fits all of them.
    """
    smallest_sizes = np.sort(sizes)[:MAX_SIMULATED_GROUPS].astype(np.float32)
    term_count = MAX_BRIDGE_TERMS if level is None else int(2.0**level) + 2
    errors = _draw_brownian_bridges(len(smallest_sizes), term_count) / np.sqrt(smallest_sizes)[:, None, None]
    return float(np.ptp(errors, axis=0).max(axis=1).mean())
