"""Sweeps under the log loss, beside batched Newton steps in NumPy and a loop over scikit-learn."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import jaxfront as jf
from bench.timing import build_row, format_duration, measure_median_seconds, measure_speedup
from jaxfront.runtime.limits import count_usable_cores

POPULATION_SIZE = 10_000
FEATURE_COUNT = 10
SAMPLE_SIZE = 300
POINT_COUNT = 21
REPLICATES = 1000
LOOP_REPLICATES = 30
"""The loop over scikit-learn runs this many replicates, and its time is scaled up."""
SCORING_BLOCK_SIZE = 1000
ROWS_PER_LOGARITHM = 10


def make_tables():
    """Return each group's features, with a first column of ones, and outcomes. The groups' true models differ."""
    rng = np.random.default_rng(0)
    tables = []
    for _ in range(2):
        x = np.column_stack([np.ones(POPULATION_SIZE // 2), rng.normal(size=(POPULATION_SIZE // 2, FEATURE_COUNT))])
        tables.append((x, rng.binomial(1, expit(x @ rng.normal(0, 0.4, FEATURE_COUNT + 1))).astype(float)))
    return tables


def draw_sample(tables, rng, *shape):
    """Return x (*shape, n, d) and y (*shape, n), with the groups in order."""
    indices = [rng.integers(len(y), size=(*shape, SAMPLE_SIZE)) for _, y in tables]
    return (
        np.concatenate([table[column][rows] for table, rows in zip(tables, indices, strict=True)], axis=len(shape))
        for column in range(2)
    )


def score_models(signed_tables, coef):
    """Return the log losses (M, K) of `coef` (M, d), in blocks that stay in cache, and with our shared logarithms."""
    risks = np.zeros((len(coef), len(signed_tables)))
    for group, rows in enumerate(signed_tables):
        for start in range(0, len(rows), SCORING_BLOCK_SIZE):
            values = coef @ rows[start : start + SCORING_BLOCK_SIZE].T
            np.exp(values, out=values)
            values += 1
            products = values.reshape(len(coef), ROWS_PER_LOGARITHM, -1).prod(axis=1)
            risks[:, group] += np.log(products).sum(axis=1) / len(rows)
    return risks


def fit_by_newton(x, y, row_weights, start):
    """Return the paths (R, L, d) of the samples x (R, n, d), by undamped Newton steps from `start` (L, d)."""
    first, second = np.triu_indices(x.shape[-1])
    pairs = x[..., first] * x[..., second]
    coef = np.tile(start, (len(x), 1, 1))
    hessians = np.empty((*coef.shape, coef.shape[-1]))
    while True:
        means = 1 / (1 + np.exp(-coef @ x.mT))
        hessians[..., first, second] = hessians[..., second, first] = (row_weights * means * (1 - means)) @ pairs
        step = np.linalg.solve(hessians, ((row_weights * (y[:, None] - means)) @ x)[..., None])[..., 0]
        coef += step
        if np.abs(step).max() < 1e-4:  # the error after this step is about its square
            return coef


def run_numpy_sweep(tables, signed_tables, grid, batch_size):
    """Return the mean risks (L, K), from batches on one thread for each core. Fits start at the population's path."""
    x, y = (np.concatenate(columns)[None] for columns in zip(*tables, strict=True))
    start = fit_by_newton(x, y, np.repeat(grid, POPULATION_SIZE // 2, axis=1), np.zeros((len(grid), x.shape[-1])))[0]
    row_weights = np.repeat(grid, SAMPLE_SIZE, axis=1)

    def run_batch(seed):
        coef = fit_by_newton(*draw_sample(tables, np.random.default_rng(seed), batch_size), row_weights, start)
        return sum(score_models(signed_tables, path) for path in coef)

    with threadpool_limits(1), ThreadPoolExecutor(count_usable_cores()) as pool:
        return sum(pool.map(run_batch, range(REPLICATES // batch_size))) / REPLICATES


def run_scikit_learn_loop(tables, signed_tables, grid, solver):
    """Fit `LOOP_REPLICATES` samples, warm-started along the grid, and score them as the NumPy rival does."""
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        for _ in range(LOOP_REPLICATES):
            x, y = draw_sample(tables, rng)
            model = LogisticRegression(alpha=0.0, solver=solver, fit_intercept=False, warm_start=True, tol=1e-6)
            coef = [model.fit(x, y, np.repeat(weights, SAMPLE_SIZE)).coef_[0].copy() for weights in grid]
            score_models(signed_tables, np.array(coef))


def run():
    tables = make_tables()
    signed_tables = [x * (1 - 2 * y)[:, None] for x, y in tables]
    x, y = map(np.concatenate, zip(*tables, strict=True))
    labels = np.repeat([0, 1], POPULATION_SIZE // 2)
    population = jf.EmpiricalPopulation(x[:, 1:], y, sensitive_features=labels, loss="log_loss")
    run_jaxfront = partial(jf.sweep, population, SAMPLE_SIZE, POINT_COUNT, REPLICATES)
    sweep = run_jaxfront()
    job = (
        f"log loss, {POPULATION_SIZE:,} rows as the population, d {FEATURE_COUNT}, {SAMPLE_SIZE} a group, "
        f"{POINT_COUNT} lambdas, {REPLICATES:,} replicates"
    )

    numpy_runs = [partial(run_numpy_sweep, tables, signed_tables, sweep.group_weights, size) for size in (1, 4, 20)]
    run_numpy = numpy_runs[np.argmin(measure_median_seconds(*numpy_runs, rounds=1))]
    assert (np.abs(sweep.empirical.mean - run_numpy()) < 7 * sweep.empirical.stderr).all()
    yield measure_speedup(job, run_jaxfront, "batched Newton steps in NumPy", run_numpy, 2, rounds=3)

    loops = [
        partial(run_scikit_learn_loop, tables, signed_tables, sweep.group_weights, solver)
        for solver in ("newton-cholesky", "lbfgs")
    ]
    seconds, *loop_seconds = measure_median_seconds(run_jaxfront, *loops, rounds=3)
    rival_seconds = min(loop_seconds) * REPLICATES / LOOP_REPLICATES
    yield build_row(
        job,
        format_duration(seconds),
        f"a loop over scikit-learn, scaled from {LOOP_REPLICATES} replicates",
        format_duration(rival_seconds),
        f"{rival_seconds / seconds:.1f}x faster",
        "50x",
        rival_seconds / seconds >= 50,
    )
