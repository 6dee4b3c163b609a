"""`confidence_band` beside fairlearn's bootstrap, and beside one Gram matrix."""

from functools import partial

from fairlearn.metrics import MetricFrame
from sklearn.metrics import mean_squared_error

import jaxfront as jf
from bench import inputs
from bench.timing import build_row, measure_peak_bytes, measure_speedup, measure_time_ratio


def make_band_job(X, y, labels):
    return partial(jf.confidence_band, X, y, sensitive_features=labels)


def run():
    X, y, labels = inputs.make_rows(10_000, 10)
    metric_inputs = {"y_true": y, "y_pred": X[:, 0], "sensitive_features": labels}
    run_metric_frame = partial(
        MetricFrame,
        metrics=mean_squared_error,
        **metric_inputs,
        n_boot=100,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )
    yield measure_speedup(
        "band, 1e4 x 10, 101 lambdas",
        make_band_job(X, y, labels),
        "MetricFrame, 100 resamples",
        run_metric_frame,
        50,
        3,
    )
    X, y, labels = inputs.make_rows(1_000_000, 50)
    yield measure_time_ratio(
        "band, 1e6 x 50, 101 lambdas", make_band_job(X, y, labels), "X.T @ X", lambda: X.T @ X, 40, 3
    )
    small_peak_bytes, large_peak_bytes = (
        measure_peak_bytes(make_band_job(X[:n], y[:n], labels[:n])) for n in (100_000, 1_000_000)
    )
    growth = f"{(large_peak_bytes - small_peak_bytes) / 900_000:.1f} bytes a row"
    yield build_row(
        "its extra memory",
        f"{large_peak_bytes / 1e6:.0f} MB",
        "the same at 1e5 rows",
        f"{small_peak_bytes / 1e6:.0f} MB",
        growth,
        "no growth",
        large_peak_bytes < 1.25 * small_peak_bytes,
    )
