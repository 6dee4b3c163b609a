"""Excess risk in closed form: to order 1/n for any population, and exactly for eq 13 on a Gaussian one.

Throughout, G_k = w_k S^-1 is group k's influence on the fit, where S = sum_k w_k xx_k.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.systems import build_systems


class Excess(NamedTuple):
    """Each group's expected risk above the population frontier's, as in the paper's Propositions 3 and 4.

    Attributes:
        variance: (*grid, K) the term due to the noise in the targets.
        bias: (*grid, K) the term due to sampling the covariances.
        cross: (*grid, K) the term due to the fit's mean moving along the frontier. Its weighted sum over the groups
            is 0.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> excess = core.Excess(jnp.array([0.5, 0.25]), jnp.array([0.25, 0.25]), jnp.array([0.125, -0.125]))
        >>> excess.total.tolist()
        [0.875, 0.375]
    """

    variance: Float[Array, "*grid K"]
    bias: Float[Array, "*grid K"]
    cross: Float[Array, "*grid K"]

    @property
    def total(self) -> Float[Array, "*grid K"]:
        """The excess risk, `variance + bias + cross`."""
        return self.variance + self.bias + self.cross


FourthMoments = Callable[[int, Float[Array, "L d"], Float[Array, "L d d"]], tuple[Array, Array]]
"""(group, coef, A) -> E[x x' e^2] of shape (L, d, d) and E[x (x' A x) e] of shape (L, d), where e = y - x' coef."""


def make_gaussian_fourth_moments(
    population: Moments, means: Float[Array, "K d+1"], compute_risks: Callable[[Array], Array]
) -> FourthMoments:
    """Return the fourth moments of jointly Gaussian (x, y) with `means`, by Isserlis's theorem.

    With m = E[x e] and mu = E[x],

        E[x x' e^2] = E[e^2] xx + 2 m m' - 2 E[e]^2 mu mu',
        E[x (x' A x) e] = tr(A xx) m + 2 xx A m - 2 E[e] (mu' A mu) mu.
    """
    xp = get_namespace(*population)

    def compute_fourth_moments(group: int, coef: Array, metric: Array) -> tuple[Array, Array]:
        xx = population.xx[group]
        x_mean = means[group, :-1]
        residual_moments = population.xy[group] - coef @ xx
        mean_residual = (means[group, -1] - coef @ x_mean)[:, None]
        score_moments = (
            compute_risks(coef)[:, group, None, None] * xx
            + 2 * residual_moments[..., None] * residual_moments[:, None]
            - 2 * mean_residual[..., None] ** 2 * xp.outer(x_mean, x_mean)
        )
        leverage_moments = (
            xp.sum(metric * xx, axis=(1, 2))[:, None] * residual_moments
            + 2 * (residual_moments[:, None] @ metric)[:, 0] @ xx
            - 2 * mean_residual * (metric @ x_mean @ x_mean)[:, None] * x_mean
        )
        return score_moments, leverage_moments

    return compute_fourth_moments


def make_row_fourth_moments(tables: list[tuple[Float[Array, "n d+1"], Float[Array, " n"]]]) -> FourthMoments:
    """Return the fourth moments of `tables`: for each group, its rows (x, y) and their probabilities."""
    xp = get_namespace(*tables[0])

    def compute_fourth_moments(group: int, coef: Array, metric: Array) -> tuple[Array, Array]:
        rows, probabilities = tables[group]
        x = rows[:, :-1]
        score_moments, leverage_moments = [], []
        for model, matrix in zip(coef, metric, strict=True):
            residuals = rows[:, -1] - x @ model
            score_moments.append(x.T * (probabilities * residuals**2) @ x)
            leverage_moments.append((probabilities * residuals * xp.vecdot(x @ matrix, x)) @ x)
        return xp.stack(score_moments), xp.stack(leverage_moments)

    return compute_fourth_moments


