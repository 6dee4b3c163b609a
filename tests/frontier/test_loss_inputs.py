"""`loss=`, `offset=` and `exposure=` at the entry points: inputs, predictions, scores and files."""

import io
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance

import jaxfront as jf
from tests.oracles import make_loss_rows, make_random_rows
from tests.storage.test_disclosure import save_and_load


def test_squared_error_offset_equals_subtracting_it(rng):
    X, y, groups = make_random_rows(rng, (200, 150))
    offset, incumbent = rng.normal(size=(2, len(y)))
    with_offset = {"X": X, "y": y + offset, "sensitive_features": groups, "offset": offset}
    plain = {"X": X, "y": y, "sensitive_features": groups}
    frontier, expected = jf.fit_frontier(**with_offset), jf.fit_frontier(**plain)
    assert_allclose(frontier.loo_risks, expected.loo_risks)
    assert_allclose(frontier.predict(X, offset=offset), expected.predict(X) + offset)
    assert_allclose(frontier.score(**with_offset).risks, expected.risks)
    assert_allclose(jf.confidence_band(**with_offset).upper, jf.confidence_band(**plain).upper)
    assert_allclose(
        jf.dominance_test(**with_offset, incumbent=incumbent + offset).alternative_risks,
        jf.dominance_test(**plain, incumbent=incumbent).alternative_risks,
    )


def test_exposure_scales_counts_and_is_never_omitted(rng):
    X, y, groups = make_loss_rows(rng, "poisson")
    exposure = rng.uniform(0.5, 2, len(y))
    inputs = {"X": X, "y": y, "sensitive_features": groups}
    frontier = jf.fit_frontier(**inputs, loss="poisson", exposure=exposure, lambdas=5)
    counts = frontier.predict(X, 0.25, exposure=exposure)
    assert_allclose(counts, exposure * frontier.predict(X, 0.25, exposure=1))
    risks = [mean_poisson_deviance(y[groups == group], counts[groups == group]) for group in (0, 1)]
    assert_allclose([frontier.risks[1], frontier.score(**inputs, exposure=exposure).risks[1]], [risks] * 2, rtol=1e-6)
    assert_allclose(frontier.mean_residuals[1], np.bincount(groups, y - counts) / np.bincount(groups), atol=1e-6)

    chunks = [
        {name: values[rows] for name, values in (inputs | {"offset": np.log(exposure)}).items()}
        for rows in np.array_split(np.arange(len(y)), 3)
    ]
    assert_allclose(jf.fit_frontier(chunks, loss="poisson", lambdas=5).coef, frontier.coef, atol=1e-6)
    for call in (lambda: save_and_load(frontier)[0].predict(X), lambda: frontier.score(**inputs)):
        with pytest.raises(ValueError, match="fitted with exposure"):
            call()
    with pytest.raises(ValueError, match="fitted without offset"):
        frontier.predict(X, offset=0, exposure=1)


def test_text_and_boolean_labels_give_the_model_of_zeros_and_ones(rng):
    X, y, groups = make_loss_rows(rng, "log_loss")
    options = {"loss": "log_loss", "lambdas": 3, "loo": False}
    expected = jf.fit_frontier(X, y > 0, sensitive_features=groups, **options)
    labels = pd.Series(np.where(y > 0, "Yes", "no"), dtype="category")
    frontier = save_and_load(jf.fit_frontier(X, labels, sensitive_features=groups, **options))[0]
    assert frontier.classes == ("no", "Yes")
    assert "log loss of 'Yes'" in repr(frontier)
    assert_array_equal(frontier.predict(X), expected.predict(X))
    assert_allclose(frontier.score(X, labels, sensitive_features=groups).risks, expected.risks, rtol=1e-6)
    one_class_chunks = [(X[y == value], labels[y == value], groups[y == value]) for value in (1, 0)]
    assert_allclose(jf.fit_frontier(lambda: one_class_chunks, **options).coef, expected.coef, atol=1e-6)
    with pytest.raises(ValueError, match="Column 0 of X is missing or infinite"):
        frontier.predict([[np.inf, 0, 0]])


@pytest.mark.parametrize(
    ("loss", "name", "values", "message"),
    [
        ("log_loss", "y", [0, 1, 2, 1], r"y is outside the range of the log loss \(such as 2\) in 1 row, at row 2"),
        ("log_loss", "y", ["a", "b", "c", "a"], "two labels for the log loss, but has 3"),
        ("log_loss", "y", ["a", None, "b", "a"], "y is missing in 1 row"),
        ("poisson", "y", [0, -1, 2, 1], "It must be 0 or more"),
        ("gamma", "y", [0, 1, 2, 1], "It must be above 0"),
        ("poisson", "exposure", [1, 0, -1, 1], "exposure is 0 or less in 2 rows, first at row 1"),
        ("poisson", "offset", [1, 2], "offset has 2 rows but X has 4"),
        ("log_loss", "exposure", 1, "exposure requires a loss with a log link"),
        ("squared_error", "exposure", 1, "exposure requires a loss with a log link"),
        ("log_loss", "base_predictions", [0, 1, 0.5, 1.5], "at row 3. Pass predicted probabilities"),
        ("log_loss", "base_predictions", [0, 1, 0, 0], "Pass probabilities, not predicted classes"),
        ("poisson", "base_predictions", [1, 0, 1, 1], "at row 1. Pass predicted positive means"),
    ],
)
def test_input_outside_the_range_of_the_loss_is_named(loss, name, values, message):
    inputs = {"X": np.arange(4.0)[:, None], "y": [0, 1, 1, 0], "sensitive_features": [0, 0, 1, 1], name: values}
    with pytest.raises(ValueError, match=message):
        jf.fit_frontier(**inputs, loss=loss)


