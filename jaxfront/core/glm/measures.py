"""Measures for the runner under any loss: the estimators' excess risks, and the components of an excess risk."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxfront.core.glm.path import fit_glm_path
from jaxfront.core.glm.replicates import GlmPopulationPath, GlmReplicate
from jaxfront.core.sampling.row_estimators import RowEstimators
from jaxfront.formulas.arrays import Array


class RidgeSettings(NamedTuple):
    """The ridge estimator of a sweep.

    Attributes:
        ridge: The penalty, as in `fit_glm_path`.
        to_shifted: The matrix from working features to the user's, up to a shift. With an intercept, its first column
            gives the ones.
    """

    ridge: Float[Array, ""]
    to_shifted: Float[Array, "d p"]


def score_glm_estimators(
    ridge: RidgeSettings | None,
    row_estimators: RowEstimators | None,
    test_path: GlmPopulationPath | None,
    path: GlmPopulationPath,
    replicate: GlmReplicate,
) -> tuple[list[Float[Array, "L K"]], list[Float[Array, "L d"]]]:
    """Return the excess risks and the models of the empirical path, of `ridge` and of `row_estimators`.

    The excess risks are those of `test_path`, if it is given.
    """
    group_weights = path.systems.group_weights
    models = [replicate.coef]
    if ridge is not None:
        rows = replicate.rows
        coef = fit_glm_path(
            rows.x @ ridge.to_shifted,
            rows.y,
            rows.groups,
            group_weights,
            loss=path.population.loss,
            n_groups=path.population.group_count,
            sample_weight=replicate.selection.sample_weight,
            offset=rows.offset,
            ridge=ridge.ridge,
            intercept=path.rule.has_intercept,
        )
        models.append(coef @ ridge.to_shifted.T)
    if row_estimators is not None:
        models += [coef.T for coef in row_estimators.fit(replicate.stream, group_weights)]
    scoring_path = path if test_path is None else test_path
    risks = scoring_path.population.compute_risks(jnp.concatenate(models))
    return list(risks.reshape(len(models), *group_weights.shape) - scoring_path.risks), models


class QuadraticTerms(NamedTuple):
    """The population's risks to second order around its path.

    Attributes:
        gradients: The gradient of each group's risk.
        half_hessians: Half of its Hessian.
        influences: The derivative of the fit in minus half of each group's gradient.
    """

    gradients: Float[Array, "L K d"]
    half_hessians: Float[Array, "L K d d"]
    influences: Float[Array, "L K d d"]


def split_glm_excess(
    terms: QuadraticTerms, remainder_weight: Float[Array, ""], path: GlmPopulationPath, replicate: GlmReplicate
) -> tuple[list[Float[Array, "L K"]], list[Float[Array, "L d"]]]:
    """Return a replicate's variance, bias and cross term, and its model. The bias holds the sum of the first two.

    With b the population's path and e the first-order part of coef - b, they are 0, the Bregman divergence
    R_k(coef) - R_k(b) - grad R_k' (coef - b), and grad R_k' (coef - b - e). The mean of e is 0, so it is a control
    variate. `remainder_weight` times e' (half Hessian) e, another one, is subtracted from the bias.
    """
    population = path.population
    rows = replicate.rows._replace(shares=replicate.selection.unbiased_shares.astype(path.coef.dtype))
    shares = rows.compute_group_shares(population.group_count)
    slopes, _ = population.loss.compute_derivatives(rows.y, path.coef @ rows.x.T + rows.offset)
    # A group's gradient is not 0, and must not scale with its random total.
    deviations = (slopes[:, None] * shares) @ rows.x - terms.gradients * shares.sum(axis=1, keepdims=True)
    linear_error = -jnp.einsum("lkij,lkj->li", terms.influences, deviations) / 2
    error = replicate.coef - path.coef
    divergence = population.compute_risks(replicate.coef) - path.risks - jnp.matvec(terms.gradients, error)
    first_order = jnp.einsum("lkij,li,lj->lk", terms.half_hessians, linear_error, linear_error)
    cross = jnp.matvec(terms.gradients, error - linear_error)
    return [jnp.zeros_like(cross), divergence - remainder_weight * first_order, cross], [replicate.coef]
