"""Populations with a loss other than squared error, against statsmodels, scikit-learn and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, xlogy
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

import jaxfront as jf
from jaxfront.core.sampling.draws import derive_replicate_streams
from jaxfront.core.sampling.samplers import RowSampler
from jaxfront.data.scalars import derive_seed_words
from jaxfront.formulas.designs import Design
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.simulation.evaluator import build_evaluator
from tests.oracles import compute_row_weights

ROW_COUNT = 1200
GROUPS = np.arange(ROW_COUNT) % 2
SAMPLE_GROUPS = np.repeat([0, 1], (90, 130))


def make_outcomes(rng, cluster_effects=0.0):
    """Return X (n, 2) in awkward units, and yes/no outcomes whose models differ between `GROUPS`."""
    x = rng.normal(size=(ROW_COUNT, 2))
    eta = np.where(GROUPS, 1.2 * x[:, 0] - 1.5, x[:, 1] - 0.5) + cluster_effects
    return x * [1e3, 1] + [0, 50], rng.binomial(1, expit(eta)).astype(float)


draw_rows = jax.jit(RowSampler.draw_rows, static_argnums=2)


def draw_sample(population, sizes, index, sampler=None):
    """Return the raw rows (1, x, y) of replicate `index` for seed 0, as a least-squares sweep draws them."""
    with use_float64_scope():
        stream = derive_replicate_streams(derive_seed_words(0), jnp.array([index]))[:, 0]
        return np.asarray(draw_rows(sampler or population.raw_sampler, stream, sizes))


def compute_log_losses(X, y, coef, intercept, sample_weight=None):
    means = expit(X @ coef + intercept)
    sample_weight = np.ones(len(y)) if sample_weight is None else sample_weight
    return [log_loss(y[mask], means[mask], sample_weight=sample_weight[mask]) for mask in (GROUPS == 0, GROUPS == 1)]


def fit_logistic(X, y, row_weights):
    return LogisticRegression(alpha=0.0, solver="newton-cholesky", tol=1e-13).fit(X, y, sample_weight=row_weights)


def test_sweep_fits_and_scores_each_replicate_as_scikit_learn_does(rng, tmp_path):
    X, y = make_outcomes(rng)
    sample_weight = rng.uniform(0.5, 2, ROW_COUNT)
    labels = np.where(y, "yes", "no")
    population = jf.EmpiricalPopulation(
        X, labels, sensitive_features=GROUPS, sample_weight=sample_weight, loss="log_loss"
    )
    options = {"keep": True, "quantiles": 0.5, "statistics": {"worst": lambda risks: risks.max(axis=1)}}
    result = jf.sweep(population, (90, 130), 5, 20, checkpoint=tmp_path / "sweep.npz", **options)
    risks = result.empirical
    assert (list(result.estimators), result.risk_name, result.notes) == (["empirical"], "mean log loss", ())
    sample = draw_sample(population, (90, 130), 7)
    for point, group_weights in enumerate(result.group_weights):
        best = fit_logistic(X, y, compute_row_weights(GROUPS, group_weights, sample_weight))
        expected = compute_log_losses(X, y, best.coef_[0], best.intercept_, sample_weight)
        np.testing.assert_allclose(result.population[point], expected, rtol=1e-7)
        fit = fit_logistic(sample[:, 1:-1], sample[:, -1], compute_row_weights(SAMPLE_GROUPS, group_weights))
        np.testing.assert_allclose(risks.coef[7, point], fit.coef_[0], rtol=1e-6)
        expected = compute_log_losses(X, y, risks.coef[7, point], risks.intercept[7, point], sample_weight)
        np.testing.assert_allclose(risks.risks[7, point], expected, rtol=1e-11)
    np.testing.assert_allclose(risks.mean, risks.risks.mean(axis=0))
    np.testing.assert_allclose(risks.quantiles[0], np.median(risks.risks, axis=0))
    np.testing.assert_allclose(risks.statistics["worst"].mean, risks.risks.max(axis=2).mean(axis=0))
    np.testing.assert_allclose(population.to_frame()["best_risk"], result.population[[-1, 0], [0, 1]])

    longer = jf.sweep(population, (90, 130), 5, 30, checkpoint=tmp_path / "sweep.npz", **options)
    np.testing.assert_array_equal(longer.empirical.risks[:20], risks.risks)


def test_exposure_reaches_ridge_row_estimators_and_test_population(rng):
    X = rng.normal(size=(2 * ROW_COUNT, 2)) * [10, 1]
    exposure = rng.uniform(0.2, 5, 2 * ROW_COUNT)
    y = rng.poisson(exposure * np.exp(0.03 * X[:, 0] + np.tile(GROUPS, 2) * X[:, 1] / 2)).astype(float)
    train, test = (
        jf.EmpiricalPopulation(X[rows], y[rows], sensitive_features=GROUPS, loss="poisson", exposure=exposure[rows])
        for rows in (slice(ROW_COUNT), slice(ROW_COUNT, None))
    )

    def fit_mean_rate(key, x, y, groups, group_weights, offset):
        return jnp.zeros((len(group_weights), 3)).at[:, 0].set(jnp.log(y.sum() / jnp.exp(offset).sum()))

    result = jf.sweep(
        train, 80, 5, 2, keep=True, ridge=0.5, row_estimators={"rate": fit_mean_rate}, test_population=test
    )
    sample = draw_sample(train, (80, 80), 1)
    x, counts = sample[:, 1:-1], sample[:, -1]
    sample_exposure = np.exp(draw_sample(train, (80, 80), 1, train.offset_sampler)[:, 0])
    row_weights = compute_row_weights(np.repeat([0, 1], 80), result.group_weights[1]) * sample_exposure
    for name, ridge in (("empirical", 0), ("ridge", 0.5)):
        model = PoissonRegressor(alpha=ridge / row_weights.sum(), solver="newton-cholesky", tol=1e-13)
        model.fit(x / x.std(axis=0), counts / sample_exposure, sample_weight=row_weights)
        np.testing.assert_allclose(result[name].coef[1, 1], model.coef_ / x.std(axis=0), rtol=1e-6)
    np.testing.assert_allclose(np.exp(result["rate"].intercept[1]), counts.sum() / sample_exposure.sum())
    for risks in result.estimators.values():
        means = exposure * np.exp(X @ risks.coef[1, 1] + risks.intercept[1, 1])
        expected = [mean_poisson_deviance(y[ROW_COUNT + k :: 2], means[ROW_COUNT + k :: 2]) for k in (0, 1)]
        np.testing.assert_allclose(risks.risks[1, 1], expected, rtol=1e-11)


def test_separated_replicates_are_counted_and_get_finite_fits(rng):
    X, y = make_outcomes(rng)
    X[:, 1] = np.arange(ROW_COUNT) < 60
    sample_weight = rng.uniform(0.5, 2, ROW_COUNT)
    y[:60] = np.arange(60) % 4 == 0  # the category has events only in group 0
    population = jf.EmpiricalPopulation(X, y, sensitive_features=GROUPS, sample_weight=sample_weight, loss="log_loss")
    options = {"keep": True, "quantiles": 0.5, "statistics": {"worst": lambda risks: risks.max(axis=1)}}
    result = jf.sweep(population, (90, 130), 5, 40, **options)

    def is_separated(sample, group_weights):
        in_category = sample[:, 2] == 1
        is_weighted = in_category & (group_weights[SAMPLE_GROUPS] > 0)
        return len(set(sample[is_weighted if is_weighted.any() else in_category, -1])) == 1

    samples = [draw_sample(population, (90, 130), index) for index in range(40)]
    expected = [sum(is_separated(sample, weights) for sample in samples) for weights in result.group_weights]
    assert result.separated_draws.tolist() == expected
    assert 0 < expected[-1] < expected[0] == 40
    for index in range(0, 40, 4):
        rows = {"X": samples[index][:, 1:-1], "y": samples[index][:, -1]}
        frontier = jf.fit_frontier(**rows, sensitive_features=SAMPLE_GROUPS, loss="log_loss", lambdas=5, loo=False)
        np.testing.assert_allclose(result.empirical.coef[index], frontier.coef, rtol=1e-5)
    assert result.empirical.failed_replicates == 0
    assert "At 1 of 5 points the population's own rows are separated" in result.notes[-2]
    assert "up to 40 of 40 replicates" in result.notes[-1]


@pytest.mark.parametrize("scale", [1, 1000], ids=["ordinary", "overflowing products"])
def test_shared_logarithms_give_exact_log_losses(rng, scale):
    X, _ = make_outcomes(rng)
    y, offset = rng.uniform(size=(2, ROW_COUNT))
    sample_weight = rng.choice([1.0, 3.0], ROW_COUNT)
    population = jf.EmpiricalPopulation(
        X, y, sensitive_features=GROUPS, sample_weight=sample_weight, offset=offset, loss="log_loss"
    )
    assert population.glm_rows.lanes is not None
    working_coef = scale * rng.normal(size=(4, 3))
    coef, intercept = population.basis.to_raw(working_coef)
    eta = coef @ X.T + intercept[:, None] + offset
    shares = np.column_stack([compute_row_weights(GROUPS, vertex, sample_weight) for vertex in np.eye(2)])
    np.testing.assert_allclose(
        population.compute_risks(working_coef), (np.logaddexp(0, eta) - y * eta) @ shares, rtol=1e-12
    )


def test_first_order_formula_matches_exact_sum_over_binomial_samples():
    """With a constant feature, the fit is the weighted mean of the groups' event rates, whose law is known."""
    rates, sizes, lam = np.array([0.1, 0.4]), np.array([3000, 2000]), 0.3
    y = np.arange(ROW_COUNT) // 2 < rates[GROUPS] * ROW_COUNT / 2
    population = jf.EmpiricalPopulation(np.zeros((ROW_COUNT, 1)), y, sensitive_features=GROUPS, loss="log_loss")
    first, second = (np.arange(1, size) for size in sizes)
    probabilities = np.outer(binom.pmf(first, sizes[0], rates[0]), binom.pmf(second, sizes[1], rates[1]))

    def compute_risks(mean):
        return np.array([-xlogy(rate, mean) - xlogy(1 - rate, 1 - mean) for rate in rates])

    means = lam * first[:, None] / sizes[0] + (1 - lam) * second / sizes[1]
    expected = np.tensordot(compute_risks(means), probabilities) - compute_risks(rates @ [lam, 1 - lam])
    np.testing.assert_allclose(jf.excess_risk(population, sizes, lam, method="first_order").total, expected, rtol=2e-3)


