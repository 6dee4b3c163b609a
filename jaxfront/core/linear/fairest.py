"""The model of two groups with the smallest gap between their risks."""

import jax.numpy as jnp
from jax import lax

from jaxfront.core.implicit import differentiate_root
from jaxfront.core.kernels import jit_kernel
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.gap import Fairest, Outcome, locate_gap
from jaxfront.formulas.moments import Moments, compute_group_risks
from jaxfront.formulas.pencil import diagonalize_pair


@jit_kernel()
def fairest(moments: Moments) -> Fairest:
    """Find the point of the two-group frontier with the smallest gap |R_0 - R_1|.

    On skewed data it lies past lambda 0 or 1, where neither group gains; `outcome` gives the case. Derivatives are
    implicit, from the equations sum_k w_k (xx_k coef - xy_k) = 0 and R_0 = R_1.

    Args:
        moments: The moments of two groups.

    Returns:
        The model, its lambda, each group's risk, an `Outcome` and a `Status`.

    Raises:
        ValueError: If `moments` does not have two groups.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y = jnp.ones((4, 1)), jnp.array([0.0, 2.0, 2.0, 4.0])
        >>> result = core.fairest(core.moments(x, y, jnp.array([0, 0, 1, 1])))
        >>> print(f"{result.coef[0]:.2f} {result.lam:.2f}")
        2.00 0.50
    """
    if len(moments.xx) != 2:
        raise ValueError(f"fairest requires moments of two groups, not {len(moments.xx)}; use minimax.")
    detached = lax.stop_gradient(moments)
    pencil = diagonalize_pair(detached.xx)
    solution = locate_gap(detached, pencil)
    is_unclosable = solution.outcome == Outcome.UNCLOSABLE
    # The weights are (cos, sin) of an angle, so that an infinite lambda is an ordinary point. Unknowns and equations
    # are all of order 1, so that the pseudo-inverse drops only null directions.
    angle = jnp.where(
        is_unclosable, jnp.pi / 4 - jnp.sign(solution.lam) * jnp.pi / 2, jnp.arctan2(1 - solution.lam, solution.lam)
    )
    scale = jnp.sqrt(jnp.maximum(detached.yy.sum(), jnp.finfo(angle.dtype).tiny))

    def apply_step(step: Array) -> tuple[Array, Array]:
        """Return the model and the group weights after a `step` of d coordinates and an angle."""
        new_angle = angle + step[-1]
        return solution.coef + scale * pencil.basis @ step[:-1], jnp.stack([jnp.cos(new_angle), jnp.sin(new_angle)])

    def compute_residuals(step: Array) -> Array:
        coef, group_weights = apply_step(step)
        gradient = group_weights @ (moments.xx @ coef - moments.xy) @ pencil.basis / scale
        first_risk, second_risk = compute_group_risks(moments, coef) / scale**2
        return jnp.append(gradient, jnp.where(is_unclosable, step[-1], first_risk - second_risk))

    step = differentiate_root(compute_residuals, jnp.zeros(len(solution.coef) + 1, angle.dtype))
    coef, group_weights = apply_step(step)
    # Lambda takes its value from the search, and only its derivative from the angle.
    lam = group_weights[0] / jnp.where(is_unclosable, 1, group_weights.sum())
    lam = solution.lam + jnp.where(is_unclosable, 0, lam - lax.stop_gradient(lam))
    return solution._replace(coef=coef, lam=lam, risks=compute_group_risks(moments, coef))
