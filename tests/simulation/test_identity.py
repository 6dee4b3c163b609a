"""A sweep uses the current functions and population, never a program or checkpoint of earlier ones."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxfront as jf
from jaxfront import core
from jaxfront.simulation.tracing import trace_estimator
from tests.oracles import make_random_rows

KEY = jax.random.key(0)
SETTINGS = {"value": 0.0, "table": np.zeros(2000)}


def make_population(shift=0):
    return jf.GaussianPopulation([[[1]], [[4]]], np.array([[1], [0]]) + shift)


def fill_coefficients(value, _, grid):
    return jnp.full((len(grid), 1), value)


@dataclasses.dataclass
class ConstantEstimator:
    value: float

    def __call__(self, sample, grid):
        return fill_coefficients(self.value, sample, grid)


def read_global(sample, grid):
    return fill_coefficients(SETTINGS["value"], sample, grid)


def read_table(sample, grid):
    look_up = jax.jit(lambda index: jnp.asarray(SETTINGS["table"])[index] + 0 * jax.random.normal(KEY))
    return fill_coefficients(look_up(1000 + (sample.yy[0] < 0)), sample, grid)


@pytest.mark.parametrize("kind", ["global", "array changed in place", "attribute", "bound array"])
def test_estimator_is_retraced_on_each_call(kind):
    mutable = ConstantEstimator(0)
    for value in (2.0, 2.0 + 1e-7):
        SETTINGS["value"] = SETTINGS["table"][1000] = mutable.value = value
        estimators = {"global": read_global, "array changed in place": read_table, "attribute": mutable}
        estimator = estimators.get(kind, Partial(fill_coefficients, value))
        risks = jf.sweep(make_population(), 9, 2, 10, estimators={"custom": estimator})["custom"].mean[0]
        assert_allclose(risks, [1 + (value - 1) ** 2, 1 + 4 * value**2], rtol=1e-12)


def test_equal_programs_share_one_compilation(compilations):
    jf.sweep(make_population(), 9, 2, 10, estimators={"custom": ConstantEstimator(5.0)})
    compilations.clear()
    jf.sweep(make_population(), 9, 2, 10, estimators={"custom": lambda *arguments: fill_coefficients(5.0, *arguments)})
    assert not compilations


def draw_rows(key, n):
    x, noise = jax.random.normal(key, (2, n))
    return x[:, None], x + SETTINGS["value"] * noise


def make_moments(noise_variance, covariance=1):
    return jf.GaussianPopulation([[[covariance]]] * 2, [[1]] * 2, noise_variance).moments


def test_sampler_is_frozen_at_population_construction():
    populations = []
    for SETTINGS["value"] in (1.0, 3.0):
        moments = make_moments(SETTINGS["value"] ** 2)
        populations.append(jf.SampledPopulation([draw_rows] * 2, moments=moments, fit_intercept=False))
    first, second = (jf.sweep(population, 20, 2, 50).empirical.excess for population in populations)
    assert_allclose(second, 9 * first, rtol=1e-6)


@pytest.mark.parametrize(("noise_variance", "covariance"), [(0.01, 4), (0.012, 1), (0.01, 1.1)])
def test_moments_that_differ_from_samplers_are_rejected(noise_variance, covariance):
    SETTINGS["value"] = 0.1
    jf.SampledPopulation([draw_rows] * 2, moments=make_moments(0.01), fit_intercept=False)
    with pytest.raises(ValueError, match="moments of group 0 differ"):
        jf.SampledPopulation([draw_rows] * 2, moments=make_moments(noise_variance, covariance), fit_intercept=False)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"ridge": "loo"}, {"ridge": 1000}, "ridge"),
        ({"keep": True}, {"keep": True, "population": make_population(5)}, "population"),
        (
            {"estimators": {"a": Partial(fill_coefficients, 1.0)}},
            {"estimators": {"a": Partial(fill_coefficients, 1 + 1e-9)}},
            "estimators",
        ),
        (
            {"estimators": {"a": lambda sample, grid: fill_coefficients(sample.yy[0], sample, grid)}},
            {"estimators": {"a": lambda sample, grid: fill_coefficients(jnp.minimum(sample.yy[0], 50), sample, grid)}},
            "estimators",
        ),
    ],
)
def test_checkpoint_resumes_only_identical_sweep(tmp_path, first, second, cause):
    common_options = {"population": make_population(), "sizes": 9, "lambdas": 2, "checkpoint": tmp_path / "state"}
    jf.sweep(**common_options | first, replicates=10)
    assert jf.sweep(**common_options | first, replicates=20).replicates == 20
    with pytest.raises(ValueError, match=f"other settings: {cause}"):
        jf.sweep(**common_options | second, replicates=30)


def test_checkpoint_rejects_rows_with_shifted_target(rng, tmp_path):
    X, y, groups = make_random_rows(rng)
    options = {"sizes": 20, "lambdas": 2, "replicates": 10, "checkpoint": tmp_path / "state"}
    jf.sweep(jf.EmpiricalPopulation(X, y, sensitive_features=groups), **options)
    with pytest.raises(ValueError, match="other settings: population"):
        jf.sweep(jf.EmpiricalPopulation(X, y + 5, sensitive_features=groups), **options)


def test_digest_distinguishes_programs_that_differ_in_one_detail():
    variants = [
        lambda x: x - x.T,
        lambda x: x.T - x,
        lambda x: x.sum(axis=0),
        lambda x: x.sum(axis=1),
        lambda x: x**2,
        lambda x: x**3,
        lambda x: x.astype("float32"),
        lambda x: x.astype("int32"),
        lambda x: jnp.einsum("ij,jk", x, x),
        lambda x: jnp.einsum("ij,kj", x, x),
        *(lambda x, n=n: jax.lax.fori_loop(0, n, lambda _, y: y @ x, x) for n in (2, 3)),
        *(lambda x, c=c: jax.lax.cond(x[0, 0] > 0, lambda: x * c, lambda: x) for c in (0.1, np.nextafter(0.1, 1))),
        *(lambda x, seed=seed: x + jax.random.normal(jax.random.key(seed)) for seed in (0, 1)),
        lambda x: core.path(core.Moments(x[None].repeat(2, 0), x, x[0], x[0]), 0.5),
    ]
    first, second = ([trace_estimator(variant, np.eye(2)).func for variant in variants] for _ in range(2))
    assert len(set(first)) == len(variants)
    assert first == second


def test_estimator_with_a_callback_is_never_reused():
    def call_back(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    assert trace_estimator(call_back, np.eye(2)).func != trace_estimator(call_back, np.eye(2)).func
