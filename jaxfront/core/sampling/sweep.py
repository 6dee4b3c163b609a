"""Monte Carlo over the whole grid: draw samples, fit the estimators, and score them on the population."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.lanes.arrays import map_lanes, map_replicates
from jaxfront.core.linear.batched import estimate_min_share, solve_batched_path
from jaxfront.core.linear.path import as_group_weights, path
from jaxfront.core.sampling.draws import derive_replicate_streams, derive_stream
from jaxfront.core.sampling.experiment import Measurements
from jaxfront.core.sampling.population_path import PopulationPath
from jaxfront.core.sampling.row_estimators import RowEstimators, convert_coef
from jaxfront.core.sampling.samplers import Draw, GaussianSampler, as_sizes
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.moments import Moments, compute_group_risks

Estimator = Callable[[Moments, Float[Array, "L K"]], Float[Array, "L d"]]
"""(a sample's moments, group weights) -> coefficients."""


def fit_path(
    draw: Draw, group_weights: Float[Array, "L K"], min_share: Array
) -> tuple[Float[Array, "d L R"], Float[Array, "d K R"]]:
    """Return the empirical path of `draw`, and each group's least-squares fit, from one batched solve."""
    if draw.solve_path:
        return draw.solve_path(group_weights)
    vertices = jnp.eye(group_weights.shape[1], dtype=group_weights.dtype)
    grid = jnp.concatenate([group_weights, vertices])
    coef = solve_batched_path(draw.moments, grid, draw.get_inward_steps(min_share))
    return coef[:, : len(group_weights)], coef[:, len(group_weights) :]


def fit_in_coordinates(
    estimator: Estimator, transform: Float[Array, "p+1 d+1"], sample: Moments, group_weights: Float[Array, "L K"]
) -> Float[Array, "L p"]:
    """Run `estimator` on the moments of the rows (x, y) @ `transform`, and return models in the basis of `sample`."""
    sample = Moments.from_joint(transform.T @ sample.joint @ transform, sample.count)
    return convert_coef(jnp.asarray(estimator(sample, group_weights)), transform)


def score_estimators(
    estimators: tuple[Estimator, ...],
    population_path: PopulationPath,
    draw: Draw,
    *,
    row_estimators: RowEstimators | None = None,
    test_path: PopulationPath | None = None,
) -> Measurements:
    """Return the excess risks (K, L, R) and the models (d, L, R) of eq 12, eq 13, `estimators` and `row_estimators`.

    The excess risks are those of `test_path`, if it is given. `row_estimators` requires `draw.streams`.
    """
    group_weights = population_path.systems.group_weights
    empirical, group_coef = fit_path(draw, group_weights, population_path.min_share)
    models = [empirical, population_path.combine_group_coef(group_coef)]
    models += map_lanes(lambda sample: [estimator(sample, group_weights).T for estimator in estimators], draw.moments)
    if row_estimators is not None:
        models += map_lanes(lambda stream: row_estimators.fit(stream, group_weights), draw.streams)
    scoring_path = population_path if test_path is None else test_path
    return [scoring_path.compute_excess_risks(coef) for coef in models], models


class SweepRisks(NamedTuple):
    """The result of `sweep`: risks on the population.

    Attributes:
        population: (L, K) the risks of the population's path.
        empirical: (replicates, L, K) the risks of each replicate's empirical path, eq 12.
        known_covariance: (replicates, L, K) the risks of each replicate's known-covariance path, eq 13.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> xx, xy, yy = jnp.ones((2, 1, 1)), jnp.array([[1.0], [2.0]]), jnp.array([2.0, 5.0])
        >>> population = core.Moments(xx, xy, yy, count=jnp.ones(2))
        >>> result = core.sweep(jax.random.key(0), population, 20, jnp.array([0.0, 0.5, 1.0]))
        >>> result.population.shape, result.empirical.shape
        ((3, 2), (128, 3, 2))
    """

    population: Float[Array, "L K"]
    empirical: Float[Array, "replicates L K"]
    known_covariance: Float[Array, "replicates L K"]


@jit_kernel("replicates", "intercept")
def sweep(
    key: PRNGKeyArray,
    population: Moments,
    sizes: Array,
    lambdas: Float[Array, "L *K"],
    replicates: int = 128,
    intercept: bool | None = None,
) -> SweepRisks:
    """Draw Gaussian samples as `draw_moments` does, and score eq 12 and eq 13 over the grid on each.

    It keeps every replicate and is differentiable. `jaxfront.sweep` runs long studies in constant memory.

    Args:
        key: A JAX random key.
        population: The moments of K groups.
        sizes: As in `draw_moments`.
        lambdas: (L, K) group weights or, with two groups, (L,) weights on the first.
        replicates: The number of samples. It is static.
        intercept: As in `draw_moments`.

    Returns:
        The population risks of the population's path, and of each replicate's two estimates of it.

    Raises:
        TypeError: If `population` is the `moments` of a population that is not Gaussian.
        ValueError: If the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> xx, xy, yy = jnp.ones((2, 1, 1)), jnp.array([[1.0], [2.0]]), jnp.array([2.0, 5.0])
        >>> population = core.Moments(xx, xy, yy, count=jnp.ones(2))
        >>> result = core.sweep(jax.random.key(0), population, 20, jnp.array([0.0, 0.5, 1.0]))
        >>> print(f"{result.population[1].mean():.2f} {result.empirical[:, 1].mean():.1f}")
        1.25 1.3
    """
    group_weights = jnp.atleast_2d(as_group_weights(lambdas, population))
    sampler = GaussianSampler.from_moments(population, intercept)
    stream = derive_stream(key)

    def fit_replicates(indices: Array) -> tuple[Array, Array]:
        draw = sampler.draw(derive_replicate_streams(stream, indices), as_sizes(sizes, population))
        return fit_path(draw, group_weights, estimate_min_share(population.xx))

    def fit_known_covariance(group_coef: Array) -> Array:
        return path(population._replace(xy=jnp.matvec(population.xx, group_coef)), group_weights)

    empirical, group_coef = map_replicates(fit_replicates, jnp.arange(replicates), population.xy.shape[1])
    models = path(population, group_weights), empirical.T, jax.vmap(fit_known_covariance)(group_coef.T)
    return SweepRisks(*(compute_group_risks(population, coef) for coef in models))
