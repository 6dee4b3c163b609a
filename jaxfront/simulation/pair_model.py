"""When two Gaussian groups can be solved from their Bartlett factors, and the constants for doing so."""

import numpy as np

from jaxfront.core.sampling.pair_path import MAX_EXACT_FEATURES, PairModel
from jaxfront.data.array_types import Floats, Integers
from jaxfront.simulation.gaussian import GaussianPopulation
from jaxfront.simulation.populations import Population

MIN_SHARE = 1e-4
"""The solver inverts one group's factor, so its rounding error is about eps over that group's smallest share."""
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 4
"""With fewer rows beyond the coefficients, nearly singular draws are common enough for that error to matter."""
MIN_ITERATIVE_ROWS_PER_FEATURE = 1.2
"""With fewer, the iteration takes so many steps that a direct solve is faster."""
RESIDUAL_TOLERANCE = 2e-7
"""Chosen empirically, so that risks are within 1e-7 of a direct solve's with a margin of about four."""


def build_pair_model(population: Population, sizes: Integers, grid: Floats) -> PairModel | None:
    """Return the constants of the two-group solver, or None if it does not apply."""
    if not isinstance(population, GaussianPopulation) or not population.is_diagonal:
        return None
    factor = population.sampler.factor
    d = factor.shape[1] - 1
    min_size = max(
        d + MIN_RESIDUAL_DEGREES_OF_FREEDOM, MIN_ITERATIVE_ROWS_PER_FEATURE * d if d > MAX_EXACT_FEATURES else 0
    )
    # The factor is not square if the features have means and the model has no intercept.
    if factor.shape[2] != d + 1 or min(sizes) < min_size or population.min_share < MIN_SHARE:
        return None

    variances = np.linalg.diagonal(population.working_moments.xx)
    roots = factor[:, :d, :d]
    inverse_roots = roots / variances[..., None]  # F F' is diagonal
    noise_scales = factor[:, d, d]
    return PairModel(
        coupling=np.sqrt(sizes[1] / sizes[0]) * inverse_roots[1].T @ roots[0],
        inverse_roots=inverse_roots,
        second_root=roots[1].T,
        group_coef=population.working_moments.xy / variances,
        noise_scales=noise_scales,
        tolerance=_choose_tolerance(variances[0] / variances[1], noise_scales, sizes, grid),
    )


def _choose_tolerance(eigenvalues: Floats, noise_scales: Floats, sizes: Integers, grid: Floats) -> np.float64:
    """Return the residual norm at which the iteration stops, from the population's `eigenvalues` of B B'.

    An error e in y changes the root of group 1's risk by at most |e| / sqrt(n_1), and that of group 0's by at most
    sqrt(largest eigenvalue) times as much. Both are compared with the noise, below which no risk falls. A sample's
    norm understates the population's by up to 1 - sqrt(d / n). At a shift s = w_1 / w_0 the error is only
    s / (s + smallest eigenvalue) of the residual, of which up to a factor of 10 is used, since larger shifts then lead.
    """
    noise_scale = min(noise_scales[1], noise_scales[0] / np.sqrt(eigenvalues.max()))
    sample_factor = 1 - np.sqrt(len(eigenvalues) / min(sizes))
    max_odds = np.max(grid[:, 0] / np.where(grid[:, 1] > 0, grid[:, 1], np.inf))
    shift_factor = min(10, 1 + eigenvalues.min() * max_odds)
    return RESIDUAL_TOLERANCE * np.sqrt(sizes[1]) * noise_scale * sample_factor * shift_factor
