"""What a sweep accumulates beyond the moments of the risks: failure counts, the user's statistics and histograms."""

import dataclasses
import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxfront.core.lanes.arrays import map_lanes
from jaxfront.data.array_types import Floats, Mask
from jaxfront.formulas.arrays import Array
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.histograms import BIN_COUNT, HistogramGrid
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.runner.job import Job, Kernel, LaneArrays, ReplicateSums
from jaxfront.simulation.statistic import Statistic
from jaxfront.simulation.user_functions import UserFunction

PILOT_COUNT = 16
"""The first replicates, whose means center the statistics and the histograms. Their number is fixed, so that a longer
sweep has the same centers, and a power of two, so that counts stay exact."""
HISTOGRAM_COPY_COUNT = 6
"""The float64 copies of the histograms held at once: the total, a call's counts, their sum, and the calls in flight."""
OPERATIONS_PER_FLOAT = 50
"""The assumed cost of each float that the summaries add: about that of a logarithm and a scatter."""


class CenteredStatistic(NamedTuple):
    """A user's statistic, which is summed as (value - center) / unit, so that its variance does not cancel.

    Attributes:
        function: Maps one replicate's risks (L, K) to an array.
        centers: (E, ...) a typical value for each estimator.
        unit: A power of two near the root of the risk unit. Neither a risk nor a ratio overflows when squared in it.
    """

    function: Partial
    centers: Floats
    unit: np.float64

    def compute_deviations(self, estimator_index: int, risks: Array) -> Array:
        """Return the deviations (..., R) for `risks` (L, K, R).

        They are NaN in a lane with a risk that is not finite, which a comparison or an argmin would otherwise hide.
        """
        # Otherwise XLA recomputes the risks for each use, with different rounding, and `risks == risks.max()` fails.
        risks = lax.optimization_barrier(risks)
        values = map_lanes(lambda lane_risks: jnp.asarray(self.function(lane_risks)), risks).astype(risks.dtype)
        deviations = (values - self.centers[estimator_index][..., None]) / self.unit
        return jnp.where(jnp.isfinite(risks).all(axis=(0, 1)), deviations, jnp.nan)


