"""The frontier of any differentiable model, by training one copy of it for each lambda."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.rows import are_rows_valid
from jaxfront.formulas.arrays import Array, divide_no_nan

if TYPE_CHECKING:
    import optax

type PyTree = Any
type Objective = Callable[[PyTree], Float[Array, ""]]

DIVERGENCE_TOLERANCE = 0.01
"""The relative rise in the objective that counts as divergence. A run that starts at a minimum oscillates by less."""
CPU_BATCH_FLOATS = 2**15
"""The activations of the runs that a CPU trains together. Past its cache, a batch is slower than one run at a time."""
ACCELERATOR_BATCH_FLOATS = 2**27
"""The same for an accelerator: 512 MiB in float32, which is far more work than a step's launches cost."""
MIN_BATCH_SIZE = 4
"""Smaller batches do not repay their slower batched products. Chosen empirically, like `CPU_BATCH_FLOATS`."""


class TrainedPath(NamedTuple):
    """L trained models, one for each lambda or row of group weights.

    Attributes:
        params: The pytree of parameters, with a leading axis L on every leaf.
        risks: (L, K) each group's weighted mean loss on the training rows, or NaN for a group with no rows.
        objectives: (L, n_steps + 1) the weighted sum of the risks before each step, and after the last.
        diverged: (L,) whether a parameter or the final objective is not finite, or that objective is over 1% above
            the initial one. False does not imply convergence, which `objectives` shows.

    Example:
        >>> import jax.numpy as jnp, optax
        >>> from jaxfront import core
        >>> y, groups = jnp.array([0.0, 4.0]), jnp.array([0, 1])
        >>> core.train_path(lambda mean, y: (y - mean) ** 2, 1.0, y, groups, 0.5, optax.sgd(1.5), 10).diverged.tolist()
        [True]
    """

    params: PyTree
    risks: Float[Array, "L K"]
    objectives: Float[Array, "L steps"]
    diverged: Bool[Array, " L"]


