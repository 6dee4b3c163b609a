"""Sweeps of many shapes beside Bartlett draws and one `eigh`, or one factorization for each weight vector, in NumPy."""

import itertools
import subprocess
import sys
from functools import partial

import numpy as np

import jaxfront as jf
from bench import inputs
from bench import numpy_sweeps as rival
from bench.timing import build_row, format_duration, measure_seconds, measure_speedup

# Features, groups, rows a group, grid points, replicates and target.
GAUSSIAN_JOBS = (
    (4, 2, 30, 50, 40_000, 10),
    (12, 2, 30, 50, 20_000, 10),
    (16, 2, 100, 101, 10_000, 10),
    (17, 2, 100, 5, 10_000, 5),
    (27, 2, 200, 101, 4000, 5),
    (33, 2, 200, 101, 2000, 5),
    (50, 2, 500, 5, 1000, 5),
    (50, 2, 500, 200, 1000, 5),
    (70, 2, 400, 101, 1000, 5),
    (130, 2, 1000, 101, 256, 5),
    (200, 2, 260, 101, 128, 5),
    (200, 2, 1000, 5, 128, 5),
    (500, 2, 2500, 51, 32, 5),
    (12, 3, 30, 66, 4000, 3),
    (12, 5, 30, 126, 2000, 3),
    (50, 3, 500, 66, 256, 3),
)
FIRST_SWEEP_SCRIPT = """
import time, jaxfront as jf
from bench import inputs
sweep, population = jf.sweep, jf.GaussianPopulation(*inputs.make_model({d}))
start_time = time.perf_counter()
sweep(population, 10 * {d}, 50, 100)
print(time.perf_counter() - start_time)
"""


def compare(job, population, draw, size, point_count, replicates, target, ridge=0.0):
    """Assert that the rival's means agree with ours, give it its fastest solver and chunk size, and time both."""
    run_jaxfront = partial(jf.sweep, population, size, point_count, replicates, ridge=ridge)
    sweep = run_jaxfront()
    simulate = rival.prepare_sweep(population.moments.joint, draw, sweep.group_weights, ridge)
    has_two_groups = len(population.groups) == 2
    solvers = [rival.solve_path_with_eigh] if has_two_groups else [rival.solve_path, rival.solve_path_with_cholesky]
    trial_count = replicates // 4
    solve, chunk_size = min(
        itertools.product(solvers, (max(1, trial_count // divisor) for divisor in (2, 8, 32))),
        key=lambda choice: measure_seconds(partial(simulate, choice[0], trial_count, choice[1])),
    )
    run_rival = partial(simulate, solve, replicates, chunk_size)
    for risks, mean in zip(sweep.estimators.values(), run_rival()[0], strict=True):
        assert (np.abs(risks.mean - mean) < 7 * risks.stderr).all()
    job = f"{job}, {size:,} rows a group, {point_count} points, {replicates:,} replicates"
    return measure_speedup(job, run_jaxfront, "eigh" if has_two_groups else "solves", run_rival, target, rounds=3)


def run():
    for d, group_count, size, *settings in GAUSSIAN_JOBS:
        population = jf.GaussianPopulation(*inputs.make_model(d, group_count))
        draw = rival.make_bartlett_sampler(population.moments.joint, size)
        yield compare(f"d {d}, {group_count} groups", population, draw, size, *settings)
    for d, size, replicates in ((12, 30, 10_000), (50, 500, 500)):
        population = jf.GaussianPopulation(*inputs.make_model(d))
        draw = rival.make_bartlett_sampler(population.moments.joint, size)
        yield compare(f"with ridge, d {d}", population, draw, size, 50, replicates, 3, ridge=0.1)
    for d, size, replicates in ((12, 200, 4000), (50, 500, 500)):
        X, y, labels = inputs.make_rows(10_000, d - 1)
        draw = rival.make_resampler([np.column_stack([np.ones(len(y)), X, y])[labels == k] for k in (0, 1)], size)
        population = jf.EmpiricalPopulation(X, y, sensitive_features=labels)
        yield compare(f"rows as the population, d {d}", population, draw, size, 101, replicates, 3)
    for d in (12, 70):
        seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_SWEEP_SCRIPT.format(d=d)]))
        job = f"first sweep in a process, imports apart, d {d}"
        yield build_row(job, format_duration(seconds), "", "", "", "under 1.5 s", seconds < 1.5)
