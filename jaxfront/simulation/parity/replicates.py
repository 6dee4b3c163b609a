"""The runner's kernel: draw each replicate's scores at every size, fit the maps, and measure them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int, UInt32

from jaxfront.core.transport.repair import tabulate_potentials
from jaxfront.core.transport.solver import SOLVER_TOLERANCE, solve_potentials
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.maps import Map, add_bound_knots
from jaxfront.formulas.plug_in import compute_spread_ratios, interpolate_steps
from jaxfront.formulas.potentials import Problem
from jaxfront.formulas.search import interpolate
from jaxfront.formulas.sketch import compute_sketch
from jaxfront.formulas.status import Status
from jaxfront.formulas.wavelets import LEVELS
from jaxfront.simulation.parity.metrics import PopulationTables, measure_maps
from jaxfront.simulation.runner.job import LaneArrays

RANK_RESOLUTION = 1e-13
"""Knots whose ranks are closer than this differ only by rounding, and are merged."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Design:
    """The settings that a compiled program depends on.

    Attributes:
        sizes: For each of S sizes, the rows in each of K groups.
        methods: The E methods.
        is_sequential: Whether a batch runs one replicate at a time. A CPU does, so that none waits for the slowest.
    """

    sizes: tuple[tuple[int, ...], ...]
    methods: tuple[str, ...]
    is_sequential: bool


class ParityExperiment(NamedTuple):
    """All that determines a replicate, apart from its index.

    Attributes:
        design: The sizes and methods.
        functions: Each group's quantile function, as a `jax.tree_util.Partial` of its trace.
        tables: The population, tabulated.
        seed_words: The data of the sweep's key.
        level: The sieve's level, or None for the lowest that passes the parity test.
    """

    design: Design
    functions: tuple[Any, ...]
    tables: PopulationTables
    seed_words: UInt32[Array, " 2"]
    level: Int[Array, ""] | None


class _Calibration(NamedTuple):
    """What the sieve needs from one draw, in shapes that do not depend on its size.

    Attributes:
        sketches: Each group's sketch.
        sizes: Each group's rows.
        bounds: The minimum and maximum of all scores.
        plug_in_metrics: The plug-in's `METRICS`. They are NaN if a drawn score is not finite.
    """

    sketches: Float[Array, "K R"]
    sizes: Float[Array, " K"]
    bounds: Float[Array, " 2"]
    plug_in_metrics: Float[Array, " 3"]


def draw_sorted_ranks(seed_words: UInt32[Array, " 2"], index: Array, sizes: tuple[int, ...]) -> list[Array]:
    """Return replicate `index`'s sorted uniforms in each group. Other `sizes` give independent draws.

    The first n partial sums of n + 1 exponentials, over their total, are distributed as n sorted uniforms.
    """
    key = functools.reduce(
        jax.random.fold_in, (index, *sizes), jax.random.wrap_key_data(seed_words, impl="threefry2x32")
    )
    spacings = jax.random.exponential(key, (sum(sizes) + len(sizes),), jnp.float64)
    sums = [jnp.cumsum(part) for part in jnp.split(spacings, np.cumsum(np.add(sizes[:-1], 1)))]
    epsilon = np.finfo(float).eps
    return [jnp.clip(group_sums[:-1] / group_sums[-1], epsilon, 1 - epsilon) for group_sums in sums]


def compute_replicates(experiment: ParityExperiment, indices: Int[Array, " R"]) -> tuple[LaneArrays, LaneArrays]:
    """Return the statistics of the replicates at `indices`, and no records.

    They are "metrics" (3, E S), "products" (3, E S, E S) of those, and the sieve's "levels" (S, 7), one-hot and all
    false where it failed.
    """
    compute = functools.partial(_compute_replicate, experiment)
    metrics, levels = lax.map(compute, indices) if experiment.design.is_sequential else jax.vmap(compute)(indices)
    statistics = {"metrics": metrics, "products": metrics[..., None] * metrics[..., None, :], "levels": levels}
    return {name: [jnp.moveaxis(array, 0, -1)] for name, array in statistics.items()}, {}


