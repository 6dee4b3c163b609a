"""Sums over rows that are sorted by stratum: a group, or one group's bin of scores."""

from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.arrays import divide_no_nan

MIN_SLICE_ROWS = 1000
"""From this mean length of a run, a Python loop over slices is faster than repeating an operand for every row."""


class Strata:
    """S non-empty runs of consecutive rows. A run's independent units are its clusters, or else its rows.

    Sums over runs are SIMD reductions, where `bincount` on unsorted rows adds one element at a time.

    Args:
        row_counts: (S,) the length of each run.
        sample_weight: (n,) positive weights, or None if they are equal.
        clusters: (n,) each row's cluster code, or None.

    Attributes:
        totals: (S,) the sums of the sample weights.
        unit_counts: (S,) the number of units. The U units are sorted by stratum too.
        effective_rows: (S,) Kish's effective number of rows.
        effective_units: (S,) that of units.
    """

    def __init__(self, row_counts: Integers, sample_weight: Floats | None, clusters: Integers | None) -> None:
        self.row_counts = self.unit_counts = row_counts
        self.sample_weight = sample_weight
        self.is_clustered = clusters is not None
        self.row_starts = np.cumsum(row_counts) - row_counts
        if clusters is not None:
            cluster_count = int(clusters.max()) + 1
            keys = self.combine(np.add, clusters, np.arange(len(row_counts)) * cluster_count)
            unit_keys, self._row_units = np.unique(keys, return_inverse=True)
            unit_strata, self._unit_clusters = np.divmod(unit_keys, cluster_count)
            self.unit_counts = np.bincount(unit_strata)
        self.unit_starts = np.cumsum(self.unit_counts) - self.unit_counts

        self.totals = self.effective_rows = self.effective_units = row_counts.astype(float)
        self._shares: Floats | None = None
        if sample_weight is not None or clusters is not None:
            if sample_weight is not None:
                self.totals = np.add.reduceat(sample_weight, self.row_starts)
            self._shares = (1.0 if sample_weight is None else sample_weight) / np.repeat(self.totals, row_counts)
            unit_shares = self.sum_by_unit(self._shares)
            self.effective_rows = 1 / np.add.reduceat(self._shares**2, self.row_starts)
            self.effective_units = 1 / np.add.reduceat(unit_shares**2, self.unit_starts)
            self._unit_inflations = divide_no_nan(1.0, 1 - unit_shares)

    def combine(self, ufunc: np.ufunc, values: Any, operands: Any, out: Any = None) -> Any:
        """Return `ufunc` of each row's entry of `values` (n,) and its stratum's entry of `operands` (S,)."""
        if len(values) < MIN_SLICE_ROWS * len(operands):
            return ufunc(values, np.repeat(operands, self.row_counts), out=out)
        out = np.empty(len(values), np.result_type(values, operands)) if out is None else out
        for start, row_count, operand in zip(self.row_starts, self.row_counts, operands, strict=True):
            ufunc(values[start : start + row_count], operand, out=out[start : start + row_count])
        return out

    def sum_by_unit(self, values: Floats) -> Floats:
        """Return the sums (U,) of `values` (n,) over each unit's rows."""
        return np.bincount(self._row_units, values) if self.is_clustered else values

    def sum_shares_by_unit(self, values: Floats, factors: Floats) -> Floats:
        """Return each unit's term (U,) in its stratum's mean of `values` (n,), which it overwrites, times `factors`."""
        if self._shares is None:
            return self.combine(np.multiply, values, factors / self.totals, values)
        values *= self._shares
        return self.sum_by_unit(self.combine(np.multiply, values, factors, values))

    def compute_means(self, values: Floats) -> Floats:
        """Return the weighted means (S,) of `values` (n,)."""
        if self._shares is None:
            return np.add.reduceat(values, self.row_starts) / self.totals
        return np.add.reduceat(values * self._shares, self.row_starts)

    def compute_ranges(self, values: Floats) -> Floats:
        """Return the minima and the maxima (2, S) of `values` (n,)."""
        return np.array([extremum.reduceat(values, self.row_starts) for extremum in (np.minimum, np.maximum)])

    def compute_influences(self, deviations: Floats, factors: Floats) -> Floats:
        """Return (U,) how far `factors` (S,) times a stratum's mean falls if one unit is left out.

        `deviations` (n,) are the rows' values minus that mean. They are overwritten.
        """
        if self._shares is None:
            return self.sum_shares_by_unit(deviations, factors * self.totals / np.maximum(self.totals - 1, 1))
        return self.sum_shares_by_unit(deviations, factors) * self._unit_inflations

    def compute_correlations(self, influences: Floats) -> Floats | float:
        """Return the correlations (S, S) that shared clusters give the estimates with these `influences` (U,)."""
        if not self.is_clustered:
            return 0.0
        from scipy.sparse import csr_array

        matrix = csr_array((influences, self._unit_clusters, np.append(self.unit_starts, len(influences))))
        covariances = (matrix @ matrix.T).toarray()
        deviations = np.sqrt(np.diagonal(covariances))
        return np.clip(divide_no_nan(covariances, np.outer(deviations, deviations)), -1, 1)
