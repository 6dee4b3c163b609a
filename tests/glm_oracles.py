"""Inputs for generalized linear models, and a plain solver that shares no code with the package's."""

import numpy as np

import jaxfront as jf
from jaxfront.data.loss_option import resolve_loss

LOSSES = ["log_loss", "poisson", "gamma", jf.losses.Tweedie(1.5)]


def make_rows(loss, row_count=400, feature_count=3, group_count=2, seed=0):
    """Return X, y and group labels. The groups differ in size, in their features and in their slopes."""
    rng = np.random.default_rng([seed, 1])  # independent of the `rng` fixture
    sizes = np.linspace(2, 1, group_count)
    groups = rng.choice(group_count, row_count, p=sizes / sizes.sum())
    X = rng.normal(size=(row_count, feature_count)) + 0.3 * groups[:, None] / group_count
    eta = 0.2 + X @ np.linspace(0.5, -0.3, feature_count) + 0.6 * np.cos(3 * groups) * X[:, -1]
    if loss == "log_loss":
        return X, (rng.logistic(size=row_count) < eta).astype(float), groups
    counts, amounts = rng.poisson(np.exp(eta)), rng.gamma(2, 0.5, row_count)
    return X, {"poisson": 1.0 * counts, "gamma": amounts * np.exp(eta)}.get(loss, amounts * counts), groups


def compute_row_weights(groups, group_weights, sample_weight=1.0):
    """Return each row's weight in sum_k w_k R_k."""
    sample_weight = np.broadcast_to(sample_weight, groups.shape)
    return (np.asarray(group_weights) / np.bincount(groups, sample_weight))[groups] * sample_weight


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def fit_by_newton(loss, design, y, row_weights, offset=0.0, penalty=0.0, start=None):
    """Return the minimizer of the weighted loss plus sum(penalty * coef^2), by Newton steps that are halved."""
    loss = resolve_loss(loss)
    coef = np.zeros(design.shape[1]) if start is None else start
    penalty = np.broadcast_to(penalty, coef.shape)

    def compute_objective(coef):
        with np.errstate(all="ignore"):
            return row_weights @ loss.compute_deviance(y, design @ coef + offset) + penalty @ coef**2

    for _ in range(100):
        gradients, curvatures = loss.compute_derivatives(y, design @ coef + offset)
        hessian = design.T * (row_weights * curvatures) @ design + 2 * np.diag(penalty)
        step = np.linalg.solve(hessian, design.T @ (row_weights * gradients) + 2 * penalty * coef)
        if np.abs(step).max() < 1e-9:
            return coef - step
        while not compute_objective(coef - step) <= compute_objective(coef) * (1 + 1e-12):
            step /= 2
        coef = coef - step
    raise AssertionError("The oracle did not converge.")


def compute_risks(loss, y, eta, groups, sample_weight=1.0):
    """Return each group's mean loss."""
    shares = compute_row_weights(groups, np.ones(groups.max() + 1), sample_weight)
    return np.bincount(groups, shares * resolve_loss(loss).compute_deviance(y, eta))


def refit_without_each_unit(loss, X, y, groups, group_weights, units=None, sample_weight=1.0, offset=0.0):
    """Return each group's mean loss under real refits without each row, or each of `units`."""
    design, row_weights = add_intercept(X), compute_row_weights(groups, group_weights, sample_weight)
    units = np.arange(len(y)) if units is None else units
    start = fit_by_newton(loss, design, y, row_weights, offset)
    eta = design @ start + offset
    for unit in np.unique(units[row_weights > 0]):
        is_kept = units != unit
        kept_offset = np.broadcast_to(offset, y.shape)[is_kept]
        coef = fit_by_newton(loss, design[is_kept], y[is_kept], row_weights[is_kept], kept_offset, start=start)
        eta[~is_kept] = (design @ coef + offset)[~is_kept]
    return compute_risks(loss, y, eta, groups, sample_weight)
