"""The sieve's map error beside the step plug-in's, and its KS distance on new rows."""

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor

import jaxfront as jf

REPLICATES, SEED = 150, 2027
Z_GRID = np.linspace(-5.5, 5.5, 2001)
PROBABILITIES, RANKS = np.diff(stats.norm.cdf(Z_GRID)), stats.norm.cdf((Z_GRID[1:] + Z_GRID[:-1]) / 2)


def make_sine_quantile(sign):
    return lambda t: t + sign * 0.6 * np.sin(2 * np.pi * t) / (2 * np.pi)


def make_mixture_quantile(*components):
    points = np.linspace(-9, 11, 200_001)
    cdf = sum(weight * stats.norm(mean, sd).cdf(points) for weight, mean, sd in components)
    return lambda t: np.interp(t, cdf, points)


def make_normal_quantile(mean, sd):
    return stats.norm(mean, sd).ppf


def make_lognormal_quantile(mean, sd):
    return stats.lognorm(sd, scale=np.exp(mean)).ppf


def make_beta_quantile(a, b):
    points = np.sin(np.linspace(0, np.pi / 2, 200_001)) ** 2
    cdf = stats.beta(a, b).cdf(points)
    return lambda t: np.interp(t, cdf, points)


DESIGNS = {
    "Gaussian": (make_normal_quantile(0, 1), make_normal_quantile(1, 2)),
    "Gaussian, scales 1 and 100": (make_normal_quantile(0, 1), make_normal_quantile(1000, 100)),
    "lognormal, one shape": (make_lognormal_quantile(0, 0.6), make_lognormal_quantile(0.5, 0.6)),
    "lognormal, two shapes": (make_lognormal_quantile(0, 0.5), make_lognormal_quantile(0.3, 0.9)),
    "heavy lognormal": (make_lognormal_quantile(0, 1), make_lognormal_quantile(0.3, 1.5)),
    "sine": (make_sine_quantile(1), make_sine_quantile(-1)),
    "beta": (make_beta_quantile(2, 5), make_beta_quantile(4, 2)),
    "U-shaped beta": (make_beta_quantile(0.5, 0.5), make_beta_quantile(2, 2)),
    "bimodal": (
        make_mixture_quantile((0.5, -2, 0.6), (0.5, 2, 0.6)),
        make_mixture_quantile((0.3, -1, 0.5), (0.7, 2.5, 1)),
    ),
}
SMALL_GAPS = {
    "Gaussian shift": (make_normal_quantile(0, 1), make_normal_quantile(0.33, 1)),
    "Gaussian spread": (make_normal_quantile(0, 1), make_normal_quantile(0, 1.72)),
    "lognormal shift": (make_lognormal_quantile(0, 0.8), make_lognormal_quantile(0.26, 0.8)),
    "bimodal": (
        make_mixture_quantile((0.5, -2, 0.6), (0.5, 2, 0.6)),
        make_mixture_quantile((0.37, -2, 0.6), (0.63, 2, 0.6)),
    ),
}


def apply_step_plug_in(samples, queries):
    """Return each group's `queries` mapped by its empirical CDF, then by the mean of the empirical quantiles."""
    sorted_samples = [np.sort(sample) for sample in samples]
    ranks = [
        np.searchsorted(sample, query, side="right") / len(sample)
        for sample, query in zip(sorted_samples, queries, strict=True)
    ]
    return np.array(
        [
            np.mean(
                [
                    sample[np.maximum(np.ceil(query_ranks * len(sample) - 1e-9).astype(int) - 1, 0)]
                    for sample in sorted_samples
                ],
                axis=0,
            )
            for query_ranks in ranks
        ]
    )


def repair_population(quantiles, sizes, rng):
    """Return the calibration samples, the fitted repair, the population's quantiles at `RANKS`, and their repair."""
    samples = [quantile(rng.random(size)) for quantile, size in zip(quantiles, sizes, strict=True)]
    fitted = jf.ParityTransformer().fit(np.concatenate(samples), sensitive_features=np.repeat([0, 1], sizes))
    true_scores = np.array([quantile(RANKS) for quantile in quantiles])
    repaired = fitted.transform(true_scores.ravel(), sensitive_features=np.repeat([0, 1], len(RANKS)))
    return samples, fitted, true_scores, repaired.reshape(2, -1)


