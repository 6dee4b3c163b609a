"""A row estimator and quantiles in a sweep, beside batched NumPy."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import jaxfront as jf
from bench import inputs
from bench.timing import measure_speedup, measure_time_ratio

HUBER_THRESHOLD = 1.345
STEP_COUNT = 10
CHUNK_SIZE = 32


def reweight(xp, x, y, row_weights, coef):
    """Return one step of iteratively reweighted least squares for Huber's loss, for `coef` (..., L, d)."""
    weights = row_weights / xp.maximum(xp.abs(y[..., None, :] - coef @ x.mT) / HUBER_THRESHOLD, 1)
    outer_products = (x[..., None] * x[..., None, :]).reshape(*x.shape[:-1], -1)
    grams = (weights @ outer_products).reshape(*coef.shape, -1)
    return xp.linalg.solve(grams, (weights @ (x * y[..., None]))[..., None])[..., 0]


def fit_huber(key, x, y, groups, group_weights):
    initial_coef = jnp.zeros((len(group_weights), x.shape[1]))
    row_weights = group_weights[:, groups]  # the groups have equal sizes
    return jax.lax.fori_loop(0, STEP_COUNT, lambda _, coef: reweight(jnp, x, y, row_weights, coef), initial_coef)


def run_numpy_huber(joint, size, group_weights, replicates):
    """Return the Huber fit's mean risks (L, K), from rows drawn in chunks on all cores."""
    roots = np.linalg.cholesky(joint)
    row_weights = group_weights.repeat(size, axis=1)

    def simulate_chunk(seed):
        normals = np.random.default_rng(seed).standard_normal((CHUNK_SIZE, len(joint), size, joint.shape[-1]))
        rows = (normals @ roots.mT).reshape(CHUNK_SIZE, -1, joint.shape[-1])
        coef = np.zeros((CHUNK_SIZE, len(group_weights), joint.shape[-1] - 1))
        for _ in range(STEP_COUNT):
            coef = reweight(np, rows[..., :-1], rows[..., -1], row_weights, coef)
        return ((coef[:, None] @ roots[:, :-1] - roots[:, -1:]) ** 2).sum(axis=(0, -1)).T

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(simulate_chunk, range(replicates // CHUNK_SIZE))) / replicates


def run():
    population = jf.GaussianPopulation(*inputs.make_model(12))
    run_jaxfront = partial(jf.sweep, population, 50, 11, 1024, row_estimators={"huber": fit_huber})
    run_rival = partial(run_numpy_huber, population.moments.joint, 50, inputs.make_lambda_grid(11), 1024)
    huber = run_jaxfront()["huber"]
    assert (np.abs(huber.mean - run_rival()) < 7 * huber.stderr).all()
    job = "Huber on rows, d 12, 50 rows a group, 11 lambdas, 1,024 replicates"
    yield measure_speedup(job, run_jaxfront, "batched NumPy, Huber only", run_rival, 1, rounds=3)

    run_sweep = partial(jf.sweep, population, 30, 50, 50_000)
    job = "quantiles, d 12, 50 lambdas, 50,000 replicates"
    yield measure_time_ratio(job, partial(run_sweep, quantiles=(0.05, 0.95)), "the sweep without them", run_sweep, 2, 3)
