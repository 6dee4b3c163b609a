"""`train_path`, against the closed-form path, a Python loop over lambdas and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

from jaxfront import core
from tests.core.test_gpu import assert_lowers_for_cuda
from tests.oracles import compute_row_weights, make_random_rows

LAMBDAS = np.array([0.0, 0.3, 1.0])
LBFGS, SGD = optax.lbfgs(), optax.sgd(0.05)


def compute_linear_losses(coef, data):
    x, y = data
    return (x @ coef - y) ** 2


def compute_network_losses(params, data):
    return (jnp.tanh(data["x"] @ params["hidden"]) @ params["output"] - data["y"]) ** 2


def train_linear(x, y, groups, lambdas=LAMBDAS, optimizer=SGD, n_steps=20, **options):
    initial = jnp.zeros(x.shape[1], x.dtype)
    return core.train_path(compute_linear_losses, initial, (x, y), groups, lambdas, optimizer, n_steps, **options)


def test_linear_model_matches_closed_form(rng, x64):
    x, y, groups = make_random_rows(rng, (50, 30, 20))
    lambdas = rng.dirichlet(np.ones(3), 4)
    sample_weight = rng.uniform(0, 2, len(y))
    trained = train_linear(x, y, groups, lambdas, LBFGS, 40, sample_weight=sample_weight)
    moments = core.moments(x, y, groups, 3, sample_weight)
    coef = core.path(moments, lambdas)
    np.testing.assert_allclose(trained.params, coef, atol=1e-7)
    np.testing.assert_allclose(trained.risks, core.risks(moments, coef), rtol=1e-7)
    assert not trained.diverged.any()


def test_network_matches_loop_over_lambdas(rng, x64):
    x, y, groups = make_random_rows(rng)
    data, optimizer = {"x": x, "y": y}, optax.adamw(optax.cosine_decay_schedule(0.05, 15))
    initial = {"hidden": rng.normal(size=(3, 4)), "output": rng.normal(size=4)}
    trained = core.train_path(compute_network_losses, initial, data, groups, LAMBDAS, optimizer, 15)

    @jax.jit
    @jax.value_and_grad
    def evaluate_objective(params, lam):
        losses = compute_network_losses(params, data)
        return lam * losses[groups == 0].mean() + (1 - lam) * losses[groups == 1].mean()

    update = jax.jit(optimizer.update)
    for index, lam in enumerate(LAMBDAS):
        params, state, objectives = initial, optimizer.init(initial), []
        for _ in range(15):
            value, gradient = evaluate_objective(params, lam)
            updates, state = update(gradient, state, params)
            params = optax.apply_updates(params, updates)
            objectives.append(value)
        objectives.append(evaluate_objective(params, lam)[0])
        np.testing.assert_allclose(trained.objectives[index], objectives, rtol=1e-10)
        for name, expected in params.items():
            np.testing.assert_allclose(trained.params[name][index], expected, rtol=1e-9)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.polyak_sgd(0.05),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10)),
        optax.GradientTransformation(lambda _: (), lambda gradient, state, _: (-0.05 * gradient, state)),
    ],
    ids=["value", "value_fn", "no extra arguments"],
)
def test_optimizers_converge_in_float32(rng, x64, optimizer):
    x, y, groups = make_random_rows(rng)
    trained = train_linear(x.astype(np.float32), y.astype(np.float32), groups, 0.3, optimizer, 500)
    roots = np.sqrt(compute_row_weights(groups, [0.3, 0.7]))
    assert trained.params.dtype == trained.risks.dtype == np.float32
    np.testing.assert_allclose(trained.params, np.linalg.lstsq(x * roots[:, None], y * roots)[0][None], atol=2e-3)


@pytest.mark.parametrize("row_count", [1000, 20_000], ids=["padded batches", "one run at a time"])
def test_large_activations_are_batched(rng, x64, row_count):
    x, y, groups = make_random_rows(rng, (row_count // 2, row_count // 2))
    lambdas = np.linspace(0, 1, 101)
    program = jax.jit(train_linear).lower(x, y, groups, lambdas).compile()
    moments = core.moments(x, y, groups)
    xx, xy = (np.tensordot(np.column_stack([lambdas, 1 - lambdas]), part, 1) for part in moments[:2])
    expected = np.zeros_like(xy)
    for _ in range(20):
        expected -= 0.1 * (np.matvec(xx, expected) - xy)
    np.testing.assert_allclose(program(x, y, groups, lambdas).params, expected, atol=1e-10)
    if jax.default_backend() == "cpu":
        assert program.memory_analysis().temp_size_in_bytes < len(lambdas) * y.nbytes / 2


def test_padding_rows_are_dropped(rng):
    x, y, groups = make_random_rows(rng)
    x[:3], y[2:5], groups[:6] = np.nan, np.inf, -1
    x = x.astype(np.float32)
    padded = train_linear(x, y, groups, sample_weight=np.where(groups < 0, np.nan, 1))
    for actual, expected in zip(padded, train_linear(x[6:], y[6:], groups[6:]), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(("n_steps", "is_finite"), [(2, True), (200, False)])
def test_diverged_point_is_isolated(rng, n_steps, is_finite):
    x, y, groups = make_random_rows(rng)
    x = np.where(groups[:, None] == 0, 30 * x, x).astype(np.float32)
    trained = train_linear(x, y, groups, n_steps=n_steps)
    assert trained.diverged.tolist() == [False, True, True]
    assert np.isfinite(trained.risks).all(axis=1).tolist() == [True, is_finite, is_finite]


def test_invalid_rows_and_empty_group_give_nan(rng):
    x, y, groups = make_random_rows(rng)
    x = x.astype(np.float32)
    for invalid in (train_linear(x, y, 2 * groups), train_linear(x, y, groups, sample_weight=y)):
        assert np.isnan(invalid.risks).all()
        assert invalid.diverged.all()
    assert np.isnan(train_linear(x, y, 0 * groups).risks).tolist() == [[False, True]] * 3


def test_unrolled_derivatives_match_finite_differences(rng, x64):
    x, y, groups = make_random_rows(rng)

    @jax.jit
    def compute_risks(y, lambdas, sample_weight, learning_rate):
        return train_linear(x, y, groups, lambdas, optax.sgd(learning_rate), 5, sample_weight=sample_weight).risks

    check_grads(compute_risks, (y, LAMBDAS, rng.uniform(1, 2, len(y)), 0.05), order=1, eps=1e-6)


def test_implicit_gradient_through_lbfgs_matches_closed_form(rng, x64):
    x, y, groups = make_random_rows(rng)

    def compute_trained_risk(y, lambdas, sample_weight):
        return train_linear(x, y, groups, lambdas, LBFGS, 40, sample_weight=sample_weight, implicit=True).risks.sum()

    def compute_exact_risk(y, lambdas, sample_weight):
        moments = core.moments(x, y, groups, 2, sample_weight)
        return core.risks(moments, core.path(moments, lambdas)).sum()

    arguments = y, LAMBDAS, rng.uniform(1, 2, len(y))
    actual, expected = (jax.jit(jax.grad(f, (0, 1, 2)))(*arguments) for f in (compute_trained_risk, compute_exact_risk))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-7), actual, expected)


def test_vmap_over_datasets(rng, x64):
    datasets = [make_random_rows(rng) for _ in range(2)]
    batched = jax.jit(jax.vmap(train_linear))(*map(np.stack, zip(*datasets, strict=True)))
    np.testing.assert_allclose(batched.risks, [train_linear(*dataset).risks for dataset in datasets], rtol=1e-12)


def test_lowers_for_cuda(rng):
    x, y, groups = make_random_rows(rng)

    def compute_risk(x):
        moments = core.make_gaussian_moments(x[:6].reshape(2, 3, 3), x[:2])
        return train_linear(x, y, groups, implicit=True).risks.sum() + moments.yy.sum()

    assert_lowers_for_cuda(jax.grad(compute_risk), x)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"loss_fn": lambda mean, y: jnp.mean(y - mean)}, r"loss_fn must .* shape \(4,\); got shape \(\)"),
        ({"loss_fn": lambda mean, y: y[:, None] - y}, r"loss_fn must .* got shape \(4, 4\)"),
        ({"loss_fn": lambda mean, y: (y, mean)}, "loss_fn must .* got a tuple"),
        ({"groups": np.zeros((4, 1), int)}, r"groups must .* got \(4, 1\)"),
        ({"lambdas": np.zeros((1, 1, 2))}, r"lambdas must .* got \(1, 1, 2\)"),
        ({"sample_weight": np.ones(3)}, r"sample_weight must .* got \(3,\)"),
        ({"n_steps": -1}, "n_steps must .* got -1"),
    ],
)
def test_invalid_argument_raises_at_trace_time(replacements, message):
    arguments = {"loss_fn": jnp.subtract, "groups": np.arange(4) % 2, "lambdas": 0.5, "n_steps": 1} | replacements
    with pytest.raises(ValueError, match=message):
        core.train_path(params=0.0, data=np.ones(4), optimizer=SGD, **arguments)
