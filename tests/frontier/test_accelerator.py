"""`fit_frontier` on device arrays, against the same rows in NumPy. Without a GPU, the CPU counts as the accelerator."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfront as jf
from jaxfront.data import accelerator, device_passes
from jaxfront.data.precision import SAMPLE_SIZE
from tests.oracles import make_random_rows


@pytest.fixture(autouse=True)
def treat_default_device_as_accelerator(monkeypatch):
    monkeypatch.setattr(accelerator, "ACCELERATOR_PLATFORMS", (jax.devices()[0].platform,))


@pytest.fixture
def fetched_shapes(monkeypatch):
    """The shape of each JAX array that is converted to NumPy. `jax.transfer_guard` ignores copies from a CPU."""
    shapes = []

    def record_calls(convert):
        def convert_and_record(values, *args, **kwargs):
            leaves = jax.tree.leaves(values) if isinstance(values, jax.Array | tuple) else ()
            shapes.extend(leaf.shape for leaf in leaves if isinstance(leaf, jax.Array))
            return convert(values, *args, **kwargs)

        return convert_and_record

    for module, name in ((np, "asarray"), (np, "array"), (jax, "device_get")):
        monkeypatch.setattr(module, name, record_calls(getattr(module, name)))
    return shapes


def put_on_device(array):
    with jax.enable_x64():
        return jnp.asarray(array)


def assert_matches_host(X, y, groups, **options):
    expected = jf.fit_frontier(X, y, sensitive_features=groups, **options)
    actual = jf.fit_frontier(put_on_device(X), put_on_device(y), sensitive_features=put_on_device(groups), **options)
    for name in ("coef", "intercept", "risks", "loo_risks", "mean_residuals"):
        values, expected_values = getattr(actual, name), getattr(expected, name)
        assert type(values) is np.ndarray
        np.testing.assert_allclose(values, expected_values, rtol=1e-10, atol=1e-10, err_msg=name, strict=True)
    np.testing.assert_allclose(actual.recommended.coef, expected.recommended.coef, rtol=1e-10, atol=1e-10)
    assert (actual.finding, actual.ridge, actual.rank) == (expected.finding, expected.ridge, expected.rank)
    return actual, expected


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_features_stay_on_device(rng, fetched_shapes, dtype):
    X, y, groups = make_random_rows(rng, (1500, 500), 5)
    X = (10 * X + 2000).astype(dtype)
    with jax.transfer_guard("disallow"), jax.numpy_rank_promotion("raise"), jax.transfer_guard_host_to_device("allow"):
        actual, expected = assert_matches_host(X, y, groups)
    assert {shape for shape in fetched_shapes if shape[1:] == (5,)} == {(SAMPLE_SIZE, 5)}
    np.testing.assert_allclose(actual.gain.stderr, expected.gain.stderr, rtol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "feature_count", "options"),
    [
        ((1500, 500), 5, {"fit_intercept": False}),
        ((1500, 500), 5, {"ridge": "loo"}),
        ((300, 200, 100), 5, {"lambdas": 15}),
        ((300, 200, 100), 12, {"lambdas": 3}),
    ],
    ids=["no intercept", "selected ridge", "packed forms", "dense forms"],
)
def test_options_and_sample_weights(rng, fetched_shapes, sizes, feature_count, options):
    X, y, groups = make_random_rows(rng, sizes, feature_count)
    assert_matches_host(X, y, groups, sample_weight=rng.integers(0, 4, len(y)) * 1e-3, **options)
    assert X.shape not in fetched_shapes


def test_singular_grid_points_stay_on_device(rng, fetched_shapes):
    X, y, groups = make_random_rows(rng, (1500, 500), 5)
    X[:, 0] = groups
    assert_matches_host(X, y, groups)
    assert X.shape not in fetched_shapes


@pytest.mark.parametrize("case", ["leverage of 1", "collinear", "clusters"])
def test_host_fallback(rng, fetched_shapes, case):
    X, y, groups = make_random_rows(rng, (1500, 500), 5)
    X[:, 0] = {"leverage of 1": np.arange(len(y)) == 7, "collinear": X[:, 1] + X[:, 2], "clusters": X[:, 0]}[case]
    clusters = np.arange(len(y)) // 4 if case == "clusters" else None
    assert_matches_host(X, y, groups, clusters=clusters, sample_weight=rng.uniform(0.5, 2, len(y)))
    assert X.shape in fetched_shapes


def test_other_entry_points_accept_device_arrays(rng):
    X, y, groups = make_random_rows(rng, (1500, 500), 5)

    def compute_results(X):
        band = jf.confidence_band(X, y, sensitive_features=groups)
        test = jf.dominance_test(X, y, sensitive_features=groups, incumbent=y / 2)
        population = jf.EmpiricalPopulation(X, y, sensitive_features=groups)
        predictions = jf.fit_frontier(X, y, sensitive_features=groups).predict(X)
        return band.lower, test.risks_p_value, population.moments.joint, predictions

    for actual, expected in zip(compute_results(put_on_device(X)), compute_results(X), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda X: np.where(X[17, 2] == X, np.nan, X),
        lambda X: np.where(X > 2, -np.inf, X),
        lambda X: np.where(X[17, 2] == X, 1e200, X),
        lambda X: X[:, 0],
        lambda X: X[:, :0],
        lambda X: X[:0],
        lambda X: X[1:],
        lambda X: X + 1j,
    ],
    ids=["NaN", "infinity", "outlier", "vector", "no columns", "no rows", "unequal lengths", "complex"],
)
def test_invalid_features_raise_same_error(rng, corrupt):
    X, y, groups = make_random_rows(rng)
    with pytest.raises(ValueError, match="X") as host_error:
        jf.fit_frontier(corrupt(X), y, sensitive_features=groups)
    with pytest.raises(ValueError, match=re.escape(str(host_error.value))):
        jf.fit_frontier(put_on_device(corrupt(X)), y, sensitive_features=groups)


def test_traced_features_raise(rng):
    X, y, groups = make_random_rows(rng)
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda X: jf.fit_frontier(X, y, sensitive_features=groups))(X)


def test_new_row_count_compiles_only_gathers_and_finiteness_check(rng, compilations):
    for sizes in ((400, 300, 100), (411, 290, 123)):
        X, y, groups = make_random_rows(rng, sizes, 5)
        X = put_on_device(X)
        compilations.clear()
        jf.fit_frontier(X, y, sensitive_features=groups, lambdas=15)
    assert len(compilations) == 3


def test_block_size_follows_memory_limit(rng, monkeypatch):
    monkeypatch.setattr(device_passes, "MAX_BLOCK_FLOATS", 5000)
    assert_matches_host(*make_random_rows(rng))


def test_cpu_arrays_are_not_on_accelerator(monkeypatch):
    monkeypatch.undo()
    assert not accelerator.is_on_accelerator(jax.device_put(np.ones((3, 2)), jax.devices("cpu")[0]))
