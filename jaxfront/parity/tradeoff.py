"""A repair's price and remaining unfairness at every strength."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.parity.samples import Scores

if TYPE_CHECKING:
    import pandas as pd

STRENGTH_COUNT = 21
"""Steps of 0.05. It must be odd, since `interpolate_price` reads the price at 0.5."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tradeoff(Result):
    """Added error against remaining unfairness, over S strengths from 0 to 1.

    Attributes:
        groups: The K labels, sorted.
        strengths: (S,) evenly spaced.
        ks: (S,) the largest KS distance between two groups to expect on many new rows.
        wasserstein: (S,) the root mean square W2 from the groups to their barycenter, on the calibration rows.
        price: (S, K) the increase in each group's mean squared error. It is measured against y if the fit had y.
            Otherwise it is the mean squared change in the score, which is the same for a perfect regressor.
        shares: (K,) each group's share of the rows.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> scores = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)]
        >>> groups = np.repeat(["a", "b"], 200)
        >>> tradeoff = jf.ParityTransformer("quantile").fit(scores, sensitive_features=groups).tradeoff_
        >>> tradeoff.strengths[::10].tolist(), tradeoff.added_error[::10].round().tolist()
        ([0.0, 0.5, 1.0], [0.0, 6.0, 25.0])
    """

    groups: tuple[Any, ...]
    strengths: Floats
    ks: Floats
    wasserstein: Floats
    price: Floats
    shares: Floats

    @property
    def added_error(self) -> Floats:
        """(S,) the price over all rows."""
        return self.price @ self.shares

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per strength and group."""
        return build_long_frame(
            self.groups,
            strength=self.strengths[:, None],
            ks=self.ks[:, None],
            wasserstein=self.wasserstein[:, None],
            added_error=self.added_error[:, None],
            price=self.price,
        )

    def __repr__(self) -> str:
        return f"Tradeoff(KS from {self.ks[0]:.3f} to {self.ks[-1]:.3f}, at a price of {format_values(self.price[-1])})"


def interpolate_price(tradeoff: Tradeoff, strength: float) -> Floats:
    """Return each group's price (K,) at `strength`, exactly: it is a quadratic in the strength, and 0 at 0."""
    half_price = tradeoff.price[len(tradeoff.price) // 2]
    return strength * (4 * half_price * (1 - strength) + tradeoff.price[-1] * (2 * strength - 1))


def measure_price(scores: Scores, changes: Floats, y: Floats, strengths: Floats) -> Floats:
    """Return the price (S, K) against `y` of a repair that adds `changes` (n,) to `scores` at full strength.

    At strength s, a group's mean squared error rises by s^2 E[change^2] + 2 s E[change * (score - y)].
    """
    price = np.outer(strengths**2, scores.compute_means(changes**2))
    return price + np.outer(2 * strengths, scores.compute_means(changes * (scores.values - y)))
