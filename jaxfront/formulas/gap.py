"""The model of two groups with a specified gap R_0 - R_1 between their risks, on balanced or skewed data."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Float, Int

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace, get_rank_tolerance
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.pencil import Pencil
from jaxfront.formulas.status import Status

SECTION_COUNT = 64
"""The sections into which each round of the root search divides its bracket."""
SEARCH_ROUND_COUNT = 5
"""64^5 shrinks the float64 bracket from 108 to 1e-7. Linear interpolation then leaves an error of about its square."""


class Outcome(enum.IntEnum):
    """How the frontier reaches its fairest point. All but `BALANCED` mean skewed data, and level down.

    Attributes:
        BALANCED: The gap closes at a lambda in [0, 1].
        REGULAR: The gap closes at a lambda outside [0, 1].
        HARD: The path ends first. The gap then closes along a straight line, by a model that is not unique.
        UNCLOSABLE: No model closes the gap. The fairest is the limit at infinite lambda.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.Moments(jnp.ones((2, 1, 1)), jnp.array([[1.0], [0.0]]), jnp.array([5.0, 1.0]), jnp.ones(2))
        >>> core.Outcome(int(core.fairest(moments).outcome)).name
        'REGULAR'
    """

    BALANCED = 0
    REGULAR = 1
    HARD = 2
    UNCLOSABLE = 3


class Fairest(NamedTuple):
    """The result of `fairest`.

    Attributes:
        coef: (d,) the model's coefficients.
        lam: The weight on the first group that gives the model. It is outside [0, 1] on skewed data.
        risks: (2,) each group's risk.
        outcome: An `Outcome`, as an integer array.
        status: A `Status`, as an integer array.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.Moments(jnp.ones((2, 1, 1)), jnp.array([[1.0], [0.0]]), jnp.array([2.0, 1.0]), jnp.ones(2))
        >>> result = core.fairest(moments)
        >>> print(f"{result.lam:.2f} {result.risks[0]:.2f} {result.risks[1]:.2f}")
        0.50 1.25 1.25
    """

    coef: Float[Array, " d"]
    lam: Float[Array, ""]
    risks: Float[Array, " 2"]
    outcome: Int[Array, ""]
    status: Int[Array, ""]


class _GapQuadratic(NamedTuple):
    """The gap as one quadratic in the step from group 1's optimal model, in the pencil's basis.

        gap(step) = min_risk_gap + sum_i shares_i (step_i - displacement_i)^2 - sum_i (1 - shares_i) step_i^2

    Subtracting two risks instead would cancel, and give false roots far along the path.

    Attributes:
        shares: Group 0's share of each direction.
        displacement: Group 0's optimal model minus group 1's.
        min_risk_gap: Group 0's minimum risk minus group 1's.
    """

    shares: Float[Array, " d"]
    displacement: Float[Array, " d"]
    min_risk_gap: Float[Array, ""]

    def evaluate(self, step: Float[Array, "*points d"]) -> Float[Array, "*points"]:
        linear = self.shares * self.displacement
        return self.min_risk_gap + linear @ self.displacement + step**2 @ (2 * self.shares - 1) - step @ (2 * linear)

    def swap_groups(self) -> "_GapQuadratic":
        return _GapQuadratic(1 - self.shares, -self.displacement, -self.min_risk_gap)


def _build_quadratic(moments: Moments, pencil: Pencil) -> tuple[_GapQuadratic, Float[Array, "2 d"]]:
    """Return the gap's quadratic and each group's optimal model, in the pencil's basis."""
    xp = get_namespace(*moments)
    tolerance = get_rank_tolerance(moments.xx)
    shares = xp.where(xp.abs(pencil.shares[0] - 0.5) < tolerance, 0.5, pencil.shares / xp.sum(pencil.shares, axis=0))
    group_coef = divide_no_nan(moments.xy @ pencil.basis, shares)
    group_coef = xp.where(shares == 0, group_coef[::-1], group_coef)
    min_risks = moments.yy - xp.sum(shares * group_coef**2, axis=1)
    displacement = group_coef[0] - group_coef[1]
    exceeds_rounding = xp.abs(displacement) > 10 * tolerance * xp.sqrt(xp.sum(moments.yy))
    quadratic = _GapQuadratic(shares[0], xp.where(exceeds_rounding, displacement, 0), min_risks[0] - min_risks[1])
    return quadratic, group_coef


