"""How far an excess risk that a pilot sample predicts may be from the population's.

To first order the prediction is a sum of contributions from the pilot's independent units: its rows or, if it has
them, its clusters. Their spread gives the sampling error.
"""

from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.designs import Design, DesignRates
from jaxfront.simulation.pilot_terms import PilotTerms

NORMAL_QUANTILE = 1.959963984540054
"""For two-sided 95% intervals."""
UNSEEN_UNIT_FACTOR = 8
"""With heavy tails, most pilots lack the units that matter most, and so understate both the loss and its variance.
An interval allows for an unseen unit with this many times the largest influence. Chosen empirically, on wages."""


class PilotError:
    """The sampling error of the loss whose `terms` come from the rows of `population`."""

    def __init__(self, terms: PilotTerms, population: Any) -> None:
        self._sizes = population.sizes
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._rows = terms.rows[1]
        self._row_sums = np.add.reduceat(terms.rows, self._starts, axis=1).T
        variances = np.add.reduceat(self._rows**2, self._starts) - self._row_sums[:, 1] ** 2 / self._sizes
        self._relative_variances = divide_no_nan(variances, self._row_sums[:, 1] ** 2)
        self._total_rates = DesignRates(self._row_sums)
        self._cluster_rates = None
        if (frame := population.clusters) is not None:
            assert terms.clusters is not None
            group_rows = np.zeros((len(self._sizes), len(frame)))
            np.add.at(group_rows, (np.repeat(np.arange(len(self._sizes)), self._sizes), frame.codes), self._rows)
            self._cluster_rates = DesignRates.from_stages(group_rows, terms.clusters[1].T, 0, frame.mean_sizes)
            self._total_rates = DesignRates.from_stages(
                self._row_sums, terms.clusters.sum(axis=1).T, 0, frame.mean_sizes
            )

    def compute_loss(self, design: Design) -> float:
        """Return the corrected mean squared distance of `design`."""
        return float(self._total_rates.evaluate(design)[1])

    def compute_correction(self, design: Design) -> float:
        """Return the factor that corrects the loss of `design` for the pilot's residuals being too small."""
        plain, corrected = self._total_rates.evaluate(design)
        return float(corrected / plain) if plain > 0 else 1.0

    def compute_optimism(self, design: Design, is_free: Mask) -> float:
        """Return the factor that corrects for fitting the sizes of the groups `is_free` to the pilot's noise.

        With shares s_k of the loss and relative variances v_k, that lowers the loss by sum_k s_k (1 - s_k) v_k / 2.
        """
        losses = is_free * self._row_sums[:, 1] / np.maximum(design.sizes, 1)
        optimism = losses * (1 - divide_no_nan(losses, losses.sum())) @ self._relative_variances / 2
        return 1 + float(divide_no_nan(optimism, np.float64(self.compute_loss(design))))

    def compute_shares(self, design: Design) -> Floats:
        """Return each unit's share of the loss of `design`."""
        if self._cluster_rates is not None:
            contributions = self._cluster_rates.evaluate(design)
        else:
            contributions = self._rows / np.repeat(np.maximum(design.sizes, 1), self._sizes)
        return divide_no_nan(contributions, contributions.sum())

    def compute_margins(self, influences: Floats) -> Floats:
        """Return how far (2,) a logarithm may lie below and above the pilot's, given each unit's influence on it."""
        # Rows are sampled within each group, and clusters from one population.
        counts = self._sizes if self._cluster_rates is None else np.array([len(influences)])
        starts = np.cumsum(counts) - counts
        squares = np.add.reduceat(influences**2, starts) - np.add.reduceat(influences, starts) ** 2 / counts
        variance = np.maximum(squares, 0) @ (counts / np.maximum(counts - 1, 1))
        extremes = np.array([-influences.min(initial=0), influences.max(initial=0)])
        return NORMAL_QUANTILE * np.sqrt(variance) + np.log1p(UNSEEN_UNIT_FACTOR * extremes)
