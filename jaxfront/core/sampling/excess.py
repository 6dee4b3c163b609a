"""The differentiable excess risk of a Gaussian population, with the noise integrated out."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, PRNGKeyArray, UInt32

from jaxfront.core.kernels import jit_kernel, with_full_precision
from jaxfront.core.lanes.arrays import add_lane_axis, map_replicates
from jaxfront.core.lanes.cholesky import compute_inverse_cholesky
from jaxfront.core.linear.path import as_group_weights
from jaxfront.core.sampling.draws import derive_replicate_streams, derive_stream, draw_bartlett_factors
from jaxfront.core.sampling.samplers import as_sizes, has_intercept
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.theory import Excess, compute_known_covariance_excess


@jax.custom_jvp
def invert_matrix(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Return the inverse of a positive semidefinite `matrix` on its independent columns, and 0 elsewhere."""
    whitening = compute_inverse_cholesky(add_lane_axis(matrix))[..., 0]
    return whitening.T @ whitening


@invert_matrix.defjvp
@with_full_precision
def _invert_matrix_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_matrix(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


def _fit_groups(population: Moments) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
    """Return each group's optimal model b_k = xx_k^-1 xy_k, and its noise variance v_k = yy_k - b_k' xy_k."""
    group_coef = jnp.matvec(jax.vmap(invert_matrix)(population.xx), population.xy)
    return group_coef, population.yy - jnp.vecdot(group_coef, population.xy)


def estimate_excess(
    stream: UInt32[Array, " 2"],
    population: Moments,
    roots: Float[Array, "K d m"],
    has_constant: Bool[Array, ""],
    sizes: Float[Array, " K"],
    group_weights: Float[Array, "L K"],
    draw_count: int,
) -> Excess:
    """Return eq 12's excess (L, K) over `draw_count` Bartlett draws of x = roots_k u, with the noise integrated out.

    Let X_k be a draw's second moments, A = sum_k w_k X_k, and b the population's path. Given the features, the fit
    has mean b + e with e = A^-1 sum_k w_k X_k (b_k - b), and covariance C = A^-1 (sum_k w_k^2 v_k X_k / n_k) A^-1.
    Group g has variance tr(xx_g E[C]), bias E[e' xx_g e] and cross term -2 (b_g - b)' xx_g E[e].
    """
    xx = population.xx
    group_coef, noise_variances = _fit_groups(population)

    def draw_factors(indices: Array) -> Array:
        return draw_bartlett_factors(derive_replicate_streams(stream, indices), sizes, roots.shape[-1], has_constant)

    divisors = jnp.where(sizes == 0, 1, sizes)
    factors = roots @ jnp.moveaxis(map_replicates(draw_factors, jnp.arange(draw_count), xx.shape[1]), -1, 0)
    sample_xx = factors @ factors.mT / divisors[:, None, None]

    def compute_excess(group_weights: Float[Array, " K"]) -> Excess:
        population_inverse = invert_matrix(jnp.tensordot(group_weights, xx, 1))
        offsets = group_coef - population_inverse @ (group_weights @ population.xy)
        inverse = jax.vmap(invert_matrix)(jnp.einsum("k,rkij->rij", group_weights, sample_xx))
        noise_covariance = jnp.einsum("k,rkij->rij", group_weights**2 * noise_variances / divisors, sample_xx)
        covariance = jnp.mean(inverse @ noise_covariance @ inverse, axis=0)
        residual_moments = jnp.einsum("rkij,kj->ri", sample_xx, group_weights[:, None] * offsets)
        errors = jnp.matvec(inverse, residual_moments)
        # The second term is a control variate with mean 0.
        mean_error = jnp.mean(errors - residual_moments @ population_inverse, axis=0)
        error_moments = errors.T @ errors / draw_count
        variance = jnp.sum(xx * covariance, axis=(1, 2))
        bias = jnp.sum(xx * error_moments, axis=(1, 2))
        return Excess(variance, bias, -2 * jnp.matvec(xx, offsets) @ mean_error)

    return jax.vmap(compute_excess)(group_weights)


@jit_kernel("draws", "intercept", "known_covariance")
def excess_risk(
    key: PRNGKeyArray,
    population: Moments,
    sizes: Array,
    lambdas: Float[Array, "..."],
    draws: int = 256,
    intercept: bool | None = None,
    known_covariance: bool = False,
) -> Excess:
    """Compute each group's expected excess risk E[R_k(fit)] - R_k(population's path), for your own optimizer.

    Samples follow the Gaussian linear model of `draw_moments`. The result is differentiable in `population`, `sizes`
    and `lambdas`. For eq 12, the derivative in a size holds from d rows up.

    Args:
        key: A JAX random key.
        population: The moments of K groups.
        sizes: As in `draw_moments`.
        lambdas: As in `path`.
        draws: The number of Monte Carlo draws that eq 12's result averages. It is static.
        intercept: As in `draw_moments`.
        known_covariance: Whether the fit is eq 13, whose result is exact, instead of eq 12. It is static.

    Returns:
        The variance, bias and cross term, each (*grid, K). The variance is infinite if the weighted groups have at
        most d + 1 rows in all (eq 12), or if any one of them does (eq 13).

    Raises:
        TypeError: If `population` is the `moments` of a population that is not Gaussian.
        ValueError: If the shape of `lambdas` does not match the number of groups.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> xx, xy, yy = jnp.ones((2, 1, 1)), jnp.array([[1.0], [2.0]]), jnp.array([2.0, 5.0])
        >>> population = core.Moments(xx, xy, yy, count=jnp.ones(2))
        >>> excess = core.excess_risk(jax.random.key(0), population, 12, 0.5, known_covariance=True)
        >>> [round(value, 3) for value in excess.total.tolist()]
        [0.05, 0.05]
    """
    group_weights = as_group_weights(lambdas, population)
    sizes = as_sizes(sizes, population)
    grid = group_weights.reshape(-1, len(sizes))
    xx = population.xx
    n_features = xx.shape[1]
    has_constant = has_intercept(population, intercept)
    if known_covariance:
        _, noise_variances = _fit_groups(population)
        inverse = jax.vmap(invert_matrix)(jnp.tensordot(grid, xx, 1))
        means = has_constant * xx[:, 0]
        variance = compute_known_covariance_excess(population, noise_variances, means, inverse, grid, sizes)
        excess = Excess(variance, jnp.zeros_like(variance), jnp.zeros_like(variance))
        is_finite = jnp.all((grid == 0) | (sizes > n_features + 1), axis=1)
    else:
        stream = derive_stream(key)
        excess = estimate_excess(stream, population, jnp.linalg.cholesky(xx), has_constant, sizes, grid, draws)
        is_finite = (grid > 0) @ sizes > n_features + 1
    excess = excess._replace(variance=jnp.where(is_finite[:, None], excess.variance, jnp.inf))
    return Excess(*(term.reshape(group_weights.shape) for term in excess))