def test_simulation_matches_first_order_formula(rng):
    population = jf.EmpiricalPopulation(*make_outcomes(rng), sensitive_features=GROUPS, loss="log_loss")
    formula = jf.excess_risk(population, (900, 1100), 0.3, method="first_order")
    simulation = jf.excess_risk(population, (900, 1100), 0.3, replicates=3000)
    assert simulation.separated_draws.tolist() == [0]
    for name in ("variance_plus_bias", "cross"):
        assert (np.abs(getattr(simulation, name) - getattr(formula, name)) < 4 * simulation.stderrs[name]).all()
    assert (np.abs(formula.cross) > 8 * simulation.stderrs["cross"]).all()
    evaluator = build_evaluator(population, np.array([[0.3, 0.7]]), "empirical")
    excess, stderr, _ = evaluator.estimate_excess(Design(np.array([900, 1100])), 300, 1)
    assert (np.abs(excess[0] - simulation.total) < 4 * np.hypot(stderr[0], simulation.stderr)).all()


def test_plan_for_a_large_budget_is_the_neyman_allocation():
    """With a constant feature the fit is a weighted mean, so sizes are proportional to weight times deviation."""
    rates = np.array([0.1, 0.4])
    y = np.arange(ROW_COUNT) // 2 < rates[GROUPS] * ROW_COUNT / 2
    population = jf.EmpiricalPopulation(np.zeros((ROW_COUNT, 1)), y, sensitive_features=GROUPS, loss="log_loss")
    plan = jf.allocate(population, budget=10**6, lam=0.3)
    ratios = np.array([0.3, 0.7]) * np.sqrt(rates * (1 - rates))
    np.testing.assert_allclose(plan.sizes, 10**6 * ratios / ratios.sum(), rtol=1e-3)
    mean = rates @ [0.3, 0.7]
    np.testing.assert_allclose(plan.excess_risk, ratios.sum() ** 2 / (2e6 * mean * (1 - mean)), rtol=0.01)


