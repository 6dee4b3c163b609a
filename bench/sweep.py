"""Monte Carlo sweeps beside batched NumPy."""

from functools import partial

import numpy as np

import jaxfront as jf
from bench import inputs
from bench import numpy_sweeps as rival
from bench.timing import check_no_compilation, make_process_runner, measure_seconds, measure_speedup, measure_time_ratio

SETUP_SCRIPT = "from bench import inputs; model = inputs.make_model(12); "
JAXFRONT_SCRIPT = SETUP_SCRIPT + "import jaxfront as jf; jf.sweep(jf.GaussianPopulation(*model), 30, 50, 10240)"
RIVAL_SCRIPT = SETUP_SCRIPT + (
    "from bench.numpy_sweeps import *; joint = build_joint_moments(*model); "
    "run_sweep(joint, make_gaussian_sampler(joint, 30), solve_path, inputs.make_lambda_grid(50), 10240, 64)"
)


def compare_with_numpy(job, population, size, point_count, replicates, rival_name, draw, solve, target):
    """Assert that the rival's means agree with ours, choose its fastest chunk size, and return the timing row."""
    run_jaxfront = partial(jf.sweep, population, size, point_count, replicates)
    sweep = run_jaxfront()
    run_rival = partial(rival.run_sweep, population.moments.joint, draw, solve, sweep.group_weights)
    chunk_size = min(
        (4, 16, 64, 256),
        key=lambda chunk_size: min(measure_seconds(partial(run_rival, 512, chunk_size)) for _ in range(2)),
    )
    for risks, mean in zip(sweep.estimators.values(), run_rival(replicates, chunk_size)[0], strict=True):
        assert (np.abs(risks.mean - mean) < 7 * risks.stderr).all()
    return measure_speedup(job, run_jaxfront, rival_name, partial(run_rival, replicates, chunk_size), target, rounds=3)


def run():
    for d, size, point_count, replicates, target in (
        (12, 30, 50, 10_240, 10),
        (12, 1000, 101, 2048, 40),
        (50, 500, 101, 512, 10),
    ):
        population = jf.GaussianPopulation(*inputs.make_model(d))
        job, joint = (
            f"d {d}, {size:,} rows a group, {point_count} lambdas, {replicates:,} replicates",
            population.moments.joint,
        )
        settings = (job, population, size, point_count, replicates)
        yield compare_with_numpy(
            *settings, "batched NumPy", rival.make_gaussian_sampler(joint, size), rival.solve_path, target
        )
    other_population = jf.GaussianPopulation(*inputs.make_model(12, seed=1))
    yield check_no_compilation(
        "other sizes, seed, replicates and model", lambda: jf.sweep(other_population, (41, 97), 50, 777, seed=5)
    )
    yield measure_time_ratio(
        "the first job in a new process",
        make_process_runner("-c", JAXFRONT_SCRIPT),
        "batched NumPy",
        make_process_runner("-c", RIVAL_SCRIPT),
        1.5,
        3,
    )

    X, y, labels = inputs.make_rows(10_000, 11)
    tables = [np.column_stack([np.ones(len(y)), X, y])[labels == k] for k in (0, 1)]
    population, job = (
        jf.EmpiricalPopulation(X, y, sensitive_features=labels),
        "rows as the population, d 12, 200 a group, 101 lambdas",
    )
    yield compare_with_numpy(
        job, population, 200, 101, 4096, "batched NumPy", rival.make_resampler(tables, 200), rival.solve_path, 5
    )
    population, job = (
        jf.GaussianPopulation(*inputs.make_model(12, 3)),
        "three groups, d 12, 30 rows a group, 66 weight vectors",
    )
    draw = rival.make_gaussian_sampler(population.moments.joint, 30)
    yield compare_with_numpy(job, population, 30, 66, 4096, "batched NumPy", draw, rival.solve_path, 3)
