"""The results of `sweep_parity`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import Result, format_values
from jaxfront.data.scalars import validate_choice
from jaxfront.formulas.wavelets import LEVELS
from jaxfront.simulation.parity.metrics import METRICS

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MeanBySize(Result):
    """A mean over the replicates of a `ParitySweep`, at each of its S sizes.

    Attributes:
        sizes: (S,) as in `ParitySweep`.
        mean: (S,) the mean.
        stderr: (S,) its Monte Carlo standard error.

    Example:
        >>> import jaxfront as jf
        >>> population = jf.ScorePopulation([lambda u: u, lambda u: 2 + u])
        >>> jf.sweep_parity(population, [50, 200], 200, methods="quantile").cost["quantile"].mean.round(1).tolist()
        [1.0, 1.0]
    """

    sizes: Floats
    mean: Floats
    stderr: Floats

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per size."""
        import pandas as pd

        return pd.DataFrame({"size": self.sizes, "mean": self.mean, "stderr": self.stderr})

    def __repr__(self) -> str:
        return f"MeanBySize(mean {format_values(self.mean)}, stderr {format_values(self.stderr)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rate(Result):
    """The least-squares line log(mean) = intercept + slope log(size), from `ParitySweep.fit_rate`.

    Attributes:
        slope: The exponent of the size.
        stderr: The slope's Monte Carlo standard error. It does not cover a departure from a power law.
        intercept: The natural logarithm of the line's value at size 1.

    Example:
        >>> import jaxfront as jf
        >>> population = jf.ScorePopulation([lambda u: u, lambda u: 2 + u])
        >>> round(jf.sweep_parity(population, [50, 200], 200, methods="quantile").fit_rate("quantile").slope)
        -1
    """

    slope: float
    stderr: float
    intercept: float

    def to_frame(self) -> "pd.DataFrame":
        """Return the line as one row."""
        import pandas as pd

        return pd.DataFrame([dataclasses.asdict(self)])

    def __repr__(self) -> str:
        return f"Rate(slope {self.slope:.3f}, stderr {self.stderr:.2g})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParitySweep(Result):
    """The performance of fitted repairs on their population, at S sizes, from `sweep_parity`.

    A failed fit of the sieve is scored as the plug-in on the same draw, which is `ParityTransformer`'s fallback.

    Attributes:
        groups: The K labels.
        group_sizes: (S, K) the calibration rows in each group.
        sizes: (S,) their harmonic mean under the barycenter's weights: the rows in each group, if those are equal.
        replicates: The number of replicates.
        map_error: By method, the mean squared distance from the true fair score.
        ks: By method, the largest KS distance between two groups' repaired populations.
        cost: By method, the mean squared change in the scores.
        true_cost: The cost of the true fair map.
        failure_share: By method, (S,) the share of failed fits. The plug-in has none.
        level_shares: By level from -1 to 5, (S,) the share of replicates whose sieve has it. With the sieve's
            `failure_share` they sum to 1. Empty without the sieve.

    Example:
        >>> import jaxfront as jf
        >>> population = jf.ScorePopulation([lambda u: u, lambda u: 2 + u])
        >>> result = jf.sweep_parity(population, [50, 200], 200, methods="quantile")
        >>> result.methods, result.group_sizes.tolist(), round(result.true_cost, 3)
        (('quantile',), [[50, 50], [200, 200]], 1.0)
    """

    groups: tuple[Any, ...]
    group_sizes: Integers
    sizes: Floats
    replicates: int
    map_error: dict[str, MeanBySize]
    ks: dict[str, MeanBySize]
    cost: dict[str, MeanBySize]
    true_cost: float
    failure_share: dict[str, Floats]
    level_shares: dict[int, Floats]
    _covariance: Floats
    """(3, E, S, E, S) for each of `METRICS`, the covariance of its means over methods and sizes."""

    @property
    def methods(self) -> tuple[str, ...]:
        """The names of the methods."""
        return tuple(self.map_error)

    def fit_rate(self, method: str = "sieve", metric: str = "map_error") -> Rate:
        """Fit a power law in `sizes` to a metric's means.

        Args:
            method: One of `methods`.
            metric: "map_error", "ks" or "cost".

        Returns:
            The log-log line. Its standard error comes from the full covariance of the means, by the delta method.

        Raises:
            ValueError: If `method` or `metric` is unknown, or there are not two different sizes.
        """
        mean = self._get_means(method, metric).mean
        log_sizes = np.log(self.sizes)
        if np.ptp(log_sizes) < 1e-9:
            raise InputError(
                "fit_rate requires two different ", Parameter("sizes"), f"; got {format_values(self.sizes)}."
            )
        centered = log_sizes - log_sizes.mean()
        coefficients = centered / (centered @ centered)
        slope = coefficients @ np.log(mean)
        gradient = coefficients / mean
        variance = gradient @ self._get_covariance(metric, method, method) @ gradient
        return Rate(float(slope), float(max(variance, 0) ** 0.5), float(np.log(mean).mean() - slope * log_sizes.mean()))

    def difference(self, first: str, second: str, metric: str = "map_error") -> MeanBySize:
        """Compare two methods on their shared draws.

        Args:
            first: One of `methods`.
            second: The method to subtract.
            metric: "map_error", "ks" or "cost".

        Returns:
            The first's mean minus the second's, with its paired standard error.

        Raises:
            ValueError: If a method or `metric` is unknown.
        """
        minuend, subtrahend = self._get_means(first, metric), self._get_means(second, metric)
        variance = minuend.stderr**2 + subtrahend.stderr**2 - 2 * self._get_covariance(metric, first, second).diagonal()
        return MeanBySize(self.sizes, minuend.mean - subtrahend.mean, np.sqrt(np.maximum(variance, 0)))

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per method and size, with each metric, its standard error, and the shares of the outcomes."""
        import pandas as pd

        frames = []
        for method in self.methods:
            columns = {"method": method, "size": self.sizes, "total_size": self.group_sizes.sum(axis=1)}
            for metric in METRICS:
                means = self._get_means(method, metric)
                columns |= {metric: means.mean, f"{metric}_stderr": means.stderr}
            columns["failure_share"] = self.failure_share[method]
            if method == "sieve":
                columns |= {f"level_{level}": self.level_shares[level] for level in LEVELS}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        sizes = format_values([round(size) for size in self.sizes])
        lines = [f"ParitySweep(groups {format_values(self.groups)}, rows {sizes}, {self.replicates:,} replicates)"]
        for method in self.methods:
            map_errors, ks = format_values(self.map_error[method].mean), format_values(self.ks[method].mean)
            lines.append(f"  {method}: map error {map_errors}, KS {ks}")
            if (shares := self.failure_share[method]).any():
                lines.append(f"    shares of failed fits, scored as the plug-in: {format_values(shares)}")
        return "\n".join(lines)

    def _get_means(self, method: str, metric: str) -> MeanBySize:
        validate_choice(method, "method", self.methods)
        validate_choice(metric, "metric", METRICS)
        return getattr(self, metric)[method]

    def _get_covariance(self, metric: str, first: str, second: str) -> Floats:
        return self._covariance[METRICS.index(metric), self.methods.index(first), :, self.methods.index(second)]
