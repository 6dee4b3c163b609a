"""The mean of a user's statistic over the replicates of a sweep."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.results import Result, format_values

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Statistic(Result):
    """One of the `statistics` of `sweep`, for one estimator.

    Attributes:
        mean: Its mean over the replicates, in the shape that the function returns. For booleans, a probability.
        stderr: The Monte Carlo standard error of `mean`.
        failed_replicates: The number of replicates in which it, or any risk that it was given, is NaN or infinite.
            The affected entries of `mean` are not finite.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> statistics = {"first is worse": lambda risks: risks[:, 0] > risks[:, 1]}
        >>> result = jf.sweep(population, sizes=30, lambdas=3, replicates=2000, statistics=statistics)
        >>> result.empirical.statistics["first is worse"].mean.round(1).tolist()
        [1.0, 0.5, 0.0]
    """

    mean: Floats
    stderr: Floats
    failed_replicates: int

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per entry, with its index on each axis."""
        import pandas as pd

        columns = {f"axis_{axis}": indices.ravel() for axis, indices in enumerate(np.indices(self.mean.shape))}
        return pd.DataFrame(columns | {"mean": self.mean.ravel(), "stderr": self.stderr.ravel()})

    def __repr__(self) -> str:
        return (
            f"Statistic(shape {self.mean.shape}: mean {format_values(self.mean.ravel())}, "
            f"stderr {format_values(self.stderr.ravel())})"
        )
