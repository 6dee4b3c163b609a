"""How often the audit's intervals contain the population's figures."""

import numpy as np
import pytest
from scipy.special import expit

import jaxfront as jf

SAMPLE_COUNT = 500
"""A coverage of 95% then has a standard error of 1%. Each sample is one group of a single audit."""


def draw_rows(rng, loss, cluster_count, cluster_size):
    """Return targets, scores and informative sample weights. The rows of a cluster share an effect."""
    x = rng.normal(size=cluster_count * cluster_size)
    effects = 0.5 * rng.normal(size=cluster_count).repeat(cluster_size)
    weights = np.exp(0.4 * rng.normal(size=len(x)) + 0.2 * x)
    if loss == "log_loss":  # about 4 events in 100 rows
        return rng.random(len(x)) < expit(x + effects - 3.7), expit(x - 3.7), weights
    if loss == "poisson":
        return rng.poisson(np.exp(0.5 * x + effects - 1)), np.exp(0.5 * x - 1), weights
    return x + effects + rng.gamma(4, 0.5, len(x)), x, weights


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson"])
@pytest.mark.parametrize("is_survey", [False, True])
def test_group_intervals_cover(rng, loss, is_survey):
    def run_audit(group_count, cluster_count, cluster_size):
        y, scores, weights = draw_rows(rng, loss, group_count * cluster_count, cluster_size)
        survey = {"sample_weight": weights, "clusters": np.arange(len(y)) // cluster_size} if is_survey else {}
        groups = np.arange(len(y)) // (cluster_count * cluster_size)
        return jf.audit_predictions(y, scores, sensitive_features=groups, loss=loss, threshold=0.05, bins=1, **survey)

    population = run_audit(2, 250_000, 1)
    samples = run_audit(SAMPLE_COUNT, *((40, 5) if is_survey else (100, 1)))
    for name, metric in samples.metrics.items():
        truth = population.metrics[name].overall
        is_defined = ~np.isnan(metric.estimate)
        assert np.mean(((metric.lower <= truth) & (truth <= metric.upper))[is_defined]) >= 0.92, name
    risk = samples.metrics["risk"]
    assert np.median(risk.upper - risk.lower) < 3 * np.ptp(np.quantile(risk.estimate, [0.025, 0.975]))


@pytest.mark.parametrize(("scales", "is_paired"), [([1, 1, 1, 1, 1], False), ([1, 1.5], False), ([1, 1.1], True)])
def test_difference_and_ratio_intervals_cover(rng, scales, is_paired):
    """With `is_paired`, each cluster has a row in both groups, and ignoring that would double the intervals' width."""
    groups, clusters = np.indices((len(scales), 150)).reshape(2, -1)
    variances = np.square(scales)
    correlation = 0.95 * is_paired
    is_covered, widths, estimates = [], [], []
    for _ in range(300):
        noise = correlation**0.5 * rng.normal(size=150) + (1 - correlation) ** 0.5 * rng.normal(size=(len(scales), 150))
        y = np.take(scales, groups) * noise.ravel()
        audit = jf.audit_predictions(y, 0 * y, sensitive_features=groups, clusters=clusters if is_paired else None)
        risk = audit.metrics["risk"]
        lower, upper = np.transpose([risk.difference_interval, risk.ratio_interval])
        truths = [np.ptp(variances), variances.min() / variances.max()]
        is_covered.append((lower <= truths) & (truths <= upper))
        widths.append(upper[0] - lower[0])
        estimates.append(risk.difference)
    assert np.mean(is_covered, axis=0).min() >= 0.92
    assert np.median(widths) < 2 * np.quantile(estimates, 0.975)
