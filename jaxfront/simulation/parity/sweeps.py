"""Monte Carlo sweeps of the repair to demographic parity over sample sizes."""

import functools
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.scalars import derive_seed_words, validate_choice, validate_integer
from jaxfront.formulas.sketch import CELL_COUNT
from jaxfront.formulas.wavelets import LEVELS
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.monte_carlo import MAX_REPLICATES
from jaxfront.simulation.parity.metrics import METRICS, PopulationTables
from jaxfront.simulation.parity.population import ScorePopulation, compute_group_costs
from jaxfront.simulation.parity.quadrature import NODE_COUNT
from jaxfront.simulation.parity.replicates import Design, ParityExperiment, compute_replicates
from jaxfront.simulation.parity.results import MeanBySize, ParitySweep
from jaxfront.simulation.runner.devices import validate_devices
from jaxfront.simulation.runner.job import Job, ReplicateCost, ReplicateSums, RunIdentity
from jaxfront.simulation.runner.loop import run_job
from jaxfront.simulation.sample_size import validate_sizes

METHODS = ("sieve", "quantile")
MAX_GROUP_SIZE = 10**6
MAX_SIZE_COUNT = 32
"""Both limits bound the time to compile: the program has code for each size, and index tables as long as its groups."""


def sweep_parity(
    population: ScorePopulation,
    sizes: Any,
    replicates: int = 1000,
    seed: int = 0,
    *,
    methods: str | Sequence[str] = METHODS,
    level: int | None = None,
    devices: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> ParitySweep:
    """Draw many calibration samples, fit a repair to each, and compare it with the population's true fair map.

    The methods are those of `ParityTransformer(shrink=False)`, without its guard against outliers, and they share the
    draws. A draw depends only on the seed, the replicate's index and its own size, so a longer sweep extends a
    shorter one, and the number of devices changes nothing but rounding.

    Args:
        population: What to draw from.
        sizes: A sequence of different sizes. Each is the rows in every group, or a count for each group.
        replicates: The number of samples to draw at each size. Memory does not grow with it.
        seed: Fixes the draws.
        methods: "sieve", "quantile" (the plug-in), or both.
        level: The sieve's wavelet level, from -1 to 5. By default it is the lowest that passes the parity test. A fit
            fails if it does not converge or, by default, if no level passes. It is then scored as the plug-in.
        devices: The JAX devices to shard over. By default all, on every process.
        checkpoint: A file that the sweep saves to periodically, and resumes from.

    Returns:
        A `ParitySweep`, with each method's map error, KS distance and cost at each size.

    Raises:
        TypeError: If `population` is not a `ScorePopulation`.
        ValueError: If an argument is invalid, a drawn score is not finite, or `checkpoint` is damaged or from another
            sweep.

    Example:
        >>> import jaxfront as jf
        >>> population = jf.ScorePopulation([lambda u: u, lambda u: 2 + u])
        >>> result = jf.sweep_parity(population, sizes=[50, 200], replicates=200, methods="quantile")
        >>> result.map_error["quantile"].mean.round(3).tolist()
        [0.002, 0.0]
    """
    if not isinstance(population, ScorePopulation):
        raise TypeError(f"population must be a ScorePopulation; got a {type(population).__name__}.")
    devices = validate_devices(devices)
    design = Design(
        _validate_size_sequence(sizes, population.groups), _validate_methods(methods), devices[0].platform == "cpu"
    )
    replicates = validate_integer(replicates, "replicates", 2, MAX_REPLICATES)
    level_array = None if level is None else np.int32(validate_integer(level, "level", LEVELS[0], LEVELS[-1]))
    functions, quantiles = population._trace()
    tables = PopulationTables.from_quantiles(quantiles, population.group_weights)
    experiment = ParityExperiment(design, functions, tables, derive_seed_words(seed), level_array)
    job = Job(
        kernel=Partial(compute_replicates, experiment),
        cost=_estimate_cost(design),
        build_identity=functools.partial(_build_identity, experiment),
        probe_statistic="metrics",
        probe_tolerance=1e-4,  # the solver amplifies another machine's rounding
    )
    require_memory(job.cost.float_count, "One replicate", "Use fewer or smaller sizes.")
    sums = run_job(job, replicates, devices=devices, checkpoint_path=checkpoint).sums
    if not np.isfinite(sums["products"]).all():
        raise InputError(
            Parameter("quantile_functions"), " gave NaN or infinity at a drawn rank. Each must be finite on (0, 1)."
        )
    return _build_result(population.groups, experiment, sums, replicates)


def _validate_size_sequence(sizes: Any, groups: tuple[Any, ...]) -> tuple[tuple[int, ...], ...]:
    """Return each entry of `sizes` as a count for each group. A single count is a sequence of one."""
    parameter = Parameter("sizes")
    is_sequence = not isinstance(sizes, (str, dict)) and isinstance(sizes, Iterable) and getattr(sizes, "ndim", 1) > 0
    entries = list(sizes) if is_sequence else [sizes]
    if not 1 <= len(entries) <= MAX_SIZE_COUNT:
        raise InputError(parameter, f" must have from 1 to {MAX_SIZE_COUNT} entries; got {len(entries)}.")
    group_sizes = tuple(tuple(validate_sizes(entry, groups, minimum=2).tolist()) for entry in entries)
    validate_integer(max(map(max, group_sizes)), "sizes", 2, MAX_GROUP_SIZE)
    if len(set(group_sizes)) < len(group_sizes):
        raise InputError(parameter, f" must not repeat an entry; got {sizes!r}.")
    return group_sizes


def _validate_methods(methods: Any) -> tuple[str, ...]:
    names = list(methods) if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    for name in names or [methods]:
        validate_choice(name, "methods", METHODS)
    return tuple(dict.fromkeys(names))


def _estimate_cost(design: Design) -> ReplicateCost:
    """Return rough counts, whose constant factors were chosen empirically."""
    group_count = len(design.sizes[0])
    point_count = group_count * sum(sum(set(sizes)) + NODE_COUNT for sizes in design.sizes)
    solver_count = group_count * ("sieve" in design.methods)
    return ReplicateCost(
        float_count=8 * point_count,
        factorization_float_count=40 * CELL_COUNT * solver_count,
        operation_count=5e3 * point_count + 2e7 * solver_count * len(design.sizes),
        is_vectorized=False,
        runs_alone=solver_count > 0,
    )


def _build_identity(experiment: ParityExperiment) -> RunIdentity:
    settings = {
        "sizes": experiment.design.sizes,
        "methods": experiment.design.methods,
        "seed": experiment.seed_words.tolist(),
        "level": None if experiment.level is None else int(experiment.level),
        "quantile_functions": [
            [function.func.digest, *(zlib.crc32(leaf.tobytes()) for leaf in jax.tree.leaves(function))]
            for function in experiment.functions
        ],
    }
    group_weights = experiment.tables.group_weights
    return RunIdentity(settings, np.stack([group_weights, group_weights]))


def _build_result(
    groups: tuple[Any, ...], experiment: ParityExperiment, sums: ReplicateSums, replicates: int
) -> ParitySweep:
    methods = experiment.design.methods
    group_weights = experiment.tables.group_weights
    group_sizes = np.array(experiment.design.sizes)
    sizes = np.where(np.ptp(group_sizes, axis=1) == 0, group_sizes[:, 0], 1 / (1 / group_sizes @ group_weights))
    shape = len(METRICS), len(methods), len(sizes)
    means = sums["metrics"][0] / replicates
    covariance = (sums["products"][0] / replicates - means[:, :, None] * means[:, None]) / (replicates - 1)
    stderrs = np.sqrt(np.maximum(np.linalg.diagonal(covariance), 0))
    map_error, ks, cost = (
        {method: MeanBySize(sizes, mean, stderr) for method, mean, stderr in zip(methods, *rows, strict=True)}
        for rows in zip(means.reshape(shape), stderrs.reshape(shape), strict=True)
    )
    level_counts = sums["levels"][0]
    failure_counts = {"sieve": replicates - level_counts.sum(axis=1), "quantile": np.zeros(len(sizes))}
    return ParitySweep(
        groups=groups,
        group_sizes=group_sizes,
        sizes=sizes,
        replicates=replicates,
        map_error=map_error,
        ks=ks,
        cost=cost,
        true_cost=float(group_weights @ compute_group_costs(experiment.tables.quantiles, group_weights)),
        failure_share={method: failure_counts[method] / replicates for method in methods},
        level_shares=dict(zip(LEVELS, level_counts.T / replicates, strict=True)) if "sieve" in methods else {},
        _covariance=covariance.reshape(*shape, *shape[1:]),
    )
