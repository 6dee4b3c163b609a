"""Every kernel lowers for CUDA with no host callback and no reduced-precision product. This needs no GPU."""

import re

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxfront as jf
from jaxfront import core
from jaxfront.core.glm.measures import score_glm_estimators
from jaxfront.core.sampling.sweep import score_estimators
from jaxfront.formulas.designs import Design as SamplingDesign
from jaxfront.simulation.glm_monte_carlo import GlmMonteCarlo
from jaxfront.simulation.monte_carlo import MonteCarlo
from jaxfront.simulation.parity.metrics import PopulationTables
from jaxfront.simulation.parity.replicates import Design, ParityExperiment, compute_replicates
from jaxfront.simulation.populations import build_population_path
from jaxfront.simulation.runner.accumulation import sum_statistics
from jaxfront.simulation.sample_size import BUILTIN_ESTIMATORS
from tests.oracles import make_model_moments, make_random_model, make_random_rows

SCORES = np.linspace(0, 1, 50, dtype=np.float32)
GROUPS = np.arange(50) % 2
PROBABILITIES = np.column_stack([SCORES, 1 - SCORES])
KEY = jax.random.key(0)
KERNELS = {
    "moments": lambda m: core.moments(SCORES[:, None] * m.yy, SCORES, GROUPS),
    "path": lambda m: jax.grad(lambda m: core.risks(m, core.path(m, 0.3)).sum())(m),
    "known_covariance_path": lambda m: core.known_covariance_path(m, m.xx, 0.3),
    "ridge_path": lambda m: core.ridge_path(m, 0.3),
    "fit_glm_path": jax.grad(lambda m: core.fit_glm_path(SCORES[:, None] * m.yy, SCORES, GROUPS, SCORES[:3]).sum()),
    "fairest": core.fairest,
    "minimax": lambda m: core.minimax(jax.tree.map(lambda leaf: leaf[np.array([0, 1, 1])], m)),
    "sweep": jax.grad(lambda m: core.sweep(KEY, m, 20, SCORES, 4).empirical.sum()),
    "excess_risk": lambda m: jax.grad(lambda n: core.excess_risk(KEY, m, n, 0.3).total.sum())(m.count),
    "design": lambda m: core.compute_design_excess(
        core.fit_design_model(SCORES[:, None] * m.yy, SCORES, GROUPS, 0.3, clusters=np.arange(50) // 5, n_clusters=10),
        *core.split_budget(SCORES[:3], 100, m.yy, 5),
    ),
    "repair": lambda m: core.repair_scores(core.fit_potentials(SCORES * m.yy[0], GROUPS), SCORES, GROUPS),
    "blind repair": lambda m: jax.grad(
        lambda x: core.repair_blind_scores(core.fit_blind_potentials(x, PROBABILITIES), x, PROBABILITIES).sum()
    )(SCORES * m.yy[0]),
    "fit_quantile_maps": lambda m: core.fit_quantile_maps(SCORES * m.yy[0], GROUPS),
    "compute_max_wasserstein": lambda m: jax.grad(core.compute_max_wasserstein)(SCORES * m.yy[0], GROUPS),
}


def cast_to_float32(tree):
    return jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype == float else leaf, tree)


def assert_lowers_for_cuda(function, *arguments):
    program = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products
    # float64 has only one precision.
    assert [line for line in products if "f32" in line and "HIGHEST" not in line] == []
    assert "callback" not in re.sub(r"loc\(.*", "", program)


@pytest.mark.parametrize("name", KERNELS)
def test_core_kernel_lowers_for_cuda(rng, name):
    assert_lowers_for_cuda(KERNELS[name], cast_to_float32(make_model_moments(*make_random_model(rng, 3))))


@pytest.mark.parametrize("kind", ["Gaussian", "three groups", "rows", "whole clusters", "two stages"])
def test_sweep_loop_lowers_for_cuda(rng, kind):
    X, y, labels = make_random_rows(rng)
    group_count = 3 if kind == "three groups" else 2
    population = (
        jf.EmpiricalPopulation(
            X, y, sensitive_features=labels, clusters=None if kind == "rows" else np.arange(len(y)) % 9
        )
        if kind not in ("Gaussian", "three groups")
        else jf.GaussianPopulation(*make_random_model(rng, 3, group_count))
    )
    path = build_population_path(population, np.eye(group_count))
    design = SamplingDesign(np.full(group_count, 20), population.clusters and 8, is_whole=kind == "whole clusters")
    simulation = MonteCarlo(population, path, Partial(score_estimators, ()), BUILTIN_ESTIMATORS, design, seed=0)
    kernel = cast_to_float32(simulation.build_job().kernel)
    assert_lowers_for_cuda(lambda stop: sum_statistics(jax.device_put(kernel), 0, stop, 64), 100)


@pytest.mark.parametrize("n_clusters", [None, 8])
def test_glm_sweep_loop_lowers_for_cuda(rng, x64, n_clusters):
    X, y, labels = make_random_rows(rng)
    clusters = n_clusters and np.arange(len(y)) % 9
    population = jf.EmpiricalPopulation(
        X, y > np.median(y), sensitive_features=labels, clusters=clusters, loss="log_loss"
    )
    path = build_population_path(population, np.eye(2))
    measure = Partial(score_glm_estimators, None, None, None)
    design = SamplingDesign(np.full(2, 20), n_clusters)
    kernel = GlmMonteCarlo(population, path, measure, ("empirical",), design, 0, "float32").build_job().kernel
    assert_lowers_for_cuda(lambda stop: sum_statistics(jax.device_put(kernel), 0, stop, 64), 100)


def test_parity_sweep_lowers_for_cuda(x64):
    population = jf.ScorePopulation([lambda u: u, lambda u: u**2])
    functions, quantiles = population._trace()
    design = Design(((20, 30),), ("sieve",), is_sequential=False)
    tables = PopulationTables.from_quantiles(quantiles, population.group_weights)
    kernel = Partial(compute_replicates, ParityExperiment(design, functions, tables, np.zeros(2, np.uint32), None))
    assert_lowers_for_cuda(lambda kernel: sum_statistics(kernel, 0, 100, 64), kernel)


def test_device_arrays_stay_on_their_device(rng):
    moments, lambdas = jax.device_put((cast_to_float32(make_model_moments(*make_random_model(rng, 3))), SCORES))
    with jax.transfer_guard("disallow"):
        risks = core.risks(moments, core.path(moments, lambdas))
    assert risks.devices() == lambdas.devices()
