import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from jaxfront import core
from jaxfront.core.transport.sorting import argsort_values
from jaxfront.formulas.search import interpolate, search_sorted
from tests.oracles import compute_finite_difference

pytestmark = pytest.mark.usefixtures("x64")
ROW_COUNT = 240


def draw_rows(rng, has_ties=False):
    groups = rng.choice(3, ROW_COUNT, p=[0.6, 0.3, 0.1])
    scores = groups + (1 + groups) * rng.normal(size=ROW_COUNT)
    return np.maximum(scores.round(1), 0) if has_ties else scores, groups, rng.uniform(0.2, 2, ROW_COUNT)


def compute_pot_distance(scores, groups, sample_weight):
    ot = pytest.importorskip("ot")
    samples = [(scores[groups == k], sample_weight[groups == k]) for k in np.unique(groups)]
    pairs = itertools.combinations(samples, 2)
    return max(ot.wasserstein_1d(x, y, a / a.sum(), b / b.sum(), p=2) for (x, a), (y, b) in pairs) ** 0.5


@pytest.mark.parametrize("size", [1, 8, 37])
def test_search_and_interpolation_equal_numpy(rng, size):
    table, outputs = np.sort(rng.integers(0, 9, (2, size))) / 2
    queries = np.arange(-2, 20) / 4
    for side in ("left", "right"):
        assert_array_equal(search_sorted(jnp.asarray(table), queries, side), np.searchsorted(table, queries, side))
    assert_allclose(jax.jit(interpolate)(queries, table, outputs), np.interp(queries, table, outputs))


def test_argsort_orders_values_that_differ_only_in_low_bits(rng):
    close_values = rng.permutation(1 + np.arange(100) * 2.0**-52)
    values = np.stack([close_values, -close_values, np.append(rng.normal(size=96), [0, -0.0, np.inf, -np.inf])])
    assert_array_equal(np.take_along_axis(values, jax.jit(jax.vmap(argsort_values))(values), 1), np.sort(values))


@pytest.mark.parametrize("has_ties", [False, True])
def test_max_wasserstein_equals_pot_under_vmap(rng, has_ties):
    scores, groups, sample_weight = map(np.stack, zip(*(draw_rows(rng, has_ties) for _ in range(3)), strict=True))
    distances = jax.vmap(core.compute_max_wasserstein, (0, 0, None, 0))(scores, groups, 3, sample_weight)
    assert_allclose(distances, list(map(compute_pot_distance, scores, groups, sample_weight)), rtol=1e-12)