def _compute_replicate(experiment: ParityExperiment, index: Array) -> tuple[Array, Array]:
    design = experiment.design
    draws = [_draw_calibration(experiment, index, sizes) for sizes in design.sizes]
    calibrations = jax.tree.map(lambda *leaves: jnp.stack(leaves), *draws)
    metrics = {"quantile": calibrations.plug_in_metrics}
    levels = jnp.zeros((len(design.sizes), len(LEVELS)), bool)
    if "sieve" in design.methods:  # one compiled solver serves every size
        metrics["sieve"], levels = lax.map(functools.partial(_measure_sieve, experiment), calibrations)
    return jnp.concatenate([metrics[method] for method in design.methods]).T, levels


def _draw_calibration(experiment: ParityExperiment, index: Array, sizes: tuple[int, ...]) -> _Calibration:
    """Draw one sample, and measure the plug-in on it.

    Continuous scores have no ties, so their cumulative probabilities are constants, which NumPy searches at trace time.
    """
    tables = experiment.tables
    group_ranks = draw_sorted_ranks(experiment.seed_words, index, sizes)
    samples = [
        Sample(function(ranks).astype(float), np.arange(1, len(ranks) + 1) / len(ranks))
        for function, ranks in zip(experiment.functions, group_ranks, strict=True)
    ]
    sketches = jnp.stack([compute_sketch(*sample) for sample in samples])
    scores = jnp.concatenate([sample.values for sample in samples])
    bounds = jnp.stack([scores.min(), scores.max()])
    maps = _fit_plug_in(samples, tables.group_weights, compute_spread_ratios(sketches, tables.group_weights), bounds)
    metrics = jnp.where(jnp.isfinite(scores).all(), measure_maps(tables, maps, np.argmax(sizes)), jnp.nan)
    return _Calibration(sketches, jnp.array(sizes, float), bounds, metrics)


def _fit_plug_in(samples: list[Sample], group_weights: Array, outer_slopes: Array, bounds: Array) -> Map:
    """Return the stacked maps of `core.fit_quantile_maps`, for samples with constant `cumulative`."""
    ramps = [interpolate_steps(sample) for sample in samples]
    ranks = np.sort(
        np.concatenate([*(ramp_ranks for ramp_ranks, _ in ramps), *(sample.midranks for sample in samples)])
    )
    ranks = ranks[np.diff(ranks, prepend=-1) > RANK_RESOLUTION]
    barycenter = group_weights @ jnp.stack([interpolate(ranks, *ramp) for ramp in ramps])
    inputs = jnp.stack([interpolate(ranks, sample.midranks, sample.values) for sample in samples])
    outputs = jnp.stack([interpolate(ranks.clip(*sample.midranks[[0, -1]]), ranks, barycenter) for sample in samples])
    return jax.vmap(add_bound_knots)(Map(inputs, outputs, outer_slopes, jnp.tile(bounds, (len(samples), 1))))


def _measure_sieve(experiment: ParityExperiment, calibration: _Calibration) -> tuple[Array, Array]:
    """Return the sieve's `METRICS` and its level, one-hot. A failed fit has the plug-in's metrics, and no level."""
    problem = Problem.from_sketches(calibration.sketches, experiment.tables.group_weights, calibration.sizes)
    solution = solve_potentials(problem, experiment.level, SOLVER_TOLERANCE)
    potentials = tabulate_potentials(problem, solution, calibration.bounds)
    is_usable = potentials.accepted
    if experiment.level is not None:  # a level that the caller fixed need not pass the parity test
        is_usable |= potentials.status == Status.NO_PARITY
    maps = jax.vmap(add_bound_knots)(potentials.maps)
    metrics = measure_maps(experiment.tables, maps, jnp.argmax(calibration.sizes))
    return jnp.where(is_usable, metrics, calibration.plug_in_metrics), is_usable & (solution.level == np.array(LEVELS))
