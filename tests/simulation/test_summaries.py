"""Statistics, quantiles, test populations and failure counts, against the kept replicates of the same sweep."""

import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxfront as jf
from jaxfront.simulation.distribution_shift import build_distribution_shift
from jaxfront.simulation.populations import build_population_path
from tests.oracles import compute_true_risks, make_random_model, make_random_rows

LEVELS = (0, 0.05, 0.5, 0.95, 1)
REPLICATES = 1201
STATISTICS = {
    "worst": lambda risks: risks.max(axis=1),
    "offset": lambda risks: 1e9 + risks[1, 0],
    "is worst": lambda risks: risks == risks.max(axis=1, keepdims=True),
}


def fit_shrunk(threshold, sample, grid):
    """Half of the weighted least-squares fit, which is biased. NaN at point 1 if group 0's x^2 exceeds `threshold`."""
    coef = 0.5 * (grid @ sample.xy) / (grid @ sample.xx[:, 0])
    return coef.at[1].set(jnp.where(sample.xx[0, 0, 0] > threshold, jnp.nan, coef[1]))


def make_population(unit=1.0):
    return jf.GaussianPopulation([[[1]], [[4]]], [[unit], [-unit]], unit**2)


def make_options(threshold=np.inf):
    estimators = {"shrunk": Partial(fit_shrunk, threshold)}
    return {"lambdas": 3, "replicates": REPLICATES, "estimators": estimators}


def run_sweeps(size, unit=1.0, threshold=np.inf):
    """Return a sweep in constant memory, and one with the same kept replicates. All calls share two programs."""
    arguments = make_population(unit), size
    options = make_options(threshold) | {"quantiles": LEVELS}
    return jf.sweep(*arguments, **options, statistics=STATISTICS), jf.sweep(*arguments, **options, keep=True)


@pytest.mark.parametrize(("size", "unit"), [(20, 1), (10**12, 1), (20, 1e100), (20, 1e-100)])
def test_statistics_match_kept_replicates(size, unit):
    result, kept = run_sweeps(size, unit)
    for name, risks in result.estimators.items():
        worst = kept[name].risks.max(axis=2) / unit**2
        assert_allclose(risks.statistics["worst"].mean / unit**2, worst.mean(axis=0), rtol=1e-12)
        assert_allclose(risks.statistics["worst"].stderr / unit**2, stats.sem(worst), rtol=1e-8)
        is_worst = kept[name].risks == kept[name].risks.max(axis=2, keepdims=True)
        assert_allclose(risks.statistics["is worst"].mean, is_worst.mean(axis=0), rtol=1e-13)
        assert_allclose(risks.statistics["is worst"].stderr, stats.sem(is_worst), rtol=1e-12)
    assert not result.notes


def test_statistic_far_from_zero_does_not_cancel():
    result, kept = run_sweeps(20)
    assert_allclose(result.empirical.statistics["offset"].stderr, kept.empirical.stderr[1, 0], rtol=1e-6)


@pytest.mark.parametrize(("size", "unit"), [(1, 1), (20, 1), (10**12, 1), (20, 1e100), (10**12, 1e-100)])
def test_quantiles_have_the_stated_accuracy(size, unit):
    result, kept = run_sweeps(size, unit)
    for name, risks in result.estimators.items():
        expected = np.quantile(kept[name].risks, LEVELS, axis=0)
        assert_array_equal(kept[name].quantiles, expected)
        pilot = (kept[name].risks[:16] - result.population) / unit**2
        is_centered = np.abs(pilot.mean(axis=0)) > 4 * pilot.std(axis=0, ddof=1)
        assert size < 10**12 or is_centered.all() == (name == "shrunk")  # its bias is a million standard deviations
        distances = np.abs(expected - result.population - is_centered * pilot.mean(axis=0) * unit**2)
        assert (np.abs(risks.quantiles - expected) <= 0.02 * distances + 1e-15 * expected).all()


def test_failed_replicates_are_counted_and_never_averaged():
    result, kept = run_sweeps(20, threshold=1.2)
    count = np.isnan(kept["shrunk"].risks).any(axis=(1, 2)).sum()
    shrunk = result["shrunk"]
    assert 0 < count == shrunk.failed_replicates == shrunk.statistics["is worst"].failed_replicates
    assert result.empirical.failed_replicates == result.empirical.statistics["worst"].failed_replicates == 0
    for values in (shrunk.mean, shrunk.below, shrunk.quantiles[1]):
        assert_array_equal(np.isnan(values).all(axis=1), [False, True, False])
    assert np.isnan(shrunk.statistics["is worst"].mean).all()
    assert f"shrunk estimator gave NaN or infinity in {count} of 1,201" in result.notes[0]