@pytest.mark.parametrize("sizes", [(200, 150), (150, 100, 100)])
def test_loaded_frontier_has_the_models_and_no_rows(rng, sizes):
    X, y, groups = make_loss_rows(rng, "gamma", sizes)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=jf.losses.Tweedie(1.3), lambdas=6)
    loaded, manifest = save_and_load(save_and_load(frontier)[0])
    assert (repr(loaded), loaded.loss) == (repr(frontier), jf.losses.Tweedie(1.3))
    assert '"Moments"' not in manifest
    for point in (*frontier.landmark_names, frontier.group_weights[2], *[0.123] * (len(sizes) == 2)):
        assert_array_equal(loaded.predict(X, point), frontier.predict(X, point))
    assert_array_equal(loaded.minimax_regret.summarize_coefficients(), frontier.minimax_regret.summarize_coefficients())
    assert y[:2].tobytes() not in pickle.dumps(frontier)
    with pytest.raises(ValueError, match="requires moments"):
        save_and_load(frontier, include_moments=True)


class CustomPoisson(jf.losses.Loss):
    has_log_link = True

    def compute_deviance(self, y, eta):
        return 2 * (jnp.exp(eta) - y * eta - y + y * jnp.log(jnp.maximum(y, 1)))

    def apply_link(self, mean):
        return jnp.log(mean)

    def apply_inverse_link(self, eta):
        return jnp.exp(eta)


def test_custom_loss_computes_in_float64_and_is_saved_without_its_code(rng):
    X, y, groups = make_loss_rows(rng, "poisson")
    extras = {"exposure": rng.uniform(1, 2, len(y)), "base_predictions": rng.uniform(1, 2, len(y))}
    frontier, expected = (
        jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, lambdas=3, **extras)
        for loss in (CustomPoisson(), "poisson")
    )
    assert_allclose(frontier.base.risks, expected.base.risks, rtol=1e-12)
    loaded, manifest = save_and_load(frontier)
    assert __name__ not in manifest
    assert_allclose(loaded.predict(X, 0.3, **extras), frontier.predict(X, 0.3, **extras), rtol=1e-12)
    assert_allclose(loaded.predict(X, 0.3, **extras), expected.predict(X, 0.3, **extras), rtol=1e-6)
    with pytest.raises(ValueError, match="cannot compute the CustomPoisson loss"):
        loaded.score(X, y, sensitive_features=groups, **extras)


def test_custom_link_is_not_saved(rng):
    class DoubledLink(jf.losses.Poisson):
        def apply_inverse_link(self, eta):
            return jnp.exp(2 * eta)

    X, y, groups = make_loss_rows(rng, "poisson")
    point = jf.fit_frontier(X, y, sensitive_features=groups, loss=DoubledLink(), lambdas=3, loo=False).pooled
    with pytest.raises(TypeError, match="link must be the identity, the logit or the logarithm"):
        jf.save(point, io.BytesIO())


def test_separation_is_named_in_the_frontier_and_its_file(rng):
    X, y, groups = make_loss_rows(rng, "log_loss")
    frame = pd.DataFrame(X).assign(flag=(y == 1) & (X[:, 0] > 1))
    frontier = jf.fit_frontier(frame, y, sensitive_features=groups, loss="log_loss", lambdas=3)
    assert "predicted perfectly by 'flag'" in repr(save_and_load(frontier)[0])
    assert frontier.pooled.summarize_coefficients().p_value.isna().tolist() == [True, False, False, False, True]


def test_frontier_is_scored_and_saved_after_its_source_is_gone(rng):
    X, y, groups = make_loss_rows(rng, "poisson", (100, 100, 100))
    chunks = {"only": (X, y, groups)}
    frontier = jf.fit_frontier(lambda: [chunks["only"]], loss="poisson", lambdas=6, loo=False)
    chunks.clear()
    with pytest.warns(UserWarning, match="minimax_regret model is omitted|without standard errors"):
        loaded, score = save_and_load(frontier)[0], frontier.score(X, y, sensitive_features=groups)
    assert_array_equal(loaded.predict(X), frontier.predict(X))
    assert_allclose(score.risks, frontier.risks)


def test_loading_and_a_two_group_fit_import_neither_jax_nor_scikit_learn(rng, tmp_path):
    X, y, groups = make_loss_rows(rng, "poisson")
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=CustomPoisson(), lambdas=3, exposure=2, loo=False)
    jf.save(frontier, tmp_path / "model")
    code = f"""
import sys, jaxfront as jf
jf.load({str(tmp_path / "model")!r}).predict([[1, 2, 3]], 0.3, exposure=2)
X, y, groups = jf.load_example()
jf.fit_frontier(X, y > 0, sensitive_features=groups, loss="log_loss").minimax_regret.summarize_coefficients()
assert not {{"jax", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_scorers_follow_the_loss_and_pass_the_exposure(rng):
    X, y, groups = make_loss_rows(rng, "log_loss")
    labels = np.where(y > 0, "yes", "no")
    classifier = LogisticRegression().fit(X, labels)
    risks = [log_loss(labels[groups == group], classifier.predict_proba(X[groups == group])) for group in (0, 1)]
    score = jf.scorers.neg_worst_group_risk.with_loss("log_loss")(classifier, X, labels, sensitive_features=groups)
    assert score == pytest.approx(-max(risks))

    inputs = {"sensitive_features": groups, "exposure": rng.uniform(1, 2, len(y))}
    point = jf.fit_frontier(X, y, **inputs, loss="poisson", lambdas=3, loo=False).pooled
    score = jf.scorers.neg_risk_gap.with_loss("poisson")(point, X, y, **inputs)
    assert score == pytest.approx(-np.ptp(point.risks), rel=1e-5)
