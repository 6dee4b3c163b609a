"""`core.train_path`, compared with a loop over lambdas of one jitted `lax.scan` training run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bench import inputs
from bench.timing import measure_speedup
from jaxfront import core

# Rows, features, hidden units (0 for a linear model), and lambdas.
JOBS = ((30, 2, 4, 101), (100, 3, 8, 101), (400, 5, 16, 101), (2000, 10, 32, 21), (1000, 50, 0, 101))
STEP_COUNT = 200
OPTIMIZER = optax.adam(0.01)


def compute_losses(params, data):
    x, y = data
    features = jnp.tanh(x @ params["hidden"] + params["bias"]) if "hidden" in params else x
    return (features @ params["output"] - y) ** 2


def initialize_params(feature_count, hidden_size):
    if not hidden_size:
        return {"output": jnp.zeros(feature_count)}
    hidden = jax.random.normal(jax.random.key(0), (feature_count, hidden_size)) / feature_count**0.5
    return {"hidden": hidden, "bias": jnp.zeros(hidden_size), "output": jnp.zeros(hidden_size)}


@jax.jit
def train_one_model(params, data, shares, group_weights):
    row_weights = group_weights @ shares

    def take_step(carry, _):
        params, state = carry
        gradient = jax.grad(lambda params: row_weights @ compute_losses(params, data))(params)
        updates, state = OPTIMIZER.update(gradient, state)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(take_step, (params, OPTIMIZER.init(params)), length=STEP_COUNT)
    return params, shares @ compute_losses(params, data)


def compare_with_loop(row_count, feature_count, hidden_size, point_count):
    x, y, groups = jax.device_put(inputs.make_rows(row_count, feature_count))
    params = initialize_params(feature_count, hidden_size)
    grid = jnp.asarray(inputs.make_lambda_grid(point_count))
    points = list(grid)
    membership = groups == jnp.arange(2)[:, None]
    shares = membership / membership.sum(axis=1, keepdims=True)

    def run_jaxfront():
        trained = core.train_path(compute_losses, params, (x, y), groups, grid, OPTIMIZER, STEP_COUNT)
        return jax.block_until_ready(trained)

    def run_loop():
        with jax.default_matmul_precision("highest"):
            return jax.block_until_ready([train_one_model(params, (x, y), shares, point) for point in points])

    np.testing.assert_allclose(run_jaxfront().risks, [risks for _, risks in run_loop()], rtol=0.02)
    model = f"{hidden_size} hidden units" if hidden_size else "linear"
    job = f"{row_count:,} x {feature_count}, {model}, {point_count} lambdas, {STEP_COUNT} Adam steps"
    return measure_speedup(job, run_jaxfront, "a loop of jitted scans", run_loop, 3, rounds=3)


def run():
    for job in JOBS:
        yield compare_with_loop(*job)
