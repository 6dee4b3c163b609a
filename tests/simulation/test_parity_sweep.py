import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtri
from jax.tree_util import Partial
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import jaxfront as jf
from jaxfront.data.scalars import derive_seed_words
from jaxfront.simulation.parity.replicates import draw_sorted_ranks

SIZES = [(40, 40), (700, 90)]
METRICS = ("map_error", "ks", "cost")
LOCATIONS, SCALES, GROUP_WEIGHTS = (0.0, 0.3), (0.3, 1.0), np.array([0.4, 0.6])
REPLICATES = 12


def compute_lognormal_quantiles(location, scale, ranks):
    return jnp.exp(location + scale * ndtri(ranks))


def build_lognormal_population(scales=SCALES):
    functions = map(functools.partial(Partial, compute_lognormal_quantiles), LOCATIONS, scales)
    return jf.ScorePopulation(dict(zip("ab", functions, strict=True)), {"b": 3, "a": 2})


def sweep_uniform_groups(first=lambda u: u, replicates=100, **options):
    population = jf.ScorePopulation([first, lambda u: 2 + 3 * u])
    return jf.sweep_parity(population, [100, 400], replicates, methods="quantile", **options)


@pytest.fixture(scope="module")
def lognormal_sweep():
    return jf.sweep_parity(build_lognormal_population(), SIZES, REPLICATES)


def run_transformer_loop(sizes, scales=SCALES, **options):
    """Return each replicate's metrics (R, 3) and level, from `ParityTransformer` on the sweep's draws."""
    normal_scores = np.linspace(-7, 7, 100_001)
    probabilities = stats.norm.pdf(normal_scores) / stats.norm.pdf(normal_scores).sum()
    distributions = [stats.lognorm(scale, scale=np.exp(mean)) for mean, scale in zip(LOCATIONS, scales, strict=True)]
    nodes = np.exp(np.c_[list(LOCATIONS)] + np.outer(scales, normal_scores))
    with jax.enable_x64():
        draws = jax.device_get(
            jax.jit(jax.vmap(lambda index: draw_sorted_ranks(derive_seed_words(0), index, sizes)))(
                np.arange(REPLICATES)
            )
        )
    metrics, levels = [], []
    for ranks in zip(*draws, strict=True):
        scores = np.concatenate([law.ppf(u) for law, u in zip(distributions, ranks, strict=True)])
        transformer = jf.ParityTransformer(shrink=False, group_weights=GROUP_WEIGHTS, **options)
        transformer.fit(scores, sensitive_features=np.repeat([0, 1], sizes))
        repaired = transformer.transform(nodes.ravel(), sensitive_features=np.arange(2).repeat(len(normal_scores)))
        repaired = repaired.reshape(2, -1)
        cumulative = np.append(0, probabilities.cumsum())
        first, second = (cumulative[np.searchsorted(row, repaired.ravel(), "right")] for row in repaired)
        map_error, cost = (GROUP_WEIGHTS @ (repaired - x) ** 2 @ probabilities for x in (GROUP_WEIGHTS @ nodes, nodes))
        metrics.append([map_error, np.abs(first - second).max(), cost])
        levels.append(transformer.repair_.level)
    return np.array(metrics), levels


@pytest.fixture
def no_winsorizing(monkeypatch):
    monkeypatch.setattr("jaxfront.parity.calibration.winsorize_scores", lambda sample: sample)


@pytest.mark.usefixtures("no_winsorizing")
@pytest.mark.parametrize("size_index", [0, 1])
def test_sweep_equals_loop_over_parity_transformer(lognormal_sweep, size_index):
    expected = {method: run_transformer_loop(SIZES[size_index], method=method) for method in ("sieve", "quantile")}

    def assert_matches(means, values):
        # The two quadratures differ.
        assert_allclose(means.mean[size_index], values.mean(), rtol=5e-3)
        assert_allclose(means.stderr[size_index], stats.sem(values), rtol=2e-2)

    for index, metric in enumerate(METRICS):
        for method, (metrics, _) in expected.items():
            assert_matches(getattr(lognormal_sweep, metric)[method], metrics[:, index])
    differences = expected["sieve"][0] - expected["quantile"][0]
    assert_matches(lognormal_sweep.difference("sieve", "quantile"), differences[:, 0])
    for level, shares in {**lognormal_sweep.level_shares, None: lognormal_sweep.failure_share["sieve"]}.items():
        assert shares[size_index] == expected["sieve"][1].count(level) / REPLICATES


@pytest.mark.usefixtures("no_winsorizing")
def test_failed_fits_are_counted_and_scored_as_plug_in(lognormal_sweep):
    scales = (1.8, 1.0)
    result = jf.sweep_parity(build_lognormal_population(scales), SIZES, REPLICATES)
    metrics, levels = run_transformer_loop(SIZES[1], scales)
    assert result.failure_share["sieve"][1] == levels.count(None) / REPLICATES > 0
    assert_allclose(result.ks["sieve"].mean[1], metrics[:, 1].mean(), rtol=5e-3)
    assert "failed fits" in repr(result)


def test_fixed_level_is_kept_when_it_fails_parity_test():
    population = jf.ScorePopulation([lambda u: u, lambda u: u**3])
    result = jf.sweep_parity(population, 500, 10, methods="sieve", level=-1)
    assert result.level_shares[-1] == 1
    assert result.ks["sieve"].mean > 0.1


