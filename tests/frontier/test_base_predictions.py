"""The frontier around a user's own predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_poisson_deviance

import jaxfront as jf
from tests.oracles import make_loss_rows
from tests.storage.test_disclosure import save_and_load


def make_rows(rng, neglect):
    """Rows whose mean is the score, plus `neglect` times a feature in the small group."""
    X, groups = rng.normal(size=(1500, 2)), (rng.random(1500) < 0.2).astype(int)
    scores = np.sin(3 * X[:, 0]) + X[:, 0] ** 2
    return X, scores + neglect * groups * X[:, 1] + rng.normal(size=1500), groups, scores


def test_scores_are_one_more_feature_and_the_baseline_of_the_gain(rng):
    X, y, groups, scores = make_rows(rng, 2)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, base_predictions=scores)
    plain = jf.fit_frontier(np.column_stack([X, scores]), y, sensitive_features=groups)
    assert_allclose(frontier.coef, plain.coef, atol=1e-10)
    assert_allclose(frontier.loo_risks, plain.loo_risks)
    base_risks = np.bincount(groups, (y - scores) ** 2) / np.bincount(groups)
    assert_allclose(frontier.gain.baseline_risks, base_risks)
    assert_allclose(frontier.gain.estimate, base_risks - frontier.recommended.loo_risks)
    assert frontier.gain.significant
    assert frontier.finding.startswith("Against the base model")
    assert_allclose(frontier.score(X, y, sensitive_features=groups, base_predictions=scores).base, base_risks)
    expected = plain.predict(np.column_stack([X, scores]), frontier.recommended.lam)
    assert_allclose(save_and_load(frontier)[0].predict(X, base_predictions=scores), expected, atol=1e-10)
    band = jf.confidence_band(X, y, sensitive_features=groups, base_predictions=scores, lambdas=5)
    expected_band = jf.confidence_band(np.column_stack([X, scores]), y, sensitive_features=groups, lambdas=5)
    assert_allclose(band.upper, expected_band.upper)


def test_scores_that_nothing_beats_are_recommended_unchanged(rng):
    X, y, groups, scores = make_rows(rng, 0)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, base_predictions=scores)
    assert frontier.finding.endswith("keep the base model.")
    for model in (frontier, save_and_load(frontier)[0], save_and_load(frontier.recommended)[0]):
        assert_array_equal(model.predict(X, base_predictions=scores), scores)
        with pytest.raises(ValueError, match="fitted with base_predictions"):
            model.predict(X)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_base_risks_under_other_losses_equal_those_of_scikit_learn(rng, loss):
    X, y, groups = make_loss_rows(rng, loss)
    scores, offset = rng.uniform(0.1, 0.9, len(y)), rng.normal(size=len(y)) / 3
    if loss == "log_loss":
        scores[:2] = y[:2]  # a forest predicts exactly 0 or 1
    inputs = {"base_predictions": scores, "offset": offset}
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, lambdas=11, **inputs)
    metric = log_loss if loss == "log_loss" else mean_poisson_deviance
    expected = [metric(y[groups == group], scores[groups == group]) for group in (0, 1)]
    assert_allclose([frontier.gain.baseline_risks, frontier.base.risks], [expected] * 2)
    assert frontier.gain.significant
    predictions = frontier.predict(X, **inputs)
    assert frontier.recommended.risks[0] == pytest.approx(metric(y[groups == 0], predictions[groups == 0]))
