"""`fit_frontier` beside one Gram matrix, and beside fairlearn."""

import warnings
from functools import partial

from fairlearn.reductions import BoundedGroupLoss, GridSearch, SquareLoss
from sklearn.linear_model import LinearRegression

import jaxfront as jf
from bench import inputs
from bench.timing import build_row, measure_peak_bytes, measure_speedup, measure_time_ratio


def run_grid_search(X, y, labels):
    with warnings.catch_warnings(action="ignore"):
        search = GridSearch(LinearRegression(), BoundedGroupLoss(SquareLoss(-1e9, 1e9)), grid_size=50)
        search.fit(X, y, sensitive_features=labels)


def run():
    X, y, labels = inputs.make_rows(1_000_000, 50)
    fit = partial(jf.fit_frontier, X, y, sensitive_features=labels)
    yield measure_time_ratio("1e6 x 50, 101 lambdas, loo=False", partial(fit, loo=False), "X.T @ X", lambda: X.T @ X, 4)
    yield measure_time_ratio("1e6 x 50, 101 lambdas", fit, "X.T @ X", lambda: X.T @ X, 20)
    peak_bytes = measure_peak_bytes(fit)
    yield build_row(
        "its extra memory",
        f"{peak_bytes / 1e6:.0f} MB",
        "X",
        "400 MB",
        f"{peak_bytes / X.nbytes:.0%}",
        "under 25%",
        peak_bytes < X.nbytes / 4,
    )
    small_inputs = inputs.make_rows(10_000, 10)
    fit = partial(jf.fit_frontier, *small_inputs[:2], sensitive_features=small_inputs[2], lambdas=50)
    yield measure_speedup(
        "1e4 x 10, 50 lambdas", fit, "fairlearn GridSearch", partial(run_grid_search, *small_inputs), 300, 3
    )
