"""The results of `sweep`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.grid import find_central_point
from jaxfront.data.results import Result, build_long_frame, describe_design, format_values
from jaxfront.data.scalars import validate_choice
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.statistic import Statistic

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Risks(Result):
    """One estimator's true risks over the replicates of a `Sweep`.

    NaN means that the estimator does not exist at these sizes. Infinity means that the moment is infinite.

    Attributes:
        groups: The K labels.
        group_weights: (L, K) the grid.
        mean: (L, K) the expected risk.
        excess: (L, K) the mean minus the population's risk.
        std: (L, K) the standard deviation of the risk between samples.
        stderr: (L, K) the Monte Carlo standard error of the mean.
        below: (L, K) the fraction of replicates whose risk is below the population's.
        risks: With `keep`, (replicates, L, K) each replicate's risks. Otherwise None.
        coef: With `keep`, (replicates, L, d) its coefficients.
        intercept: With `keep`, (replicates, L) its intercepts.
        quantile_levels: (Q,) the `quantiles` given to `sweep`, or None.
        quantiles: (Q, L, K) the risk's quantiles over the replicates, or None. They are exact with `keep`.
        statistics: The `Statistic` of each of the `statistics` given to `sweep`, by name.
        failed_replicates: The number of replicates with a NaN or infinite risk at a grid point where the estimator
            exists. The affected means are not finite. None if there are some, in a sweep of only built-in estimators
            and no `statistics` or `quantiles`, which does not count them.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> risks = jf.sweep(population, sizes=30, lambdas=3, replicates=2000).empirical
        >>> risks.excess[1].round(1).tolist()
        [0.1, 0.1]
    """

    groups: tuple[Any, ...]
    group_weights: Floats
    mean: Floats
    excess: Floats
    std: Floats
    stderr: Floats
    below: Floats
    risks: Floats | None = None
    coef: Floats | None = None
    intercept: Floats | None = None
    quantile_levels: Floats | None = None
    quantiles: Floats | None = None
    statistics: dict[str, Statistic] = dataclasses.field(default_factory=dict)
    failed_replicates: int | None = 0

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per grid point and group.

        A quantile has a column such as `quantile_0.05`. A statistic has the columns `name_mean` and `name_stderr` if
        its shape is (L, K), or if it is (L,) and L differs from K.
        """
        columns = {name: getattr(self, name) for name in ("mean", "excess", "std", "stderr", "below")}
        if self.quantile_levels is not None and self.quantiles is not None:
            columns |= {
                f"quantile_{level}": values for level, values in zip(self.quantile_levels, self.quantiles, strict=True)
            }
        point_count, group_count = self.mean.shape
        for name, statistic in self.statistics.items():
            shape = statistic.mean.shape
            if shape == self.mean.shape or (shape == (point_count,) and point_count != group_count):
                columns[f"{name}_mean"] = statistic.mean.reshape(point_count, -1)
                columns[f"{name}_stderr"] = statistic.stderr.reshape(point_count, -1)
        return build_long_frame(self.groups, self.group_weights, **columns)

    def __repr__(self) -> str:
        return _format_central_point(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Difference(Result):
    """One estimator's mean risk minus another's, from `Sweep.difference`.

    Attributes:
        groups: The K labels.
        group_weights: (L, K) the grid.
        mean: (L, K) the difference of the mean risks.
        stderr: (L, K) its Monte Carlo standard error, paired on the estimators' shared draws.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> result = jf.sweep(population, sizes=30, lambdas=3, replicates=2000)
        >>> difference = result.difference("empirical", "known_covariance")
        >>> bool(difference.mean[1].sum() > 0), difference.stderr.shape
        (True, (3, 2))
    """

    groups: tuple[Any, ...]
    group_weights: Floats
    mean: Floats
    stderr: Floats

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per grid point and group."""
        return build_long_frame(self.groups, self.group_weights, mean=self.mean, stderr=self.stderr)

    def __repr__(self) -> str:
        return _format_central_point(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """True risks of estimated frontiers, from `sweep`. `result[name]` is `result.estimators[name]`.

    Attributes:
        groups: The K labels.
        sizes: (K,) the rows in each replicate. For whole clusters, their expected number, rounded.
        group_weights: (L, K) the grid. `lambdas` is its first column.
        replicates: The number of replicates.
        population: (L, K) the risks of the population's frontier. With a test population, like every risk here,
            they are its risks on that population.
        estimators: Each estimator's `Risks`, by name.
        deficient_draws: The number of replicates in which some group's rows do not determine a coefficient that its
            population does, as when they miss a rare category.
        notes: Why any value is NaN or infinite.
        n_clusters: The clusters in each replicate, or None if rows are independent.
        separated_draws: (L,) the number of replicates whose empirical fit has no finite optimum at each grid point.
            They get the finite model of `fit_frontier`, and are included in every figure. None for squared error.
        risk_name: What the risks are, such as "mean log loss".

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> result = jf.sweep(population, sizes=30, lambdas=3, replicates=2000)
        >>> list(result.estimators), result.lambdas.tolist()
        (['empirical', 'known_covariance'], [0.0, 0.5, 1.0])
    """

    groups: tuple[Any, ...]
    sizes: Integers
    group_weights: Floats
    replicates: int
    population: Floats
    estimators: dict[str, Risks]
    deficient_draws: int
    notes: tuple[str, ...]
    _moments: ReplicateMoments
    n_clusters: int | None = None
    separated_draws: Integers | None = None
    risk_name: str = SQUARED_ERROR.risk_name

    @property
    def lambdas(self) -> Floats:
        """(L,) the weight on `groups[0]`."""
        return self.group_weights[:, 0]

    @property
    def empirical(self) -> Risks:
        """The minimiser of the sample's weighted risk. For squared error, the paper's eq 12."""
        return self["empirical"]

    @property
    def known_covariance(self) -> Risks:
        """Each group's least squares, combined by the population's covariances: eq 13, for squared error only."""
        if "known_covariance" not in self.estimators:
            raise AttributeError(f"known_covariance exists only for squared error, not for the {self.risk_name}.")
        return self["known_covariance"]

    def __getitem__(self, name: str) -> Risks:
        validate_choice(name, "estimator", tuple(self.estimators))
        return self.estimators[name]

    def difference(self, first: str, second: str) -> Difference:
        """Compare two estimators on their shared draws.

        Args:
            first: The name of an estimator.
            second: The name of the estimator to subtract.

        Returns:
            The first's mean risk minus the second's, with its paired standard error.

        Raises:
            ValueError: If a name is not in `estimators`.
        """
        with np.errstate(invalid="ignore"):
            mean = self[first].excess - self[second].excess
            stderr_sum = self[first].stderr + self[second].stderr  # NaN or infinite where either is undefined
            stderr = self._moments.compute_stderr([(name == first) - (name == second) for name in self.estimators])
        return Difference(self.groups, self.group_weights, mean, np.where(np.isfinite(stderr_sum), stderr, stderr_sum))

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per estimator, grid point and group."""
        import pandas as pd

        frames = {
            name: risks.to_frame().assign(population=self.population.ravel()) for name, risks in self.estimators.items()
        }
        return pd.concat(frames, names=["estimator"]).reset_index(level=0).reset_index(drop=True)

    def __repr__(self) -> str:
        point = find_central_point(self.group_weights)
        lines = [
            f"Sweep(groups {format_values(self.groups)}, {describe_design(self.sizes, self.n_clusters)}, "
            f"{len(self.population)} points, {self.replicates:,} replicates)",
            f"Risks at weights {format_values(self.group_weights[point])}: "
            f"population {format_values(self.population[point])}",
            *(
                f"  {name} {format_values(risks.mean[point])}, stderr {format_values(risks.stderr[point])}"
                for name, risks in self.estimators.items()
            ),
        ]
        return "\n".join([*lines, *self.notes])


def _format_central_point(result: Risks | Difference) -> str:
    point = find_central_point(result.group_weights)
    return (
        f"{type(result).__name__}(at weights {format_values(result.group_weights[point])}: "
        f"mean {format_values(result.mean[point])}, stderr {format_values(result.stderr[point])})"
    )
