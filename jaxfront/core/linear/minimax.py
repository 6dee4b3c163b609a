"""The model with the lowest worst-group risk."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Float, Int

from jaxfront.core.implicit import differentiate_root
from jaxfront.core.kernels import jit_kernel
from jaxfront.core.linear.fairest import fairest
from jaxfront.core.linear.path import path
from jaxfront.formulas.arrays import Array, get_rank_tolerance
from jaxfront.formulas.gap import Outcome
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.pencil import compute_whitening
from jaxfront.formulas.status import Status

MAX_ITERATIONS = 100
"""A safeguard against a stalled solve, which the certificate then reports as `NOT_CONVERGED`."""
BOUNDARY_FRACTION = 0.99
"""The largest fraction of the distance to 0 that a weight or slack moves in one step, so that it stays positive."""
ARMIJO_FRACTION = 0.1
"""The fraction of the predicted increase that the line search requires. Chosen empirically."""
MIN_STEP_SIZE = 1e-6
"""The line search stops here even without an increase, which bounds it at about 20 halvings."""


class Minimax(NamedTuple):
    """The result of `minimax`.

    Attributes:
        coef: (d,) the model's coefficients.
        group_weights: (K,) the weights w at which the path gives this model.
        risks: (K,) each group's risk.
        certificate: The duality gap max_k R_k - sum_k w_k R_k. No model's worst-group risk is lower by more.
        status: A `Status`, as an integer array.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> result = core.minimax(core.moments(jnp.ones((2, 1)), jnp.array([0.0, 2.0]), jnp.array([0, 1])))
        >>> print(f"{result.risks.max():.2f} {result.certificate:.2f}", core.Status(int(result.status)).name)
        1.00 0.00 OK
    """

    coef: Float[Array, " d"]
    group_weights: Float[Array, " K"]
    risks: Float[Array, " K"]
    certificate: Float[Array, ""]
    status: Int[Array, ""]


@jit_kernel()
def minimax(moments: Moments) -> Minimax:
    """Find argmin over coef of max_k R_k(coef). Derivatives are implicit, from the optimality conditions.

    Args:
        moments: The moments of any number of groups.

    Returns:
        The model, its group weights, each group's risk, a certificate of optimality and a `Status`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y = jnp.ones((3, 1)), jnp.array([0.0, 1.0, 4.0])
        >>> result = core.minimax(core.moments(x, y, jnp.arange(3), n_groups=3))
        >>> [round(risk, 2) for risk in result.risks.tolist()]
        [4.0, 1.0, 4.0]
    """
    coef, group_weights = _solve_two_groups(moments) if len(moments.xx) == 2 else _solve_many_groups(moments)
    risks = compute_group_risks(moments, coef)
    certificate = jnp.maximum(risks.max() - group_weights @ risks, 0)
    tolerance = 100 * get_rank_tolerance(risks) * risks.max() + 100 * jnp.finfo(risks.dtype).eps * moments.yy.max()
    status = jnp.where(certificate <= tolerance, Status.OK.value, Status.NOT_CONVERGED.value)
    status = jnp.where(jnp.isfinite(certificate), status, Status.NOT_FINITE.value)
    return Minimax(coef, group_weights, risks, certificate, status)


def _solve_two_groups(moments: Moments) -> tuple[Float[Array, " d"], Float[Array, " 2"]]:
    """Return the minimax model and weights: the fairest point on balanced data, else the nearer end of the path."""
    point = fairest(moments)
    lam = jnp.where(point.outcome == Outcome.BALANCED, point.lam, point.lam > 0.5)
    return path(moments, lam), jnp.stack([lam, 1 - lam])


def _solve_many_groups(moments: Moments) -> tuple[Float[Array, " d"], Float[Array, " K"]]:
    """Return the minimax model and weights, with derivatives from the Karush-Kuhn-Tucker conditions.

    They are sum_k w_k (xx_k coef - xy_k) = 0, sum_k w_k = 1, and for each group either R_k = max_risk or w_k = 0.
    """
    detached = lax.stop_gradient(moments)
    whitening, kept = compute_whitening(detached.xx.sum(axis=0))
    # Measured from the equal-weight model, in units of its worst risk, every quantity is of order 1.
    origin = whitening @ (detached.xy.sum(axis=0) @ whitening)
    rounding_error = jnp.finfo(origin.dtype).eps * detached.yy.max() + jnp.finfo(origin.dtype).tiny
    scale = jnp.sqrt(jnp.maximum(compute_group_risks(detached, origin).max(), rounding_error))
    scaled = Moments(
        whitening.T @ moments.xx @ whitening + jnp.diag(~kept),
        (moments.xy - moments.xx @ origin) @ whitening / scale,
        compute_group_risks(moments, origin) / scale**2,
        moments.count,
    )
    optimum = _maximize_dual(lax.stop_gradient(scaled))
    d = len(origin)

    def compute_residuals(unknowns: Array) -> Array:
        coef, group_weights, max_risk = unknowns[:d], unknowns[d:-1], unknowns[-1]
        slack = max_risk - compute_group_risks(scaled, coef)
        complementarity = jnp.where(optimum.group_weights > optimum.slack, slack, group_weights)
        return jnp.hstack([group_weights @ (scaled.xx @ coef - scaled.xy), complementarity, group_weights.sum() - 1])

    root = differentiate_root(compute_residuals, jnp.hstack([optimum.coef, optimum.group_weights, optimum.risks.max()]))
    return origin + scale * whitening @ root[:d], root[d:-1]


class _Iterate(NamedTuple):
    """A point of the interior-point method.

    Attributes:
        group_weights: The positive weights w, which sum to 1.
        slack: The multipliers of w >= 0. At the optimum they are max_k R_k - R_k.
        coef: The model that minimizes sum_k w_k R_k.
        risks: Each group's risk under `coef`.
        factor: The Cholesky factor of S = sum_k w_k xx_k.
    """

    group_weights: Float[Array, " K"]
    slack: Float[Array, " K"]
    coef: Float[Array, " d"]
    risks: Float[Array, " K"]
    factor: Float[Array, "d d"]


class _InteriorPointState(NamedTuple):
    """The state between Newton steps.

    Attributes:
        iterate: The current point.
        centering: The next barrier parameter, as a fraction of the mean of w_k slack_k. It is small after a full step.
        iteration: The number of steps taken.
    """

    iterate: _Iterate
    centering: Float[Array, ""]
    iteration: Int[Array, ""]


class _LineSearchState(NamedTuple):
    """The state of a backtracking line search.

    Attributes:
        iterate: The trial point.
        step_size: The multiple of the Newton step that gives it.
    """

    iterate: _Iterate
    step_size: Float[Array, ""]


def _maximize_dual(moments: Moments) -> _Iterate:
    """Maximize the concave phi(w) = min over coef of sum_k w_k R_k, by a primal-dual interior-point method."""
    n_groups = len(moments.xx)
    tolerance = get_rank_tolerance(moments.xx)

    def should_continue(state: _InteriorPointState) -> Array:
        risks = state.iterate.risks
        duality_gap = risks.max() - state.iterate.group_weights @ risks
        return (duality_gap > tolerance * risks.max()) & (state.iteration < MAX_ITERATIONS)

    def take_step(state: _InteriorPointState) -> _InteriorPointState:
        barrier = state.centering * (state.iterate.group_weights @ state.iterate.slack) / n_groups
        iterate, step_size = _take_newton_step(moments, state.iterate, barrier)
        return _InteriorPointState(iterate, jnp.clip((1 - step_size) ** 2, 0.02, 0.5), state.iteration + 1)

    equal_weights = jnp.full_like(moments.yy, 1 / n_groups)
    start = _build_iterate(moments, equal_weights, equal_weights)
    start = start._replace(slack=1.1 * start.risks.max() - start.risks)
    initial_state = _InteriorPointState(start, jnp.asarray(0.2, equal_weights.dtype), jnp.asarray(0))
    return lax.while_loop(should_continue, take_step, initial_state).iterate


def _build_iterate(moments: Moments, group_weights: Float[Array, " K"], slack: Float[Array, " K"]) -> _Iterate:
    factor = lax.linalg.cholesky(jnp.tensordot(group_weights, moments.xx, axes=1), symmetrize_input=False)
    coef = cho_solve((factor, True), group_weights @ moments.xy)
    return _Iterate(group_weights, slack, coef, compute_group_risks(moments, coef), factor)


def _compute_max_step_size(values: Float[Array, " K"], step: Float[Array, " K"]) -> Float[Array, ""]:
    """Return the largest multiple of `step`, up to 1, that moves `values` at most `BOUNDARY_FRACTION` towards 0."""
    return 1 / jnp.maximum(jnp.max(-step / values) / BOUNDARY_FRACTION, 1)


def _take_newton_step(moments: Moments, current: _Iterate, barrier: Float[Array, ""]) -> _LineSearchState:
    """Take a Newton step with backtracking on the merit phi(w) + barrier sum_k log w_k, subject to sum_k w_k = 1.

    The gradient of phi is the risks, and its Hessian is -2 m S^-1 m' with m_k = xy_k - xx_k coef.
    """
    group_weights = current.group_weights
    residual_moments = lax.linalg.triangular_solve(
        current.factor, moments.xy - moments.xx @ current.coef, lower=True, transpose_a=True
    )
    curvature = 2 * residual_moments @ residual_moments.T + jnp.diag(current.slack / group_weights)
    gradient = current.risks - group_weights @ current.risks + barrier / group_weights
    unconstrained_step, correction = cho_solve(
        (lax.linalg.cholesky(curvature, symmetrize_input=False), True),
        jnp.stack([gradient, jnp.ones_like(gradient)], axis=1),
    ).T
    step = unconstrained_step - correction * unconstrained_step.sum() / correction.sum()
    slack_step = (barrier - current.slack * step) / group_weights - current.slack
    slack = current.slack + _compute_max_step_size(current.slack, slack_step) * slack_step

    def compute_merit(iterate: _Iterate) -> Array:
        return iterate.group_weights @ iterate.risks + barrier * jnp.log(iterate.group_weights).sum()

    def should_backtrack(state: _LineSearchState) -> Array:
        rounding_error = 100 * jnp.finfo(state.step_size.dtype).eps
        min_merit = compute_merit(current) + ARMIJO_FRACTION * state.step_size * (gradient @ step) - rounding_error
        return (state.step_size > MIN_STEP_SIZE) & ~(compute_merit(state.iterate) >= min_merit)

    def halve_step(state: _LineSearchState) -> _LineSearchState:
        step_size = state.step_size / 2
        return _LineSearchState(_build_iterate(moments, group_weights + step_size * step, slack), step_size)

    # A merit of -inf at twice the step makes the loop compute the first trial too, so that it is compiled once.
    placeholder = current._replace(risks=current.risks - jnp.inf)
    initial_state = _LineSearchState(placeholder, 2 * _compute_max_step_size(group_weights, step))
    return lax.while_loop(should_backtrack, halve_step, initial_state)