class Summarizer(NamedTuple):
    """Adds statistics to the kernel of a least-squares simulation. It computes in float64, whatever the sweep's dtype.

    Attributes:
        population_risks: (L, K) what the kernel's outputs are the excess over.
        is_defined: (E, L) whether each estimator exists at each grid point.
        statistics: The user's statistics.
        histogram_grid: The bins of the excess risks, or None for no histograms.
    """

    population_risks: Floats
    is_defined: Mask
    statistics: tuple[CenteredStatistic, ...]
    histogram_grid: HistogramGrid | None

    @classmethod
    def from_functions(
        cls,
        functions: list[UserFunction],
        has_histograms: bool,
        population_risks: Floats,
        is_defined: Mask,
        risk_unit: float,
    ) -> Self:
        """Build with all centers at 0, for the pilot run. Raise `ValueError` if the histograms exceed the memory."""
        unit = np.exp2(np.round(np.log2(risk_unit) / 2))
        statistics = tuple(
            CenteredStatistic(function.traced, np.zeros((len(is_defined), *function.shape)), unit)
            for function in functions
        )
        zeros = np.zeros((len(is_defined), *population_risks.shape))
        if not has_histograms:
            return cls(population_risks, is_defined, statistics, None)
        subject = f"Estimating quantiles at {len(population_risks):,} grid points"
        require_memory(HISTOGRAM_COPY_COUNT * BIN_COUNT * zeros.size, subject, "Use fewer lambdas.")
        return cls(
            population_risks,
            is_defined,
            statistics,
            HistogramGrid.from_pilot(zeros, zeros, population_risks, risk_unit),
        )

    @property
    def needs_pilot(self) -> bool:
        """Whether there are centers to set."""
        return bool(self.statistics) or self.histogram_grid is not None

    def extend_job(self, job: Job) -> Job:
        """Return `job` with the statistics of `summarize_replicates`."""
        # A statistic holds its deviations, their squares, and the sums of both.
        float_count = len(self.is_defined) * self.population_risks.size + sum(
            4 * item.centers.size for item in self.statistics
        )
        cost = job.cost.add_work(float_count, OPERATIONS_PER_FLOAT * float_count)
        return dataclasses.replace(job, kernel=Partial(summarize_replicates, self, job.kernel), cost=cost)

    def center_on_pilot(self, sums: ReplicateSums, risk_unit: float) -> Self:
        """Return a copy whose centers come from the `sums` of the first `PILOT_COUNT` replicates."""
        means = [self._compute_mean(index, sums, PILOT_COUNT) for index in range(len(self.statistics))]
        statistics = tuple(
            item._replace(centers=np.where(np.isfinite(mean), mean, 0))
            for item, mean in zip(self.statistics, means, strict=True)
        )
        if self.histogram_grid is None:
            return self._replace(statistics=statistics)
        moments = ReplicateMoments.from_sums(sums, PILOT_COUNT, risk_unit)
        std = math.sqrt(PILOT_COUNT) * np.array([moments.compute_stderr(row) for row in np.eye(len(self.is_defined))])
        grid = HistogramGrid.from_pilot(moments.mean, std, self.population_risks, risk_unit)
        return self._replace(statistics=statistics, histogram_grid=grid)

    def build_statistic(self, index: int, estimator_index: int, sums: ReplicateSums, replicate_count: int) -> Statistic:
        """Return the result of statistic `index` for one estimator."""
        totals, squares, failures = (
            sums[f"{name} {index}"][estimator_index] for name in ("deviations", "squares", "failures")
        )
        with np.errstate(all="ignore"):  # failed replicates are counted
            variance = np.maximum(squares - totals * (totals / replicate_count), 0) / (replicate_count - 1)
        stderr = np.sqrt(variance / replicate_count) * self.statistics[index].unit
        mean = self._compute_mean(index, sums, replicate_count)[estimator_index]
        return Statistic(np.asarray(mean), np.asarray(stderr), int(failures))

    def _compute_mean(self, index: int, sums: ReplicateSums, replicate_count: int) -> Floats:
        statistic = self.statistics[index]
        return statistic.centers + sums[f"deviations {index}"] / replicate_count * statistic.unit


def summarize_replicates(summarizer: Summarizer, kernel: Kernel, indices: Array) -> tuple[LaneArrays, LaneArrays]:
    """Return the result of `kernel`, which is `compute_replicates`, with more statistics of E arrays each.

    They are:
        failures: Whether a risk is NaN or infinite at a grid point where the estimator exists, (R,).
        deviations i, squares i: Statistic i's deviations and their squares, (..., R).
        failures i: Whether any of those deviations is NaN or infinite, (R,).
        histograms: The bins of the excess risks, (L, K, R).
    """
    statistics, records = kernel(indices)
    excesses = [output.astype(float) for output in records["outputs"]]
    is_defined = summarizer.is_defined[..., None, None]
    statistics["failures"] = [
        _find_failures(jnp.where(mask, excess, 0)) for mask, excess in zip(is_defined, excesses, strict=True)
    ]
    population_risks = jnp.where(is_defined, summarizer.population_risks[..., None], jnp.nan)
    for index, statistic in enumerate(summarizer.statistics):
        deviations = [
            statistic.compute_deviations(estimator_index, population_risks[estimator_index] + excess)
            for estimator_index, excess in enumerate(excesses)
        ]
        statistics[f"deviations {index}"] = deviations
        statistics[f"squares {index}"] = [deviation**2 for deviation in deviations]
        statistics[f"failures {index}"] = list(map(_find_failures, deviations))
    if (grid := summarizer.histogram_grid) is not None:
        statistics["histograms"] = [grid.find_bins(index, excess) for index, excess in enumerate(excesses)]
    return statistics, records


def _find_failures(values: Array) -> Array:
    """Return whether each lane of `values` (..., R) holds NaN or infinity."""
    return ~jnp.isfinite(values).all(axis=tuple(range(values.ndim - 1)))
