"""The moments of a Gaussian linear model, from its parameters."""

import jax.numpy as jnp
from jaxtyping import Float

from jaxfront.core.kernels import jit_kernel
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.moments import InterceptMoments, Moments


@jit_kernel()
def make_gaussian_moments(
    covariances: Float[Array, "K d d"],
    coefs: Float[Array, "K d"],
    noise_variances: Float[Array, "#K"] | float = 1.0,
    *,
    means: Float[Array, "K d"] | None = None,
    intercepts: Float[Array, "#K"] | float | None = None,
) -> Moments:
    """Return the moments of groups in which x ~ N(m_k, C_k) and y = a_k + x' b_k + N(0, v_k).

    xx_k = C_k + m_k m_k', xy_k = xx_k b_k + a_k m_k, and yy_k = b_k' C_k b_k + (a_k + m_k' b_k)^2 + v_k. They equal
    `GaussianPopulation(...).moments`, but can be traced, and are differentiable in every argument.

    Args:
        covariances: (K, d, d) the covariances C of x. Drawing from the moments requires them to be positive definite.
        coefs: (K, d) the coefficients b.
        noise_variances: v, a scalar or (K,). A negative one makes its group's moments NaN.
        means: (K, d) the means m of x. By default 0.
        intercepts: a, a scalar or (K,). By default 0.

    Returns:
        `Moments` with counts of 1 / K. If `means` or `intercepts` is given, x gets a first column of ones, which
        `sweep`, `excess_risk` and `draw_moments` treat as an intercept.

    Raises:
        ValueError: At trace time, if the shapes do not agree.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.make_gaussian_moments(jnp.stack([jnp.eye(2), 4 * jnp.eye(2)]), jnp.eye(2), 0.5)
        >>> moments.yy.tolist()
        [1.5, 4.5]
    """
    covariances, coefs, noise_variances = map(jnp.asarray, (covariances, coefs, noise_variances))
    if coefs.ndim != 2:
        raise ValueError(f"coefs must have shape (K, d); got {coefs.shape}.")
    group_count, feature_count = coefs.shape
    _require_shape(covariances, "covariances", (group_count, feature_count, feature_count))
    _require_shape(noise_variances, "noise_variances", (group_count,), ())

    moments_type, xx = Moments, covariances
    if means is not None or intercepts is not None:
        means = jnp.zeros_like(coefs) if means is None else jnp.asarray(means)
        intercepts = jnp.asarray(0 if intercepts is None else intercepts)
        _require_shape(means, "means", coefs.shape)
        _require_shape(intercepts, "intercepts", (group_count,), ())
        # The intercept is the coefficient of a feature with mean 1 and variance 0.
        moments_type = InterceptMoments
        means = jnp.pad(means, ((0, 0), (1, 0)), constant_values=1)
        coefs = jnp.column_stack([jnp.broadcast_to(intercepts, group_count), coefs])
        xx = jnp.pad(covariances, ((0, 0), (1, 0), (1, 0))) + means[:, :, None] * means[:, None]

    dtype = jnp.result_type(xx, coefs, noise_variances, float)
    xx = xx.astype(dtype) + jnp.where(noise_variances < 0, jnp.nan, 0)[..., None, None]
    xy = jnp.matvec(xx, coefs)
    counts = jnp.full(group_count, 1 / group_count, dtype)
    return moments_type(xx, xy, jnp.vecdot(coefs, xy) + noise_variances, counts)


def _require_shape(array: Array, name: str, *expected_shapes: tuple[int, ...]) -> None:
    if array.shape not in expected_shapes:
        shapes = " or ".join(map(str, expected_shapes))
        raise ValueError(f"{name} must have shape {shapes}, to match coefs; got {array.shape}.")