def compute_ks(group_scores):
    """Return the KS distance between two groups whose scores at `RANKS` are the rows of `group_scores`."""
    return jf.disparity(
        group_scores.ravel(), sensitive_features=np.repeat([0, 1], len(RANKS)), sample_weight=np.tile(PROBABILITIES, 2)
    ).ks


def run_replicate(quantiles, size, rng):
    """Return the step plug-in's and the sieve's map errors and KS distances, the expected KS, and a fallback flag."""
    samples, fitted, true_scores, repaired = repair_population(quantiles, (size, size), rng)
    step_scores = apply_step_plug_in(samples, true_scores)
    errors = [
        np.mean((estimate - true_scores.mean(axis=0)) ** 2 @ PROBABILITIES) for estimate in (step_scores, repaired)
    ]
    return *errors, compute_ks(step_scores), compute_ks(repaired), fitted.expected_ks_, fitted.method_ == "quantile"


def compare_calibrations(rng):
    """Return the held-out KS distance and risk of each `calibration`, trained on 2,000 rows of the example data."""
    X, y, labels = (np.asarray(part) for part in jf.load_example())
    runs_by_calibration = {"split": [], "cross_fit": []}
    for seed in range(40):
        train, test = np.split(rng.permutation(len(y)), [2000])
        for name, runs in runs_by_calibration.items():
            model = jf.ParityRegressor(HistGradientBoostingRegressor(max_iter=40), calibration=name, random_state=seed)
            fair_scores = model.fit(X[train], y[train], sensitive_features=labels[train]).predict(
                X[test], sensitive_features=labels[test]
            )
            runs.append(
                (jf.disparity(fair_scores, sensitive_features=labels[test]).ks, np.mean((fair_scores - y[test]) ** 2))
            )
    return {name: np.mean(runs, axis=0) for name, runs in runs_by_calibration.items()}


def measure_split_zeros_ks(rng):
    """Return the KS distance on new rows after a repair that splits ties, when 60% and 30% of the scores are 0."""
    labels = np.arange(40_000) % 2
    calibration_scores, new_scores = (
        rng.lognormal(0.4 * labels, 0.6) * (rng.random(40_000) > 0.6 - 0.3 * labels) for _ in range(2)
    )
    repair = jf.ParityTransformer(ties="split").fit(calibration_scores, sensitive_features=labels)
    return jf.disparity(
        repair.transform(new_scores, sensitive_features=labels, row_ids=np.arange(40_000)), sensitive_features=labels
    ).ks


def run():
    rng, gains = np.random.default_rng(SEED), []

    def build_row(design, rows, gain="", rival_ks="", repaired_ks="", expected_ks="", fallback=""):
        return {
            "design": design,
            "rows a group": rows,
            "gain": gain,
            "KS to beat": rival_ks,
            "KS": repaired_ks,
            "KS expected": expected_ks,
            "fallback": fallback,
        }

    for name, quantiles in DESIGNS.items():
        for size in (50, 200, 1000, 10_000):
            step_error, sieve_error, *distances, fallback = np.mean(
                [run_replicate(quantiles, size, rng) for _ in range(REPLICATES)], axis=0
            )
            gains.append(step_error / sieve_error)
            yield build_row(name, size, f"{gains[-1]:.2f}", *(f"{value:.4f}" for value in distances), f"{fallback:.0%}")
    yield build_row("geometric mean; least", "", f"{stats.gmean(gains):.2f}; {min(gains):.2f}")
    for name, quantiles in SMALL_GAPS.items():
        runs = [repair_population(quantiles, (2000, 40), rng) for _ in range(200)]
        distances = np.mean(
            [
                (compute_ks(true_scores), compute_ks(repaired), fitted.expected_ks_)
                for _, fitted, true_scores, repaired in runs
            ],
            axis=0,
        )
        yield build_row(
            f"small gap, against no repair: {name}", "2000 and 40", "", *(f"{value:.4f}" for value in distances)
        )
    yield build_row(
        "60% and 30% zeros, split, on as many new rows",
        20_000,
        repaired_ks=f"{np.mean([measure_split_zeros_ks(rng) for _ in range(20)]):.4f}",
    )
    for name, (distance, error) in compare_calibrations(rng).items():
        yield build_row(f"boosted model, {name}: error {error:.3f}", "2,000 in all", repaired_ks=f"{distance:.4f}")
