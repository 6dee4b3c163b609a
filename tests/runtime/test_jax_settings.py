"""The top level under the caller's JAX settings, traces, threads and forks."""

import contextlib
import gc
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import jaxfront as jf
from jaxfront.core import kernels
from jaxfront.runtime.parallel import limit_blas_threads
from jaxfront.simulation.runner import programs
from tests.oracles import make_random_rows


def run_top_level_functions():
    X, y, groups = make_random_rows(np.random.default_rng(0), (60, 40, 50), 2)
    population = jf.GaussianPopulation([np.eye(2), 4 * np.eye(2)], np.eye(2))
    sweep = jf.sweep(population, 20, 3, 50, estimators={"mean": lambda sample, grid: grid @ sample.xy})
    return np.hstack(
        [
            jf.fit_frontier(X, y, sensitive_features=groups).minimax.risks,
            jf.ParityTransformer().fit(y, sensitive_features=groups).price_,
            sweep["mean"].mean.ravel(),
            jf.allocate(population, 100).sizes,
        ]
    )


def test_results_ignore_the_callers_jax_settings_and_trace():
    with contextlib.ExitStack() as settings:
        settings.enter_context(jax.set_mesh(jax.make_mesh((1,), ("batch",))))
        settings.enter_context(jax.numpy_rank_promotion("raise"))
        settings.enter_context(jax.numpy_dtype_promotion("strict"))
        settings.enter_context(jax.debug_nans(True))
        under_settings = run_top_level_functions()
        under_jit = jax.jit(lambda: run_top_level_functions().astype(np.float32))()
    assert_allclose([under_settings, under_jit], [run_top_level_functions()] * 2, rtol=1e-6)


def test_traced_input_error_refers_to_core():
    with pytest.raises(TypeError, match=r"use jaxfront\.core"):
        jax.jit(lambda scores: jf.disparity(scores, sensitive_features=[0, 1]).ks)(np.ones(2))


def test_sweep_runs_without_a_compiler_option_that_xla_rejects(monkeypatch):
    monkeypatch.setitem(programs.CPU_COMPILER_OPTIONS, "xla_cpu_renamed_option", True)
    programs._get_compiler_options.cache_clear()
    population = jf.GaussianPopulation([np.eye(2), 4 * np.eye(2)], np.eye(2))
    assert np.isfinite(jf.sweep(population, 20, 3, 50, devices=jax.devices("cpu")).empirical.mean).all()
    expected_options = set(programs.CPU_COMPILER_OPTIONS) - {"xla_cpu_renamed_option"}
    assert set(programs._get_compiler_options(jax.devices("cpu")[0])) == expected_options


def test_compiled_programs_are_released_beyond_the_limit():
    client = jax.devices()[0].client
    counts = []
    for size in range(1, 2 * kernels.MAX_CACHED_PROGRAMS + 1):
        kernels.call_compiled(jax.lax.sin, np.ones(size, np.float32))
        if size % kernels.MAX_CACHED_PROGRAMS == 0:
            gc.collect()
            counts.append(len(client.live_executables()))
    assert counts[1] <= counts[0]


def test_blas_threads_are_restored_when_contexts_overlap():
    def count_threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert count_threads() == {1}
        second.__exit__(None, None, None)
        assert count_threads() == {2}


FORK_SCRIPT = """
import multiprocessing, jax, numpy as np, jaxfront as jf

def fit():
    scores, groups = np.sin(np.arange(200)), np.arange(200) % 2
    print(jf.fit_frontier(scores[:, None], scores**2, sensitive_features=groups).rank, flush=True)
    jf.ParityTransformer().fit(scores, sensitive_features=groups)

jax.numpy.ones(3).block_until_ready()
(child := multiprocessing.get_context("fork").Process(target=fit, daemon=True)).start()
child.join(40)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires the fork start method of Linux")
def test_forked_child_raises_instead_of_deadlocking():
    result = subprocess.run([sys.executable, "-c", FORK_SCRIPT], capture_output=True, text=True, timeout=60)
    assert result.stdout == "1\n"
    assert "RuntimeError: This process was forked" in result.stderr
