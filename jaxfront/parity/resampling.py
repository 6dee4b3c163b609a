"""Margins of error for the distances between groups.

A distance is never negative, so its bootstrap distribution never reaches 0. We resample the norm of the error
instead: by the triangle inequality, the true distance is within that norm of the measured one.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.sketch import get_cells, get_rank_edges
from jaxfront.parity.samples import GroupScores, Scores

RESAMPLE_COUNT = 1000
"""It trades the Monte Carlo error of a quantile against time."""
BATCH_SIZE = 100
"""The resamples in memory at once."""
MAX_BINS = 2048
"""A group with more distinct scores is binned, so that the time does not grow with its rows."""
MAX_GROUPS = 200
"""The time and memory of the pairwise W2 errors grow with the square of the number of groups."""
MIN_EFFECTIVE_SIZE = 20
"""The bootstrap understates the error of a smaller group. Chosen empirically."""


class _BinnedScores(NamedTuple):
    """One group's scores in m bins.

    Attributes:
        values: (m,) each bin's mean score.
        probabilities: (m,) each bin's share of the sample weight.
        variances: (m,) the sum of the squared shares of each bin's rows.
        size: The group's effective number of rows.
    """

    values: Floats
    probabilities: Floats
    variances: Floats
    size: float

    @classmethod
    def from_group(cls, group: GroupScores) -> Self:
        """Merge the scores into at most `MAX_BINS` bins, which are finest in the tails."""
        values = group.sample.values
        probabilities = np.maximum(group.sample.probabilities, 1e-100)  # a gamma's parameters must be positive
        if len(values) <= MAX_BINS:
            starts = np.arange(len(values))
        else:
            starts = np.unique((get_rank_edges(MAX_BINS)[:-1] * len(values)).astype(int))
        squares = probabilities / group.size if group.squared_probabilities is None else group.squared_probabilities
        bin_probabilities = np.add.reduceat(probabilities, starts)
        means = np.add.reduceat(probabilities * values, starts) / bin_probabilities
        # The clip keeps rounding from moving a mean out of its bin.
        means = np.clip(means, values[starts], np.append(values[starts[1:] - 1], values[-1]))
        return cls(means, bin_probabilities, np.maximum(np.add.reduceat(squares, starts), 1e-200), group.size)


class _GroupErrors(NamedTuple):
    """The difference between each of B resamples of one group and the group itself.

    Attributes:
        cdf: (B, P) in the distribution function, at P points.
        quantiles: (B, R) in the quantile function, scaled so that a row's Euclidean norm is its W2 distance.
        mean: (B,) in the mean.
    """

    cdf: Floats
    quantiles: Floats
    mean: Floats


def compute_error_margins(scores: Scores, level: float, seed: Integers) -> Floats:
    """Return (3,) the `level` quantile of the error in the largest KS distance, W2 distance and gap in means."""
    _check_groups(scores)
    rng = np.random.default_rng(seed)
    groups = [_BinnedScores.from_group(group) for group in scores.samples]
    points = np.sort(np.concatenate([group.values for group in groups]))
    points = points[:: 1 + len(points) // (2 * MAX_BINS)]
    batches = [_resample_max_errors(groups, points, rng) for _ in range(RESAMPLE_COUNT // BATCH_SIZE)]
    return np.quantile(np.hstack(batches), level, axis=1)


def _check_groups(scores: Scores) -> None:
    if len(scores.groups) > MAX_GROUPS:
        raise InputError(
            f"Intervals require at most {MAX_GROUPS} groups; ",
            Parameter("sensitive_features"),
            f" has {len(scores.groups):,}.",
            remedies=[("omit ", Parameter("level"))],
        )
    if scores.sizes.min() < MIN_EFFECTIVE_SIZE:
        raise InputError(
            f"Intervals require at least {MIN_EFFECTIVE_SIZE} effective rows per group; ",
            Parameter("sensitive_features"),
            f" group {scores.groups[np.argmin(scores.sizes)]!r} has {scores.sizes.min():.0f}.",
        )


def _resample_max_errors(groups: list[_BinnedScores], points: Floats, rng: np.random.Generator) -> Floats:
    """Return (3, B) the largest difference between two groups' errors, in the KS norm, the W2 norm and the mean."""
    max_cdf_errors, min_cdf_errors = np.array(-np.inf), np.array(np.inf)
    quantile_errors, mean_errors = [], []
    for group in groups:
        errors = _resample_group(group, points, rng)
        max_cdf_errors = np.maximum(max_cdf_errors, errors.cdf)
        min_cdf_errors = np.minimum(min_cdf_errors, errors.cdf)
        quantile_errors.append(errors.quantiles)
        mean_errors.append(errors.mean)
    stacked = np.stack(quantile_errors, axis=1)
    gram = stacked @ stacked.mT
    squared_norms = np.linalg.diagonal(gram)
    wasserstein_errors = np.sqrt((squared_norms[:, None] + squared_norms[..., None] - 2 * gram).max(axis=(1, 2)))
    return np.array([np.max(max_cdf_errors - min_cdf_errors, axis=1), wasserstein_errors, np.ptp(mean_errors, axis=0)])


def _resample_group(group: _BinnedScores, points: Floats, rng: np.random.Generator) -> _GroupErrors:
    """Draw B = `BATCH_SIZE` resamples by Rubin's Bayesian bootstrap."""
    values, probabilities, variances, size = group
    cells = get_cells(points)
    # The exponential weights of a bin's rows add up to a gamma variable.
    resampled = rng.gamma(probabilities**2 / variances, variances / probabilities, (BATCH_SIZE, len(values)))
    resampled /= resampled.sum(axis=1, keepdims=True)
    cumulative = np.cumsum(np.vstack([probabilities, resampled]), axis=1)  # row 0 is the group itself
    cdfs = np.pad(cumulative, ((0, 0), (1, 0)))[:, np.searchsorted(values, points, side="right")]
    quantiles = values[[np.searchsorted(row[:-1], cells.ranks) for row in cumulative]]
    # This bootstrap's variance is (n - 1) / (n + 1) times the unbiased estimate.
    correction = np.sqrt((size + 1) / (size - 1))
    return _GroupErrors(
        cdf=correction * (cdfs[1:] - cdfs[0]),
        quantiles=correction * (quantiles[1:] - quantiles[0]) * np.sqrt(cells.probabilities),
        mean=correction * (resampled - probabilities) @ (values - probabilities @ values),
    )
