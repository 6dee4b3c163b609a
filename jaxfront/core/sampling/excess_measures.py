"""Measures for the runner that split each replicate's excess risk into variance, bias and cross term."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxfront.core.lanes.arrays import map_lanes, sum_products
from jaxfront.core.linear.batched import solve_batched_path
from jaxfront.core.sampling.experiment import Measurements
from jaxfront.core.sampling.population_path import PopulationPath
from jaxfront.core.sampling.samplers import Draw
from jaxfront.core.sampling.sweep import fit_path
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.moments import Moments


def _split_excess(
    population_path: PopulationPath,
    coef: Float[Array, "d L R"],
    center: Float[Array, "d L R"],
    linear_error: Float[Array, "d L R"],
    is_remainder: bool = False,
) -> Measurements:
    """Return each replicate's variance, bias and cross term, each (K, L, R), and its model.

    With b the population's path and |v|_k^2 = v' xx_k v, they are |coef - center|_k^2, |center - b|_k^2 and
    grad R_k(b)' (center - b - linear_error).

    `linear_error` is the first-order part of center - b. Its mean is 0, and as a control variate it leaves the cross
    term a relative Monte Carlo error that does not grow with the sizes. With `is_remainder`, its squared norm is
    subtracted from the bias.
    """
    error = center - population_path.coef.T[..., None]
    cross = sum_products(population_path.slopes.swapaxes(0, 1)[..., None], (error - linear_error)[:, None])
    bias = population_path.compute_squared_norms(error)
    if is_remainder:
        bias = bias - population_path.compute_squared_norms(linear_error)
    return [population_path.compute_squared_norms(coef - center), bias, cross], [coef]


def _compute_linear_error(population_path: PopulationPath, sample: Moments) -> Float[Array, "d L R"]:
    """Return S^-1 sum_k w_k (xy_k - xx_k b), with xx and xy from `sample`, and S and b from the population."""

    def compute_lane(moments: Moments) -> Array:
        return population_path.systems.solve(moments.xy - jnp.einsum("kij,lj->lki", moments.xx, population_path.coef)).T

    return map_lanes(compute_lane, sample)


def split_by_noise(population_path: PopulationPath, draw: Draw) -> Measurements:
    """Split eq 12's excess under a correct linear model, where the fit without noise is its mean given the features."""
    noiseless_xy = sum_products(draw.moments.xx.swapaxes(0, 1), population_path.group_coef.T[..., None, None])
    noiseless = draw.moments._replace(xy=noiseless_xy)
    inward_steps = draw.get_inward_steps(population_path.min_share)

    def solve_path(xy: Array) -> Array:
        return solve_batched_path(draw.moments._replace(xy=xy), population_path.systems.group_weights, inward_steps)

    coef, center = lax.map(solve_path, jnp.stack([draw.moments.xy, noiseless_xy]))
    return _split_excess(population_path, coef, center, _compute_linear_error(population_path, noiseless))


def split_empirical(population_path: PopulationPath, draw: Draw, is_remainder: bool = False) -> Measurements:
    """Split eq 12's excess on any population. Variance and bias do not separate, so the bias holds their sum."""
    inward_steps = draw.get_inward_steps(population_path.min_share)
    coef = solve_batched_path(draw.moments, population_path.systems.group_weights, inward_steps)
    linear_error = _compute_linear_error(population_path, draw.unbiased or draw.moments)
    if draw.unbiased:  # a group's score has a nonzero mean, which must not scale with its random total
        scaled_slopes = population_path.slopes.mT[..., None] * draw.unbiased.count[:, None, None] / 2
        linear_error += map_lanes(lambda slopes: population_path.systems.solve(slopes.swapaxes(0, 1)).T, scaled_slopes)
    return _split_excess(population_path, coef, coef, linear_error, is_remainder)


def split_known_covariance(population_path: PopulationPath, draw: Draw, is_remainder: bool = False) -> Measurements:
    """Split eq 13's excess on any population. Variance and bias do not separate, so the bias holds their sum."""
    systems = population_path.systems
    _, group_coef = fit_path(draw, systems.group_weights[:0], population_path.min_share)
    coef = population_path.combine_group_coef(group_coef)
    linear_error = map_lanes(
        lambda moments: systems.solve(moments.xy - jnp.matvec(moments.xx, population_path.group_coef)).T,
        draw.unbiased or draw.moments,
    )
    return _split_excess(population_path, coef, coef, linear_error, is_remainder)


# Module-level objects, so that every simulation shares their compiled programs.
split_remainder = functools.partial(split_empirical, is_remainder=True)
split_known_covariance_remainder = functools.partial(split_known_covariance, is_remainder=True)
