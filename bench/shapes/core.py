"""The kernels under `jit`, in float64, on arrays that are already on the device."""

from functools import partial

import jax
import numpy as np
from scipy.optimize import brentq

import jaxfront as jf
from bench import inputs
from bench import numpy_sweeps as rival
from bench.numpy_plans import make_weighted_excess
from bench.numpy_repair import repair_with_numpy
from bench.planning import solve_minimax_with_slsqp
from bench.shapes.frontier import fit_frontier_with_numpy
from jaxfront import core
from jaxfront.data.grid import validate_grid


def make_blocking_call(function, *arguments):
    """Return a function that calls `function` in float64 on device copies of `arguments`, and waits for the result."""
    with jax.enable_x64():
        arguments = jax.device_put(arguments)

    def call():
        with jax.enable_x64():
            return jax.block_until_ready(function(*arguments))

    return call


def solve_path(xx, xy, grid):
    return rival.solve_path(xx[None], xy[None], grid)[0]


def compute_risks(moments, coef):
    return moments.yy + np.vecdot(coef @ moments.xx - 2 * moments.xy[:, None], coef).T


def find_fairest_with_scipy(moments):
    def compute_gap(lam):
        return np.diff(compute_risks(moments, solve_path(moments.xx, moments.xy, np.array([[lam, 1 - lam]]))))[0, 0]

    return brentq(compute_gap, 0, 1)


def solve_known_covariance_path(moments, grid):
    group_coefs = np.linalg.solve(moments.xx, moments.xy[..., None])
    return solve_path(moments.xx, (moments.xx @ group_coefs)[..., 0], grid)


def generate_moment_jobs(d):
    covariances, coefs, _ = inputs.make_model(d)
    moments, grid = jf.GaussianPopulation(covariances, coefs).moments, inputs.make_lambda_grid(101)
    key, size, coef = jax.random.key(0), 3 * d + 20, solve_path(moments.xx, moments.xy, grid)
    draw, five_group_moments = (
        rival.make_gaussian_sampler(moments.joint, size),
        jf.GaussianPopulation(*inputs.make_model(d, 5)).moments,
    )
    yield "risks", make_blocking_call(core.risks, moments, coef), partial(compute_risks, moments, coef)
    yield "fairest", make_blocking_call(core.fairest, moments), partial(find_fairest_with_scipy, moments)
    yield (
        "minimax, 5 groups",
        make_blocking_call(core.minimax, five_group_moments),
        partial(solve_minimax_with_slsqp, five_group_moments),
    )
    yield (
        "known_covariance_path",
        make_blocking_call(core.known_covariance_path, moments, moments.xx, grid),
        partial(solve_known_covariance_path, moments, grid),
    )
    yield (
        "ridge_path",
        make_blocking_call(core.ridge_path, moments, grid, 0.1),
        lambda: solve_path(moments.xx + 0.1 * np.eye(d), moments.xy, grid),
    )
    yield (
        "draw_moments under vmap, 500 keys",
        make_blocking_call(
            jax.jit(jax.vmap(core.draw_moments, (0, None, None))), jax.random.split(key, 500), moments, size
        ),
        partial(draw, np.random.default_rng(0), 500),
    )
    yield (
        "sweep, 500 replicates",
        make_blocking_call(partial(core.sweep, replicates=500), key, moments, size, grid),
        partial(rival.run_sweep, moments.joint, draw, rival.solve_path, grid, 500, 16),
    )
    yield (
        "excess_risk, 256 draws",
        make_blocking_call(core.excess_risk, key, moments, size, 0.7),
        lambda: make_weighted_excess(covariances, coefs, np.ones(2), np.array([0.7, 0.3]), (size, size), 256)(
            size, size
        ),
    )


def generate_jobs():
    for d in (3, 30):
        for name, run_jaxfront, run_rival in generate_moment_jobs(d):
            yield f"core.{name}, d {d}", run_jaxfront, run_rival
    for d, group_count, point_count in ((3, 2, 10_000), (30, 2, 101), (200, 2, 101), (30, 5, 101)):
        moments, grid = (
            jf.GaussianPopulation(*inputs.make_model(d, group_count)).moments,
            validate_grid(point_count, range(group_count)),
        )
        yield (
            f"core.path, d {d}, {group_count} groups, {point_count:,} points",
            make_blocking_call(core.path, moments, grid),
            partial(solve_path, moments.xx, moments.xy, grid),
        )
    X, y, labels = inputs.make_rows(100_000, 30)
    yield (
        "core.moments, 100,000 x 30",
        make_blocking_call(core.moments, X, y, labels),
        partial(fit_frontier_with_numpy, X, y, labels, inputs.make_lambda_grid(2)),
    )
    scores, labels = inputs.make_scores(100_000)
    repair = jax.jit(lambda scores, labels: core.repair_scores(core.fit_potentials(scores, labels), scores, labels))
    yield (
        "core.fit_potentials and repair_scores, 100,000 scores",
        make_blocking_call(repair, scores, labels),
        partial(repair_with_numpy, scores, labels),
    )