def test_failed_statistic_is_counted_in_float32():
    statistics = {"root": lambda risks: jnp.sqrt(1.05 - risks[2, 0])}
    result = jf.sweep(make_population(), 20, 3, 200, keep=True, statistics=statistics, dtype="float32")
    count = np.sum(result.empirical.risks[:, 2, 0] > 1.05)
    assert 0 < count == result.empirical.statistics["root"].failed_replicates
    assert np.isnan(result.empirical.statistics["root"].mean)
    assert f"statistic 'root' of the empirical estimator gave NaN or infinity in {count} of 200" in result.notes[0]


def test_checkpoint_resumes_summaries_and_identifies_options(tmp_path):
    options = make_options() | {"quantiles": LEVELS, "statistics": STATISTICS, "checkpoint": tmp_path / "state"}
    jf.sweep(make_population(), 20, **options | {"replicates": 7})
    resumed = jf.sweep(make_population(), 20, **options).empirical
    expected = run_sweeps(20)[0].empirical
    assert_array_equal(resumed.quantiles, expected.quantiles)
    assert_allclose(resumed.statistics["offset"].stderr, expected.statistics["offset"].stderr, rtol=1e-12)
    renamed = dict(zip("abc", STATISTICS.values(), strict=True))
    for change in ({"quantiles": 0.5}, {"statistics": renamed}):
        with pytest.raises(ValueError, match=f"other settings: {next(iter(change))}"):
            jf.sweep(make_population(), 20, **options | change)


def test_checkpoint_identifies_row_estimators_and_test_population(tmp_path):
    def run_sweep(value, test_unit):
        constant = Partial(lambda value, *_: jnp.full((3, 1), value), value)
        options = {"row_estimators": {"constant": constant}, "test_population": make_population(test_unit)}
        return jf.sweep(make_population(), 5, 3, 10, checkpoint=tmp_path / "state", **options)

    for _ in range(2):
        assert_allclose(run_sweep(1.0, 2.0)["constant"].mean[0], [4 + 1, 4 + 4 * 9])
    with pytest.raises(ValueError, match="other settings: row_estimators"):
        run_sweep(1 + 1e-12, 2.0)
    with pytest.raises(ValueError, match="other settings: population"):
        run_sweep(1.0, 3.0)


def test_study_table_has_quantiles_and_statistics_of_its_shape():
    table = jf.study(make_population(), [20, 30], **make_options(), quantiles=LEVELS, statistics=STATISTICS).to_frame()
    rows = table.query("size == 20 and estimator == 'shrunk'")
    expected = run_sweeps(20)[0]["shrunk"]
    assert_array_equal(rows["quantile_0.05"], expected.quantiles[1].ravel())
    assert_array_equal(rows["worst_mean"], expected.statistics["worst"].mean.repeat(2))
    assert_array_equal(rows["is worst_stderr"], expected.statistics["is worst"].to_frame()["stderr"])
    assert "offset_mean" not in table
    assert len(expected.statistics["offset"].to_frame()) == 1


@pytest.mark.parametrize("test_kind", ["reordered Gaussian", "rows", "same"])
def test_risks_on_test_population_match_its_moments(rng, test_kind):
    def make_gaussian(labels):
        covariances, coefs, noise = make_random_model(rng, 2)
        means = 20 + rng.normal(size=(2, 2))
        return jf.GaussianPopulation(dict(zip(labels, covariances, strict=True)), coefs, noise, means=means)

    population = make_gaussian((0, 1))
    X, y, groups = make_random_rows(rng, (90, 60), 2)
    test_population = {
        "reordered Gaussian": make_gaussian((1, 0)),
        "rows": jf.EmpiricalPopulation(pd.DataFrame(X + 18, columns=["a", "b"]), y, sensitive_features=groups),
        "same": population,
    }[test_kind]
    order = np.argsort(test_population.groups)
    result, limit = (
        jf.sweep(population, size, 3, 100, keep=True, test_population=test_population) for size in (20, 10**12)
    )
    for risks in result.estimators.values():
        coef = np.concatenate([risks.intercept[..., None], risks.coef], axis=-1)
        expected = compute_true_risks(test_population.moments, coef)[..., order]
        assert_allclose(risks.risks, expected, rtol=1e-8)
        assert_allclose(
            [risks.excess, risks.stderr], [expected.mean(axis=0) - result.population, stats.sem(expected)], rtol=1e-6
        )
    assert_allclose(limit.empirical.mean, result.population, rtol=1e-5)


