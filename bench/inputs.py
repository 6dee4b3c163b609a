"""Synthetic inputs. Only NumPy is imported, so that a rival's process does not pay for importing JAX."""

import numpy as np


def make_model(d, group_count=2, seed=0):
    """Return random covariances (K, d, d), coefficients (K, d) and unequal noise variances (K,)."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(group_count, d, 2 * d + 2))
    return roots @ roots.mT / (2 * d + 2), rng.normal(size=(group_count, d)) / d**0.5, rng.uniform(0.5, 2, group_count)


def make_rows(n, d, group_count=2, seed=0):
    """Return X (n, d), y (n,) and shuffled group labels (n,). The slopes differ by group."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    labels = rng.permutation(np.arange(n) % group_count if group_count > 2 else (np.arange(n) % 10 < 3).astype(int))
    return X, X @ rng.normal(size=d) / d**0.5 + X[:, 0] * labels / group_count + rng.standard_normal(n), labels


def make_scores(n, group_count=2, seed=0):
    """Return lognormal scores (n,) whose shape differs by group, and their group labels (n,)."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n) % group_count)
    return np.exp(0.3 * labels / group_count + (0.4 + 0.2 * labels / group_count) * rng.standard_normal(n)), labels


def make_lambda_grid(point_count):
    """Return the (`point_count`, 2) group weights of evenly spaced lambdas."""
    lambdas = np.linspace(0, 1, point_count)
    return np.column_stack([lambdas, 1 - lambdas])
