"""The sieve's solver under `vmap` and `grad`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from jaxfront.core.implicit import differentiate_root
from jaxfront.core.kernels import jit_kernel, with_full_precision
from jaxfront.core.transport.solver import Solution, compute_preconditioner, solve_potentials
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.potentials import Problem, compute_objective

_solve_once = jit_kernel()(solve_potentials)
_solve_batchable = custom_vmap(_solve_once)


@_solve_batchable.def_vmap
def _solve_batch(batch_size: int, is_batched: Any, *arguments: Any) -> tuple[Solution, Solution]:
    """Solve a batch in sequence on a CPU, since vectorized loops run every problem for as long as the slowest."""
    arguments = jax.tree.map(
        lambda leaf, has_axis: leaf if has_axis else jnp.broadcast_to(leaf, (batch_size, *jnp.shape(leaf))),
        arguments,
        tuple(is_batched),
    )
    solutions = lax.platform_dependent(
        arguments,
        cpu=lambda batch: lax.map(lambda row: _solve_batchable(*row), batch),
        default=lambda batch: jax.vmap(_solve_once)(*batch),
    )
    return solutions, jax.tree.map(lambda _: True, solutions)


@jax.custom_jvp
def solve_transformably(problem: Problem, level: Array | None, tolerance: Array) -> Solution:
    """Run `solve_potentials`, with a rule for `vmap` and implicit derivatives of its parameters in `problem`."""
    return _solve_batchable(problem, level, tolerance)


@solve_transformably.defjvp
@with_full_precision
def _differentiate_solution(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Solution, Solution]:
    """A custom rule, so that a fit which is not differentiated neither traces nor runs `_attach_derivatives`."""
    solution = _solve_batchable(*lax.stop_gradient(primals))
    return jax.jvp(
        lambda problem: solution._replace(parameters=_attach_derivatives(problem, solution)), primals[:1], tangents[:1]
    )


def _attach_derivatives(problem: Problem, solution: Solution) -> Float[Array, "M P"]:
    """Return the parameters of `solution`, differentiable in `problem` through the objective's stationarity."""
    parameters = solution.parameters
    preconditioner = compute_preconditioner(lax.stop_gradient(problem), parameters, solution.level)
    # The preconditioner is triangular, with columns of 0 above the level. Ones on their diagonal make it invertible.
    identity = jnp.eye(parameters.shape[1], dtype=parameters.dtype)
    active_identity = identity * (jnp.linalg.diagonal(preconditioner) != 0)[:, None]
    inverse = lax.linalg.triangular_solve(
        preconditioner + (identity - active_identity), active_identity, left_side=True
    )

    def apply_step(step: Array) -> Array:
        return parameters + jnp.matvec(preconditioner, step.reshape(parameters.shape))

    def compute_constrained_objective(step: Array) -> Array:
        # Adding the same parameters to every group changes no map, so constrain the groups' steps to a sum of 0.
        common_step = jnp.matvec(inverse.mT, step.reshape(parameters.shape)).sum(axis=0)
        return compute_objective(problem, apply_step(step)) + common_step @ common_step / 2

    zeros = jnp.zeros(parameters.size, parameters.dtype)
    return apply_step(differentiate_root(jax.grad(compute_constrained_objective), zeros))
