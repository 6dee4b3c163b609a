"""Damped Newton steps on the dual of `formulas/blind.py`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.blind import TEMPERATURE, DualProblem

BLOCK_SIZE = 256
"""The rows of one block. Their weights on the grid then stay in a CPU's second-level cache."""
MAX_PASSES = 100
"""A fit usually takes about ten passes over the rows."""
INITIAL_PENALTY = 1.0
"""At this penalty the dual is nearly quadratic, so Newton's method converges from coefficients of 0."""
PENALTY_RATIO = 0.2
"""Each full step multiplies the penalty by this, down to the requested one. Chosen empirically."""
TOLERANCE = 1e-8
"""The Newton decrement, in score variances, below which one more step reaches the optimum to about rounding."""


class DualSolution(NamedTuple):
    """The result of `solve_dual`.

    Attributes:
        coefficients: The splines' coefficients theta.
        iterations: The passes over the rows.
        converged: Whether the Newton decrement met the tolerance.
    """

    coefficients: Float[Array, "C J"]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


class _Expansion(NamedTuple):
    """The dual without its penalty, to second order at `coefficients`. `curvature` is the negative Hessian."""

    coefficients: Float[Array, "C J"]
    value: Float[Array, ""]
    gradient: Float[Array, "C J"]
    curvature: Float[Array, "CJ CJ"]


class _NewtonState(NamedTuple):
    expansion: _Expansion
    penalty: Float[Array, ""]
    step_size: Float[Array, ""]
    step: Float[Array, "C J"]
    decrement: Float[Array, ""]
    iterations: Int[Array, ""]


def pad_rows(problem: DualProblem, row_count: int) -> DualProblem:
    """Return `problem` with rows of share 0 appended, up to `row_count`."""
    xp = get_namespace(*problem)
    pad_width = (0, row_count - len(problem.scores))
    return problem._replace(
        scores=xp.pad(problem.scores, pad_width),
        contrasts=xp.pad(problem.contrasts, ((0, 0), pad_width)),
        row_shares=xp.pad(problem.row_shares, pad_width),
    )


def compute_dual(problem: DualProblem, coefficients: Float[Array, "C J"], penalty: Array) -> Float[Array, ""]:
    """Return the penalized dual, in a form that JAX can differentiate."""
    costs = _compute_costs(problem, coefficients)
    value = -TEMPERATURE * jax.nn.logsumexp(-costs / TEMPERATURE, axis=0) @ problem.row_shares
    return value - _compute_penalty(problem, coefficients, penalty)


def solve_dual(problem: DualProblem, block_count: Array, penalty: Array) -> DualSolution:
    """Maximize the dual over the first `block_count` blocks of rows. Any later rows must be padding.

    `block_count` is no shape, so one program serves every row count. The penalty falls to `penalty` along the way.
    It is quadratic, so changing it takes no pass over the rows.
    """
    dtype = problem.scores.dtype
    contrast_count = len(problem.contrasts)
    penalty_curvature = jnp.kron(jnp.eye(contrast_count, dtype=dtype), problem.gram)
    tolerance = max(TOLERANCE, 30 * float(jnp.finfo(dtype).eps))  # a smaller gain is lost in the value's rounding

    def plan_step(expansion: _Expansion, current_penalty: Array, step_size: Array, iterations: Array) -> _NewtonState:
        gradient = (expansion.gradient - current_penalty * expansion.coefficients @ problem.gram).ravel()
        step = jnp.linalg.solve(expansion.curvature + current_penalty * penalty_curvature, gradient)
        step_matrix = step.reshape(contrast_count, -1)
        return _NewtonState(expansion, current_penalty, step_size, step_matrix, gradient @ step, iterations)

    def has_converged(state: _NewtonState) -> Array:
        return (state.penalty <= penalty) & (jnp.abs(state.decrement) <= tolerance)

    def should_continue(state: _NewtonState) -> Array:
        return ~has_converged(state) & jnp.isfinite(state.decrement) & (state.iterations < MAX_PASSES)

    def take_step(state: _NewtonState) -> _NewtonState:
        current = state.expansion
        candidate = _expand_dual(problem, block_count, current.coefficients + state.step_size * state.step)
        gain = candidate.value - _compute_penalty(problem, candidate.coefficients, state.penalty)
        gain -= current.value - _compute_penalty(problem, current.coefficients, state.penalty)
        # Armijo's condition. The first pass only evaluates the starting point.
        is_accepted = (gain >= 0.1 * state.step_size * state.decrement - tolerance / 10) | (state.iterations == 0)
        is_full_step = is_accepted & (state.step_size == 1)
        return plan_step(
            jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), candidate, current),
            jnp.where(is_full_step, jnp.maximum(PENALTY_RATIO * state.penalty, penalty), state.penalty),
            jnp.where(is_accepted, 1, state.step_size / 2),
            state.iterations + 1,
        )

    zeros = jnp.zeros((contrast_count, len(problem.basis)), dtype)
    one = jnp.ones((), dtype)
    start = _Expansion(zeros, one, zeros, penalty_curvature)
    first_penalty = jnp.maximum(INITIAL_PENALTY / PENALTY_RATIO * one, penalty)
    state = lax.while_loop(
        should_continue, take_step, _NewtonState(start, first_penalty, one, zeros, one, jnp.int32(0))
    )
    converged = has_converged(state)
    coefficients = state.expansion.coefficients + jnp.where(converged, state.step, 0)
    return DualSolution(coefficients, state.iterations, converged)


