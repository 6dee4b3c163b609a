"""Simulations when groups, or the target, have extreme scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf
from tests.frontier.test_scales import make_distorted_rows


def make_population(scale):
    """Group 1 has a rare category, and its first feature is `scale` times wider."""
    X, y, groups = make_distorted_rows(np.random.default_rng(0), f"scale {scale}", row_count=2000)
    is_rare = (groups == 1) & (np.arange(2000) % 50 == 1)
    return jf.EmpiricalPopulation(np.column_stack([X, is_rare]), y + is_rare, sensitive_features=groups)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1, 2, 30, 100, 1e4, 2e5])
def test_end_of_the_path_ignores_the_other_groups_scale(scale, dtype):
    """On the same draws, the fit to group 0 alone does not depend on group 1's rows."""
    actual, expected = (jf.sweep(make_population(s), 200, 2, 200, dtype=t) for s, t in ((scale, dtype), (1, "float64")))
    assert_allclose(actual.population[-1, 0], expected.population[-1, 0], rtol=1e-6)
    assert_allclose(actual.empirical.excess[-1, 0], expected.empirical.excess[-1, 0], rtol=0.02)


def test_target_offset_in_one_group_does_not_change_other_group_risk():
    results = []
    for distortion in ("y offset", "none"):
        X, y, groups = make_distorted_rows(np.random.default_rng(0), distortion)
        population = jf.EmpiricalPopulation(X, y, sensitive_features=groups)
        sweep_result = jf.sweep(population, 50, 2, 200)
        formula = jf.excess_risk(population, 50, 1.0, method="first_order")
        results.append(
            [
                *population.to_frame().best_risk,
                sweep_result.population[-1, 0],
                sweep_result.empirical.excess[-1, 0],
                formula.total[0],
            ]
        )
    assert_allclose(*results, rtol=1e-4)
    gaussian = jf.GaussianPopulation([np.eye(2)] * 2, np.eye(2), intercepts=[0, 1e8])
    assert_allclose(gaussian.to_frame().best_risk, 1, rtol=1e-6)


@pytest.mark.parametrize("distortion", ["scale 1e10", "x offset"])
def test_population_that_float64_cannot_resolve_is_rejected(rng, distortion):
    X, y, groups = make_distorted_rows(rng, distortion)
    with pytest.raises(ValueError, match="Group 0 varies too little"):
        jf.EmpiricalPopulation(X, y, sensitive_features=groups)
    with pytest.raises(ValueError, match="varies too little"):
        jf.GaussianPopulation([np.eye(2), np.diag([1e20, 1])], np.eye(2))


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-100, "float64"), (1e100, "float64"), (1e9, "float32"), (1e30, "float32")]
)
def test_sweep_scales_with_target_units(scale, dtype):
    results = []
    for factor in (scale, 1):
        population = jf.GaussianPopulation([np.eye(2), 4 * np.eye(2)], factor * np.eye(2), factor**2)
        risks = jf.sweep(population, 20, 3, 200, dtype=dtype).empirical
        results.append(np.array([risks.mean, risks.stderr]) / factor**2)
    assert_allclose(*results, rtol=1e-4)


def test_excessive_sizes_are_rejected_before_any_draw():
    with pytest.raises(ValueError, match="sampled at up to 10,000,000"):
        jf.sweep(make_population(1), 10**9)
    with pytest.raises(ValueError, match="reference_rows=10,000,000,000 needs"):
        jf.SampledPopulation([lambda _, n: (np.ones((n, 1)), np.ones(n))] * 2, reference_rows=10**10)


def test_collected_pilot_counts_the_populations_rows():
    plan = jf.allocate(make_population(1), 10**6, collected="pilot")
    assert (plan.sizes - plan.additional).tolist() == [1000, 1000]
    with pytest.raises(ValueError, match='or "pilot" for an EmpiricalPopulation'):
        jf.allocate(jf.GaussianPopulation([np.eye(2)] * 2, np.eye(2)), 100, collected="pilot")
