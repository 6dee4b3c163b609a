"""Turning a sweep's sums and records into each estimator's `Risks`, and notes on its failures."""

import dataclasses
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.runner.job import JobResult
from jaxfront.simulation.sample_size import (
    DOF_FOR_ESTIMATE,
    DOF_FOR_FINITE_MEAN,
    DOF_FOR_FINITE_VARIANCE,
    mask_undefined,
)
from jaxfront.simulation.summaries import Summarizer
from jaxfront.simulation.sweep_result import Risks


@dataclasses.dataclass(frozen=True)
class RiskTables:
    """A finished sweep, for all of its E estimators.

    Attributes:
        groups: The K labels.
        grid: (L, K) the group weights.
        population_risks: (L, K) what the outputs are the excess over.
        result: The runner's sums and records.
        moments: The moments of the outputs.
        summarizer: What added statistics to the sums, or None.
        statistic_names: The names of the summarizer's statistics.
        quantile_levels: (Q,) the levels of the quantiles, or None.
    """

    groups: tuple[Any, ...]
    grid: Floats
    population_risks: Floats
    result: JobResult
    moments: ReplicateMoments
    summarizer: Summarizer | None
    statistic_names: tuple[str, ...]
    quantile_levels: Floats | None

    def build_risks(self, index: int, residual_dof: Floats) -> Risks:
        """Return the risks of the estimator at `index`. Its records are modified in place, to avoid a copy."""
        moments = self.moments
        sums = self.result.sums
        is_defined = residual_dof >= DOF_FOR_ESTIMATE
        has_values = is_defined & ~np.isnan(moments.mean[index])  # a count would hide a NaN replicate
        excess = mask_undefined(moments.mean[index], residual_dof, DOF_FOR_FINITE_MEAN)
        stderr = moments.compute_stderr(np.eye(len(moments.mean))[index])
        stderr = mask_undefined(stderr, residual_dof, DOF_FOR_FINITE_VARIANCE)
        std = stderr * np.sqrt(moments.replicate_count)
        below = np.where(has_values, moments.negative_fraction[index], np.nan)
        kept_arrays = []
        if records := self.result.records:
            records["outputs"][index] += self.population_risks
            kept_arrays = [records[name][index] for name in ("outputs", "coef", "intercept")]
        for array in kept_arrays:
            array[:, ~is_defined[:, 0]] = np.nan
        risks = Risks(self.groups, self.grid, self.population_risks + excess, excess, std, stderr, below, *kept_arrays)
        if self.summarizer is None:
            is_finite = np.isfinite(moments.mean[index]).all(where=is_defined)
            return risks if is_finite else dataclasses.replace(risks, failed_replicates=None)
        return dataclasses.replace(
            risks,
            quantile_levels=self.quantile_levels,
            quantiles=self._compute_quantiles(index, risks.risks, has_values),
            statistics={
                name: self.summarizer.build_statistic(statistic_index, index, sums, moments.replicate_count)
                for statistic_index, name in enumerate(self.statistic_names)
            },
            failed_replicates=int(sums["failures"][index]),
        )

    def _compute_quantiles(self, index: int, kept_risks: Floats | None, has_values: Mask) -> Floats | None:
        """Return the quantiles (Q, L, K) of the estimator at `index`: from `kept_risks`, or from its histograms."""
        if self.quantile_levels is None:
            return None
        if kept_risks is not None:
            with np.errstate(invalid="ignore"):  # infinite risks are counted
                return np.quantile(kept_risks, self.quantile_levels, axis=0)
        assert self.summarizer is not None
        assert self.summarizer.histogram_grid is not None
        counts = self.result.sums["histograms"][index]
        excess = self.summarizer.histogram_grid.compute_quantiles(index, counts, self.quantile_levels)
        return np.where(has_values, self.population_risks + excess, np.nan)


def describe_failures(estimator: str, risks: Risks, residual_dof: Floats, replicate_count: int) -> list[str]:
    """Return a note for each part of `risks` that is not finite or not reliable, other than by a shortfall of rows."""

    def describe_count(subject: str, count: int | None) -> str:
        replicates = "some" if count is None else f"{count:,} of {replicate_count:,}"
        return (
            f"{subject} gave NaN or infinity in {replicates} replicates, so the means that they enter are not finite."
        )

    notes = []
    if risks.failed_replicates != 0:
        notes.append(describe_count(f"The {estimator} estimator", risks.failed_replicates))
    elif risks.quantiles is not None and np.isinf(risks.quantiles).any():
        notes.append(f"A quantile of the {estimator} estimator is beyond the histogram's range. Pass keep=True.")
    notes += [
        describe_count(f"The statistic {name!r} of the {estimator} estimator", statistic.failed_replicates)
        for name, statistic in risks.statistics.items()
        if statistic.failed_replicates
    ]
    if risks.statistics and DOF_FOR_ESTIMATE <= residual_dof.min() < DOF_FOR_FINITE_VARIANCE:
        notes.append(
            f"At these sizes, only bounded statistics of the {estimator} estimator have a reliable standard error."
        )
    return notes
