"""A finite path for any rows, by the rule that `fit_frontier` applies to separation.

- Where only the weighted groups' rows are separated, the other groups keep a small weight.
- If all groups' rows together are, the features that diverge get a weak Gaussian prior at every grid point.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxfront.core.glm.objective import WeightedRows
from jaxfront.core.glm.solver import estimate_curvature, solve_glm_path
from jaxfront.core.lanes.arrays import is_true_for_any_replicate
from jaxfront.core.linear.ridge import build_unit_penalty
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.losses import Loss

MIN_MOVEMENT = 1e-4
"""A feature diverges if it has this share of a diverging step's length. The others' shares are about 1e-9."""


class SeparationRule(NamedTuple):
    """The constants of the rule.

    Attributes:
        prior_strength: The prior's precision on a standardized coefficient, relative to the loss's curvature.
        other_weight: The total weight that the other groups keep beside separated ones.
        has_intercept: Whether the first feature is a column of ones. It gets the prior only if it diverges alone, as
            when all outcomes are equal.
    """

    prior_strength: Float[Array, ""]
    other_weight: Float[Array, ""]
    has_intercept: Bool[Array, ""]


class FinitePath(NamedTuple):
    """The result of `solve_finite_path`.

    Attributes:
        coef: The models. They are NaN where even the rule gives no minimum.
        is_separated: Whether no finite minimum was found without the rule.
    """

    coef: Float[Array, "L d"]
    is_separated: Bool[Array, " L"]


class _AttemptState(NamedTuple):
    """The state of the loop over attempts.

    Attributes:
        path: The result so far.
        is_pending: The grid points of the next attempt.
        is_mixed: Those that it fits with a small weight on the other groups.
        has_prior: The features that it puts the prior on.
    """

    path: FinitePath
    is_pending: Bool[Array, " L"]
    is_mixed: Bool[Array, " L"]
    has_prior: Bool[Array, " d"]


def solve_finite_path(
    loss: Loss,
    rule: SeparationRule,
    rows: WeightedRows,
    xx: Float[Array, "K d d"],
    group_totals: Float[Array, " K"],
    group_weights: Float[Array, "L K"],
    start: Float[Array, "L d"],
) -> FinitePath:
    """Run `solve_glm_path`, and again under `rule` wherever it fails. `group_totals` pool `xx` for standardizing."""
    group_count, feature_count, _ = xx.shape
    is_intercept = rule.has_intercept & (jnp.arange(feature_count) == 0)
    pooled_xx = jnp.tensordot(group_totals / group_totals.sum(), xx, axes=1)
    variances = jnp.diagonal(build_unit_penalty(pooled_xx, rule.has_intercept)) + is_intercept
    precisions = rule.prior_strength * estimate_curvature(loss, rows) / 2 * variances
    min_weight = rule.other_weight / (group_count - 1)
    is_weighted = group_weights >= min_weight
    kept_weights = group_weights * is_weighted
    kept_totals = 1 - min_weight * jnp.sum(~is_weighted, axis=1, keepdims=True, dtype=xx.dtype)
    mixed_weights = jnp.where(is_weighted, kept_weights * kept_totals / kept_weights.sum(1, keepdims=True), min_weight)

    def run_attempt(state: _AttemptState) -> _AttemptState:
        weights = jnp.where(state.is_mixed[:, None], mixed_weights, group_weights)
        solution = solve_glm_path(
            loss, rows, xx, weights, jnp.diag(state.has_prior * precisions), start, state.is_pending
        )
        is_failed = state.is_pending & ~solution.is_solved
        coef = jnp.where(state.is_pending[:, None], solution.coef, state.path.coef)
        path = FinitePath(jnp.where(is_failed[:, None], jnp.nan, coef), state.path.is_separated | is_failed)

        has_all_groups = state.is_mixed | is_weighted.all(axis=1)
        movements = solution.last_step**2 * variances
        is_moved = movements > MIN_MOVEMENT**2 * movements.sum(axis=1, keepdims=True)
        is_new = jnp.any(is_moved & (is_failed & has_all_groups)[:, None], axis=0) & ~state.has_prior
        is_new &= ~(is_intercept & jnp.any(is_new & ~is_intercept))
        is_mixed = is_failed & ~has_all_groups & ~is_new.any()
        return _AttemptState(path, is_mixed | is_new.any(), is_mixed, state.has_prior | is_new)

    # A loop, so that the solver is compiled once. It ends, since every second attempt at least extends the prior.
    coef = jnp.full((len(group_weights), feature_count), jnp.nan, xx.dtype)
    no_points = jnp.zeros(len(group_weights), bool)
    state = _AttemptState(FinitePath(coef, no_points), ~no_points, no_points, jnp.zeros(feature_count, bool))
    return lax.while_loop(lambda state: is_true_for_any_replicate(state.is_pending.any()), run_attempt, state).path
