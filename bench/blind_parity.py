"""The group-blind fit and `check_drift` beside NumPy and SciPy, and the time to score one row."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.linear_model import LinearRegression, LogisticRegression

import jaxfront as jf
from bench.timing import build_row, check_no_compilation, format_duration, measure_median_seconds, measure_speedup
from jaxfront.formulas.blind import DEFAULT_PENALTY, TEMPERATURE, build_dual_problem, tabulate_blind_map
from jaxfront.parity.blind.fit import fit_blind_repair, solve_blind_map
from jaxfront.parity.fit import RepairSettings
from jaxfront.parity.samples import Scores

THREAD_COUNT = 16
CALLS_PER_THREAD = 500


def make_rows(row_count, seed=0):
    """Return scores, group probabilities and groups."""
    rng = np.random.default_rng(seed)
    groups = (rng.random(row_count) < 0.3).astype(int)
    probabilities = expit(2 * rng.normal(2 * groups) - 2 + np.log(3 / 7))
    fair = rng.normal(size=row_count)
    scores = fair + (probabilities / 0.3 - 1) * (0.3 + 0.6 * np.tanh(fair))
    return scores, np.column_stack([1 - probabilities, probabilities]), groups


def expand_with_numpy(problem, coefficients):
    """Return the dual's value, gradient and curvature for two groups: in cached blocks, in place, by BLAS."""
    grid, basis = problem.grid, problem.basis
    # The logits are linear in (1, z, d), but for the term z^2, which the softmax ignores.
    logit_matrix = np.column_stack([-(grid**2), 2 * grid, -coefficients @ basis]) / TEMPERATURE
    inputs = np.vstack([np.ones_like(problem.scores), problem.scores, problem.contrasts])
    features = np.vstack([np.ones_like(grid), basis])
    value = gradient = masses = outer_means = 0
    for start in range(0, len(problem.scores), 256):
        rows = slice(start, start + 256)
        contrasts, shares = problem.contrasts[0, rows], problem.row_shares[rows]
        weights = logit_matrix @ inputs[:, rows]
        maxima = weights.max(axis=0)
        weights -= maxima
        np.exp(np.maximum(weights, -60, out=weights), out=weights)  # exp is slow where it underflows
        sums = features @ weights
        means = sums[1:] * (contrasts / sums[0])
        value -= TEMPERATURE * (maxima + np.log(sums[0])) @ shares
        gradient += means @ shares
        masses += weights @ (contrasts**2 * shares / sums[0])
        outer_means += (means * shares) @ means.T
    return value, gradient, ((basis * masses) @ basis.T - outer_means) / TEMPERATURE


def fit_with_numpy(scores, probabilities):
    """Run jaxfront's damped Newton steps, with its schedule of penalties."""
    problem, blind_map = build_dual_problem(scores, probabilities, np.ones(len(scores)))
    coefficients, penalty, step_size = np.zeros(len(problem.basis)), 1.0, 1.0
    value, gradient, curvature = expand_with_numpy(problem, coefficients)
    while True:
        gram = penalty * problem.gram
        residual = gradient - gram @ coefficients
        step = np.linalg.solve(curvature + gram, residual)
        if penalty == DEFAULT_PENALTY and residual @ step < 1e-8:
            return tabulate_blind_map(problem, blind_map, (coefficients + step)[None])
        candidate = coefficients + step_size * step
        expansion = expand_with_numpy(problem, candidate)
        gain = expansion[0] - value - (candidate @ gram @ candidate - coefficients @ gram @ coefficients) / 2
        if gain < 0.1 * step_size * residual @ step - 1e-9:
            step_size /= 2
            continue
        penalty = max(0.2 * penalty, DEFAULT_PENALTY) if step_size == 1 else penalty
        coefficients, step_size, (value, gradient, curvature) = candidate, 1.0, expansion


def fit_with_jaxfront(scores, probabilities):
    return solve_blind_map(*build_dual_problem(scores, probabilities, np.ones(len(scores))), DEFAULT_PENALTY)


def fit_with_guard(scores, probabilities, groups):
    return fit_blind_repair(Scores((0, 1), scores, groups, None, None), probabilities, scores, RepairSettings())


def check_drift_with_scipy(calibration, calibration_groups, scores, groups):
    return [ks_2samp(calibration[calibration_groups == k], scores[groups == k], method="asymp") for k in (0, 1)]


def build_limit_row(job, seconds, limit):
    return build_row(job, format_duration(seconds), "", "", "", f"under {format_duration(limit)}", seconds < limit)


def measure_threaded_seconds(function):
    """Return the wall time per call while `THREAD_COUNT` threads call `function`."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        start_time = time.perf_counter()
        list(pool.map(lambda _: [function() for _ in range(CALLS_PER_THREAD)], range(THREAD_COUNT)))
        return (time.perf_counter() - start_time) / (THREAD_COUNT * CALLS_PER_THREAD)


def build_one_row_calls():
    scores, probabilities, groups = make_rows(4000)
    X = np.column_stack([scores, np.log(probabilities[:, 1] / probabilities[:, 0])])
    blind = jf.ParityRegressor(LinearRegression(), group_aware=False, group_estimator=LogisticRegression())
    blind.fit(X, scores, sensitive_features=groups)
    row = {"scores": [1.0], "sensitive_features": [1]}

    def fit_repair(values=scores, control_features=None, **options):
        transformer = jf.ParityTransformer(**options)
        return transformer.fit(values, sensitive_features=groups, control_features=control_features).repair_

    return {
        "a repair": partial(fit_repair().transform, **row),
        "split ties": partial(fit_repair(scores.round(), ties="split").transform, **row, row_ids=[7]),
        "within strata": partial(fit_repair(scores, np.arange(4000) % 4).transform, **row, control_features=[2]),
        "a missing group": partial(
            fit_repair(handle_missing="passthrough").transform, [1.0], sensitive_features=[None]
        ),
        "a group-blind repair": partial(blind.repair_.transform, [1.0], group_probabilities=probabilities[:1]),
        "a frontier's point": partial(jf.fit_frontier(X, scores, sensitive_features=groups).pooled.predict, X[:1]),
    }


def run():
    for row_count, limit in ((3000, 1), (48_000, 10)):
        rows = make_rows(row_count)
        fits = [partial(fit, *rows[:2]) for fit in (fit_with_jaxfront, fit_with_numpy)]
        np.testing.assert_allclose(fits[0]().potentials, fits[1]().potentials, atol=1e-6)
        yield measure_speedup(f"blind potentials, {row_count:,} rows", fits[0], "expert NumPy", fits[1], 2)
        (seconds,) = measure_median_seconds(partial(fit_with_guard, *rows))
        yield build_limit_row(f"the same with recalibration and guard, {row_count:,} rows", seconds, limit)
    yield check_no_compilation("a blind fit to a new row count", partial(fit_with_guard, *make_rows(4321)))
    calibration, _, calibration_groups = make_rows(20_000)
    repair = jf.ParityTransformer().fit(calibration, sensitive_features=calibration_groups).repair_
    for row_count in (5000, 100_000):
        scores, _, groups = make_rows(row_count, 1)
        yield measure_speedup(
            f"check_drift, {row_count:,} rows",
            partial(repair.check_drift, scores, sensitive_features=groups),
            "scipy.stats.ks_2samp",
            partial(check_drift_with_scipy, calibration, calibration_groups, scores, groups),
            2,
        )
    for name, call in build_one_row_calls().items():
        seconds = np.median([measure_threaded_seconds(call) for _ in range(3)])
        yield build_limit_row(f"one row from {THREAD_COUNT} threads, {name}", seconds, 100e-6)