def find_root_by_multisection(function: Callable[[Array], Array], lower: Array, length: Array) -> Array:
    """Return the root of an increasing, vectorized `function` in [lower, lower + length], or else the nearer end.

    This is bisection with `SECTION_COUNT` sections in place of 2, followed by linear interpolation. One vectorized
    call does the work of six bisection steps, so the search needs few NumPy calls and no JAX loop.
    """
    xp = get_namespace(lower, length)
    for _ in range(SEARCH_ROUND_COUNT):
        length = length / SECTION_COUNT
        values = function(lower + length * xp.arange(SECTION_COUNT + 1, dtype=lower.dtype))
        section = xp.sum(values[1:-1] <= 0)
        lower = lower + length * section.astype(lower.dtype)
    fraction = xp.clip(divide_no_nan(values[section], values[section] - values[section + 1]), 0, 1)
    return lower + length * fraction


def locate_gap(moments: Moments, pencil: Pencil, gap: Array = 0.0) -> Fairest:
    """Return the frontier's model whose signed gap R_0 - R_1 is nearest to `gap`. It has no valid derivatives.

    In the basis of `pencil`, which diagonalizes `moments.xx`, the path's step from group 1's optimal model is

        step_i(lambda) = shares_i displacement_i / (shares_i + (1 / lambda - 1) (1 - shares_i)).

    The gap decreases in lambda until a denominator reaches 0, so a scalar root search finds the model.
    """
    xp = get_namespace(*moments)
    dtype = moments.xx.dtype
    eps = float(xp.finfo(dtype).eps)
    quadratic, group_coef = _build_quadratic(moments, pencil)
    quadratic = quadratic._replace(min_risk_gap=quadratic.min_risk_gap - gap)
    # Order the groups so that the gap starts positive and decreases in lambda.
    is_swapped = quadratic.evaluate(xp.zeros_like(quadratic.shares)) < 0
    quadratic = _GapQuadratic(
        *(xp.where(is_swapped, *fields) for fields in zip(quadratic.swap_groups(), quadratic, strict=True))
    )
    shares = quadratic.shares

    # The path ends where 1 / lambda falls to `limit`. Searching the log of slack = 1 / lambda - limit, for a slack
    # from eps^1.5 to eps^-1.5, keeps full precision at both ends.
    min_share = xp.minimum(xp.min(shares), 0.5)
    limit = (1 - 2 * min_share) / (1 - min_share)

    def compute_step(slack: Array) -> Array:
        return divide_no_nan(
            shares * quadratic.displacement, slack[..., None] * (1 - shares) + (shares - min_share) / (1 - min_share)
        )

    def compute_gap(log_slack: Array) -> Array:
        return quadratic.evaluate(compute_step(xp.exp(log_slack)))

    min_log_slack = xp.log(xp.asarray(eps**1.5, dtype))
    bracket_length = -3 * xp.log(xp.asarray(eps, dtype))
    has_root = compute_gap(min_log_slack) <= 0
    slack = xp.where(has_root, xp.exp(find_root_by_multisection(compute_gap, min_log_slack, bracket_length)), 0)

    # On balanced data lambda is at most 1. If both groups have the same optimal model, lambda is 1/2.
    is_balanced = quadratic.evaluate(quadratic.displacement) <= 100 * eps * xp.sum(moments.yy)
    balanced_slack = xp.where(xp.any(quadratic.displacement != 0), xp.maximum(slack, 1 - limit), 2 - limit)
    slack = xp.where(is_balanced, balanced_slack, slack)
    rootless_outcome = xp.where(min_share < 0.5, int(Outcome.HARD), int(Outcome.UNCLOSABLE))
    outcome = xp.where(is_balanced, int(Outcome.BALANCED), xp.where(has_root, int(Outcome.REGULAR), rootless_outcome))

    # In the hard case, the remaining gap closes along the direction of the smallest share.
    step = compute_step(slack)
    squared_length = xp.where(outcome == Outcome.HARD, divide_no_nan(quadratic.evaluate(step), 1 - 2 * min_share), 0)
    step = step + xp.sqrt(xp.maximum(squared_length, 0)) * (xp.arange(len(shares)) == xp.argmin(shares))
    coef = pencil.basis @ (xp.where(is_swapped, group_coef[0], group_coef[1]) + step)
    lam = xp.where(slack + limit > 0, divide_no_nan(1, slack + limit), xp.inf)
    risks = compute_group_risks(moments, coef)
    status = xp.where(xp.all(xp.isfinite(risks)), int(Status.OK), int(Status.NOT_FINITE))
    return Fairest(coef, xp.where(is_swapped, 1 - lam, lam), risks, outcome, status)