def test_max_wasserstein_gradient_is_zero_at_distance_zero(rng):
    scores = np.repeat(rng.normal(size=20), 3)
    distance, gradient = jax.value_and_grad(core.compute_max_wasserstein)(scores, np.arange(60) % 3 // 2)
    assert distance == 0
    assert_array_equal(gradient, 0)


def test_quantile_maps_send_equal_sized_groups_to_pot_barycenter(rng):
    ot = pytest.importorskip("ot")
    first, second = rng.normal(size=(2, 30)) * [[1], [3]]
    matching = 30 * ot.emd_1d(first, second)
    expected = np.append(0.3 * first + 0.7 * matching @ second, 0.3 * first @ matching + 0.7 * second)
    scores, groups = np.append(first, second), np.arange(60) // 30
    maps = core.fit_quantile_maps(scores, groups, group_weights=np.array([3, 7]))
    assert_allclose(core.repair_scores(maps, scores, groups), expected, atol=1e-12)


@pytest.mark.parametrize("has_ties", [False, True])
def test_quantile_maps_equal_parity_transformer_under_vmap(rng, has_ties, monkeypatch):
    monkeypatch.setattr("jaxfront.parity.calibration.winsorize_scores", lambda sample: sample)
    scores, groups, sample_weight = map(np.stack, zip(*(draw_rows(rng, has_ties) for _ in range(2)), strict=True))
    maps = jax.vmap(core.fit_quantile_maps, (0, 0, None, None, 0))(scores, groups, 3, None, sample_weight)
    queries, query_groups = np.hstack([scores, 2 * scores + 0.013]), np.tile(groups, 2)
    repaired = jax.vmap(core.repair_scores)(maps, queries, query_groups)
    for index in range(2):
        transformer = jf.ParityTransformer(method="quantile", ties="keep")
        transformer.fit(scores[index], sensitive_features=groups[index], sample_weight=sample_weight[index])
        expected = transformer.transform(queries[index], sensitive_features=query_groups[index])
        assert_allclose(repaired[index], expected, atol=1e-10)


def test_gradients_equal_finite_differences(rng):
    scores, groups, sample_weight = draw_rows(rng)
    directions = rng.normal(size=(2, ROW_COUNT))

    @jax.jit
    def compute_outputs(t):
        moved_scores, moved_weight = scores + t[0] * directions[0], sample_weight + t[1] * directions[1]
        maps = core.fit_quantile_maps(moved_scores, groups, 3, jnp.array([0.5, 0.3, 0.2 + t[2]]), moved_weight)
        repaired = core.repair_scores(maps, jnp.stack([moved_scores, 1.3 * scores + 0.1]), groups)
        return jnp.append(repaired @ directions[0], core.compute_max_wasserstein(moved_scores, groups, 3, moved_weight))

    expected = [compute_finite_difference(compute_outputs, np.zeros(3), direction, 1e-8) for direction in np.eye(3)]
    assert_allclose(jax.jit(jax.jacrev(compute_outputs))(np.zeros(3)).T, expected, rtol=1e-4, atol=1e-5)


def test_padding_empty_groups_and_invalid_rows(rng):
    scores, groups, sample_weight = draw_rows(rng)

    def fit_and_measure(scores, groups, sample_weight):
        maps = core.fit_quantile_maps(scores, groups, 3, None, sample_weight)
        repaired = core.repair_scores(maps, np.full(3, 0.4), np.arange(3))
        return maps.status, repaired, core.compute_max_wasserstein(scores, groups, 3, sample_weight)

    is_kept = groups < 2
    transformer = jf.ParityTransformer(method="quantile")
    transformer.fit(scores, sensitive_features=groups, sample_weight=sample_weight * is_kept)
    padded_scores = np.where(is_kept, scores, np.nan)
    for rows in ((np.where(is_kept, groups, -1), sample_weight), (groups, sample_weight * is_kept)):
        status, repaired, distance = fit_and_measure(padded_scores, *rows)
        assert status == core.Status.EMPTY_GROUP
        assert_allclose(repaired, [*transformer.transform([0.4, 0.4], sensitive_features=[0, 1]), 0.4])
        assert_allclose(distance, compute_pot_distance(scores[is_kept], groups[is_kept], sample_weight[is_kept]))
    for rows in (
        (padded_scores, groups, sample_weight),
        (np.where(is_kept, scores, np.inf), groups, sample_weight),
        (scores, groups + 1, sample_weight),
        (scores, groups, sample_weight - 0.5),
    ):
        status, repaired, distance = fit_and_measure(*rows)
        assert status == core.Status.NOT_FINITE
        assert np.isnan([*repaired, distance]).all()
    assert fit_and_measure(scores, groups - 3, sample_weight)[::2] == (core.Status.EMPTY_GROUP, 0)


def test_float32_inputs_give_float32_outputs(rng):
    scores, groups, _ = draw_rows(rng)

    def compute_outputs(scores):
        repaired = core.repair_scores(core.fit_quantile_maps(scores, groups, 3), scores, groups)
        return jnp.append(repaired, core.compute_max_wasserstein(scores, groups, 3))

    outputs = compute_outputs(scores.astype(np.float32))
    assert outputs.dtype == np.float32
    assert_allclose(outputs, compute_outputs(scores), atol=1e-4)
