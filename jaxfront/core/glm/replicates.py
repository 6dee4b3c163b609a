"""The replicates of a simulation under any loss: draw a sample, fit its path, and score the fits on the population."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from jaxfront.core.glm.objective import WeightedRows
from jaxfront.core.glm.scoring import PopulationRows
from jaxfront.core.glm.selection import ClusterSelector, RowSelector, Selection
from jaxfront.core.glm.separation import FinitePath, SeparationRule, solve_finite_path
from jaxfront.core.lanes.arrays import add_lane_axis
from jaxfront.core.lanes.cholesky import find_independent_columns
from jaxfront.core.sampling.draws import derive_replicate_streams
from jaxfront.core.sampling.experiment import Measurements, build_statistics
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.systems import Systems


class GlmPopulationPath(NamedTuple):
    """The path on the population's rows.

    Attributes:
        population: The rows and the loss.
        rule: How a sample's separation is resolved.
        systems: Those of the features' second moments, which have the grid and its ranks.
        ranks: The rank of each group's features.
        coef: The coefficients at each grid point.
        is_separated: Where the population itself has no finite minimum, so that `coef` is that of the same rule.
        risks: The risks of `coef`.
        risk_unit: Excess risks are summed in this unit, so that their squares neither overflow nor underflow.
    """

    population: PopulationRows
    rule: SeparationRule
    systems: Systems
    ranks: Int[Array, " K"]
    coef: Float[Array, "L d"]
    is_separated: Bool[Array, " L"]
    risks: Float[Array, "L K"]
    risk_unit: Float[Array, ""]


class GlmReplicate(NamedTuple):
    """One sample and its fit.

    Attributes:
        stream: The stream that the sample was drawn from.
        selection: Its indices and weights.
        rows: Its rows.
        coef: Its path.
    """

    stream: UInt32[Array, " 2"]
    selection: Selection
    rows: WeightedRows
    coef: Float[Array, "L d"]


type GlmMeasure = Callable[[GlmPopulationPath, GlmReplicate], tuple[list[Array], list[Array]]]
"""Returns one replicate's E outputs (L, K), which are excess risks or their components, and its models (L, d)."""


class GlmExperiment(NamedTuple):
    """Everything that determines a replicate, apart from its index.

    Attributes:
        selector: Draws the samples.
        stream: The two words of the random key.
        path: The population's path, which is also where each fit starts.
        measure: Scores a replicate. A `jax.tree_util.Partial`, so that the experiment is a pytree.
    """

    selector: RowSelector | ClusterSelector
    stream: UInt32[Array, " 2"]
    path: GlmPopulationPath
    measure: GlmMeasure


def compute_glm_replicates(
    experiment: GlmExperiment, indices: Int[Array, " R"]
) -> tuple[dict[str, list[Array]], dict[str, list[Array]]]:
    """Return the statistics and records of `compute_replicates`, and the statistic "separated", one array (L, R)."""
    path = experiment.path

    def measure_replicate(stream: Array) -> tuple[Measurements, Array, Array]:
        selection = experiment.selector.select(stream)
        rows, group_totals = _gather_rows(path.population, selection)
        fit, ranks = _fit_sample(path, rows, group_totals)
        outputs, coefs = experiment.measure(path, GlmReplicate(stream, selection, rows, fit.coef))
        measurements = [output.T for output in outputs], [coef.T for coef in coefs]
        return measurements, jnp.any(ranks < path.ranks), fit.is_separated

    streams = derive_replicate_streams(experiment.stream, indices)
    if len(indices) == 1:  # an axis of size 1 would turn every matrix product into a slower batched one
        results = add_lane_axis(measure_replicate(streams[:, 0]))
    else:
        results = jax.vmap(measure_replicate, -1, -1)(streams)
    measurements, is_deficient, is_separated = results
    statistics, records = build_statistics(measurements, is_deficient, path.risk_unit)
    return statistics | {"separated": [is_separated]}, records


def _gather_rows(population: PopulationRows, selection: Selection) -> tuple[WeightedRows, Float[Array, " K"]]:
    """Return the selected rows, and each group's total weight."""
    rows = WeightedRows(*(column.at[selection.indices].get(mode="promise_in_bounds") for column in population.rows))
    rows = rows._replace(shares=selection.sample_weight.astype(rows.x.dtype))
    group_totals = rows.compute_group_shares(population.group_count).sum(axis=1)
    return rows._replace(shares=divide_no_nan(rows.shares, group_totals[rows.groups])), group_totals


def _fit_sample(
    path: GlmPopulationPath, rows: WeightedRows, group_totals: Float[Array, " K"]
) -> tuple[FinitePath, Int[Array, " K"]]:
    """Return the sample's path, and the rank of each group's features.

    As in a least-squares simulation, a column that no group's rows determine gets coefficient 0.
    """
    xx = rows.compute_second_moments(len(group_totals))
    is_independent = find_independent_columns(jnp.moveaxis(jnp.concatenate([xx, xx.sum(0, keepdims=True)]), 0, -1))
    is_kept = is_independent[:, -1]
    rows = rows._replace(x=rows.x * is_kept)
    xx = xx * is_kept * is_kept[:, None]
    grid = path.systems.group_weights
    fit = solve_finite_path(path.population.loss, path.rule, rows, xx, group_totals, grid, path.coef)
    return fit, is_independent[:, :-1].sum(axis=0)