def test_uniform_groups_match_closed_forms():
    """The groups' errors are 1.5 (B_1 - B_0) / sqrt(n) and 0.5 (B_0 - B_1) / sqrt(n), for Brownian bridges B."""
    result = sweep_uniform_groups(replicates=3000)
    map_error, ks = result.map_error["quantile"], result.ks["quantile"]
    assert_allclose(result.true_cost, 7 / 3, rtol=1e-9)
    assert abs(map_error.mean[1] - (1.5**2 + 0.5**2) / 2 * 2 / 6 / 400) < 4 * map_error.stderr[1]
    # Kolmogorov's mean, with Siegmund's correction for a maximum over 400 points.
    assert abs(ks.mean[1] - (2 / 400) ** 0.5 * (stats.kstwobign.mean() - 0.5826 / 400**0.5)) < 4 * ks.stderr[1]
    rate = result.fit_rate("quantile")
    assert abs(rate.slope + 1) < 4 * rate.stderr
    assert_allclose([rate.slope, rate.intercept], np.polyfit(np.log([100, 400]), np.log(map_error.mean), 1))


def test_rate_stderr_matches_spread_over_seeds():
    rates = [sweep_uniform_groups(replicates=30, seed=seed).fit_rate("quantile") for seed in range(50)]
    ratio = np.std([rate.slope for rate in rates], ddof=1) / np.mean([rate.stderr for rate in rates])
    assert 0.7 < ratio < 1.3  # three standard errors of a standard deviation from 50 values


def test_checkpoint_extends_sweep_and_refuses_changed_function(tmp_path):
    parameters = {"scale": 1.0}
    population = jf.ScorePopulation([lambda u: parameters["scale"] * u, lambda u: 2 + 3 * u])
    run = functools.partial(jf.sweep_parity, population, 20, methods="quantile")
    path = tmp_path / "sweep.npz"
    run(15, checkpoint=path)
    original = run(40).cost["quantile"].mean
    assert_allclose(run(40, checkpoint=path).cost["quantile"].mean, original, rtol=1e-12)
    with pytest.raises(ValueError, match="other settings: seed"):
        run(40, 1, checkpoint=path)
    parameters["scale"] = 3.0
    with pytest.raises(ValueError, match="other settings: quantile_functions"):
        run(40, checkpoint=path)
    assert_allclose(run(40).cost["quantile"].mean, 1, atol=0.2)


def test_bound_parameters_seed_and_replicates_do_not_recompile(lognormal_sweep, compilations):
    jf.sweep_parity(build_lognormal_population((0.4, 0.6)), SIZES, REPLICATES + 1, seed=3)
    assert compilations == []


def test_from_scores_interpolates_each_group(rng):
    scores, labels = rng.normal(size=300), np.repeat(["x", "y"], [100, 200])
    frame = jf.ScorePopulation.from_scores(scores, sensitive_features=labels).to_frame()
    quantiles = np.stack([np.quantile(part, (np.arange(10**5) + 0.5) / 10**5) for part in np.split(scores, [100])])
    assert frame["group"].tolist() == ["x", "y"]
    assert_allclose(frame["std"], quantiles.std(axis=1), rtol=1e-4)
    assert_allclose(frame["cost"], np.mean((quantiles - [1 / 3, 2 / 3] @ quantiles) ** 2, axis=1), rtol=1e-3)
    with pytest.raises(ValueError, match=r"scores in group 'x' has an atom of probability 0\.\d+ at the score 0"):
        jf.ScorePopulation.from_scores(scores.clip(0), sensitive_features=labels)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda u: jnp.sin(3 * u), "must be increasing"),
        (lambda u: jnp.sqrt(u - 0.1), "returns nan"),
        (lambda u: u[:, None], "one score for each rank"),
        (lambda u: jnp.maximum(u, 0.3), "atom of probability 0.3"),
        (lambda u: 1 / (1 - u), "Truncate its tails"),
        (lambda u: 1e100 * u, "Rescale"),
        (lambda u: u - u.mean(), "must be elementwise"),
        (stats.norm.ppf, "cannot be traced"),
        (3, "sequence or mapping"),
    ],
)
def test_invalid_quantile_function_is_refused(function, message):
    with pytest.raises(ValueError, match=f"quantile_functions.*{message}"):
        jf.ScorePopulation([lambda u: u, function])


def test_nan_between_checked_ranks_is_refused():
    population = jf.ScorePopulation([lambda u: u, lambda u: jnp.where(jnp.abs(u - 0.5) < 1e-4, jnp.nan, u)])
    with pytest.raises(ValueError, match="NaN or infinity at a drawn rank"):
        jf.sweep_parity(population, 1000, 100, methods="quantile")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("sizes", sizes) for sizes in ([], [1], [30, 30], [10**7], [(1, 2, 3)], "30")),
        *(("methods", methods) for methods in ((), "wavelet")),
        ("level", 6),
        ("replicates", 1),
    ],
)
def test_invalid_argument_is_refused(name, value):
    with pytest.raises(ValueError, match=name):
        jf.sweep_parity(build_lognormal_population(), **{"sizes": [30], name: value})


def test_frame_and_plots_show_the_result(lognormal_sweep):
    frame = lognormal_sweep.to_frame().query("method == 'sieve'")
    assert_allclose(frame["size"], [40, 1 / (0.4 / 700 + 0.6 / 90)])
    assert_allclose(frame.filter(regex="level|failure").sum(axis=1), 1)
    for metric in METRICS:
        assert_allclose(jf.plot(lognormal_sweep, Figure().subplots(), kind=metric).lines[0].get_ydata(), frame[metric])
    bars = jf.plot(lognormal_sweep, Figure().subplots(), kind="levels").patches
    assert_allclose(sum(bar.get_height() for bar in bars), 2)
