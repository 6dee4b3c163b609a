"""Simulations under a loss other than squared error, as jobs for the runner."""

import dataclasses
import math
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxfront.core.glm.replicates import GlmExperiment, compute_glm_replicates
from jaxfront.core.glm.scoring import SCORING_BLOCK_SIZE
from jaxfront.core.glm.selection import ClusterSelector, RowSelector
from jaxfront.core.sampling.samplers import ROW_BLOCK_SIZE
from jaxfront.data.scalars import derive_seed_words
from jaxfront.simulation.clusters import ClusterFrame
from jaxfront.simulation.monte_carlo import MonteCarlo
from jaxfront.simulation.runner.job import ReplicateCost

LOG_OVERFLOW_ODDS = 40
"""Whole clusters exceed a replicate's slots with a probability under exp(-40): less than 1e-7 in the longest run."""
TYPICAL_ITERATION_COUNT = 5
"""The Newton steps from the population's model to a sample's."""
OPERATIONS_PER_DEVIANCE = 80
"""The assumed cost of one row's loss: about that of an exponential and a logarithm."""


class GlmMonteCarlo(MonteCarlo):
    """A `MonteCarlo` whose `path` is a `GlmPopulationPath`, and whose `measure` is a `GlmMeasure`."""

    def _build_kernel(self) -> Partial:
        selector = self._build_selector()
        experiment = GlmExperiment(selector, derive_seed_words(self.seed), self.path, self.measure)
        return Partial(compute_glm_replicates, self._cast_floats(experiment, selector.sampler))

    def _build_selector(self) -> RowSelector | ClusterSelector:
        population: Any = self.population
        design = self.design
        if population.clusters is None:
            sampler = dataclasses.replace(population.sampler, rows=np.arange(len(population.sampler.rows)))
            return RowSelector(sampler, np.asarray(design.sizes, np.int64), self._count_blocks())
        sampler = population.clusters.build_sampler(design._replace(is_whole=False))
        if design.is_whole:
            sampler = dataclasses.replace(sampler, wave_sizes=np.full_like(sampler.wave_sizes, np.iinfo(np.int64).max))
        relative_weights = np.resize(population.clusters.relative_weights, len(sampler.rows))
        return ClusterSelector(sampler, relative_weights, self._count_blocks())

    def _count_blocks(self) -> int:
        """Return the blocks of slots for one sample: 2 or 3 times a power of 2, so that few programs are compiled."""
        design = self.design
        clusters = self.population.clusters
        if clusters is None:
            block_count = np.ceil(np.asarray(design.sizes) / ROW_BLOCK_SIZE).sum()
        elif design.is_whole:
            block_count = _bound_row_count(clusters, design.n_clusters) / ROW_BLOCK_SIZE + len(design.sizes)
        else:
            block_count = sum(np.ceil(np.asarray(sizes) / ROW_BLOCK_SIZE).sum() for sizes, _ in design.waves)
        unit = 2 ** max(0, math.floor(math.log2(block_count)) - 1)
        return unit * math.ceil(block_count / unit)

    def _estimate_cost(self) -> ReplicateCost:
        """Return rough counts. Scoring on the population usually dominates the operations, and the fit the floats."""
        point_count, feature_count = self.path.coef.shape
        model_count = len(self.output_names) * point_count
        slot_count = self._count_blocks() * ROW_BLOCK_SIZE
        row_floats = 4 * point_count + feature_count * (3 + min(point_count, feature_count / 2))
        fit_operations = (
            TYPICAL_ITERATION_COUNT * slot_count * point_count * (OPERATIONS_PER_DEVIANCE + feature_count**2)
        )
        scored_count = model_count * int(self.path.population.row_count)
        return ReplicateCost(
            float_count=slot_count * row_floats
            + 4 * point_count * feature_count**2
            + 2 * model_count * SCORING_BLOCK_SIZE,
            factorization_float_count=8 * point_count * feature_count**2,
            operation_count=fit_operations + scored_count * (OPERATIONS_PER_DEVIANCE + 2 * feature_count),
            is_vectorized=False,
            runs_alone=True,
        )


def _bound_row_count(clusters: ClusterFrame, cluster_count: Any) -> float:
    """Return a row count that `cluster_count` whole clusters almost surely stay within, by Bernstein's inequality."""
    sizes = clusters.counts.sum(axis=1)
    mean = clusters.probabilities @ sizes
    variance = clusters.probabilities @ (sizes - mean) ** 2
    range_term = LOG_OVERFLOW_ODDS * (sizes.max() - mean) / 3
    margin = range_term + math.sqrt(range_term**2 + 2 * LOG_OVERFLOW_ODDS * cluster_count * variance)
    return min(cluster_count * mean + margin, cluster_count * sizes.max())
