"""The first-order excess risk of a survey design, differentiable in its sizes, costs and group weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.linear.moments import moments
from jaxfront.core.linear.path import as_group_weights
from jaxfront.core.sampling.excess import invert_matrix
from jaxfront.formulas.arrays import Array, divide_no_nan
from jaxfront.formulas.designs import ClusterMoments, Design, DesignRates, compute_cluster_rates
from jaxfront.formulas.theory import Expansion, make_row_fourth_moments


class DesignModel(NamedTuple):
    """What `compute_design_excess` needs of a pilot sample, from `fit_design_model`.

    Attributes:
        rates: The coefficients of each group's excess risk in the inverse sizes and cluster count.
        mean_sizes: (K,) each group's expected rows in a cluster, or None without clusters.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y, groups = jnp.ones((4, 1)), jnp.array([-1.0, 1, -3, 3]), jnp.array([0, 0, 1, 1])
        >>> core.fit_design_model(x, y, groups, 0.5, clusters=jnp.array([0, 1, 0, 1]), n_clusters=2).mean_sizes.tolist()
        [1.0, 1.0]
    """

    rates: DesignRates
    mean_sizes: Float[Array, " K"] | None


@jit_kernel("n_groups", "n_clusters")
def fit_design_model(
    x: Float[Array, "n d"],
    y: Float[Array, " n"],
    groups: Int[Array, " n"],
    lam: Float[Array, "..."],
    *,
    n_groups: int = 2,
    sample_weight: Float[Array, " n"] | None = None,
    clusters: Int[Array, " n"] | None = None,
    n_clusters: int | None = None,
) -> DesignModel:
    """Summarize a pilot sample, to predict the excess risk of least squares under any design.

    The result is differentiable in `x`, `y`, `lam` and `sample_weight`. It has no correction for the pilot's bias.

    Args:
        x: (n, d) the features. For an intercept, include a column of ones.
        y: (n,) the targets.
        groups: (n,) each row's group index, as in `moments`.
        lam: One lambda, or (K,) group weights. For a grid, use `vmap`.
        n_groups: K, the number of groups. It is static.
        sample_weight: (n,) non-negative row weights, as in `EmpiricalPopulation`.
        clusters: (n,) each row's cluster index, from 0. By default rows are independent.
        n_clusters: The number of clusters in the pilot. It is static, and required with `clusters`.

    Returns:
        The model. It holds NaN if a group index, a cluster index or a weight is invalid.

    Raises:
        ValueError: If `lam` is not one point, or only one of `clusters` and `n_clusters` is given.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y, groups = jnp.ones((4, 1)), jnp.array([-1.0, 1, -3, 3]), jnp.array([0, 0, 1, 1])
        >>> core.fit_design_model(x, y, groups, 0.5).rates.rows.round(4).tolist()
        [[0.25, 0.25], [2.25, 2.25]]
    """
    if (clusters is None) != (n_clusters is None):
        raise ValueError("Give both clusters and n_clusters, the number of clusters in the pilot, or neither.")
    population = moments(x, y, groups, n_groups, sample_weight)
    group_weights = as_group_weights(
        lam if n_groups > 2 or jnp.shape(lam) != (2,) else jnp.asarray(lam)[None], population
    )
    if group_weights.size != n_groups:
        raise ValueError(f"lam must be one lambda or {n_groups} group weights; it has shape {jnp.shape(lam)}.")
    group_weights = group_weights.reshape(n_groups) / group_weights.sum()
    dtype = population.xx.dtype
    is_kept = groups >= 0
    rows = jnp.where(is_kept[:, None], jnp.column_stack([x, y]).astype(dtype), 0)
    row_weights = jnp.where(is_kept, 1 if sample_weight is None else sample_weight, 0).astype(dtype)
    memberships = jax.nn.one_hot(groups, n_groups, dtype=dtype)

    # An inverse has a derivative where the eigendecomposition of `Expansion.from_population` has none.
    inverse = invert_matrix(jnp.tensordot(group_weights, population.xx, 1))
    coef = (inverse @ (group_weights @ population.xy))[None]
    expansion = Expansion(
        population,
        influences=group_weights[:, None, None, None] * inverse,
        coef=coef,
        group_coef=jnp.zeros_like(population.xy),  # it and the noise variances only separate variance from bias
        residual_moments=population.xy[:, None] - coef @ population.xx,
        noise_variances=jnp.zeros((n_groups, 1, 1), dtype),
    )
    probabilities = memberships.T * row_weights / population.count[:, None]
    rates = expansion.compute_first_order_rates(make_row_fourth_moments([(rows, p) for p in probabilities]), False)
    if clusters is None or n_clusters is None:
        return DesignModel(DesignRates(rates.total[:, 0]), None)

    counts = jax.ops.segment_sum(memberships * (row_weights > 0)[:, None], clusters, n_clusters)
    mean_weights = divide_no_nan(jax.ops.segment_sum(row_weights, clusters, n_clusters), counts.sum(axis=1))
    is_valid = jnp.all(~is_kept | ((clusters >= 0) & (clusters < n_clusters)))
    relative_weights = divide_no_nan(row_weights, mean_weights[clusters])

    def sum_cells(values: Array) -> Array:
        sums = jax.ops.segment_sum(values, clusters * n_groups + groups, n_clusters * n_groups)
        return sums.reshape(n_clusters, n_groups, *values.shape[1:])

    joint = jnp.moveaxis(
        jax.lax.map(lambda column: sum_cells((relative_weights * column)[:, None] * rows), rows.T), 0, -1
    )
    cluster_probabilities = jnp.where(is_valid, mean_weights / mean_weights.sum(), jnp.nan)
    cluster_moments = ClusterMoments(joint, sum_cells(relative_weights), counts, cluster_probabilities)
    terms = compute_cluster_rates(cluster_moments, expansion, jnp.stack([rates.bias, rates.cross]), False)
    return DesignModel(jax.tree.map(jnp.add, *terms), cluster_moments.mean_sizes)


@jit_kernel()
def compute_design_excess(
    model: DesignModel, sizes: Float[Array, " K"] | None = None, n_clusters: Array | None = None
) -> Float[Array, " K"]:
    """Compute each group's excess risk to first order, as `jaxfront.excess_risk(..., method="first_order")` does.

    Args:
        model: From `fit_design_model`.
        sizes: (K,) each group's rows, which may be fractional. With clusters, rows beyond what `n_clusters` hold on
            average add nothing, and None means whole clusters.
        n_clusters: The number of clusters drawn, which may be fractional. It is required if the model has clusters.

    Returns:
        (K,) the excess risks, differentiable in every argument. A count below 1 is taken as 1.

    Raises:
        ValueError: If `n_clusters` is given without clusters or omitted with them, or `sizes` is omitted without.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, y, groups = jnp.ones((4, 1)), jnp.array([-1.0, 1, -3, 3]), jnp.array([0, 0, 1, 1])
        >>> excess = core.compute_design_excess(core.fit_design_model(x, y, groups, 0.5), jnp.array([25.0, 75.0]))
        >>> [round(value, 4) for value in excess.tolist()]
        [0.04, 0.04]
    """
    if (model.mean_sizes is None) != (n_clusters is None) or (sizes is None and n_clusters is None):
        raise ValueError("A model with clusters requires n_clusters. One without requires sizes, and no n_clusters.")
    if model.mean_sizes is not None:
        available = n_clusters * model.mean_sizes
        sizes = available if sizes is None else jnp.minimum(jnp.asarray(sizes), available)
    rows = model.rates.rows
    return model.rates.evaluate(Design(jnp.broadcast_to(jnp.asarray(sizes, rows.dtype), len(rows)), n_clusters))


@jit_kernel()
def split_budget(
    logits: Float[Array, " U"],
    budget: Array,
    costs: Float[Array, " K"],
    cluster_cost: Array | None = None,
    response_rates: Array = 1,
) -> tuple[Float[Array, " K"], Array | None]:
    """Turn unconstrained parameters into a design that costs exactly `budget`, for an optimizer.

    Args:
        logits: (K,), or (K + 1,) with the clusters last. Their softmax gives the shares of the budget.
        budget: The total cost.
        costs: (K,) each group's cost of approaching a row.
        cluster_cost: The cost of a cluster, or None for independent rows.
        response_rates: Each group's share of approached rows that respond.

    Returns:
        The `sizes` and `n_clusters` of `compute_design_excess`, differentiable in every argument.

    Raises:
        ValueError: If `logits` has another length.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> sizes, n_clusters = core.split_budget(jnp.zeros(3), 300.0, jnp.array([1.0, 2.0]), cluster_cost=20.0)
        >>> sizes.round().tolist(), round(float(n_clusters))
        ([100.0, 50.0], 5)
    """
    costs = jnp.asarray(costs)
    if jnp.shape(logits) != (expected_shape := (len(costs) + (cluster_cost is not None),)):
        raise ValueError(f"logits must have shape {expected_shape}, not {jnp.shape(logits)}.")
    spending = budget * jax.nn.softmax(logits)
    sizes = spending[: len(costs)] * jnp.asarray(response_rates) / costs
    return sizes, None if cluster_cost is None else spending[-1] / cluster_cost
