"""The critical value and the confidence limits of a simultaneous band."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.frontier.influence import InfluenceVariances, SampleStatistics

DRAW_COUNT = 20_000
"""It gives the 95% critical value a Monte Carlo error of about 0.01."""
LIGHT_TAIL_KURTOSIS = 4
"""A Gaussian's kurtosis of 3, plus a margin for sampling noise. Up to this, the upper limit gets no tail allowance."""
LOG_LINK_ALLOWANCE = 0.5
"""The share of the tail allowance for Poisson, gamma and Tweedie deviances. It is empirical: with all of it, 95% bands
covered in up to 99% of samples of real counts and costs, and with half in 93 to 98%, on fresh samples too."""
MAX_ANCHORS = 128
"""The critical value's cost is cubic in the number of anchor points, and its value hardly grows with more."""


def choose_anchor_points(grid: Floats) -> Integers:
    """Return the indices of the points of `grid` (L, K) over which the critical value is computed.

    A two-group path is smooth, so 17 evenly spaced points suffice, with two more at each end, where it bends most.
    """
    point_count, group_count = grid.shape
    if group_count == 2:
        ranks = np.concatenate([np.linspace(0, point_count - 1, 17).round(), [1, 2, point_count - 2, point_count - 3]])
        return np.argsort(grid[:, 0])[np.unique(np.clip(ranks, 0, point_count - 1).astype(int))]
    if point_count <= MAX_ANCHORS:
        return np.arange(point_count)
    return np.union1d(np.linspace(0, point_count - 1, MAX_ANCHORS).astype(int), grid.argmax(axis=0))


def compute_critical_value(covariances: Floats, level: float, seed: Any, extra_count: int = 0) -> float:
    """Return the `level` quantile of max |z_j| / sd(z_j) over B independent Gaussian vectors, by simulation.

    `covariances` is (B, m, m). `extra_count` further coordinates are independent of all others, which by Sidak's
    inequality is the worst case.
    """
    scales = divide_no_nan(1, np.sqrt(np.maximum(np.linalg.diagonal(covariances), 0)))
    # The matrices are far from full rank, so they have no Cholesky factors.
    eigenvalues, eigenvectors = np.linalg.eigh(covariances * scales[:, None] * scales[..., None])
    rank = max(1, np.sum(eigenvalues > 1e-3, axis=1).max())
    roots = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None])[..., -rank:].astype(np.float32)
    rng = np.random.default_rng(seed)
    normals = rng.standard_normal((rank, DRAW_COUNT), np.float32)
    maxima = np.zeros(DRAW_COUNT, np.float32)
    for root in roots:  # a permutation of the same draws is as independent as fresh ones, and cheaper
        np.maximum(maxima, rng.permutation(np.abs(root @ normals).max(axis=0)), out=maxima)
    if extra_count:
        from scipy.special import ndtri

        maxima = np.maximum(maxima, ndtri((1 + rng.random(DRAW_COUNT) ** (1 / extra_count)) / 2))
    return float(np.quantile(maxima, level))


class BandLimits(NamedTuple):
    """What determines the limits at any critical value.

    Attributes:
        estimates: (K, L) the risks with their bias removed.
        stderr: (K, L).
        pair_covariances: (L,) between the estimates of the first two groups.
        lower_dof: (K, 1) the degrees of freedom of the lower limit: the effective size minus 1.
        upper_dof: (K, L) those of the upper limit: Satterthwaite's, from the noise in `stderr`. A sample that lacks
            the tail has too low a risk and too low a standard error together.
        tail_allowance: (K, 1) a further term in the logarithm of the upper limit, for the tail that the sample lacks.
    """

    estimates: Floats
    stderr: Floats
    pair_covariances: Floats
    lower_dof: Floats
    upper_dof: Floats
    tail_allowance: Floats

    @classmethod
    def from_sums(
        cls,
        risks: Floats,
        bias: Floats,
        statistics: SampleStatistics,
        sums: InfluenceVariances,
        level: float,
        has_log_link: bool = False,
    ) -> Self:
        """Build from the in-sample `risks` (K, L), their `bias` and the results of both passes.

        The tail allowance is 6 log(kurtosis / 4) min(1, 30 / dof) / sqrt(size) at the level 0.95. Its constants are
        empirical: fixed on some populations under squared error, and then measured on others.
        """
        from scipy.special import ndtri

        dof = np.maximum(divide_no_nan(2 * sums.variances**2, sums.variance_of_variances), 2)
        dof = np.where(sums.variance_of_variances > 0, dof, np.inf)
        sizes = 1 / statistics.cluster_concentrations[:, None]
        kurtosis = max(statistics.kurtosis.max(), LIGHT_TAIL_KURTOSIS)
        allowance = 6 * np.log(kurtosis / LIGHT_TAIL_KURTOSIS) * min(1, 30 / dof.min())
        allowance *= LOG_LINK_ALLOWANCE if has_log_link else 1
        allowance *= (ndtri((1 + level) / 2) / ndtri(0.975)) ** 2 / np.sqrt(sizes)
        estimates = np.maximum(risks - bias, risks / 4)  # the log scale requires a positive estimate
        return cls(estimates, np.sqrt(sums.variances), sums.pair_covariances, sizes - 1, dof, allowance)

    def compute_risk_limits(self, critical_value: float) -> tuple[Floats, Floats]:
        """Return the lower and upper limits (K, L): estimate exp(-+ t stderr / estimate), with the tail allowance."""
        from scipy.special import ndtr, stdtrit

        lower_t, upper_t = (
            stdtrit(np.maximum(dof, 5), ndtr(critical_value)) for dof in (self.lower_dof, self.upper_dof)
        )
        relative_stderr = divide_no_nan(self.stderr, self.estimates)
        with np.errstate(over="ignore"):
            upper = self.estimates * np.exp(upper_t * relative_stderr + self.tail_allowance)
        return self.estimates * np.exp(-lower_t * relative_stderr), upper

    def compute_gap_limits(self, critical_value: float) -> tuple[Floats, Floats]:
        """Return the lower and upper limits (L,) of R_0 - R_1.

        Margins a and b of the two risks combine as correlated errors do: sqrt(a^2 + b^2 - 2 correlation a b).
        """
        lower, upper = self.compute_risk_limits(critical_value)
        below = self.estimates - lower
        above = np.minimum(upper - self.estimates, 1e150)  # finite, so that the squares are not NaN
        correlation = np.clip(divide_no_nan(self.pair_covariances, self.stderr[0] * self.stderr[1]), -1, 1)

        def combine(first: Floats, second: Floats) -> Floats:
            return np.sqrt((first - second) ** 2 + 2 * (1 - correlation) * first * second)

        gap = self.estimates[0] - self.estimates[1]
        return gap - combine(below[0], above[1]), gap + combine(above[0], below[1])
