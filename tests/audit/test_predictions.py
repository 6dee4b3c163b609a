"""`audit_predictions` against fairlearn, scikit-learn, SciPy and brute force."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import jaxfront as jf


@pytest.fixture
def decisions(rng):
    """Return yes/no targets, probabilities and three groups."""
    groups = rng.choice(["a", "b", "c"], 900, p=[0.6, 0.3, 0.1])
    logits = rng.normal(size=900) + (groups == "b")
    return (rng.random(900) < expit(0.7 * logits)).astype(int), expit(logits), groups


def assert_audits_equal(actual, expected, columns=slice(None)):
    assert_allclose(*(audit.to_frame().set_index("group").loc[:, columns] for audit in (actual, expected)), 1e-9, 1e-13)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_rates_equal_fairlearn(rng, decisions, is_weighted):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    y, scores, groups = decisions
    weights = rng.exponential(size=len(y)) if is_weighted else None
    audit = jf.audit_predictions(y, scores, sensitive_features=groups, threshold=0.6, sample_weight=weights)
    functions = {"error_rate": metrics.zero_one_loss, "precision": metrics.precision_score} | {
        name: getattr(fairlearn, name)
        for name in ("selection_rate", "true_positive_rate", "false_positive_rate", "false_negative_rate")
    }
    arguments = {"y_true": y, "y_pred": (scores >= 0.6).astype(int), "sensitive_features": groups}
    sample_params = {name: {"sample_weight": weights} for name in functions}
    frame = fairlearn.MetricFrame(metrics=functions, sample_params=sample_params, **arguments)
    for name in functions:
        metric = audit.metrics[name]
        assert_allclose(metric.estimate, frame.by_group[name])
        expected = [frame.overall[name], frame.difference()[name], frame.ratio()[name]]
        assert_allclose([metric.overall, metric.difference, metric.ratio], expected)
    for name in ("equalized_odds_difference", "equalized_odds_ratio"):
        assert_allclose(getattr(audit, name), getattr(fairlearn, name)(**arguments, sample_weight=weights))


@pytest.mark.parametrize(
    ("loss", "function"),
    [
        ("squared_error", metrics.mean_squared_error),
        ("log_loss", metrics.log_loss),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
        (jf.losses.Tweedie(1.3), functools.partial(metrics.mean_tweedie_deviance, power=1.3)),
    ],
)
def test_risks_equal_fairlearn_for_intersections(rng, decisions, loss, function):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    y, scores, groups = decisions
    y = y + rng.random(len(y)) if loss == "gamma" else y
    features = pd.DataFrame({"group": groups, "sex": rng.choice(["f", "m"], len(y))})
    weights = rng.exponential(size=len(y))
    risk = jf.audit_predictions(y, scores, sensitive_features=features, loss=loss, sample_weight=weights).metrics[
        "risk"
    ]
    frame = fairlearn.MetricFrame(
        metrics=function, y_true=y, y_pred=scores, sensitive_features=features, sample_params={"sample_weight": weights}
    )
    assert risk.groups == tuple(frame.by_group.index)
    assert_allclose(risk.estimate, frame.by_group)
    assert_allclose([risk.overall, risk.difference, risk.ratio], [frame.overall, frame.difference(), frame.ratio()])


def test_custom_loss_is_evaluated_in_float64(decisions):
    import jax.numpy as jnp

    class Absolute(jf.losses.Loss):
        def compute_deviance(self, y, eta):
            return jnp.abs(y - eta)

    y, scores, groups = decisions
    audit = jf.audit_predictions(y, scores, sensitive_features=groups, loss=Absolute())
    assert_allclose(audit.risks, pd.Series(abs(y - scores)).groupby(groups).mean(), 1e-12)


def test_calibration_equals_brute_force(decisions):
    y, scores, groups = decisions
    audit = jf.audit_predictions(y, scores, sensitive_features=groups, bins=4)
    rows = pd.DataFrame({"y": y, "score": scores, "group": groups, "bin": pd.qcut(scores, 4, labels=False)})
    expected = rows.groupby(["bin", "group"]).agg(size=("y", "size"), score=("score", "mean"), y=("y", "mean"))
    assert_allclose(audit.calibration.to_frame()[["size", "mean_score", "mean_target"]], expected)
    assert_allclose(audit.mean_residuals, (rows.y - rows.score).groupby(groups).mean())
    assert_allclose(
        audit.calibration_slopes, [np.polyfit(part.score, part.y, 1)[0] for _, part in rows.groupby("group")]
    )


def test_unweighted_limits_equal_the_binomial_and_t_limits(rng, decisions):
    y, scores, groups = decisions
    rate = jf.audit_predictions(y, scores, sensitive_features=groups, threshold=0.9, level=0.9).metrics[
        "selection_rate"
    ]
    for index, group in enumerate("abc"):
        is_selected = scores[groups == group] >= 0.9
        expected = stats.binomtest(is_selected.sum(), len(is_selected)).proportion_ci(0.9)
        assert_allclose([rate.lower[index], rate.upper[index]], expected)

    symmetric = np.outer(rng.normal(size=30), [1, -1]).ravel() + 2
    audit = jf.audit_predictions(np.tile(symmetric, 2), np.zeros(120), sensitive_features=np.repeat([0, 1], 60))
    residual = audit.metrics["mean_residual"]
    assert_allclose([residual.lower[0], residual.upper[0]], stats.ttest_1samp(symmetric, 0).confidence_interval())


def test_weights_act_as_repeated_rows_and_zero_drops_a_row(rng, decisions):
    counts = rng.integers(0, 4, 900)

    def run_audit(rows, **options):
        y, scores, groups = (column[rows] for column in decisions)
        return jf.audit_predictions(y, scores, sensitive_features=groups, threshold=0.5, **options)

    weighted = run_audit(slice(None), sample_weight=counts * 2.0**-600)
    repeated = run_audit(np.repeat(np.arange(900), counts))
    assert_audits_equal(weighted, repeated, list(weighted.metrics))
    assert_array_equal(weighted.calibration.edges, repeated.calibration.edges)
    assert_audits_equal(weighted, run_audit(counts > 0, sample_weight=counts[counts > 0]))
    assert_audits_equal(run_audit(slice(None), sample_weight=np.full(900, 7)), run_audit(slice(None)))


def test_clustered_copies_give_the_limits_of_the_original_rows(rng):
    scores, groups = rng.normal(size=400), rng.integers(2, size=400)
    y = scores + rng.normal(size=400)
    rows = rng.permutation(np.repeat(np.arange(400), 100))  # enough rows for the threaded path
    copied = jf.audit_predictions(y[rows], scores[rows], sensitive_features=groups[rows], clusters=rows)
    original = jf.audit_predictions(y, scores, sensitive_features=groups)
    assert_audits_equal(copied, original, slice("risk", "calibration_slope"))
    assert_allclose(copied.effective_sizes, original.sizes)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_results_follow_the_units(rng, scale):
    scores, groups = rng.normal(size=300), rng.integers(3, size=300)
    y = scores + rng.normal(size=300) * (1 + groups)
    risk, scaled = (
        jf.audit_predictions(unit * y, unit * scores, sensitive_features=groups).metrics["risk"] for unit in (1, scale)
    )
    assert_allclose(
        [*scaled.upper, *scaled.difference_interval], np.r_[risk.upper, risk.difference_interval] * scale**2
    )
    assert_allclose(scaled.ratio_interval, risk.ratio_interval)


def test_labels_may_be_text_or_booleans(decisions):
    y, scores, groups = decisions
    run_audit = functools.partial(jf.audit_predictions, scores=scores, sensitive_features=groups, threshold=0.5)
    text_audit = run_audit(np.where(y, "yes", "no"))
    assert text_audit.pos_label == "yes"
    for audit in (text_audit, run_audit(y > 0), run_audit(np.where(y, "approved", "denied"), pos_label="approved")):
        assert_audits_equal(audit, run_audit(y))


def test_float32_score_at_the_threshold_is_selected():
    audit = jf.audit_predictions([0, 1], np.float32([0.7, 0.6]), sensitive_features=[0, 1], threshold=0.7)
    assert audit.selection_rates.tolist() == [1, 0]


def test_undefined_figures_are_nan_and_named(decisions):
    y, scores, groups = (column.copy() for column in decisions)
    y[groups == "c"], scores[groups == "c"], groups[0] = 0, 0.1, "d"
    audit = jf.audit_predictions(y, scores, sensitive_features=groups, threshold=0.5)
    rate = audit.metrics["true_positive_rate"]
    assert np.isnan([rate.estimate[2], rate.lower[2], audit.calibration_slopes[2]]).all()
    assert rate.difference == np.nanmax(rate.estimate) - np.nanmin(rate.estimate)
    assert audit.metrics["mean_residual"].upper[2] > -0.1 + 3 / audit.sizes[2]  # although no row is positive
    risk = audit.metrics["risk"]
    assert (risk.lower[3], risk.upper[3], risk.difference_interval[1], risk.ratio_interval[0]) == (0, np.inf, np.inf, 0)
    assert np.isnan(audit.calibration.mean_targets[3]).all()
    assert all(text in repr(audit) for text in ("groups (d)", "(c, d) have a constant score", "no positive row"))
    assert repr(pickle.loads(pickle.dumps(audit))) == repr(audit)


def test_continuous_target_has_only_a_selection_rate(decisions):
    y, scores, groups = decisions
    audit = jf.audit_predictions(y + scores, scores, sensitive_features=groups, threshold=0.5)
    assert (list(audit.metrics)[3:], audit.equalized_odds_ratio) == (["selection_rate"], None)
    assert "no error rates" in audit.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "log_loss", "scores": [0.1, 1.2, 0.3, 0.4]}, "scores is no valid mean .* at row 1"),
        ({"loss": "poisson", "scores": [0.1, 0.2, 0.0, 0.4]}, "scores is no valid mean .* at row 2"),
        ({"loss": "gamma"}, "y is outside the range of the gamma deviance"),
        ({"y": [0, 1, np.nan, 1]}, "y is missing"),
        ({"y": [], "scores": [], "sensitive_features": []}, "no rows"),
        ({"y": list("abca")}, "y must have two labels"),
        ({"pos_label": "yes"}, r'pos_label="yes" must be one of two labels of y, which has \(0, 1\)'),
        ({"clusters": [1, 2]}, "clusters has 2 rows"),
        ({"sensitive_features": [1, 1, 1, 1]}, "one group"),
        ({"threshold": np.nan}, "threshold must be a number"),
        ({"bins": 0}, "bins must be"),
        ({"y": pd.Series([0, 1, 0, 1]), "scores": pd.Series(0.5, [3, 2, 1, 0])}, "index that differs"),
    ],
)
def test_invalid_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jf.audit_predictions(**{"y": [0, 1, 0, 1], "scores": [0.5] * 4, "sensitive_features": [0, 0, 1, 1]} | options)


def test_plots_show_the_estimates_and_literal_labels(decisions):
    y, scores, groups = decisions
    audit = jf.audit_predictions(y, scores, sensitive_features=np.where(groups == "a", "$a^$", groups), threshold=0.5)
    for kind in (*audit.metrics, "rates", "calibration"):
        ax = jf.plot(audit, Figure().subplots(), kind=kind)
        expected = {"rates": audit.selection_rates, "calibration": audit.calibration.mean_scores[0]}.get(kind)
        assert_allclose(ax.lines[0].get_xdata(), audit.metrics[kind].estimate if expected is None else expected)
    ax.figure.draw_without_rendering()
    with pytest.raises(ValueError, match="kind must be one of"):
        jf.plot(audit, ax, kind="auc")
