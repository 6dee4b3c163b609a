"""Lanczos reduction of a symmetric matrix M, after which each shifted system (a I + b M) x = c v costs O(steps)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.lanes.arrays import contract, is_true_for_any_replicate, set_row, squeeze_single_lane, sum_products
from jaxfront.formulas.arrays import Array

MAX_UNROLLED_STEPS = 16
"""Unrolling more steps of the tridiagonal solve would take seconds to compile."""
MAX_CYCLE_LENGTH = 128
"""The steps between restarts. Fewer converge more slowly, and the work after a cycle is the same however it ends."""


class Tridiagonal(NamedTuple):
    """T = Q M Q' after m Lanczos steps. Steps that were not taken have a zero row in Q and no coupling in T.

    Attributes:
        basis: (m, d, R) the rows of Q, of which the first is the start vector.
        diagonal: (m, R) alpha.
        off_diagonal: (m, R) beta. The last entry is the norm of the residual, and is not in T.
    """

    basis: Float[Array, "m d R"]
    diagonal: Float[Array, "m R"]
    off_diagonal: Float[Array, "m R"]


class _Recurrence(NamedTuple):
    """The state before step i: q_i, which is 0 once the Krylov space is exhausted, and beta_(i-1) q_(i-1)."""

    vector: Float[Array, "d R"]
    previous_term: Float[Array, "d R"]


def _take_step(state: _Recurrence, product: Array, basis: Array | None = None) -> tuple[_Recurrence, Array, Array]:
    """Return the next state, alpha_i and beta_i, from beta_i q_(i+1) = M q_i - alpha_i q_i - beta_(i-1) q_(i-1).

    `product` is M q_i. The recurrence alone loses orthogonality, which projecting out the rows of `basis` restores.
    """
    diagonal = sum_products(state.vector, product)
    residual = product - diagonal * state.vector - state.previous_term
    if basis is not None:
        residual = residual - contract("i,ij->j", contract("ij,j->i", basis, residual), basis)
    norm = jnp.sqrt(sum_products(residual, residual))
    next_vector = residual * jnp.where(norm > 10 * jnp.finfo(norm.dtype).eps, 1 / norm, 0)
    return _Recurrence(next_vector, norm * state.vector), diagonal, norm


@squeeze_single_lane
def tridiagonalize(matrix: Float[Array, "d d R"], start: Float[Array, "d R"]) -> Tridiagonal:
    """Reduce `matrix`, whose norm is of order 1, exactly: by d reorthogonalized steps from the unit vector `start`."""

    def add_row(
        carry: tuple[Array, _Recurrence], index: Array
    ) -> tuple[tuple[Array, _Recurrence], tuple[Array, Array]]:
        basis, state = carry
        basis = set_row(basis, state.vector, index)
        state, diagonal, norm = _take_step(state, contract("ij,j->i", matrix, state.vector), basis)
        return (basis, state), (diagonal, norm)

    initial = jnp.zeros_like(matrix), _Recurrence(start, jnp.zeros_like(start))
    (basis, _), entries = lax.scan(add_row, initial, jnp.arange(len(start)))
    return Tridiagonal(basis, *entries)


def solve_tridiagonal(
    form: Tridiagonal, identity_weights: Array, matrix_weights: Float[Array, "L R"], scales: Float[Array, "L R"]
) -> Float[Array, "m L R"]:
    """Solve (a I + b T) x = c e_0 for L values of a, b and c: `identity_weights`, `matrix_weights` and `scales`.

    The ratios r_i = x_i / x_(i-1) form the continued fraction r_i = -b beta_(i-1) / (a + b (alpha_i + beta_i r_(i+1))).
    Its denominators, computed from the last row up, are the pivots for the substitution from the first row down.
    """

    def compute_ratio(next_ratio: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        lower, middle, upper = row
        inverse_pivot = 1 / (identity_weights + matrix_weights * (middle + upper * next_ratio))
        return -matrix_weights * lower * inverse_pivot, inverse_pivot

    def substitute(right_side: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        inverse_pivot, upper = row
        entry = right_side * inverse_pivot
        return -matrix_weights * upper * entry, entry

    rows = jnp.roll(form.off_diagonal, 1, axis=0), form.diagonal, form.off_diagonal
    unroll = scales.shape[-1] > 1 and scales.ndim > 1 and len(form.diagonal) <= MAX_UNROLLED_STEPS
    inverse_pivots = lax.scan(compute_ratio, jnp.zeros_like(scales), rows, reverse=True, unroll=unroll)[1]
    return lax.scan(substitute, scales, (inverse_pivots, form.off_diagonal), unroll=unroll)[1]


class _Cycle(NamedTuple):
    """The state within one cycle of `solve_shifted_systems`.

    Attributes:
        step_count: The steps taken in this cycle.
        form: Their results.
        recurrence: The next vector, which is 0 after convergence.
        coupling: beta^2 / pivot of the last step, by which the slowest system's next pivot is reduced.
        residual_norm: That system's residual, which is 0 after convergence.
    """

    step_count: Int[Array, ""]
    form: Tridiagonal
    recurrence: _Recurrence
    coupling: Float[Array, ""]
    residual_norm: Float[Array, ""]


class _Restart(NamedTuple):
    """The state between cycles: the solutions so far, whose residuals are `scales` times one unit `vector`."""

    solutions: Float[Array, "d L"]
    vector: Float[Array, " d"]
    scales: Float[Array, " L"]
    residual_norm: Float[Array, ""]


def solve_shifted_systems(
    apply_matrix: Callable[[Array], Array],
    right_side: Float[Array, " d"],
    weights: Float[Array, "L 2"],
    tolerance: Float[Array, ""],
    transform: Callable[[Float[Array, "d m"]], Float[Array, "d m"]],
) -> Float[Array, "d L"]:
    """Return `transform(y)` for y = a (a I + b M)^-1 v and each row (b, a) of `weights`, for a positive definite M.

    Every system shares one Krylov space, and its residual is a multiple of one vector, from which the iteration
    restarts. It stops once the system with the smallest positive a / b, which converges last, has a residual norm of
    at most `tolerance`. That also bounds the error in each y. `transform` must be linear in its columns.
    """
    matrix_weights, identity_weights = weights.T
    cycle_length = min(MAX_CYCLE_LENGTH, 3 * len(right_side) // 2)
    transforms_basis = cycle_length < len(weights)  # whichever has fewer columns
    shift = jnp.min(jnp.where(identity_weights > 0, identity_weights / matrix_weights, jnp.inf))

    def take_step(cycle: _Cycle) -> _Cycle:
        vector = cycle.recurrence.vector
        recurrence, diagonal, norm = _take_step(cycle.recurrence, apply_matrix(vector))
        diagonal = jnp.where(diagonal > 0, diagonal, 1)
        multiplier = norm / (shift + diagonal - cycle.coupling)
        # A converged replicate takes zero steps from here on, so that its result is independent of the batch.
        is_active = multiplier * cycle.residual_norm > tolerance
        rows = vector, diagonal, is_active * norm
        return _Cycle(
            step_count=cycle.step_count + 1,
            form=Tridiagonal(
                *(set_row(array, row, cycle.step_count) for array, row in zip(cycle.form, rows, strict=True))
            ),
            recurrence=_Recurrence(*(is_active * term for term in recurrence)),
            coupling=is_active * multiplier * norm,
            residual_norm=is_active * multiplier * cycle.residual_norm,
        )

    def should_continue(cycle: _Cycle) -> Array:
        return (cycle.step_count < cycle_length) & is_true_for_any_replicate(cycle.residual_norm > 0)

    def run_cycle(state: _Restart) -> _Restart:
        zeros = jnp.zeros(cycle_length, right_side.dtype)
        empty = Tridiagonal(jnp.zeros((cycle_length, len(right_side)), zeros.dtype), zeros + 1, zeros)
        recurrence = _Recurrence(state.vector, jnp.zeros_like(right_side))
        cycle = lax.while_loop(
            should_continue, take_step, _Cycle(jnp.int32(0), empty, recurrence, zeros[0], state.residual_norm)
        )
        coordinates = solve_tridiagonal(cycle.form, identity_weights, matrix_weights, state.scales)
        basis = cycle.form.basis.T
        update = (transform(basis) if transforms_basis else basis) @ coordinates
        scales = -matrix_weights * cycle.form.off_diagonal[-1] * coordinates[-1]
        return _Restart(state.solutions + update, cycle.recurrence.vector, scales, cycle.residual_norm)

    norm = jnp.sqrt(sum_products(right_side, right_side))
    zeros = jnp.zeros((len(right_side), len(weights)), norm.dtype)
    start = _Restart(zeros, right_side / norm, identity_weights * norm, norm)
    end = lax.while_loop(lambda state: is_true_for_any_replicate(state.residual_norm > 0), run_cycle, start)
    return end.solutions if transforms_basis else transform(end.solutions)
