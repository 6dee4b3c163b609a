"""The head beside refitting a booster at each weight, and the audit beside fairlearn and NumPy."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.special import betaincinv, expit, stdtrit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, precision_score, zero_one_loss

import jaxfront as jf
from bench.timing import build_row, format_duration, measure_median_seconds, measure_speedup

POINT_COUNT = 101
TIMED_REFITS = 5
"""A refit takes as long at any weight, so the grid's time is scaled from this many."""
THRESHOLD = 0.5


def make_booster():
    """Return the name of the fastest installed booster, and an instance with 100 trees."""
    if find_spec("lightgbm"):
        from lightgbm import LGBMRegressor

        return "LightGBM", LGBMRegressor(verbose=-1)
    return "HistGradientBoosting", HistGradientBoostingRegressor(early_stopping=False)


def make_rows(row_count):
    rng = np.random.default_rng(0)
    groups = (rng.random(row_count) < 0.15).astype(int)
    X = rng.normal(size=(row_count, 20))
    X[:, :2] += 0.7 * groups[:, None]
    means = np.where(groups, X[:, 3] ** 2 - 2 * np.sin(X[:, 2]), X[:, 0] + X[:, 2])
    return X, means + 0.5 * rng.normal(size=row_count), groups


def refit_booster(booster, X, y, groups, lam):
    return booster.fit(X, y, sample_weight=(len(y) * np.array([lam, 1 - lam]) / np.bincount(groups))[groups])


def measure_head(description, X, y, groups):
    """Yield the rows for the time of the grid, and for the held-out risk at two weights on the small group."""
    name, booster = make_booster()
    training, test = (tuple(column[start::2] for column in (X, y, groups)) for start in (0, 1))
    model = jf.FrontierRegressor(estimator=booster, lambdas=POINT_COUNT)
    head_seconds, refit_seconds = measure_median_seconds(
        lambda: model.fit(*training[:2], sensitive_features=training[2]),
        lambda: [refit_booster(booster, *training, lam) for lam in np.linspace(0.1, 0.9, TIMED_REFITS)],
        rounds=3,
    )
    grid_seconds = refit_seconds * POINT_COUNT / TIMED_REFITS
    speedup, rival = grid_seconds / head_seconds, f"{name}, refitted at each weight"
    durations = format_duration(head_seconds), rival, format_duration(grid_seconds)
    yield build_row(f"head, {description}, 101 points", *durations, f"{speedup:.1f}x faster", "5x", speedup >= 5)
    for lam in (0.5, 0.1):
        risk, refit_risk = (
            jf.audit_predictions(test[1], scores, sensitive_features=test[2]).risks @ [lam, 1 - lam]
            for scores in (
                model.frontier_.predict(test[0], lam),
                refit_booster(booster, *training, lam).predict(test[0]),
            )
        )
        job, change = f"its held-out risk at weight {1 - lam:g} on the small group", risk / refit_risk - 1
        yield build_row(
            job, f"{risk:.4g}", rival, f"{refit_risk:.4g}", f"{change:+.1%}", "at most +0.5%", change <= 0.005
        )


def compute_numpy_limits(values, cells, counts):
    """Return each cell's mean with the limits of Hall's transformation."""
    means = np.bincount(cells, values) / counts
    deviations = values - means[cells]
    squares = deviations * deviations
    square_sums = np.bincount(cells, squares)
    skewness = np.bincount(cells, squares * deviations) / square_sums**1.5
    shifted = stdtrit(counts - 1, 0.975) * [[1], [-1]] - skewness / 6
    root = np.cbrt(1 + skewness * shifted)
    return means, means - np.sqrt(square_sums / counts / (counts - 1)) * 3 * shifted / (root**2 + root + 1)


def run_numpy_audit(y, scores, groups, bin_count=10):
    """Return the audit's figures with their limits, by `bincount`, without validation or the limits between groups."""
    counts, residuals = np.bincount(groups), y - scores
    losses = -np.log(np.where(y, scores, 1 - scores))
    centered = scores - (np.bincount(groups, scores) / counts)[groups]
    precisions = counts / np.bincount(groups, centered * centered)
    slopes = np.bincount(groups, centered * y) / counts * precisions
    fit_residuals = y - (np.bincount(groups, y) / counts)[groups] - slopes[groups] * centered
    cells = groups * bin_count
    for edge in np.sort(scores)[[math.ceil(rank * len(y) / bin_count) - 1 for rank in range(1, bin_count)]]:
        cells += scores > edge
    cell_counts = np.bincount(cells)
    tn, fp, fn, tp = np.bincount(4 * groups + 2 * y + (scores >= THRESHOLD)).reshape(-1, 4).T
    successes = np.array([fp + tp, fp + fn, tp, fp, fn, tp])
    failures = np.array([counts, counts, fn + tp, tn + fp, fn + tp, fp + tp]) - successes
    return (
        compute_numpy_limits(losses, groups, counts),
        compute_numpy_limits(residuals, groups, counts),
        compute_numpy_limits(slopes[groups] + centered * fit_residuals * precisions[groups], groups, counts),
        (np.bincount(cells, scores) / cell_counts, compute_numpy_limits(y, cells, cell_counts)),
        (betaincinv(successes, failures + 1, 0.025), betaincinv(successes + 1, failures, 0.975)),
    )


def run_fairlearn_audit(y, scores, groups):
    """Return the risks and the rates from `MetricFrame`, without any interval or calibration."""
    from fairlearn import metrics

    rates = {"error": zero_one_loss, "precision": precision_score} | {
        name: getattr(metrics, name)
        for name in ("selection_rate", "true_positive_rate", "false_positive_rate", "false_negative_rate")
    }
    return [
        metrics.MetricFrame(metrics=functions, y_true=y, y_pred=predictions, sensitive_features=groups).by_group
        for functions, predictions in ((log_loss, scores), (rates, (scores >= THRESHOLD).astype(int)))
    ]


def measure_audit(row_count, rival_name, run_rival, get_risks):
    rng = np.random.default_rng(0)
    groups, scores = rng.choice(4, row_count, p=[0.6, 0.2, 0.15, 0.05]), expit(rng.normal(size=row_count))
    y = (rng.random(row_count) < scores).astype(int)
    run_jaxfront = partial(
        jf.audit_predictions, y, scores, sensitive_features=groups, loss="log_loss", threshold=THRESHOLD
    )
    np.testing.assert_allclose(run_jaxfront().risks, get_risks(run_rival(y, scores, groups)))
    job = f"audit, {row_count:,} rows, 4 groups, log loss and a threshold"
    return measure_speedup(job, run_jaxfront, rival_name, partial(run_rival, y, scores, groups), 2, rounds=3)


def run():
    X, y, groups = jf.load_example()
    yield from measure_head("the example data", *map(np.asarray, (X, y, groups)))
    yield from measure_head("30,000 x 20", *make_rows(60_000))
    yield measure_audit(100_000, "fairlearn, without intervals", run_fairlearn_audit, lambda frames: frames[0])
    for row_count in (10_000, 2_000_000):
        yield measure_audit(row_count, "NumPy", run_numpy_audit, lambda figures: figures[0][0])