def test_two_stage_draws_under_a_custom_squared_loss_match_least_squares(rng):
    class CustomSquares(jf.losses.Loss):
        def compute_deviance(self, y, eta):
            return (y - eta) ** 2

    inputs = {"clusters": rng.integers(60, size=ROW_COUNT), "sample_weight": rng.uniform(0.5, 2, ROW_COUNT)}
    X, y = make_outcomes(rng)
    populations = [
        jf.EmpiricalPopulation(X, y, sensitive_features=GROUPS, loss=loss, **inputs)
        for loss in (CustomSquares(), "squared_error")
    ]
    for method in ("simulation", "first_order"):
        actual, expected = (
            jf.excess_risk(population, (50, 90), 0.3, n_clusters=10, method=method, replicates=20)
            for population in populations
        )
        np.testing.assert_allclose(actual.variance_plus_bias, expected.variance_plus_bias, rtol=1e-6)
        np.testing.assert_allclose(actual.cross, expected.cross, rtol=1e-6)


def test_whole_cluster_simulation_matches_first_order_formula(rng):
    clusters = np.sort(rng.integers(150, size=ROW_COUNT))
    X, y = make_outcomes(rng, 2 * rng.normal(size=150)[clusters])
    sample_weight = rng.uniform(0.5, 2, ROW_COUNT)
    inputs = {"sensitive_features": GROUPS, "sample_weight": sample_weight, "loss": "log_loss"}
    population = jf.EmpiricalPopulation(X, y, clusters=clusters, **inputs)
    formula = jf.excess_risk(population, lam=0.3, n_clusters=200, method="first_order")
    simulation = jf.excess_risk(population, lam=0.3, n_clusters=200, replicates=1500)
    for name in ("variance_plus_bias", "cross"):
        assert (np.abs(getattr(simulation, name) - getattr(formula, name)) < 4 * simulation.stderrs[name]).all()
    independent = jf.excess_risk(jf.EmpiricalPopulation(X, y, **inputs), formula.sizes, 0.3, method="first_order")
    assert (formula.variance_plus_bias > independent.variance_plus_bias + 8 * simulation.stderr).all()


def test_options_of_squared_error_are_refused(rng):
    X, y = make_outcomes(rng)
    population = jf.EmpiricalPopulation(X, y, sensitive_features=GROUPS, loss="log_loss")
    with pytest.raises(ValueError, match="exists only for squared error"):
        jf.excess_risk(population, 100, estimator="known_covariance")
    with pytest.raises(ValueError, match="pass a number"):
        jf.sweep(population, 100, np.array([0.5]), ridge="loo")
    with pytest.raises(ValueError, match="row_estimators"):
        jf.sweep(population, 100, np.array([0.5]), estimators={"path": jf.core.path})
    with pytest.raises(ValueError, match="must have the loss"):
        jf.sweep(jf.EmpiricalPopulation(X, y, sensitive_features=GROUPS), 100, test_population=population)
    with pytest.raises(ValueError, match="outside the range of the gamma deviance"):
        jf.EmpiricalPopulation(X, y, sensitive_features=GROUPS, loss="gamma")
    with pytest.raises(ValueError, match="do not determine the mean log loss"):
        jf.SampledPopulation([None, None], moments=population.moments, loss="log_loss")