class Expansion(NamedTuple):
    """The terms of an expansion of the fit around the population's path.

    Attributes:
        population: The population's moments.
        influences: G_k for each group and grid index.
        coef: The population's path.
        group_coef: Each group's optimal model.
        residual_moments: m_k = xy_k - xx_k coef.
        noise_variances: v_k, each group's risk under its optimal model.
    """

    population: Moments
    influences: Float[Array, "K L d d"]
    coef: Float[Array, "L d"]
    group_coef: Float[Array, "K d"]
    residual_moments: Float[Array, "K L d"]
    noise_variances: Float[Array, "K 1 1"]

    @classmethod
    def from_population(
        cls, population: Moments, group_weights: Float[Array, "L K"], compute_risks: Callable[[Array], Array]
    ) -> "Expansion":
        """Expand around the path at `group_weights`. `compute_risks` maps models (L, d) to risks (L, K)."""
        xp = get_namespace(*population)
        n_groups = len(population.xx)
        systems = build_systems(population.xx, group_weights).with_inverse()
        influences = xp.stack(
            [systems.basis @ systems.to_dense(systems.compute_influence(k)) @ systems.basis.T for k in range(n_groups)]
        )
        coef = systems.solve(population.xy)
        group_coef = build_systems(population.xx, xp.eye(n_groups)).solve(population.xy)
        noise = xp.diagonal(compute_risks(group_coef))[:, None, None]
        return cls(population, influences, coef, group_coef, population.xy[:, None] - coef @ population.xx, noise)

    def _compute_sandwich_traces(self, covariances: Float[Array, "K *L d d"]) -> Float[Array, "K L K"]:
        """Return tr(xx_g G_k C_k G_k) for the `covariances` C_k, with axes (k, grid, g)."""
        n_groups = len(self.group_coef)
        sandwiches = (
            self.influences @ (covariances[:, None] if covariances.ndim == 3 else covariances) @ self.influences
        )
        return sandwiches.reshape(n_groups, len(self.coef), -1) @ self.population.xx.reshape(n_groups, -1).T

    def compute_first_order_rates(self, fourth_moments: FourthMoments, known_covariance: bool) -> Excess:
        """Return rates r with axes (k, grid, g), such that group g's excess is sum_k r_k / n_k to order 1/n.

            variance = v_k tr(xx_g G_k xx_k G_k)
            variance + bias = tr(xx_g G_k Cov_k[x e] G_k)
            cross = 2 m_g' G_k E_k[(x x' - xx_k) G_k x e]

        With `known_covariance`, e is the residual of group k's optimal model, and the inner G_k of the cross term is
        xx_k^-1. Only the sum of `variance` and `bias` has a meaning unless the linear model is correctly specified.
        """
        xp = get_namespace(self.coef)
        xx = self.population.xx
        score_covariances, mean_shifts = [], []
        for group, (influence, residual_moments) in enumerate(zip(self.influences, self.residual_moments, strict=True)):
            if known_covariance:
                inverse = xp.linalg.pinv(xx[group], rtol=1e-10, hermitian=True)
                score_moments, leverage_moments = fourth_moments(group, self.group_coef[group][None], inverse[None])
            else:
                score_moments, leverage_moments = fourth_moments(group, self.coef, influence)
                score_moments = score_moments - residual_moments[..., None] * residual_moments[:, None]
                leverage_moments = leverage_moments - (residual_moments[:, None] @ influence)[:, 0] @ xx[group]
            score_covariances.append(score_moments)
            mean_shifts.append((influence @ leverage_moments[..., None])[..., 0])
        variance = self._compute_sandwich_traces(self.noise_variances * xx)
        cross = 2 * xp.einsum("kld,gld->klg", xp.stack(mean_shifts), self.residual_moments)
        return Excess(variance, self._compute_sandwich_traces(xp.stack(score_covariances)) - variance, cross)


def compute_known_covariance_excess(
    population: Moments,
    noise_variances: Float[Array, " K"],
    means: Float[Array, "K d"],
    inverse: Float[Array, "L d d"],
    group_weights: Float[Array, "L K"],
    sizes: Float[Array, " K"],
) -> Float[Array, "L K"]:
    """Return the exact excess risk of eq 13 for Gaussian features. `inverse` is S^-1.

        excess_g = sum_k v_k tr(xx_g G_k (xx_k - 2 mu_k mu_k' / n_k) G_k) / (n_k - d - 1)

    v is `noise_variances`, and mu is `means`, which is 0 without an intercept. The caller rules out n_k <= d + 1,
    where the excess is infinite.
    """
    xp = get_namespace(inverse, sizes)
    xx = population.xx
    adjusted_xx = xx - 2 * means[:, None] * means[..., None] / xp.maximum(sizes, 1)[:, None, None]
    covariances = xp.tensordot(
        group_weights**2 * noise_variances / xp.maximum(sizes - xx.shape[1] - 1, 1e-3), adjusted_xx, 1
    )
    return (inverse @ covariances @ inverse).reshape(len(group_weights), -1) @ xx.reshape(len(xx), -1).T
