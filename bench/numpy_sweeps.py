"""The rivals of `sweep`: both estimators' true risks in NumPy, in chunks, on all cores.

A sampler is a function `draw(rng, replicate_count)` that returns sample moments (replicate_count, K, d + 1, d + 1).
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits


def build_joint_moments(covariances, coefs, noise_variances):
    """Return the (K, d + 1, d + 1) second moments of (x, y)."""
    xy = (covariances @ coefs[..., None])[..., 0]
    yy = noise_variances + np.vecdot(xy, coefs)
    return np.block([[covariances, xy[..., None]], [xy[:, None], yy[:, None, None]]])


def make_gaussian_sampler(joint, size):
    """Return a sampler that draws `size` Gaussian rows for each group."""
    roots = np.linalg.cholesky(joint)

    def draw(rng, replicate_count):
        rows = rng.standard_normal((replicate_count, len(joint), size, joint.shape[-1]))
        return roots @ (rows.mT @ rows) @ roots.mT / size

    return draw


def make_bartlett_sampler(joint, size):
    """Return a sampler that draws the Wishart matrices of `size` rows by the Bartlett decomposition."""
    roots, column_count = np.linalg.cholesky(joint), joint.shape[-1]
    lower_indices, diagonal_indices = np.tril_indices(column_count, -1), np.arange(column_count)

    def draw(rng, replicate_count):
        factor = np.zeros((replicate_count, *joint.shape))
        factor[..., lower_indices[0], lower_indices[1]] = rng.standard_normal(
            (replicate_count, len(joint), len(lower_indices[0]))
        )
        factor[..., diagonal_indices, diagonal_indices] = np.sqrt(
            rng.chisquare(size - diagonal_indices, (replicate_count, len(joint), column_count))
        )
        factor = roots @ factor
        return factor @ factor.mT / size

    return draw


def make_resampler(tables, size):
    """Return a sampler that draws `size` rows with replacement from each of `tables`."""

    def draw(rng, replicate_count):
        samples = [table.take(rng.integers(len(table), size=(replicate_count, size)), axis=0) for table in tables]
        return np.stack([rows.mT @ rows for rows in samples], axis=1) / size

    return draw


def solve_path(xx, xy, group_weights):
    """Return the (R, L, d) coefficients of R replicates, by one linear solve for each grid point."""
    replicate_count, group_count, d = xy.shape
    mixed_xx = (group_weights @ xx.reshape(replicate_count, group_count, -1)).reshape(replicate_count, -1, d, d)
    return np.linalg.solve(mixed_xx, (group_weights @ xy)[..., None])[..., 0]


def solve_path_with_eigh(xx, xy, group_weights):
    """Return the (R, L, d) coefficients for two groups, by one generalized eigendecomposition for each replicate."""
    whitening = np.linalg.inv(np.linalg.cholesky(xx[:, 0] + xx[:, 1]))
    shares, vectors = np.linalg.eigh(whitening @ xx[:, 0] @ whitening.mT)
    basis = whitening.mT @ vectors
    return (group_weights @ (xy @ basis)) / (group_weights @ np.stack([shares, 1 - shares], axis=1)) @ basis.mT


def solve_path_with_cholesky(xx, xy, group_weights):
    """Return the (R, L, d) coefficients of R replicates, by one Cholesky factorization for each grid point."""
    from scipy.linalg import solve

    mixed_xx = np.tensordot(xx, group_weights, (1, 1)).transpose(0, 3, 1, 2)
    return solve(mixed_xx, (group_weights @ xy)[..., None], assume_a="pos", check_finite=False)[..., 0]


def run_sweep(joint, draw, solve, group_weights, replicates, chunk_size):
    """Return each estimator's mean risk, its standard deviation, and its share below the frontier, each (E, L, K)."""
    return prepare_sweep(joint, draw, group_weights)(solve, replicates, chunk_size)


def prepare_sweep(joint, draw, group_weights, ridge=0.0):
    """Return `run_sweep` as a function of its other arguments, with the work on the population already done."""
    xx, xy, yy = joint[:, :-1, :-1], joint[:, -1, :-1], joint[:, -1, -1]
    (group_count, d), point_count = xy.shape, len(group_weights)
    known_covariance_map = np.linalg.solve(
        np.tensordot(group_weights, xx, 1)[:, None], group_weights[..., None, None] * xx
    )
    known_covariance_map = known_covariance_map.transpose(1, 3, 0, 2).reshape(group_count * d, point_count * d)

    def compute_risks(coef):
        flat = coef.reshape(-1, d)
        return (yy + np.einsum("knd,nd->nk", flat @ xx, flat) - 2 * flat @ xy.T).reshape(-1, point_count, group_count)

    frontier = compute_risks(solve_path(xx[None], xy[None], group_weights))
    vertices = [np.argmax(group_weights[:, k]) for k in range(group_count)]

    def simulate_chunk(solve, start, count):
        sample = draw(np.random.default_rng(start), count)
        empirical = solve(sample[..., :-1, :-1], sample[..., -1, :-1], group_weights)
        known_covariance = empirical[:, vertices].reshape(-1, group_count * d) @ known_covariance_map
        models = [empirical, known_covariance]
        if ridge:
            penalty = ridge * sample[..., :-1, :-1].mean(axis=1, keepdims=True) * np.eye(d)
            models.append(solve(sample[..., :-1, :-1] + penalty, sample[..., -1, :-1], group_weights))
        excess = np.stack(list(map(compute_risks, models)), axis=1) - frontier
        return np.stack([excess.sum(0), (excess**2).sum(0), (excess < 0).sum(0)])

    def simulate(solve, replicates, chunk_size):
        starts = range(0, replicates, chunk_size)
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            sums = pool.map(lambda start: simulate_chunk(solve, start, min(chunk_size, replicates - start)), starts)
            mean, mean_square, share_below = sum(sums) / replicates
        return frontier + mean, np.sqrt(mean_square - mean**2), share_below

    return simulate
