"""Derivatives of a solution from the equations that it satisfies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxfront.formulas.arrays import Array


def differentiate_root(
    residual: Callable[[Array], Array], root: Float[Array, " n"], compute_jacobian: Callable[[], Array] | None = None
) -> Float[Array, " n"]:
    """Return `root`, with derivatives of every order in the values p that `residual` closes over.

    By the implicit function theorem, d root = -J^+ (d residual / dp) dp, where J is the Jacobian at `root`.
    Differentiating the search instead gives wrong results (a bisection is piecewise constant). J is pseudo-inverted,
    so directions that the equations leave undetermined have derivative 0. `compute_jacobian` returns J, if that is
    cheaper than differentiating `residual` once for each unknown.
    """

    def solve_tangent(linear_map: Callable[[Array], Array], right_side: Array) -> Array:
        jacobian = compute_jacobian() if compute_jacobian else jax.jacfwd(linear_map)(jnp.zeros_like(root))
        inverse = jnp.linalg.pinv(lax.stop_gradient(jacobian), rtol=float(jnp.finfo(root.dtype).eps) ** 0.75)
        return lax.custom_linear_solve(linear_map, right_side, lambda _, b: inverse @ b, lambda _, b: b @ inverse)

    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, solution: solution, solve_tangent)
