"""Means and covariances over the replicates of a simulation."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.simulation.runner.job import ReplicateSums


@dataclasses.dataclass(frozen=True)
class ReplicateMoments:
    """The moments of a measure's E outputs.

    Attributes:
        replicate_count: The number of replicates.
        mean: (E, L, K).
        covariance: (E, E, L, K) the sample covariance, in the square of `risk_unit`.
        negative_fraction: (E, L, K) the fraction of replicates in which an output is below 0.
        deficient_count: The replicates in which some group's sample has a lower rank than its population.
        risk_unit: The unit that keeps `covariance` from overflowing or underflowing.
        separated_counts: (L,) the replicates with no finite optimum at each grid point. None for squared error.
    """

    replicate_count: int
    mean: Floats
    covariance: Floats
    negative_fraction: Floats
    deficient_count: int
    risk_unit: float
    separated_counts: Integers | None = None

    @classmethod
    def from_sums(cls, sums: ReplicateSums, replicate_count: int, risk_unit: float) -> Self:
        """Build from the sums of the statistics of `build_statistics`."""
        totals = sums["outputs"]
        rows, columns = np.triu_indices(len(totals))
        products = np.empty((len(totals), *totals.shape))
        products[rows, columns] = products[columns, rows] = sums["products"]
        with np.errstate(all="ignore"):  # an estimator that does not exist may have overflowed
            mean = totals / replicate_count
            covariance = (products - totals * mean[:, None]) / (replicate_count - 1)
        negative_fraction = sums["below"].mT / replicate_count
        deficient_count = int(sums["deficient"][0])
        separated_counts = sums["separated"][0].astype(np.int64) if "separated" in sums else None
        return cls(
            replicate_count,
            mean.mT * risk_unit,
            covariance.mT,
            negative_fraction,
            deficient_count,
            risk_unit,
            separated_counts,
        )

    def compute_stderr(self, contrast: Any) -> Floats:
        """Return the Monte Carlo standard error (L, K) of `contrast` (E,) times the mean."""
        indices = np.flatnonzero(contrast)  # an unused output may be NaN
        coefficients = np.asarray(contrast)[indices]
        variance = np.einsum("a,b,ablk->lk", coefficients, coefficients, self.covariance[np.ix_(indices, indices)])
        return np.sqrt(np.maximum(variance, 0) / self.replicate_count) * self.risk_unit
