"""Kolmogorov-Smirnov (KS) and Wasserstein (W2) distances between weighted samples of scalars, in NumPy.

F is a sample's distribution function, and Q is its quantile function.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxfront.formulas.arrays import Array, get_namespace
from jaxfront.formulas.sketch import compute_sketch, get_cells

MEAN_SCALED_KS = 0.87
"""sqrt(pi / 2) log 2, the mean of Kolmogorov's distribution: sqrt(n) times the KS distance due to sampling alone."""


class Sample(NamedTuple):
    """A weighted sample.

    Attributes:
        values: The values, in ascending order.
        cumulative: The cumulative probability at each value.
    """

    values: Float[Array, " n"]
    cumulative: Float[Array, " n"]

    @property
    def probabilities(self) -> Float[Array, " n"]:
        """The probability of each value."""
        return get_namespace(self.cumulative).diff(self.cumulative, prepend=0.0)

    @property
    def midranks(self) -> Float[Array, " n"]:
        """The mean of the cumulative probabilities below and at each value."""
        return self.cumulative - self.probabilities / 2

    def cdf(self, points: Array, side: Literal["left", "right"] = "right") -> Array:
        """Return P(X <= x) for each x in `points`, or P(X < x) if `side` is "left"."""
        return np.append(0.0, self.cumulative)[np.searchsorted(self.values, points, side=side)]

    def quantile(self, ranks: Array) -> Array:
        """Return Q(u) = min {x : F(x) >= u} for each u in `ranks`."""
        return self.values[np.searchsorted(self.cumulative[:-1], ranks)]


def compute_ks_distance(*samples: Sample) -> float:
    """Return the largest pairwise KS distance, sup_x (max_k F_k(x) - min_k F_k(x))."""
    values = np.concatenate([sample.values for sample in samples])
    order = np.argsort(values, kind="stable")  # on sorted runs this is a merge
    right_limits = np.concatenate([sample.cumulative for sample in samples])[order]
    left_limits = np.concatenate([np.append(0.0, sample.cumulative[:-1]) for sample in samples])[order]
    # Between two values, max_k F_k is the largest earlier right limit, and min_k F_k is the smallest later left limit.
    max_cdf = np.maximum.accumulate(right_limits[:-1])
    min_cdf = np.minimum.accumulate(left_limits[:0:-1])[::-1]
    return float(np.max(max_cdf - min_cdf, where=np.diff(values[order]) != 0, initial=0))


def compute_wasserstein(first: Sample, second: Sample) -> float:
    """Return W2 = sqrt(integral of (Q_first(u) - Q_second(u))^2 du)."""
    ranks = np.concatenate([first.cumulative[:-1], second.cumulative[:-1]])
    order = np.argsort(ranks, kind="stable")
    first_indices = np.cumulative_sum(order < len(first.values) - 1, include_initial=True)
    differences = first.values[first_indices] - second.values[np.arange(len(first_indices)) - first_indices]
    probabilities = np.diff(ranks[order], prepend=0.0, append=1.0)
    probabilities[probabilities < 1e-14] = 0  # rounding between equal ranks, which a large outlier would magnify
    return float(np.sqrt(probabilities @ differences**2))


def compute_max_wasserstein(samples: Sequence[Sample]) -> float:
    """Return the largest pairwise W2.

    A sketch S_k is an orthogonal projection of Q_k, so W2(j, k)^2 <= |S_j - S_k|^2 + (|Q_j - S_j| + |Q_k - S_k|)^2.
    Only the few pairs whose bound exceeds the running maximum need their exact distance.
    """
    if len(samples) == 2:
        return compute_wasserstein(*samples)
    cells = get_cells(samples[0].values)
    sketches = np.stack([compute_sketch(*sample) for sample in samples])
    sketch_errors = np.array(
        [
            compute_wasserstein(sample, Sample(sketch, cells.edges[1:]))
            for sample, sketch in zip(samples, sketches, strict=True)
        ]
    )
    points = (sketches - sketches.mean(axis=0)) * np.sqrt(cells.probabilities)
    squared_norms = np.vecdot(points, points)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * points @ points.T
    first, second = np.triu_indices(len(samples), 1)
    upper_bounds = (squared_distances + np.add.outer(sketch_errors, sketch_errors) ** 2)[first, second]
    max_distance = 0.0
    for pair in np.argsort(-upper_bounds):
        if upper_bounds[pair] <= max_distance**2:
            break
        max_distance = max(max_distance, compute_wasserstein(samples[first[pair]], samples[second[pair]]))
    return max_distance


def compute_distances_to_pooled(pooled: Sample, samples: Sequence[Sample]) -> Float[Array, "K 2"]:
    """Return the KS and W2 distances from each of `samples` to the larger sample `pooled`.

    W2^2 = |Q_k|^2 - 2 <Q_k, Q> + |Q|^2, so one cumulative integral of the pooled Q serves every sample.
    """
    median = pooled.quantile(0.5)
    probabilities = pooled.probabilities
    pooled_ranks = np.append(0.0, pooled.cumulative)
    pooled_values = pooled.values - median
    integral = np.cumulative_sum(probabilities * pooled_values, include_initial=True)
    mean_square = probabilities @ pooled_values**2

    def compute_distances(sample: Sample) -> tuple[float, float]:
        ranks = np.append(0.0, sample.cumulative)
        values = sample.values - median
        left_limits = pooled_ranks[np.searchsorted(pooled.values, sample.values, "left")]
        right_limits = pooled_ranks[np.searchsorted(pooled.values, sample.values, "right")]
        ks = max(np.max(ranks[1:] - right_limits), np.max(left_limits - ranks[:-1]), 0)
        integrals = np.diff(np.interp(ranks, pooled_ranks, integral))
        squared_distance = values**2 @ np.diff(ranks) - 2 * values @ integrals + mean_square
        has_cancellation = squared_distance < 1e-6 * mean_square
        return ks, compute_wasserstein(sample, pooled) if has_cancellation else np.sqrt(squared_distance)

    return np.array(list(map(compute_distances, samples)))
