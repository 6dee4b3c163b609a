"""`core.fit_potentials` under `vmap`, and `sweep_parity` beside loops in NumPy."""

import time
from functools import partial

import jax
import numpy as np
from jax.scipy import special as jax_special
from jax.tree_util import Partial
from scipy import special

import jaxfront as jf
from bench.numpy_parity_sweep import RANKS, repair_by_plug_in, sweep_with_numpy
from bench.timing import build_row, check_no_compilation, format_duration, measure_seconds, measure_speedup
from jaxfront import core

SIZE = 1000
GAUSSIAN_PARAMETERS = [(0.0, 1.0), (1.0, 2.0)]


def compute_gaussian_quantiles(mean, std, ranks, ndtri=jax_special.ndtri):
    return mean + std * ndtri(ranks)


def build_population(parameters):
    return jf.ScorePopulation([Partial(compute_gaussian_quantiles, *pair) for pair in parameters])


def measure_batched_fits():
    """Yield the CPU time of a replicate or, on an accelerator, the wall time of 10,000."""
    is_cpu = jax.default_backend() == "cpu"
    groups = np.arange(2 * SIZE) % 2
    normals = np.random.default_rng(0).standard_normal((1000 if is_cpu else 10_000, 2 * SIZE))
    fit_batch = jax.jit(jax.vmap(core.fit_potentials, (0, None)))
    designs = {
        "Gaussian": groups + (1 + groups) * normals,
        "lognormal": np.exp(0.3 * groups + (0.5 + 0.4 * groups) * normals),
    }
    for name, scores in designs.items():
        with jax.enable_x64():
            run_batch = partial(lambda batch: jax.block_until_ready(fit_batch(batch, groups)), jax.device_put(scores))
            run_batch()
            start_time = time.process_time()
            wall_seconds = measure_seconds(run_batch)
            cpu_seconds = (time.process_time() - start_time) / len(scores)
        unit, value, target = ("CPU time each", cpu_seconds, 1e-3) if is_cpu else ("10,000 fits", wall_seconds, 2)
        job = f"vmap of fit_potentials, 2,000 {name} scores, {unit}"
        yield build_row(job, format_duration(value), "", "", "", format_duration(target), value <= target)


def repair_by_sieve(samples, ranks, nodes):
    """Return the repaired `nodes` and the KS distance under a `ParityTransformer`."""
    transformer = jf.ParityTransformer().fit(samples.ravel(), sensitive_features=np.arange(2).repeat(SIZE))
    repaired = transformer.transform(nodes.ravel(), sensitive_features=np.arange(2).repeat(len(RANKS))).reshape(2, -1)
    return repaired, np.abs(np.interp(repaired[0], repaired[1], RANKS) - RANKS).max()


def run():
    yield from measure_batched_fits()
    population = build_population(GAUSSIAN_PARAMETERS)
    functions = [partial(compute_gaussian_quantiles, *pair, ndtri=special.ndtri) for pair in GAUSSIAN_PARAMETERS]
    for method, replicates, rival_name, fit_maps in (
        ("quantile", 2000, "NumPy loop, sorted queries", repair_by_plug_in),
        ("sieve", 200, "loop over ParityTransformer", repair_by_sieve),
    ):
        run_jaxfront = partial(jf.sweep_parity, population, SIZE, replicates, methods=method)
        run_rival = partial(sweep_with_numpy, functions, SIZE, replicates, fit_maps)
        result = run_jaxfront()
        for means, rival_mean, rival_stderr in zip(
            (result.map_error, result.ks, result.cost), *run_rival(), strict=True
        ):
            assert abs(means[method].mean[0] - rival_mean) < 7 * rival_stderr
        thread_count = min((1, None), key=lambda count: measure_seconds(partial(run_rival, count)))
        job = f"sweep_parity, {method}, {SIZE:,} rows a group, {replicates:,} replicates"
        yield measure_speedup(job, run_jaxfront, rival_name, partial(run_rival, thread_count), 1, rounds=3)
    other_population = build_population([(0.5, 3.0), (0.0, 1.0)])
    yield check_no_compilation(
        "other parameters, seed and replicates", lambda: jf.sweep_parity(other_population, SIZE, 77, 5, methods="sieve")
    )
