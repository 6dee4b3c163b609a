"""A fitted group-blind repair."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import validate_number
from jaxfront.data.vectors import as_array, raise_if_invalid_rows
from jaxfront.formulas.blind import BlindMap
from jaxfront.formulas.maps import blend_within_range
from jaxfront.parity.blind.recalibration import Recalibration
from jaxfront.parity.drift import Drift, Reference, measure_drift
from jaxfront.parity.tradeoff import Tradeoff, interpolate_price

if TYPE_CHECKING:
    import pandas as pd

BLOCK_SIZE = 512
"""The rows repaired at once. Their weights on the grid then stay in a CPU's second-level cache."""
SUM_TOLERANCE = 1e-3
"""How far a row's probabilities may sum from 1. It admits float32, and text with four decimals."""
PROXY_NOTICE = (
    "This repair acts on an inferred group: it moves each score by the group that the row's features suggest. "
    "That can be unlawful proxy use, and it can reorder the members of a group."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BlindRepair(Result):
    """A repair that needs no group at prediction time. **It acts on a group that is inferred from the features.**

    Attributes:
        groups: The K labels, sorted.
        sizes: (K,) each group's effective number of calibration rows.
        row_counts: (K,) their actual number.
        is_applied: False if the guard refused the repair, so that scores are returned unchanged.
        reason: Why the guard accepted or refused it.
        penalty: The penalty on the potentials, or None if the repair is not applied.
        strength: From 0, no repair, to 1.
        expected_ks: The largest KS distance between two groups' repaired calibration scores. It includes the
            sampling noise of those rows.
        price: (K,) the increase in each group's mean squared error.
        risks: (K,) each group's mean squared error before the repair.
        tradeoff: `expected_ks` and `price` at every strength.
        recalibration: The map from the classifier's probabilities to calibrated ones, or None.
        map: The map from a score and those to its full repair, or None.
        reference: The distribution of all calibration scores, for `check_drift`.

    Example:
        >>> import numpy as np
        >>> from sklearn.linear_model import LinearRegression
        >>> import jaxfront as jf
        >>> rng = np.random.default_rng(0)
        >>> groups = rng.integers(2, size=2000)
        >>> X = rng.normal(size=(2000, 2)) + np.outer(groups, [2, 0])
        >>> model = jf.ParityRegressor(LinearRegression(), group_aware=False)
        >>> repair = model.fit(X, X.sum(axis=1), sensitive_features=groups).repair_
        >>> repair.is_applied, repair.expected_ks < 0.1
        (True, True)
        >>> repaired = repair.transform([1.0, 1.0], group_probabilities=[[0.9, 0.1], [0.1, 0.9]])
        >>> (repaired > 1).tolist()  # the row that seems to be of group 0 rises, and the other falls
        [True, False]
    """

    groups: tuple[Any, ...]
    sizes: Floats
    row_counts: Integers
    reason: str
    penalty: float | None
    strength: float
    risks: Floats
    tradeoff: Tradeoff
    recalibration: Recalibration | None
    map: BlindMap | None
    reference: Reference

    @property
    def is_applied(self) -> bool:
        """Whether the guard accepted the repair."""
        return self.map is not None

    @property
    def expected_ks(self) -> float:
        """The KS distance at `strength`, interpolated along `tradeoff`."""
        return float(np.interp(self.strength, self.tradeoff.strengths, self.tradeoff.ks))

    @property
    def price(self) -> Floats:
        """(K,) the price at `strength`."""
        return interpolate_price(self.tradeoff, self.strength)

    def with_strength(self, strength: float) -> Self:
        """Change the strength without a refit.

        Args:
            strength: From 0, no repair, to 1.

        Returns:
            A repair with the same map.

        Raises:
            ValueError: If `strength` is outside [0, 1].
        """
        return dataclasses.replace(self, strength=validate_number(strength, "strength", 0, 1))

    def transform(self, scores: Any, *, group_probabilities: Any, strength: Any = None) -> Floats:
        """Repair scores. A row's output never depends on the other rows.

        Args:
            scores: One number per row.
            group_probabilities: (n, K) from the `predict_proba` of the estimator's `group_estimator_`. The columns
                are in the order of `groups`, or are a dataframe's that are named after them.
            strength: From 0 to 1. By default the fitted `strength`.

        Returns:
            (n,) the repaired scores.

        Raises:
            ValueError: If an argument is invalid.
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        probabilities = validate_probabilities(group_probabilities, "group_probabilities", self.groups)
        validator.require_aligned(group_probabilities, "group_probabilities", len(probabilities))
        strength = self.strength if strength is None else validate_number(strength, "strength", 0, 1)
        if self.map is None or self.recalibration is None:
            return values.copy()
        repaired = apply_blind_map(self.map, self.recalibration, values, probabilities)
        return blend_within_range(values, repaired, strength)

    def check_drift(self, scores: Any, *, sample_weight: Any = None, level: float = 0.95) -> Drift:
        """Test whether new scores, of all groups together, are distributed like the calibration scores.

        It cannot see a change in how the features predict the group. Measure `disparity` on labeled rows for that.

        Args:
            scores: As in `Repair.check_drift`.
            sample_weight: Non-negative sampling weights.
            level: As in `Repair.check_drift`.

        Returns:
            A `Drift` of one group, "all".

        Raises:
            ValueError: If an argument is invalid.
        """
        validator = RowValidator()
        values = validator.validate_vector(scores, "scores")
        sample_weight = validator.validate_sample_weight(sample_weight)
        return measure_drift({"all": self.reference}, values, np.zeros(len(values), np.int8), sample_weight, level)

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group: its size, strength, risk and price."""
        strength = self.strength * self.is_applied
        return build_long_frame(self.groups, size=self.sizes, strength=strength, risk=self.risks, price=self.price)

    def __repr__(self) -> str:
        return (
            f"BlindRepair(groups {format_values(self.groups)}: KS from {self.tradeoff.ks[0]:.3f} to about "
            f"{self.expected_ks:.3f}, price {format_values(self.price)})\n{self.reason}\n{PROXY_NOTICE}"
        )


def apply_blind_map(blind_map: BlindMap, recalibration: Recalibration, scores: Floats, probabilities: Floats) -> Floats:
    """Return the full repair of `scores` (n,) with the classifier's `probabilities` (n, K), computed in blocks."""
    if len(scores) <= BLOCK_SIZE:
        return blind_map(scores, recalibration(scores, probabilities))
    blocks = [slice(start, start + BLOCK_SIZE) for start in range(0, len(scores), BLOCK_SIZE)]
    return np.concatenate(
        [apply_blind_map(blind_map, recalibration, scores[rows], probabilities[rows]) for rows in blocks]
    )


def validate_probabilities(values: Any, name: str, groups: tuple[Any, ...]) -> Floats:
    """Return each row's probability of each of `groups` (n, K), as float64."""
    array = as_array(values)
    if array.ndim != 2 or array.shape[1] != len(groups) or array.dtype.kind not in "biuf":
        raise InputError(
            Parameter(name),
            f" must hold a column of numbers for each of the groups {format_values(groups)}; got shape {array.shape} "
            f"and dtype {array.dtype}.",
        )
    if hasattr(values, "columns") and set(columns := list(values.columns)) == set(groups):
        array = array[:, [columns.index(group) for group in groups]]
    probabilities = array.astype(np.float64, order="C", copy=False)
    is_valid = (probabilities.min(axis=1) >= 0) & (np.abs(probabilities.sum(axis=1) - 1) <= SUM_TOLERANCE)
    raise_if_invalid_rows(~is_valid, name, "is no probability vector", "A row must be non-negative and sum to 1.")
    return probabilities
