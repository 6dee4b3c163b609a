"""Slow reference implementations, and random inputs for them."""

from fractions import Fraction

import numpy as np

import jaxfront as jf
from jaxfront.core import Moments


def make_random_model(rng, d, n_groups=2):
    """Covariances, coefficients and noise variances."""
    roots = rng.normal(size=(n_groups, d, 2 * d + 2))
    return roots @ roots.mT / (2 * d + 2), rng.normal(size=(n_groups, d)) / d**0.5, rng.uniform(0.5, 2, n_groups)


def make_model_moments(covariances, coefs, noise):
    covariances, coefs = np.asarray(covariances, float), np.asarray(coefs, float)
    xy = np.einsum("kij,kj->ki", covariances, coefs)
    return Moments(covariances, xy, np.asarray(noise) + np.vecdot(xy, coefs), np.ones(len(xy)))


def make_figure_5_population(panel):
    """The population and sizes of a panel of the paper's Figure 5."""
    spreads, sizes = {"a": ((1, 2.5), (30, 30)), "b": ((1.75, 1.75), (50, 30))}[panel]
    return jf.GaussianPopulation([s**2 * np.eye(12) for s in spreads], [np.eye(12)[0], np.zeros(12)]), sizes


def make_random_rows(rng, sizes=(60, 40), d=3):
    """Groups that differ in their features, slopes and noise."""
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(groups), d)) * rng.uniform(0.5, 2, (len(sizes), d))[groups] + 0.5 * groups[:, None]
    slopes = rng.normal(size=(len(sizes), d))
    return X, np.vecdot(X, slopes[groups]) + rng.normal(size=len(groups)) * (1 + 0.2 * groups), groups


def make_loss_rows(rng, loss, sizes=(200, 150)):
    """`make_random_rows` with a target in the range of the loss named `loss`."""
    X, y, groups = make_random_rows(rng, sizes)
    if loss == "log_loss":
        return X, 1.0 * (y / 2 + rng.logistic(size=len(y)) > 0), groups
    return X, {"squared_error": y, "gamma": np.exp(y / 4), "poisson": 1.0 * rng.poisson(np.exp(y / 4))}[loss], groups


def compute_row_weights(groups, group_weights, sample_weight=None):
    sample_weight = np.ones(len(groups)) if sample_weight is None else sample_weight
    return sample_weight * (np.asarray(group_weights) / np.bincount(groups, sample_weight))[groups]


def solve_weighted_least_squares(X, y, row_weights):
    """The intercept and coefficients, by an SVD of standardised columns."""
    center, scale = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    design = np.column_stack([np.ones(len(X)), (X - center) / scale]) * np.sqrt(row_weights)[:, None]
    solution = np.linalg.lstsq(design, y * np.sqrt(row_weights), rcond=1e-13)[0]
    return solution[0] - center @ (solution[1:] / scale), solution[1:] / scale


def compute_exact_loo_residuals(X, y, row_weights, row_indices):
    """The residuals of the rows at `row_indices` under refits without them, in rational arithmetic."""
    rows, row_weights = (
        np.frompyfunc(Fraction, 1, 1)(values) for values in (np.c_[np.ones(len(y)), X, y], row_weights)
    )
    gram, residuals = (rows.T * row_weights) @ rows, []
    for row, weight in zip(rows[row_indices], row_weights[row_indices], strict=True):
        remainder = gram - weight * np.outer(row, row)
        for j in range(len(row) - 1):  # eliminate each feature from the row and from the normal equations
            pivot = remainder[j] / remainder[j, j]
            row, remainder = row - row[j] * pivot, remainder - np.outer(remainder[:, j], pivot)
        residuals.append(float(row[-1]))
    return np.array(residuals)


def solve_path(moments, group_weights):
    return np.linalg.solve(np.tensordot(group_weights, moments.xx, 1), (group_weights @ moments.xy)[..., None])[..., 0]


def compute_true_risks(moments, coef):
    return moments.yy - 2 * coef @ moments.xy.T + np.einsum("...i,kij,...j->...k", coef, moments.xx, coef)


def simulate_rows(draw_rows, population, sizes, group_weights, replicates):
    """True risks of eq 12 and eq 13, (replicates, L, K). `draw_rows(k, shape)` gives x and y."""
    samples = [draw_rows(k, (replicates, n)) for k, n in enumerate(sizes)]
    xx = np.stack([x.mT @ x / x.shape[1] for x, _ in samples], axis=1)
    xy = np.stack([np.einsum("rnd,rn->rd", x, y) / x.shape[1] for x, y in samples], axis=1)
    empirical = np.linalg.solve(np.einsum("lk,rkij->rlij", group_weights, xx), (group_weights @ xy)[..., None])[..., 0]
    cross_moments = (population.xx @ np.linalg.solve(xx, xy[..., None]))[..., 0]
    known_covariance = np.linalg.solve(
        np.tensordot(group_weights, population.xx, 1), (group_weights @ cross_moments)[..., None]
    )[..., 0]
    return compute_true_risks(population, empirical), compute_true_risks(population, known_covariance)


def compute_finite_difference(function, point, direction, step=1e-5):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def solve_exactly(X, y, row_weights):
    """The intercept and coefficients of weighted least squares, as fractions."""
    rows, row_weights = (
        np.frompyfunc(Fraction, 1, 1)(values) for values in (np.c_[np.ones(len(y)), X, y], row_weights)
    )
    system = ((rows.T * row_weights) @ rows)[:-1]
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1]


def compute_exact_risks(X, y, groups, group_weights):
    """The coefficients and each group's risk in rational arithmetic. A weight of 0 is taken as its limit."""
    solution = solve_exactly(X, y, compute_row_weights(groups, np.maximum(group_weights, 1e-80)))
    rows = np.frompyfunc(Fraction, 1, 1)(np.c_[np.ones(len(y)), X, y])
    residuals = (rows[:, -1] - rows[:, :-1] @ solution).astype(float)
    return solution[1:].astype(float), np.bincount(groups, residuals**2) / np.bincount(groups)
