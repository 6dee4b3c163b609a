"""The coverage of the band and the intervals, and the size and power of the tests, by simulation."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import stats

import jaxfront as jf
from bench import inputs

REPLICATES, SEED = 1000, 2027


class Scenario(NamedTuple):
    """A simulation scenario.

    Attributes:
        noise: A function of a generator and a count that draws noise with unit variance.
        group_count: K.
        misspecified: Whether the target has a quadratic term and heteroskedastic noise.
        weighted: Whether the rows have random sample weights.
        cluster_size: The number of rows in each cluster.
    """

    noise: object = lambda rng, n: rng.standard_normal(n)
    group_count: int = 2
    misspecified: bool = False
    weighted: bool = False
    cluster_size: int = 1


SCENARIOS = {
    "Gaussian": Scenario(),
    "t(5) noise": Scenario(lambda rng, n: rng.standard_t(5, n) * 0.6**0.5),
    "lognormal noise": Scenario(lambda rng, n: (rng.lognormal(0, 1, n) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e)),
    "heteroskedastic and misspecified": Scenario(misspecified=True),
    "three groups": Scenario(group_count=3),
    "weights": Scenario(weighted=True),
    "clusters": Scenario(cluster_size=4),
}


@functools.cache
def make_design(d, group_count):
    """Return the covariances, coefficients, means and noise standard deviations of d - 1 correlated features.

    The first two groups' coefficients are at distance 1.
    """
    covariances, coefs, _ = inputs.make_model(d - 1, group_count, seed=d)
    means = np.random.default_rng(d).normal(0, 0.3, coefs.shape)
    return covariances, coefs / np.linalg.norm(coefs[0] - coefs[1]), means, 1 + 0.2 * np.arange(group_count)


def draw_inputs(scenario, size, d, rng):
    """Return the inputs of a fit, with `size` rows in each group."""
    covariances, coefs, means, noise_stds = make_design(d, scenario.group_count)
    labels, row_count = np.repeat(np.arange(scenario.group_count), size), size * scenario.group_count
    clusters = np.arange(row_count) // scenario.cluster_size
    z, noise = rng.standard_normal((row_count, d - 1)), scenario.noise(rng, row_count)
    if scenario.cluster_size > 1:  # half of the variance is shared within a cluster
        z, noise = ((values + rng.standard_normal(values.shape)[clusters]) / 2**0.5 for values in (z, noise))
    X = means[labels] + (np.linalg.cholesky(covariances)[labels] @ z[..., None])[..., 0]
    noise = noise * noise_stds[labels]
    if scenario.misspecified:
        noise = 0.5 * (z[:, 0] ** 2 - 1) + noise * np.sqrt((1 + z[:, 1] ** 2) / 2)
    optional_inputs = (
        {"sample_weight": rng.uniform(0.3, 2, row_count)}
        if scenario.weighted
        else {"clusters": clusters}
        if scenario.cluster_size > 1
        else {}
    )
    return {"X": X, "y": np.vecdot(X, coefs[labels]) + noise, "sensitive_features": labels, **optional_inputs}


def compute_population_moments(scenario, d):
    """Return the exact moments of the rows that `draw_inputs` samples."""
    covariances, coefs, means, noise_stds = make_design(d, scenario.group_count)
    # The misspecified term has variance 1/2, and is uncorrelated with every feature.
    return jf.GaussianPopulation(covariances, coefs, noise_stds**2 + 0.5 * scenario.misspecified, means=means).moments


def compute_true_risks(moments, coef):
    """Return the (L, K) risks of `coef` (L, d) under `moments`."""
    return moments.yy - 2 * coef @ moments.xy.T + np.einsum("li,kij,lj->lk", coef, moments.xx, coef)


def solve_best_models(moments, group_weights):
    """Return the (L, d) minimizers of the weighted risks at `group_weights` (L, K)."""
    return np.linalg.solve(np.tensordot(group_weights, moments.xx, 1), (group_weights @ moments.xy)[..., None])[..., 0]


def summarize_coverage(bands, population_risks):
    """Return the coverage of `population_risks` and of their gap by `bands`, and the median relative width."""
    covered = [((band.lower <= population_risks) & (population_risks <= band.upper)).all() for band in bands]
    gap = population_risks[:, 0] - population_risks[:, 1]
    gaps = [band.gap_lower is None or ((band.gap_lower <= gap) & (gap <= band.gap_upper)).all() for band in bands]
    return (
        np.mean(covered),
        np.mean(gaps),
        np.median([np.mean((band.upper - band.lower) / population_risks) for band in bands]),
    )


def measure_coverage(scenario, size, d, replicates, rng):
    """Return `summarize_coverage` for `replicates` samples of `scenario`."""
    bands = [jf.confidence_band(**draw_inputs(scenario, size, d, rng), lambdas=11, seed=r) for r in range(replicates)]
    moments = compute_population_moments(scenario, d)
    return summarize_coverage(bands, compute_true_risks(moments, solve_best_models(moments, bands[0].group_weights)))


def measure_resampled_coverage(X, y, labels, size, replicates, rng):
    """Return `summarize_coverage` for samples of `size` rows a group, with the given rows as the population."""
    indices_by_group = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    sampled_indices = (
        np.concatenate([rng.choice(group_indices, size) for group_indices in indices_by_group])
        for _ in range(replicates)
    )
    bands = [
        jf.confidence_band(X[rows], y[rows], sensitive_features=labels[rows], lambdas=11) for rows in sampled_indices
    ]
    return summarize_coverage(bands, jf.fit_frontier(X, y, sensitive_features=labels, lambdas=11, loo=False).risks)


def run_half_split_test(X, y, sensitive_features, incumbent):
    """Return the p-value of a baseline test, which fits and selects on one half of the rows and tests on the other."""
    design_matrix = np.column_stack([np.ones(len(y)), X])
    path = jf.fit_frontier(X[::2], y[::2], sensitive_features=sensitive_features[::2], loo=False)
    challenger_losses, incumbent_losses = (
        (y[:, None] - design_matrix @ np.vstack([path.intercept, path.coef.T])) ** 2,
        (y - incumbent)[:, None] ** 2,
    )
    halves = [[(np.arange(len(y)) % 2 == half) & (sensitive_features == k) for k in (0, 1)] for half in (0, 1)]
    sign = np.sign(incumbent_losses[halves[0][0]].mean() - incumbent_losses[halves[0][1]].mean())

    def compute_min_z(first_mask, second_mask):
        z = [
            (incumbent_losses - challenger_losses)[row_mask].mean(0)
            / stats.sem((incumbent_losses - challenger_losses)[row_mask])
            for row_mask in (first_mask, second_mask)
        ]
        for terms in (sign * incumbent_losses - challenger_losses, sign * incumbent_losses + challenger_losses):
            z.append(
                (terms[first_mask].mean(0) - terms[second_mask].mean(0))
                / np.hypot(stats.sem(terms[first_mask]), stats.sem(terms[second_mask]))
            )
        return np.min(z, axis=0)

    return stats.norm.sf(compute_min_z(*halves[1])[np.argmax(compute_min_z(*halves[0]))])


def measure_rejection_rates(size, inflation, replicates, rng):
    """Return the rejection rates of `dominance_test` and of the half-split test.

    The incumbent is a frontier model with a clear gap, plus noise that raises its risks by the share `inflation`.
    """
    moments = compute_population_moments(Scenario(), 6)
    coef = solve_best_models(moments, np.array([[0.75, 0.25]]))
    noise_stds, p_values = np.sqrt(inflation * compute_true_risks(moments, coef)[0]), []
    for seed in range(replicates):
        rows = draw_inputs(Scenario(), size, 6, rng)
        incumbent = predict_with_noise(coef[0], noise_stds, rows, rng)
        p_values.append(
            [
                jf.dominance_test(**rows, incumbent=incumbent, seed=seed).p_value,
                run_half_split_test(**rows, incumbent=incumbent),
            ]
        )
    return np.mean(np.array(p_values) < 0.05, axis=0)


def predict_with_noise(coef, noise_stds, rows, rng):
    return coef[0] + rows["X"] @ coef[1:] + noise_stds[rows["sensitive_features"]] * rng.standard_normal(len(rows["y"]))


def measure_least_favorable_size(scenario, size, replicates, rng):
    """Return the rejection rate when the incumbent ties the challengers in the first group and is otherwise worse."""
    moments, p_values = compute_population_moments(scenario, 6), []
    first_group_coef = solve_best_models(moments, np.array([[1.0, 0]]))
    for seed in range(replicates):
        rows = draw_inputs(scenario, size, 6, rng)
        test = functools.partial(jf.dominance_test, **rows, lambdas=[0.5], seed=seed)
        challenger_coefs = np.array(
            [[challenger.intercept, *challenger.coef] for challenger in test(incumbent=rows["y"]).challengers]
        )
        slack = compute_true_risks(moments, challenger_coefs).mean(axis=0) - compute_true_risks(
            moments, first_group_coef
        )
        p_values.append(
            test(
                incumbent=predict_with_noise(first_group_coef[0], np.array([slack[0, 0] ** 0.5, 5]), rows, rng)
            ).p_value
        )
    return np.mean(np.array(p_values) < 0.05)


def measure_false_gain_rate(size, replicates, rng):
    """Return the share of fits with shuffled group labels in which a group's interval shows a gain."""
    X, y, labels = (np.asarray(values) for values in jf.load_example())
    sampled_indices = (rng.choice(len(y), size, replace=False) for _ in range(replicates))
    gains = [
        jf.fit_frontier(X[rows], y[rows], sensitive_features=rng.permutation(labels[rows])).gain
        for rows in sampled_indices
    ]
    return np.mean([(gain.lower > 0).any() for gain in gains])


