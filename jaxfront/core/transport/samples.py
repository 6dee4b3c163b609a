"""Each group's distribution as a `Sample` of fixed shape, and the Wasserstein distances between them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.transport.sorting import accumulate_weights, fill_empty_groups, sort_rows
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.distances import Sample
from jaxfront.formulas.search import search_sorted, take_in_bounds

PAIRS_PER_BATCH = 16
"""The pairs of groups compared at once. It trades the length of the loop against memory."""


def compact_sample(sorted_scores: Float[Array, " n"], sample_weight: Float[Array, " n"]) -> Sample:
    """Return the distinct scores of positive weight. The rest of the n entries repeat the last, with probability 0."""
    row_count = len(sorted_scores)
    scores = lax.stop_gradient(sorted_scores)
    row_mask = sample_weight > 0
    running_max = lax.cummax(jnp.where(row_mask, scores, -jnp.inf))
    value_indices = jnp.cumsum(jnp.diff(running_max, prepend=-jnp.inf) > 0) - 1

    def sum_by_value(terms: Array) -> Array:
        return jax.ops.segment_sum(jnp.where(row_mask, terms, 0), value_indices, row_count)

    value_weights = sum_by_value(sample_weight)
    indices = jnp.minimum(jnp.arange(row_count), jnp.maximum(value_indices[-1], 0))
    values = jax.ops.segment_max(running_max, value_indices, row_count)[indices]
    # This term is 0. It gives tied rows their shares of their value's derivative.
    shifts = sum_by_value(sample_weight * (sorted_scores - scores))[indices] / value_weights[indices]
    return Sample(values + shifts, accumulate_weights(value_weights[None])[0])


def _compute_squared_wasserstein(sorted_scores: Float[Array, " n"], cumulative: Float[Array, "2 n"]) -> Array:
    """Return the integral of (Q_0 - Q_1)^2, for two groups' `cumulative` probabilities at the same scores.

    Both quantile functions are constant between consecutive entries of the merged `cumulative`.
    """
    first, second = cumulative
    indices = jnp.arange(len(first), dtype=jnp.int32)
    is_first = jnp.zeros(2 * len(first), bool).at[indices + search_sorted(second, first)].set(True)
    first_indices = jnp.cumsum(is_first) - is_first
    second_indices = jnp.arange(len(is_first)) - first_indices
    first_indices, second_indices = jnp.minimum(jnp.stack([first_indices, second_indices]), len(first) - 1)
    ranks = jnp.where(is_first, take_in_bounds(first, first_indices), take_in_bounds(second, second_indices))
    probabilities = jnp.diff(ranks, prepend=0)
    # Rounding between equal ranks, which a large outlier would magnify, counts as 0.
    is_positive = probabilities > 4 * jnp.finfo(ranks.dtype).eps
    differences = take_in_bounds(sorted_scores, first_indices) - take_in_bounds(sorted_scores, second_indices)
    return jnp.where(is_positive, probabilities, 0) @ differences**2


@jit_kernel("n_groups")
def compute_max_wasserstein(
    scores: Float[Array, " n"],
    groups: Int[Array, " n"],
    n_groups: int = 2,
    sample_weight: Float[Array, " n"] | None = None,
) -> Float[Array, ""]:
    """Compute max over pairs of groups of W2(s, t) = sqrt(integral of (Q_s(u) - Q_t(u))^2 du), exactly.

    Q_s is the quantile function of group s's scores. At distance 0 the gradient is 0. Time grows as n M^2.

    Args:
        scores: (n,) the scores.
        groups: (n,) each row's group index, from 0. A negative index marks padding, and drops its row.
        n_groups: M, the number of groups. It is static.
        sample_weight: (n,) non-negative row weights. By default they are 1.

    Returns:
        The largest distance between two groups that have rows, or 0 if there are no two. It is NaN if a score is not
        finite, a weight is negative, or a group index is `n_groups` or more.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> float(core.compute_max_wasserstein(jnp.array([0.0, 1.0, 3.0, 4.0]), jnp.array([0, 0, 1, 1])))
        3.0
    """
    rows = sort_rows(scores, groups, n_groups, sample_weight)
    cumulative = accumulate_weights(fill_empty_groups(rows, None)[0])
    pairs = jnp.asarray(np.column_stack(np.triu_indices(n_groups, int(n_groups > 1))))

    def measure_pair(pair: Array) -> Array:
        return _compute_squared_wasserstein(rows.scores, cumulative[pair])

    # Only the farthest pair has a derivative, so the search for it stores nothing for the backward pass.
    farthest_index = 0 if len(pairs) == 1 else jnp.argmax(lax.map(measure_pair, pairs, batch_size=PAIRS_PER_BATCH))
    squared_distance = measure_pair(pairs[farthest_index])
    is_zero = squared_distance == 0
    distance = jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squared_distance)))
    return jnp.where(jnp.isfinite(rows.bounds).all(), distance, jnp.nan)
