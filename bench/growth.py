"""The growth in time and in NumPy's peak memory when one dimension of the input grows tenfold."""

from functools import partial

import jaxfront as jf
from bench import inputs
from bench.timing import format_duration, measure_median_seconds, measure_peak_bytes

MAX_GROWTH_RATIO = 12


def make_rows_job(function, n=20_000, d=5, groups=2, **options):
    X, y, labels = inputs.make_rows(n, d, groups)
    return partial(function, X, y, sensitive_features=labels, **options)


def make_scores_job(function, n=100_000, groups=2):
    scores, labels = inputs.make_scores(n, groups)
    return partial(function, scores, sensitive_features=labels)


def run_dominance_test(X, y, **options):
    return jf.dominance_test(X, y, incumbent=X[:, 0], **options)


def make_sweep_job(d=5, groups=2, rows=100, lambdas=21, replicates=2000):
    return partial(jf.sweep, jf.GaussianPopulation(*inputs.make_model(d, groups)), rows, lambdas, replicates)


JOBS = {
    "fit_frontier": (partial(make_rows_job, jf.fit_frontier), {"n": 300_000, "d": 20, "groups": 5, "lambdas": 300}),
    "confidence_band": (
        partial(make_rows_job, jf.confidence_band),
        {"n": 100_000, "d": 20, "groups": 5, "lambdas": 300},
    ),
    "dominance_test": (partial(make_rows_job, run_dominance_test), {"n": 100_000}),
    "ParityTransformer": (
        partial(make_scores_job, jf.ParityTransformer().fit_transform),
        {"n": 1_000_000, "groups": 5},
    ),
    "disparity": (partial(make_scores_job, jf.disparity), {"n": 1_000_000, "groups": 100}),
    "sweep": (make_sweep_job, {"replicates": 20_000, "lambdas": 300, "groups": 5, "rows": 1000, "d": 3}),
}


def run():
    for name, (make_job, sizes) in JOBS.items():
        for parameter, size in sizes.items():
            small_job, large_job = make_job(**{parameter: size}), make_job(**{parameter: 10 * size})
            small_seconds, large_seconds = measure_median_seconds(small_job, large_job, rounds=3)
            time_ratio, memory_ratio = (
                large_seconds / small_seconds,
                measure_peak_bytes(large_job) / measure_peak_bytes(small_job),
            )
            yield {
                "job": name,
                "what grows": f"{parameter}, from {size:,}",
                "before": format_duration(small_seconds),
                "after": format_duration(large_seconds),
                "time": f"{time_ratio:.1f}x",
                "memory": f"{memory_ratio:.1f}x",
                f"at most {MAX_GROWTH_RATIO}x": "met"
                if max(time_ratio, memory_ratio) <= MAX_GROWTH_RATIO
                else "MISSED",
            }
