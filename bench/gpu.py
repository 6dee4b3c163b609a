"""Sweeps and a frontier on an accelerator, compared with plain JAX on the same device."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxfront as jf
from bench import inputs
from bench.timing import format_duration, measure_median_seconds, measure_seconds
from jaxfront import core

# Features, groups, rows a group, grid points, replicates, and the baseline's batch size.
GAUSSIAN_JOBS = (
    (4, 2, 30, 50, 1_000_000, 50_000),
    (12, 2, 30, 50, 1_000_000, 50_000),
    (12, 2, 30, 50, 10_000, 10_000),
    (24, 2, 100, 101, 200_000, 20_000),
    (50, 2, 500, 101, 50_000, 10_000),
    (200, 2, 1000, 101, 2000, 1000),
    (12, 3, 30, 66, 200_000, 10_000),
)


def draw_bartlett(joint, size, key):
    normal_key, gamma_key = jax.random.split(key)
    group_count, column_count, _ = joint.shape
    normals = jax.random.normal(normal_key, (joint.size,)).reshape(joint.shape)
    diagonal = jnp.sqrt(jax.random.chisquare(gamma_key, size - jnp.arange(column_count), (group_count, column_count)))
    factor = jnp.linalg.cholesky(joint) @ (jnp.tril(normals, -1) + diagonal[..., None] * jnp.eye(column_count))
    return factor @ factor.mT / size


def draw_rows(tables, size, key):
    keys = jax.random.split(key, len(tables))
    samples = [
        table[jax.random.randint(group_key, (size,), 0, len(table))]
        for table, group_key in zip(tables, keys, strict=True)
    ]
    return jnp.stack([rows.T @ rows for rows in samples]) / size


def solve_path(xx, xy, grid):
    """One `eigh` for two groups, and one Cholesky factor per weight vector for more."""
    if len(xx) > 2:
        factors = jnp.linalg.cholesky(jnp.tensordot(grid, xx, 1))
        return jax.scipy.linalg.cho_solve((factors, True), (grid @ xy)[..., None])[..., 0]
    whitening = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(xx[0] + xx[1]), jnp.eye(xx.shape[1]), lower=True)
    shares, vectors = jnp.linalg.eigh(whitening @ xx[0] @ whitening.T)
    basis = whitening.T @ vectors
    return (grid @ (xy @ basis)) / (grid @ jnp.stack([shares, 1 - shares])) @ basis.T


@partial(jax.jit, static_argnames=("draw", "size", "replicates", "batch_size"))
def run_plain_sweep(source, joint, grid, draw, size, replicates, batch_size):
    xx = joint[:, :-1, :-1]
    xy = joint[:, -1, :-1]
    yy = joint[:, -1, -1]
    combination_matrices = jnp.linalg.solve(jnp.tensordot(grid, xx, 1)[:, None], grid[..., None, None] * xx)

    def compute_risks(coef):
        return yy - 2 * coef @ xy.T + jnp.einsum("li,kij,lj->lk", coef, xx, coef)

    frontier = compute_risks(solve_path(xx, xy, grid))

    def run_replicate(key):
        sample = draw(source, size, key)
        empirical = solve_path(sample[:, :-1, :-1], sample[:, -1, :-1], grid)
        known_covariance = jnp.einsum("lkij,kj->li", combination_matrices, empirical[grid.argmax(axis=0)])
        excess = jnp.stack([compute_risks(empirical), compute_risks(known_covariance)]) - frontier
        return jnp.stack([excess, excess**2, excess < 0])

    def run_batch(key):
        return jax.vmap(run_replicate)(jax.random.split(key, batch_size)).sum(0)

    return jax.lax.map(run_batch, jax.random.split(jax.random.key(0), replicates // batch_size)).sum(0) / replicates


def compare_with_baseline(job, population, source, draw, size, point_count, replicates, batch_size):
    run_jaxfront = partial(jf.sweep, population, size, point_count, replicates)
    first_call_seconds = measure_seconds(run_jaxfront)
    result = run_jaxfront()
    with jax.enable_x64():
        arguments = jax.device_put((source, population.moments.joint, result.group_weights))

    def run_baseline():
        with jax.enable_x64():
            return np.asarray(run_plain_sweep(*arguments, draw, size, replicates, batch_size))

    assert (np.abs(run_baseline()[0, 0] - result.empirical.excess) < 7 * result.empirical.stderr).all()
    job = f"{job}, {size:,} rows a group, {point_count} points, {replicates:,} replicates"
    return measure_job(job, first_call_seconds, run_jaxfront, run_baseline)


def compare_frontier_with_core(row_count, feature_count):
    """The baseline is a lower bound: the core's moments and path, with no validation and no leave-one-out."""
    with jax.enable_x64():
        X, y, labels = jax.block_until_ready(jax.device_put(inputs.make_rows(row_count, feature_count)))
    run_jaxfront = partial(jf.fit_frontier, X, y, sensitive_features=labels, fit_intercept=False)
    first_call_seconds = measure_seconds(run_jaxfront)
    frontier = run_jaxfront()

    def run_baseline():
        with jax.enable_x64():
            return np.asarray(core.path(core.moments(X, y, labels), frontier.group_weights))

    np.testing.assert_allclose(frontier.coef, run_baseline(), atol=1e-9)
    job = f"fit_frontier on {row_count:,} x {feature_count} device arrays; the baseline has no leave-one-out"
    return measure_job(job, first_call_seconds, run_jaxfront, run_baseline)


def measure_job(job, first_call_seconds, run_jaxfront, run_baseline):
    jaxfront_seconds, baseline_seconds = measure_median_seconds(run_jaxfront, run_baseline, rounds=3)
    return {
        "job": job,
        "first call": format_duration(first_call_seconds),
        "warm": format_duration(jaxfront_seconds),
        "plain JAX": format_duration(baseline_seconds),
        "times faster": f"{baseline_seconds / jaxfront_seconds:.1f}",
    }


def run():
    device = jax.devices()[0]
    if device.platform == "cpu":
        raise SystemExit('JAX sees no accelerator. Install the extra: pip install ".[gpu]"')
    print(f"{device.device_kind}\n")
    for d, group_count, *settings in GAUSSIAN_JOBS:
        population = jf.GaussianPopulation(*inputs.make_model(d, group_count))
        yield compare_with_baseline(
            f"d {d}, {group_count} groups", population, population.moments.joint, draw_bartlett, *settings
        )
    X, y, labels = inputs.make_rows(10_000, 11)
    tables = [np.column_stack([np.ones(len(y)), X, y])[labels == k] for k in (0, 1)]
    population = jf.EmpiricalPopulation(X, y, sensitive_features=labels)
    yield compare_with_baseline(
        "rows as the population, d 12", population, tables, draw_rows, 200, 101, 200_000, 20_000
    )
    yield compare_frontier_with_core(2_000_000, 50)
