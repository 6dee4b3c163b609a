"""Monte Carlo sweeps over the whole grid."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_grid
from jaxfront.data.scalars import validate_choice, validate_number
from jaxfront.formulas.moments import Moments
from jaxfront.simulation.designs import validate_design
from jaxfront.simulation.distribution_shift import DistributionShift, build_distribution_shift
from jaxfront.simulation.extra_estimators import ExtraEstimators
from jaxfront.simulation.gaussian import GaussianPopulation
from jaxfront.simulation.glm_monte_carlo import GlmMonteCarlo
from jaxfront.simulation.glm_path import describe_separation
from jaxfront.simulation.monte_carlo import MonteCarlo, validate_replicates
from jaxfront.simulation.pair_model import build_pair_model
from jaxfront.simulation.populations import Population, build_population_path, require_population
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.risk_tables import RiskTables, describe_failures
from jaxfront.simulation.runner.loop import run_job, run_pilot
from jaxfront.simulation.sample_size import DOF_FOR_ESTIMATE, compute_residual_dof, describe_shortfalls, list_estimators
from jaxfront.simulation.summaries import PILOT_COUNT, Summarizer
from jaxfront.simulation.sweep_result import Sweep
from jaxfront.simulation.user_functions import trace_functions, validate_functions


def sweep(
    population: Population,
    sizes: Any = None,
    lambdas: Any = 50,
    replicates: int = 10_000,
    seed: int = 0,
    keep: bool = False,
    *,
    n_clusters: int | None = None,
    estimators: Mapping[str, Callable[[Moments, Any], Any]] | None = None,
    row_estimators: Mapping[str, Callable[..., Any]] | None = None,
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    quantiles: float | Sequence[float] | None = None,
    test_population: Population | None = None,
    ridge: float | str = 0.0,
    devices: Any = None,
    dtype: Any = "float64",
    checkpoint: str | os.PathLike[str] | None = None,
) -> Sweep:
    """Draw many samples, fit the frontier to each, and score every fit on the population.

    All estimators share the draws. A replicate depends only on the seed and its index, so a longer sweep
    extends a shorter one, and the number of devices changes nothing but rounding.

    Args:
        population: What to draw from.
        sizes: The rows in a replicate: one count for all groups, or one for each. With clusters, they are drawn
            without replacement from the drawn clusters. By default those are kept whole.
        lambdas: A count of evenly spread points, an array of weights on the first group, or (L, K) weights.
        replicates: The number of samples to draw. Memory does not grow with it unless `keep` is set.
        seed: Fixes the draws.
        keep: Whether to keep each replicate's risks and coefficients.
        n_clusters: The clusters in a replicate. A population with `clusters` requires it.
        estimators: Custom estimators by name: JAX functions from a sample's `Moments` and (L, K) weights to (L, d)
            coefficients. An intercept is the first column of the moments and the first coefficient. They require
            squared error.
        row_estimators: Custom estimators of one replicate's rows, by name: JAX functions
            `f(key, x, y, groups, group_weights)` that return (L, d) coefficients. x (n, d) and y (n,) are in the
            user's units, and an intercept is a first column of ones. `groups` (n,) holds sorted indices into the
            population's groups. Under a loss other than squared error, a population's offsets (n,) are a sixth
            argument if it has any. Other `sizes` need another compilation.
        statistics: JAX functions by name, from one replicate's (L, K) risks to an array of numbers or booleans. Each
            estimator's `Risks.statistics` holds their means and standard errors.
        quantiles: Levels from 0 to 1, for each estimator's `Risks.quantiles`. With `keep` they are exact. Otherwise
            they come from histograms, to within 2% of their distance from the population's risk or, for a strongly
            biased estimator, from its mean.
        test_population: A population with the same groups, features, intercept and loss, on which all risks are
            computed. Samples are still drawn from `population`, and `Sweep.population` holds its frontier's test risks.
        ridge: A penalty as in `fit_frontier`, or for squared error "loo", adds the estimator "ridge".
        devices: The JAX devices to shard over. By default all, on every process.
        dtype: "float64", or "float32" on the same draws. A population that float32 cannot resolve runs in float64.
        checkpoint: A file that the sweep saves to periodically, and resumes from.

    Returns:
        A `Sweep`, with each estimator's true risks over the replicates.

    Raises:
        TypeError: If either population is not a `Population`.
        ValueError: If an argument is invalid, no estimator exists at `sizes`, a function returns the wrong shape or
            dtype, the sweep exceeds the memory, or `checkpoint` is damaged or from another sweep.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> result = jf.sweep(population, sizes=30, lambdas=3, replicates=2000)
        >>> result.population[1].round(2).tolist(), result.empirical.mean[1].round(1).tolist()
        ([1.5, 1.5], [1.6, 1.6])
    """
    require_population(population)
    design = validate_design(population, sizes, n_clusters)
    sizes = np.rint(design.sizes).astype(int)
    grid = validate_grid(lambdas, population.groups)
    replicates = validate_replicates(replicates)
    requested_dtype = _validate_dtype(dtype)
    levels = _validate_quantiles(quantiles)
    keep = bool(keep)
    path = build_population_path(population, grid)
    shift = None if test_population is None else build_distribution_shift(population, path, test_population)
    is_glm = population.glm_rows is not None
    population_risks = shift.risks if shift else path.risks if is_glm else population.compute_risks(path.coef)
    has_enough_rows = sizes >= path.ranks
    use_float32 = requested_dtype == "float32" and _is_float32_accurate(population, has_enough_rows, shift)
    dtype = "float32" if use_float32 else "float64"
    extras = ExtraEstimators.from_arguments(population, sizes, grid.astype(dtype), ridge, estimators, row_estimators)
    traced_statistics = trace_functions(validate_functions(statistics, "statistics"), "statistics", (population_risks,))

    residual_dofs = {name: compute_residual_dof(path, sizes, name) for name in list_estimators(population.loss)}
    notes = [note for name, dof in residual_dofs.items() for note in describe_shortfalls(name, dof)]
    if not extras.names and (residual_dofs["empirical"] < DOF_FOR_ESTIMATE).all():
        remedies = [
            ("draw more rows",),
            ("pass ", Parameter("ridge")),
            ("pass ", Parameter("row_estimators" if is_glm else "estimators")),
        ]
        raise InputError(notes[0], remedies=remedies)
    if dtype != requested_dtype:
        notes.append("The groups' scales are too far apart for float32, so the sweep ran in float64.")
    residual_dofs |= dict.fromkeys(extras.names, np.full((len(grid), 1), np.inf))  # no size limit applies

    if shift:
        path = path._replace(risk_unit=shift.path.risk_unit)
    risk_unit = float(path.risk_unit)
    summarizer = None
    if is_glm or extras.estimators or extras.row_estimators or traced_statistics or levels is not None:
        is_defined = np.hstack(list(residual_dofs.values())).T >= DOF_FOR_ESTIMATE
        has_histograms = levels is not None and not keep
        summarizer = Summarizer.from_functions(
            list(traced_statistics.values()), has_histograms, population_risks, is_defined, risk_unit
        )
    measure = extras.build_measure(shift.path if shift else None)
    # An unused option is None, which equals its absence from a checkpoint.
    settings = extras.describe_settings() | {
        "statistics": [[name, *function.compute_digests()] for name, function in traced_statistics.items()] or None,
        "quantiles": None if levels is None else levels.tolist(),
        "test_population": shift.group_order if shift else None,
        "failure counts": summarizer is not None or None,
    }
    pair_model = build_pair_model(population, sizes, grid)
    simulation = (GlmMonteCarlo if is_glm else MonteCarlo)(
        population, path, measure, tuple(residual_dofs), design, seed, dtype, settings, test_population, pair_model
    )
    job = simulation.build_job()
    simulation.check_limits(job.cost, replicates if keep else 0)
    job = dataclasses.replace(job, cost=extras.add_row_cost(job.cost, len(grid)))
    if summarizer and summarizer.needs_pilot:
        pilot_sums = run_pilot(summarizer.extend_job(job), PILOT_COUNT, replicates, devices=devices, keep_records=keep)
        summarizer = summarizer.center_on_pilot(pilot_sums, risk_unit)
    job = summarizer.extend_job(job) if summarizer else job
    result = run_job(job, replicates, devices=devices, keep_records=keep, checkpoint_path=checkpoint)

    moments = ReplicateMoments.from_sums(result.sums, replicates, risk_unit)
    tables = RiskTables(
        population.groups, grid, population_risks, result, moments, summarizer, tuple(traced_statistics), levels
    )
    risks = {name: tables.build_risks(index, dof) for index, (name, dof) in enumerate(residual_dofs.items())}
    notes += [
        note for name, dof in residual_dofs.items() for note in describe_failures(name, risks[name], dof, replicates)
    ]
    deficient_count = moments.deficient_count
    if deficient_count and has_enough_rows.all():
        notes.append(
            f"In {deficient_count:,} replicates some group's rows left a coefficient open, as a missed category does."
        )
    if is_glm:
        notes += describe_separation(path.is_separated, moments.separated_counts, replicates)
    return Sweep(
        groups=population.groups,
        sizes=sizes,
        group_weights=grid,
        replicates=replicates,
        population=population_risks,
        estimators=risks,
        deficient_draws=deficient_count,
        notes=tuple(notes),
        _moments=moments,
        n_clusters=design.n_clusters,
        separated_draws=moments.separated_counts,
        risk_name=population.loss.risk_name,
    )


def _validate_quantiles(quantiles: Any) -> Floats | None:
    """Return the levels (Q,) from one level or a sequence, or None if there are none."""
    if quantiles is None:
        return None
    levels = [validate_number(level, "quantiles", 0, 1) for level in np.atleast_1d(np.asarray(quantiles, object))]
    return np.array(levels) if levels else None


def _validate_dtype(dtype: Any) -> str:
    with contextlib.suppress(TypeError):
        dtype = np.dtype(dtype).name
    validate_choice(dtype, "dtype", ("float64", "float32"))
    return dtype


def _is_float32_accurate(population: Population, has_enough_rows: Mask, shift: DistributionShift | None) -> bool:
    """Return whether float32 gives a replicate's coefficients to about three digits.

    Their error is eps over the smallest eigenvalue or, in a singular draw, the root of eps over the smallest share.
    A test population's moments must also be within float32's range.
    """
    if shift and not all(1e-20 < scale < 1e20 for scale in (shift.path.risk_unit, shift.feature_scale)):
        return False
    can_be_singular = not (isinstance(population, GaussianPopulation) and has_enough_rows.all())
    is_in_range = 1e-20 < population.working_moments.yy.max() < 1e20
    return is_in_range and population.min_eigenvalue > 1e-4 and not (can_be_singular and population.min_share < 0.05)
