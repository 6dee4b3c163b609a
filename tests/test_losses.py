"""The losses, against scikit-learn's metrics and automatic differentiation."""

import doctest
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics

import jaxfront as jf
from jaxfront.data.errors import InputError
from jaxfront.data.loss_option import resolve_loss
from jaxfront.formulas import losses

RNG = np.random.default_rng(0)
ETA = np.append(RNG.normal(size=49), 0.0)
COUNTS = RNG.poisson(1.0, 50).astype(float)
CASES = [
    (losses.SquaredError(), COUNTS, metrics.mean_squared_error),
    (losses.LogLoss(), np.minimum(COUNTS, 1), metrics.log_loss),
    (losses.Poisson(), COUNTS, metrics.mean_poisson_deviance),
    (losses.Gamma(), COUNTS + 0.5, metrics.mean_gamma_deviance),
    *(
        (losses.Tweedie(power), COUNTS + (power == 2), functools.partial(metrics.mean_tweedie_deviance, power=power))
        for power in (1, 1.3, 2)
    ),
]


@pytest.mark.parametrize(("loss", "y", "metric"), CASES)
def test_risk_matches_scikit_learn(loss, y, metric):
    mean = loss.apply_inverse_link(ETA)
    assert loss.evaluate(y, mean).mean() == pytest.approx(metric(y, mean), rel=1e-12)


@pytest.mark.parametrize(("loss", "y"), [case[:2] for case in CASES])
def test_closed_form_derivatives_match_autodiff(loss, y):
    with jax.enable_x64():
        expected = np.array(jax.jit(functools.partial(losses.Loss.compute_derivatives, loss))(y, ETA))
        single = jax.jit(loss.compute_derivatives)(jnp.float32(y), jnp.float32(ETA))
    np.testing.assert_allclose(loss.compute_derivatives(y, ETA), expected, atol=1e-12)
    assert single[0].dtype == single[1].dtype == np.float32


def test_log_loss_keeps_relative_precision_in_both_tails():
    y, eta = np.array([1.0, 0.0, 0.0]), np.array([50.0, -50.0, 1000.0])
    tail = np.exp(-50)
    np.testing.assert_allclose(losses.LOG_LOSS.compute_deviance(y, eta), [tail, tail, 1000])
    np.testing.assert_allclose(losses.LOG_LOSS.compute_derivatives(y, eta), [[-tail, tail, 1], [tail, tail, 0]])


def test_losses_with_different_attributes_are_unequal():
    class Scaled(jf.losses.SquaredError):
        def __init__(self, scale):
            self.scale = scale

    assert Scaled(1) == Scaled(1) != Scaled(2)
    assert jf.losses.Poisson() == resolve_loss("poisson") != resolve_loss("gamma")


@pytest.mark.parametrize("value", ["logistic", None, losses.Poisson, ["gamma"]])
def test_resolve_loss_rejects_other_values(value):
    with pytest.raises(InputError, match="loss must be one of 'squared_error'"):
        resolve_loss(value)


@pytest.mark.parametrize("power", [0.5, 3, np.nan, "1.5", True])
def test_tweedie_rejects_invalid_power(power):
    with pytest.raises(ValueError, match="power must be a number from 1 to 2"):
        jf.losses.Tweedie(power)


def test_docstring_examples_run():
    results = doctest.testmod(losses)
    assert results.attempted
    assert not results.failed
