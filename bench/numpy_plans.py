"""The rival and oracle of `allocate`: a search over integer sizes with common random numbers, in NumPy."""

import functools

import numpy as np


def make_weighted_excess(covariances, coefs, noise_variances, group_weights, max_sizes, draw_count, seed=0):
    """Return a function from sample sizes, up to `max_sizes`, to the weighted excess risk of eq 12.

    All sizes share the same draws of the features, and the noise is integrated out.
    """
    rng, d = np.random.default_rng(seed), coefs.shape[1]
    mixed_covariance = np.tensordot(group_weights, covariances, 1)
    whitening = np.linalg.inv(np.linalg.cholesky(mixed_covariance))
    offsets = coefs - np.linalg.solve(mixed_covariance, np.einsum("k,kij,kj->i", group_weights, covariances, coefs))
    offsets = offsets @ np.linalg.inv(whitening)
    roots = whitening @ np.linalg.cholesky(covariances)
    rows = [rng.standard_normal((draw_count, int(count), d)) for count in max_sizes]

    @functools.cache
    def compute_gram(group, size):
        x = rows[group][:, :size]
        return roots[group] @ (x.mT @ x) @ roots[group].T / size

    @functools.cache
    def compute_excess(*sizes):
        grams = [compute_gram(group, size) for group, size in enumerate(sizes)]
        inverse = np.linalg.inv(sum(weight * gram for weight, gram in zip(group_weights, grams, strict=True)))
        noise_covariance = sum(
            weight**2 * variance / n * gram
            for weight, variance, n, gram in zip(group_weights, noise_variances, sizes, grams, strict=True)
        )
        residual_moments = sum(
            weight * gram @ offset for weight, gram, offset in zip(group_weights, grams, offsets, strict=True)
        )
        return (
            np.sum((inverse @ noise_covariance) * inverse) + np.sum((inverse @ residual_moments[..., None]) ** 2)
        ) / draw_count

    return compute_excess


def search_budget_split(compute_excess, budget, min_size):
    """Return the two sizes that sum to `budget` and minimize `compute_excess`, by a grid search and step halving."""
    step = max(1, budget // 10)
    best_size = min(range(min_size, budget - min_size + 1, step), key=lambda n: compute_excess(n, budget - n))
    while step > 1:
        step = (step + 1) // 2
        candidate_sizes = [
            n for n in (best_size - step, best_size, best_size + step) if min_size <= n <= budget - min_size
        ]
        best_size = min(candidate_sizes, key=lambda n: compute_excess(n, budget - n))
    return best_size, budget - best_size
