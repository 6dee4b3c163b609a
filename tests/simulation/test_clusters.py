"""Samples of clusters, against plain simulations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import jaxfront as jf
from bench.numpy_surveys import make_survey, simulate_cluster_excess
from jaxfront.core.sampling.clusters import SHUFFLE_ROUNDS, shuffle_indices

SURVEY = make_survey(np.random.default_rng(0))
GROUP_WEIGHTS = np.array([0.6, 0.4])


def make_population(survey=SURVEY, **options):
    arguments = {"sensitive_features": survey.groups, "clusters": survey.clusters} | options
    return jf.EmpiricalPopulation(survey.X, survey.y, **arguments)


@pytest.mark.parametrize("sizes", [None, (150, 60)])
def test_cluster_excess_matches_plain_simulation(sizes):
    excess = jf.excess_risk(make_population(), sizes, 0.6, n_clusters=40)
    samples = simulate_cluster_excess(SURVEY, GROUP_WEIGHTS, [(40, sizes)], 3000) @ GROUP_WEIGHTS
    stderr = np.hypot(samples.std() / np.sqrt(len(samples)), excess.stderr @ GROUP_WEIGHTS)
    assert excess.total @ GROUP_WEIGHTS == pytest.approx(samples.mean(), abs=4 * stderr)
    independent = jf.excess_risk(make_population(clusters=None), excess.sizes, 0.6, method="first_order")
    assert samples.mean() > 1.3 * independent.total @ GROUP_WEIGHTS


@pytest.mark.parametrize(
    ("sizes", "estimator"), [(None, "empirical"), (None, "known_covariance"), ((900, 600), "empirical")]
)
def test_first_order_formula_is_the_limit_of_many_clusters(sizes, estimator):
    arguments = {"sizes": sizes, "lam": [0.3, 0.8], "estimator": estimator, "n_clusters": 250}
    simulated = jf.excess_risk(make_population(), **arguments, replicates=3000 if sizes else 20_000)
    formula = jf.excess_risk(make_population(), **arguments, method="first_order")
    for name in ("variance_plus_bias", "cross"):
        errors = np.abs(getattr(simulated, name) - getattr(formula, name))
        assert (errors < 4 * simulated.stderrs[name] + 0.01 * formula.variance_plus_bias).all(), name


def test_weighted_clusters_of_one_row_equal_independent_rows():
    weights = np.random.default_rng(1).uniform(0.2, 3, len(SURVEY.y))
    clustered = make_population(clusters=np.arange(len(SURVEY.y)), sample_weight=weights)
    excess = jf.excess_risk(clustered, n_clusters=1e6, method="first_order")
    rows = make_population(clusters=None, sample_weight=weights)
    assert_allclose(excess.sizes, 1e6 * rows.shares, atol=1)
    assert_allclose(excess.total, jf.excess_risk(rows, excess.sizes, method="first_order").total, rtol=1e-5)


def test_weighted_cluster_draws_converge_to_the_weighted_population():
    population = make_population(sample_weight=np.exp(SURVEY.y / 3))
    result = jf.sweep(population, n_clusters=200_000, lambdas=3, replicates=2)
    assert_allclose(result.empirical.mean, result.population, rtol=0.01)
    assert not np.allclose(jf.sweep(make_population(), n_clusters=40, lambdas=3).population, result.population, 0.1)


def test_two_stages_that_take_every_row_equal_whole_clusters():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    population = jf.EmpiricalPopulation(
        X, y, sensitive_features=np.arange(300) % 2, clusters=np.arange(300) // 10, sample_weight=rng.uniform(1, 2, 300)
    )
    whole, staged = (jf.sweep(population, sizes, 3, 50, keep=True, n_clusters=12) for sizes in (None, 60))
    assert_allclose(staged.empirical.coef, whole.empirical.coef, atol=1e-10)
    assert "(60, 60) rows in 12 clusters" in repr(whole)


@pytest.mark.parametrize("count", [1, 7, 64])
def test_shuffle_is_a_permutation_with_uniform_pairs(count):
    words = jax.random.bits(jax.random.key(0), (40_000, SHUFFLE_ROUNDS, 2), jnp.uint32)
    shuffled = np.asarray(jax.vmap(lambda words: shuffle_indices(jnp.arange(count), count, words))(words))
    assert_array_equal(np.sort(shuffled), np.broadcast_to(np.arange(count), shuffled.shape))
    if count > 1:
        pair_counts = np.bincount(shuffled[:, 0] * count + shuffled[:, 1], minlength=count**2).reshape(count, count)
        assert chisquare(pair_counts[~np.eye(count, dtype=bool)]).pvalue > 1e-4


def test_checkpoint_of_other_clusters_is_refused(tmp_path):
    arguments = {"n_clusters": 40, "lambdas": 3, "replicates": 50, "checkpoint": tmp_path / "sweep.npz"}
    jf.sweep(make_population(), **arguments)
    with pytest.raises(ValueError, match="checkpoint"):
        jf.sweep(make_population(clusters=SURVEY.clusters // 2), **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda population: jf.excess_risk(population, 100), r"not independent.*need at least \d+ clusters"),
        (lambda population: jf.sweep(population, 100), "n_clusters is required"),
        (lambda population: jf.study(population, [100]), "n_clusters is required"),
        (lambda population: jf.sweep(population, 500, n_clusters=3), r"hold on average. Pass n_clusters=\d+ or more"),
        (lambda population: jf.sweep(population, n_clusters=10**8), "n_clusters holds 100,000,000"),
        (lambda population: jf.sweep(population, n_clusters=9, row_estimators={"a": max}), "fixed number of rows"),
        (lambda _: jf.sweep(make_population(clusters=None), 50, n_clusters=3), "requires a population with clusters"),
        (lambda _: jf.sweep(make_population(clusters=None)), "sizes is required"),
        (lambda _: make_population(clusters=0 * SURVEY.clusters), "at least 2 clusters"),
        (lambda _: make_population(shares=(1, 0)), "shares must be positive"),
    ],
)
def test_invalid_design_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_population())
