"""The frontier of other losses, beside the fastest of scikit-learn's solvers and glum, warm-started along the grid."""

import warnings
from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import jaxfront as jf
from bench import inputs
from bench.timing import build_row, format_duration, measure_median_seconds, measure_peak_bytes, measure_seconds

ACCURACY = 1e-6
"""A rival runs at the loosest of `TOLERANCES` at which its linear predictors are this close to the frontier's."""
TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)


def make_rows(loss, n, d, group_count=2):
    """Return X, a yes/no or count target, and group labels. The slopes differ by group."""
    X, latent, labels = inputs.make_rows(n, d, group_count)
    y = latent > 0 if loss == "log_loss" else np.random.default_rng(1).poisson(np.exp(latent / 3))
    return X, y.astype(float), labels


def list_rivals(loss):
    """Return, by name, a function from a tolerance to an unpenalized estimator that starts from its last fit."""
    estimator, family = (LogisticRegression, "binomial") if loss == "log_loss" else (PoissonRegressor, "poisson")
    options = {"alpha": 0, "warm_start": True, "max_iter": 1000}
    return {
        "scikit-learn newton-cholesky": lambda tol: estimator(solver="newton-cholesky", tol=tol, **options),
        "scikit-learn lbfgs": lambda tol: estimator(solver="lbfgs", tol=tol, **options),
        "glum": lambda tol: GeneralizedLinearRegressor(family=family, gradient_tol=tol, **options),
    }


def time_rival(make_estimator, rows, frontier, indices):
    """Return the seconds of a warm-started fit at each of the grid `indices` after the first, or inf if inaccurate.

    Rows of weight 0 are dropped beforehand, which is not timed.
    """
    X, y, labels = rows

    def fit_point(estimator, index):
        sample_weight = (frontier.group_weights[index] / frontier.sizes)[labels] * len(y)
        used = slice(None) if sample_weight.all() else sample_weight > 0
        seconds = measure_seconds(partial(estimator.fit, X[used], y[used], sample_weight=sample_weight[used]))
        errors = X @ (estimator.coef_.ravel() - frontier.coef[index]) + estimator.intercept_ - frontier.intercept[index]
        return seconds, np.abs(errors).max()

    for tolerance in TOLERANCES:
        estimator, times = make_estimator(tolerance), []
        fit_point(estimator, indices[0])
        for index in indices[1:]:
            seconds, error = fit_point(estimator, index)
            if error > ACCURACY:
                break
            times.append(seconds)
        else:
            return np.mean(times)
    return np.inf


def compare(job, loss, rows, point_count, rival_fit_count, targets):
    """Yield a row for each `loo` in `targets`. The rival's time is scaled from `rival_fit_count` fits."""
    fit = partial(jf.fit_frontier, *rows[:2], sensitive_features=rows[2], loss=loss, lambdas=point_count)
    frontier = fit(loo=False)
    indices = (point_count - rival_fit_count) // 2 + np.arange(rival_fit_count + 1)
    with warnings.catch_warnings(action="ignore"):
        times = {name: time_rival(make, rows, frontier, indices) for name, make in list_rivals(loss).items()}
    rival = min(times, key=times.get)
    rival_seconds = times[rival] * len(frontier.coef)
    for loo, target in targets.items():
        (seconds,) = measure_median_seconds(partial(fit, loo=loo), rounds=3)
        yield build_row(
            f"{job}, {'with leave-one-out' if loo else 'loo=False'}",
            format_duration(seconds),
            f"{rival}, {rival_fit_count} fits scaled",
            format_duration(rival_seconds),
            f"{rival_seconds / seconds:.1f}x faster",
            f"{target}x" if target else "",
            rival_seconds / seconds >= target if target else None,
        )


def run():
    rows = make_rows("log_loss", 200_000, 30)
    yield from compare("200,000 x 30, log loss, 101 lambdas", "log_loss", rows, 101, 5, {False: 25, True: 10})
    yield from compare(
        "2,000 x 10, Poisson, 101 lambdas", "poisson", make_rows("poisson", 2000, 10), 101, 80, {True: 10}
    )
    rows = make_rows("log_loss", 50_000, 20, 5)
    yield from compare(
        "five groups, 50,000 x 20, log loss, 126 points", "log_loss", rows, 126, 40, {False: 5, True: None}
    )

    X, y, labels = make_rows("log_loss", 1_000_000, 50)
    peak_bytes = measure_peak_bytes(partial(jf.fit_frontier, X, y, sensitive_features=labels, loss="log_loss"))
    share = peak_bytes / X.nbytes
    yield build_row(
        "extra memory at 1e6 x 50",
        f"{peak_bytes / 1e6:.0f} MB",
        "X",
        "400 MB",
        f"{share:.0%}",
        "under 50%",
        share < 0.5,
    )
