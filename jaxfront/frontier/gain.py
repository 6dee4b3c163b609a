"""What the recommended model gains on new rows."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.labels import format_label
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.scalars import validate_level
from jaxfront.formulas.arrays import divide_no_nan

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gain(Result):
    """The baseline's leave-one-out risk minus the recommended model's. A negative gain is a cost.

    Attributes:
        groups: The K group labels, sorted.
        found: Whether another model is recommended. If not, every gain is 0.
        worst_group: The relative fall in the largest risk.
        target: The index of the group with the largest risk under the baseline.
        estimate: (K,) each group's gain.
        stderr: (K,) its standard error, paired over the group's rows.
        effective_sizes: (K,) rows, allowing for their sample weights and clusters.
        baseline_risks: (K,) the baseline's leave-one-out risks.
        baseline_name: "pooled", or "base" if the baseline is the model behind `base_predictions`.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> gain = jf.fit_frontier(X, y, sensitive_features=group).gain
        >>> gain.significant, gain.relative_change.round(2)
        (True, array([ 0.13, -0.13]))
    """

    groups: tuple[Any, ...]
    found: bool
    worst_group: float
    target: int
    estimate: Floats
    stderr: Floats
    effective_sizes: Floats
    baseline_risks: Floats
    baseline_name: str = "pooled"

    @property
    def relative_change(self) -> Floats:
        """(K,) the change in each group's risk, as a share of its baseline risk. Positive is a cost."""
        return divide_no_nan(-self.estimate, self.baseline_risks)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Compute a t interval for each group's gain.

        Args:
            level: The confidence level, from 0.5 to 0.9999.

        Returns:
            The lower and the upper limits, each (K,).

        Raises:
            ValueError: If `level` is out of range.
        """
        from scipy.special import stdtrit

        half_width = stdtrit(np.maximum(self.effective_sizes - 1, 1), (1 + validate_level(level)) / 2) * self.stderr
        return self.estimate - half_width, self.estimate + half_width

    @property
    def lower(self) -> Floats:
        """(K,) the lower limit of the 95% interval."""
        return self.interval()[0]

    @property
    def upper(self) -> Floats:
        """(K,) the upper limit of the 95% interval."""
        return self.interval()[1]

    @property
    def significant(self) -> bool:
        """Whether the 95% interval shows a gain for the group `target`."""
        return self.found and bool(self.lower[self.target] > 0)

    @property
    def finding(self) -> str:
        """The gain in a sentence, with who pays for it and how much."""
        if not self.found:
            return (
                "No evidence of a gain for the worst-served group at a proportionate cost; "
                f"keep the {self.baseline_name} model."
            )
        changes = self.relative_change
        harmed = [index for index in np.argsort(-changes) if changes[index] > 0]
        costs = [f"group {format_label(self.groups[index])} by {changes[index]:.1%}" for index in harmed[:3]]
        if len(harmed) > 3:
            costs.append(f"{len(harmed) - 3} more by less")
        caveat = "" if self.significant else " The 95% interval includes no gain."  # version 1 recommended these
        subject = "The" if self.baseline_name == "pooled" else f"Against the {self.baseline_name} model, the"
        return (
            f"{subject} recommended model lowers the leave-one-out error of group "
            f"{format_label(self.groups[self.target])} "
            f"by {-changes[self.target]:.1%}, and raises that of {', '.join(costs) or 'no other group'}.{caveat}"
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group."""
        return build_long_frame(self.groups, gain=self.estimate, stderr=self.stderr, lower=self.lower, upper=self.upper)

    def __repr__(self) -> str:
        interval = f"95% interval from {format_values(self.lower)} to {format_values(self.upper)}"
        return f"Gain(groups {format_values(self.groups)}: {format_values(self.estimate)}, {interval})"