def measure_zero_coverage(size, replicates, rng):
    """Return the shares of the KS, Wasserstein and mean-gap intervals that contain 0, for identical groups."""
    labels = np.repeat([0, 1], size)
    disparities = [
        jf.disparity(rng.lognormal(0, 0.5, 2 * size), sensitive_features=labels, level=0.95) for _ in range(replicates)
    ]
    return np.mean(
        [
            [disparity.ks_interval[0] == 0, disparity.wasserstein_interval[0] == 0, disparity.mean_gap_interval[0] == 0]
            for disparity in disparities
        ],
        axis=0,
    )


def run():
    rng = np.random.default_rng(SEED)

    def build_row(case, rows, rate, comparison="", band_width=""):
        return {
            "case": case,
            "rows a group": rows,
            "rate": f"{rate:.1%}",
            "beside it": comparison,
            "width": band_width and f"{band_width:.2f}",
        }

    for name, scenario in SCENARIOS.items():
        for size, d in ((100, 5), (300 if "lognormal" in name else 200, 12), (1000, 12)):
            covered, gap, band_width = measure_coverage(scenario, size, d, REPLICATES, rng)
            yield build_row(
                f"band covers: {name}, d {d}", size, covered, f"gap {gap:.1%}" * (scenario.group_count == 2), band_width
            )
    X, y, labels = (np.asarray(values) for values in jf.load_example())
    for name, target in (("log spending", y), ("spending in dollars", np.expm1(y))):
        for size in (150, 400, 1000):
            covered, gap, band_width = measure_resampled_coverage(X, target, labels, size, REPLICATES, rng)
            yield build_row(f"band covers: example data, {name}", size, covered, f"gap {gap:.1%}", band_width)
    for name in ("Gaussian", "lognormal noise", "clusters"):
        yield build_row(
            f"dominance test rejects: least favourable null, {name}",
            1000,
            measure_least_favorable_size(SCENARIOS[name], 1000, 2 * REPLICATES, rng),
        )
    for name, inflation in (("on the frontier", 0), ("5.5% above", 0.055), ("22% above", 0.22)):
        for size in (200, 1000, 4000):
            rejection_rate, half_split_rate = measure_rejection_rates(size, inflation, REPLICATES, rng)
            yield build_row(
                f"dominance test rejects: incumbent {name}", size, rejection_rate, f"half split {half_split_rate:.1%}"
            )
    for size in (500, 5000):
        yield build_row(
            "gain's interval shows a gain, shuffled labels",
            f"{size} in all",
            measure_false_gain_rate(size, REPLICATES, rng),
        )
    for size in (50, 300):
        ks, w2, gap = measure_zero_coverage(size, REPLICATES, rng)
        yield build_row("KS interval holds 0, groups alike", size, ks, f"W2 {w2:.1%}, mean gap {gap:.1%}")