def _compute_costs(problem: DualProblem, coefficients: Float[Array, "C J"]) -> Float[Array, "G n"]:
    return (problem.grid[:, None] - problem.scores) ** 2 + (coefficients @ problem.basis).T @ problem.contrasts


def _compute_penalty(problem: DualProblem, coefficients: Float[Array, "C J"], penalty: Array) -> Float[Array, ""]:
    return penalty / 2 * jnp.vdot(coefficients @ problem.gram, coefficients)


def _expand_dual(problem: DualProblem, block_count: Array, coefficients: Float[Array, "C J"]) -> _Expansion:
    """Return the dual's value, its gradient E[d mean(basis)] and its curvature E[d d' x cov(basis)] / TEMPERATURE.

    Means and covariances are over each row's weights on the grid. The covariances' second moments are summed over
    the rows first, which leaves one product with the basis for all rows.
    """
    contrast_count, knot_count = coefficients.shape
    basis = problem.basis
    features = jnp.concatenate([jnp.ones_like(basis[:1]), basis])

    def sum_block(index: Array) -> tuple[Array, ...]:
        scores, contrasts, row_shares = (
            lax.dynamic_slice_in_dim(rows, index * BLOCK_SIZE, BLOCK_SIZE, axis=-1)
            for rows in (problem.scores, problem.contrasts, problem.row_shares)
        )
        costs = _compute_costs(problem._replace(scores=scores, contrasts=contrasts), coefficients)
        min_costs = costs.min(axis=0)
        weights = jnp.exp((min_costs - costs) / TEMPERATURE)
        sums = features @ weights
        totals = sums[0]
        gradients = (contrasts[:, None] * (sums[1:] / totals)).reshape(-1, BLOCK_SIZE)
        products = (contrasts[:, None] * contrasts * (row_shares / totals)).reshape(-1, BLOCK_SIZE)
        return (
            (min_costs - TEMPERATURE * jnp.log(totals)) @ row_shares,
            gradients @ row_shares,
            weights @ products.T,
            (gradients * row_shares) @ gradients.T,
        )

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_block, 0))
    value, gradient, grid_masses, outer_means = lax.fori_loop(
        0, block_count, lambda index, sums: jax.tree.map(jnp.add, sums, sum_block(index)), zeros
    )
    second_moments = jnp.einsum(
        "gab,ig,jg->aibj", grid_masses.reshape(-1, contrast_count, contrast_count), basis, basis
    )
    curvature = (second_moments.reshape(outer_means.shape) - outer_means) / TEMPERATURE
    return _Expansion(coefficients, value, gradient.reshape(contrast_count, knot_count), curvature)