def make_row_population(**columns):
    values = np.arange(40.0)
    return jf.EmpiricalPopulation(pd.DataFrame(columns), np.sin(values), sensitive_features=values // 20 == 1)


@pytest.mark.parametrize(
    ("columns", "test_columns", "message"),
    [
        ({"a": np.arange(40.0)}, {"b": np.arange(40.0)}, "feature at index 0 of population, 'a', not 'b'"),
        ({"a": list("xz") * 20}, {"a": list("yz") * 20}, "categories in column 'a'"),
        ({"a": np.arange(40.0), "b": 1.0}, {"a": np.arange(40.0), "b": 2.0}, "constant or collinear"),
        ({"a": np.arange(40.0), "b": 1.0}, {"a": np.arange(40.0), "b": np.arange(40) % 3}, "constant or collinear"),
    ],
)
def test_test_population_with_other_features_is_rejected(columns, test_columns, message):
    with pytest.raises(ValueError, match=message):
        jf.sweep(make_row_population(**columns), 20, test_population=make_row_population(**test_columns))


def test_test_population_may_share_constant_and_collinear_features(rng):
    population, test_population = (make_row_population(a=a, b=0.1, c=3 * a) for a in 1e6 + rng.normal(size=(2, 40)))
    path = build_population_path(population, np.array([[0.5, 0.5]]))
    coef, intercept = population.basis.to_raw(path.coef)
    rows = test_population.raw_sampler.rows[:40]
    expected = ((rows[:, -1] - rows[:, 1:-1] @ coef[0] - intercept) ** 2).reshape(2, 20).mean(axis=1)
    assert_allclose(build_distribution_shift(population, path, test_population).risks[0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_estimators": {"a": lambda key, x, *_: x}}, r"row_estimators\['a'\] .* shape \(3, 1\).* not \(40, 1\)"),
        ({"estimators": {"a": lambda _, grid: grid[:, :1] * 1j}}, r"estimators\['a'\] .* not dtype complex128"),
        ({"estimators": {"a": lambda _, grid: (grid[:, :1], 0)}}, r"estimators\['a'\] .* one array, not a tuple"),
        ({"statistics": {"a": lambda risks: None}}, r"statistics\['a'\] must return one array, not None"),
        ({"statistics": [np.max]}, "statistics must map names to functions"),
        ({"estimators": {"a": np.max}, "row_estimators": {"a": np.max}}, "row_estimators uses the reserved name 'a'"),
        ({"quantiles": (5, 95)}, "quantiles must be a number from 0 to 1, not 5"),
        ({"quantiles": np.nan}, "quantiles must be a number from 0 to 1"),
        ({"test_population": jf.GaussianPopulation({"a": [[1]], "b": [[1]]}, [[1], [1]])}, "the groups of population"),
        ({"test_population": jf.GaussianPopulation([np.eye(2)] * 2, np.eye(2))}, "number of features .* 1, not 2"),
        ({"test_population": jf.GaussianPopulation([[[1]]] * 2, [[1]] * 2, intercepts=1)}, "fit_intercept"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jf.sweep(make_population(), 20, 3, **options)


def test_error_in_a_function_names_it():
    with pytest.raises(TypeError, match=r"tracing statistics\['a'\]"):
        jf.sweep(make_population(), 20, 3, statistics={"a": lambda risks: float(risks[0, 0])})


def test_three_devices_match_one(tmp_path):
    script = (
        "import sys; from tests.simulation.test_summaries import *; "
        "risks = jf.sweep(make_population(), 20, **make_options(), quantiles=LEVELS, statistics=STATISTICS)['shrunk']; "
        "np.savez(sys.argv[1], quantiles=risks.quantiles, stderr=risks.statistics['worst'].stderr)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    command = [sys.executable, "-c", script, tmp_path / "result.npz"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)
    expected = run_sweeps(20)[0]["shrunk"]
    with np.load(tmp_path / "result.npz") as actual:
        assert_allclose(actual["quantiles"], expected.quantiles, rtol=1e-12)
        assert_allclose(actual["stderr"], expected.statistics["worst"].stderr, rtol=1e-10)
