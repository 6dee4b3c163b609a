"""The path of two Gaussian groups, straight from their Bartlett factors: no Gram matrix is formed or factorized.

Group k's features are x = F_k u and its target is x' beta_k + sigma_k e, for standard normal (u, e). The Bartlett
factor of n_k such rows is [[G_k, 0], [g_k', .]]. So F_k G_k / sqrt(n_k) is a root of the sample's second moments,
and the group's least-squares fit is b_k = beta_k + sigma_k F_k^-T G_k^-T g_k. With

    B = sqrt(n_1 / n_0) G_1^-1 F_1^-1 F_0 G_0   and   v = G_1' F_1' (b_0 - b_1),

the path is coef(w) = b_0 - F_1^-T G_1^-T y, where y = w_1 (w_0 B B' + w_1 I)^-1 v.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxfront.core.lanes.arrays import MAX_SIMD_FEATURES, contract, sum_products
from jaxfront.core.lanes.lanczos import solve_shifted_systems, solve_tridiagonal, tridiagonalize
from jaxfront.core.lanes.triangular import solve_lower
from jaxfront.formulas.arrays import Array

MAX_EXACT_FEATURES = MAX_SIMD_FEATURES
"""Up to this many, the iteration would need more than the d steps in which a reorthogonalized reduction is exact."""


class PairModel(NamedTuple):
    """The constants of a population and its sample sizes.

    Attributes:
        coupling: sqrt(n_1 / n_0) F_1^-1 F_0, which is lower triangular.
        inverse_roots: F_k^-T.
        second_root: F_1'.
        group_coef: beta_k.
        noise_scales: sigma_k.
        tolerance: The error allowed in y.
    """

    coupling: Float[Array, "d d"]
    inverse_roots: Float[Array, "2 d d"]
    second_root: Float[Array, "d d"]
    group_coef: Float[Array, "2 d"]
    noise_scales: Float[Array, " 2"]
    tolerance: Float[Array, ""]


def solve_pair_path(
    model: PairModel, bartlett_factors: Float[Array, "2 d+1 d+1 R"], group_weights: Float[Array, "L 2"]
) -> tuple[Float[Array, "d L R"], Float[Array, "d 2 R"]]:
    """Return the path of the sample in each lane, and each group's fit b_k."""
    roots, noise = bartlett_factors[:, :-1, :-1], bartlett_factors[:, -1, :-1] * model.noise_scales[:, None, None]

    def to_coef(group: int, vectors: Float[Array, "d m R"]) -> Array:
        return jnp.tensordot(model.inverse_roots[group], solve_lower(roots[group], vectors, transpose=True), 1)

    first_coef = model.group_coef[0, :, None] + to_coef(0, noise[0, :, None])[:, 0]
    offset = model.second_root @ (first_coef - model.group_coef[1, :, None])
    right_side = contract("ij,i->j", roots[1], offset) - noise[1]
    quotient = solve_lower(roots[1], jnp.tensordot(model.coupling, roots[0], 1))

    if len(right_side) <= MAX_EXACT_FEATURES:
        norm = jnp.sqrt(sum_products(right_side, right_side))
        form = tridiagonalize(contract("ij,kj->ik", quotient, quotient), right_side / norm)
        first_weights, second_weights = group_weights.T[..., None]
        coordinates = solve_tridiagonal(form, second_weights, first_weights, second_weights * norm)
        directions = to_coef(1, form.basis.swapaxes(0, 1))
        steps = contract("ki,il->kl", directions, coordinates)
        difference = directions[:, 0] * norm
    else:
        matrix = quotient[..., 0]
        steps = solve_shifted_systems(
            lambda vector: matrix @ (vector @ matrix),
            right_side[:, 0],
            jnp.concatenate([group_weights, jnp.array([[0, 1]], group_weights.dtype)]),
            model.tolerance,
            lambda columns: to_coef(1, columns[..., None])[..., 0],
        )[..., None]
        steps, difference = steps[:, :-1], steps[:, -1]
    return first_coef[:, None] - steps, jnp.stack([first_coef, first_coef - difference], axis=1)