@jit_kernel("loss_fn", "optimizer", "n_steps", "implicit")
def train_path(
    loss_fn: Callable[[PyTree, PyTree], Float[Array, " n"]],
    params: PyTree,
    data: PyTree,
    groups: Int[Array, " n"],
    lambdas: Float[Array, "..."],
    optimizer: "optax.GradientTransformation",
    n_steps: int,
    *,
    sample_weight: Float[Array, " n"] | None = None,
    implicit: bool = False,
) -> TrainedPath:
    """Minimize sum_k w_k R_k(params) by full-batch training, for every row w of group weights at once.

    R_k is group k's weighted mean of `loss_fn`. The runs are independent, so one that diverges affects no other.
    They are vectorized, in batches if their activations are large. Each new `loss_fn`, `optimizer` or `n_steps`
    compiles a new program.

    Args:
        loss_fn: `loss_fn(params, data)` returns each row's loss, of shape (n,).
        params: The initial parameters of every run: a pytree of floating-point arrays.
        data: A pytree of arrays.
        groups: (n,) each row's group index. A negative index marks padding, and drops its row. An index of K or more
            makes the results NaN.
        lambdas: For two groups, a scalar or (L,) weights on the first. For any K groups, (L, K) weights.
        optimizer: An optax optimizer. If it takes extra arguments, it gets `value`, `grad` and `value_fn`.
        n_steps: The number of updates.
        sample_weight: (n,) the rows' weights within their groups. A negative one makes the results NaN.
        implicit: Whether derivatives are those of the minimum, by the implicit function theorem. That requires
            convergence and a positive definite Hessian. By default they pass through the steps, which JAX cannot
            do in reverse mode for a line search, such as that of `optax.lbfgs`.

    Returns:
        A `TrainedPath`.

    Raises:
        ValueError: At trace time, if an argument or the result of `loss_fn` has the wrong shape, or `n_steps` is
            negative.

    Example:
        >>> import jax.numpy as jnp, optax
        >>> from jaxfront import core
        >>> y, groups, lambdas = jnp.array([0.0, 4.0]), jnp.array([0, 1]), jnp.array([0.25, 0.5])
        >>> trained = core.train_path(lambda mean, y: (y - mean) ** 2, 0.0, y, groups, lambdas, optax.sgd(0.5), 10)
        >>> trained.params.tolist(), trained.risks.tolist()
        ([3.0, 2.0], [[9.0, 1.0], [4.0, 4.0]])
    """
    groups = jnp.asarray(groups)
    if groups.ndim != 1 or not groups.size:
        raise ValueError(f"groups must have shape (n,), with n of 1 or more; got {groups.shape}.")
    if n_steps < 0:
        raise ValueError(f"n_steps must be 0 or more; got {n_steps}.")
    is_padding = groups < 0
    data = jax.tree.map(lambda leaf: _fill_padding(leaf, is_padding), data)
    dtype = _get_loss_dtype(jax.eval_shape(loss_fn, params, data), groups.shape)
    grid = _build_grid(jnp.asarray(lambdas, dtype))
    shares = _compute_shares(groups, grid.shape[1], sample_weight, dtype)

    def compute_losses(params: PyTree) -> Float[Array, " n"]:
        return jnp.where(is_padding, 0, loss_fn(params, data))

    def train_point(group_weights: Float[Array, " K"]) -> TrainedPath:
        row_weights = group_weights @ shares

        def compute_objective(params: PyTree) -> Float[Array, ""]:
            return row_weights @ compute_losses(params)

        minimize = _minimize_with_implicit_derivative if implicit else _minimize
        trained, objectives = minimize(compute_objective, params, optimizer, n_steps)
        risks = shares @ compute_losses(trained)
        objectives = jnp.append(objectives, group_weights @ risks)
        risks = jnp.where(shares.any(axis=1), risks, jnp.nan)
        return TrainedPath(trained, risks, objectives, _has_diverged(trained, objectives))

    activation_floats = _count_activations(compute_losses, params)
    # A batch reads the data once for all its runs, which outweighs the cache misses of activations of equal size.
    cpu_floats = max(CPU_BATCH_FLOATS, sum(leaf.size for leaf in jax.tree.leaves(data)))
    return lax.platform_dependent(
        cpu=lambda: _map_in_batches(train_point, grid, cpu_floats // activation_floats),
        default=lambda: _map_in_batches(train_point, grid, ACCELERATOR_BATCH_FLOATS // activation_floats),
    )


def _count_activations(compute_losses: Callable[[PyTree], Array], params: PyTree) -> int:
    """Return how many values one more run adds to those that the backward pass keeps. The data is shared."""

    def count_for_batch(batch_size: int) -> int:
        batch = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((batch_size, *leaf.shape), leaf.dtype), params)
        outputs = jax.eval_shape(lambda batch: jax.vjp(jax.vmap(compute_losses), batch), batch)
        return sum(leaf.size for leaf in jax.tree.leaves(outputs))

    return count_for_batch(3) - count_for_batch(2)


def _map_in_batches(function: Callable[[Array], PyTree], grid: Float[Array, "L K"], max_batch_size: int) -> PyTree:
    """Return `vmap(function)(grid)`. The grid is padded to equal batches, since a remainder is compiled separately."""
    if max_batch_size < MIN_BATCH_SIZE:
        return lax.map(function, grid)
    batch_count = math.ceil(len(grid) / max_batch_size)
    padded = jnp.pad(grid, ((0, -len(grid) % batch_count), (0, 0)), mode="edge")
    results = lax.map(function, padded, batch_size=len(padded) // batch_count)
    return jax.tree.map(lambda leaf: leaf[: len(grid)], results)


def _fill_padding(leaf: Array, is_padding: Bool[Array, " n"]) -> Array:
    """Replace NaN and infinity in padding rows by a real row's values. A masked NaN loss still has a NaN gradient."""
    if leaf.shape[:1] != is_padding.shape or not jnp.issubdtype(leaf.dtype, jnp.inexact):
        return leaf
    is_replaced = is_padding.reshape(-1, *[1] * (leaf.ndim - 1)) & ~jnp.isfinite(leaf)
    return jnp.where(is_replaced, leaf[jnp.argmin(is_padding)], leaf)


def _get_loss_dtype(losses: Any, expected_shape: tuple[int, ...]) -> Any:
    """Return the dtype in which to sum `losses`, the abstract result of `loss_fn`, after checking their shape."""
    if (shape := getattr(losses, "shape", None)) != expected_shape:
        actual = f"a {type(losses).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(f"loss_fn must return one loss for each row of groups, shape {expected_shape}; got {actual}.")
    return jnp.promote_types(losses.dtype, jnp.float32)  # sums in half precision would overflow


def _build_grid(lambdas: Float[Array, "..."]) -> Float[Array, "L K"]:
    if lambdas.ndim > 2 or not lambdas.size:
        raise ValueError(f"lambdas must be a scalar, or have shape (L,) or (L, K), L >= 1; got {lambdas.shape}.")
    return lambdas if lambdas.ndim == 2 else jnp.column_stack([lambdas, 1 - lambdas])


def _compute_shares(groups: Int[Array, " n"], n_groups: int, sample_weight: Array, dtype: Any) -> Float[Array, "K n"]:
    """Return each row's share of each group's total weight, or NaN throughout if a row is invalid."""
    sample_weight = jnp.ones(groups.shape, dtype) if sample_weight is None else jnp.asarray(sample_weight, dtype)
    if sample_weight.shape != groups.shape:
        raise ValueError(f"sample_weight must have the shape of groups, {groups.shape}; got {sample_weight.shape}.")
    member_weights = jnp.where(groups == jnp.arange(n_groups)[:, None], sample_weight, 0)
    shares = divide_no_nan(member_weights, member_weights.sum(axis=1, keepdims=True))
    return jnp.where(are_rows_valid(groups, n_groups, sample_weight), shares, jnp.nan)


def _minimize(
    objective: Objective, params: PyTree, optimizer: "optax.GradientTransformation", n_steps: int
) -> tuple[PyTree, Float[Array, " steps"]]:
    """Return the parameters after `n_steps` updates, and the objective before each."""
    import optax  # it takes longer to import than the rest of the core

    update = optax.with_extra_args_support(optimizer).update

    def take_step(carry: tuple[PyTree, PyTree], _: None) -> tuple[tuple[PyTree, PyTree], Array]:
        params, state = carry
        value, gradient = jax.value_and_grad(objective)(params)
        updates, state = update(gradient, state, params, value=value, grad=gradient, value_fn=objective)
        return (optax.apply_updates(params, updates), state), value

    # With the checkpoint, reverse mode stores each step's parameters and state, and not its activations for n rows.
    step = jax.checkpoint(take_step, prevent_cse=False)
    (params, _), objectives = lax.scan(step, (params, optimizer.init(params)), length=n_steps)
    return params, objectives


def _minimize_with_implicit_derivative(
    objective: Objective, params: PyTree, optimizer: "optax.GradientTransformation", n_steps: int
) -> tuple[PyTree, Float[Array, " steps"]]:
    """Return the result of `_minimize`, with the derivative -H^-1 d(gradient) of a minimum whose Hessian is H."""

    def solve_hessian(multiply: Callable[[PyTree], PyTree], right_side: PyTree) -> PyTree:
        tolerance = 10 * max(jnp.finfo(leaf.dtype).eps for leaf in jax.tree.leaves(right_side))
        return jax.scipy.sparse.linalg.cg(multiply, right_side, tol=tolerance)[0]

    def find_minimum(_: object, initial: PyTree) -> tuple[PyTree, Array]:
        return _minimize(objective, initial, optimizer, n_steps)

    return lax.custom_root(jax.grad(objective), params, find_minimum, solve_hessian, has_aux=True)


def _has_diverged(params: PyTree, objectives: Float[Array, " steps"]) -> Bool[Array, ""]:
    initial, final = objectives[0], objectives[-1]
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((params, final))]).all()
    return ~is_finite | (final - initial > DIVERGENCE_TOLERANCE * jnp.abs(initial))
