"""The user's own terms for a report: the names of the groups, and errors in the target's units."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.labels import format_label
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.formulas.losses import LOG_LOSS, SQUARED_ERROR, Loss
from jaxfront.report.tables import build_table, format_cell, format_percentages

NEGLIGIBLE_SHARE = 1e-6
"""A mean residual below this share of the typical error is rounding error, and is shown as 0."""


@dataclasses.dataclass(frozen=True)
class Wording:
    """What a report calls things.

    Attributes:
        target: The name of the target, or of the score.
        group_columns: The names of the columns behind the groups.
        loss: What the risks are means of.
        log_offset: If not None, the model predicts log(target + log_offset).
    """

    target: str
    group_columns: Sequence[str]
    loss: Loss = SQUARED_ERROR
    log_offset: float | None = None

    @property
    def title(self) -> str:
        """The subject of the report."""
        return f"{format_label(self.target)} by {' and '.join(map(format_label, self.group_columns))}"

    @property
    def group_heading(self) -> str:
        """The heading of a table's column of group labels."""
        return format_label(tuple(self.group_columns))

    @property
    def error_name(self) -> str:
        """What `convert_risks` returns."""
        return "typical error" if self.loss == SQUARED_ERROR else self.loss.risk_name

    @property
    def error_definition(self) -> str:
        """A sentence that defines the error and the mean residual."""
        target = format_label(self.target)
        error = "Error is the " + self.loss.risk_name
        if self.loss == SQUARED_ERROR:
            units = f"in the units of {target}" if self.log_offset is None else "in logarithms, where 0.1 is about 10%"
            error = f"Typical error is the root mean squared error, {units}"
        return f"{error}. A positive mean residual means that a group's {target} is under-predicted."

    def name_group(self, label: Any) -> str:
        """Return a group with its columns, such as "sex = f, region = north"."""
        parts = label if isinstance(label, tuple) else (label,)
        return ", ".join(
            f"{format_label(column)} = {format_label(part)}"
            for column, part in zip(self.group_columns, parts, strict=True)
        )

    def build_table(self, groups: Sequence[Any], columns: dict[str, Any]) -> list[list[str]]:
        """Return a table with a row for each of `groups`."""
        return build_table(groups, columns, self.group_heading)

    def convert_risks(self, risks: Floats) -> Floats:
        """Return `risks` in the target's units, if the loss has any."""
        return np.sqrt(np.maximum(risks, 0)) if self.loss == SQUARED_ERROR else risks

    def compute_changes(self, risks: Floats, baseline_risks: Floats) -> Floats:
        """Return the relative changes of the converted risks."""
        baseline = self.convert_risks(baseline_risks)
        return divide_no_nan(self.convert_risks(risks) - baseline, baseline)

    def format_differences(self, differences: Floats, risks: Floats) -> list[str]:
        """Return signed differences of the target: percentages if it is logged, and points if it is a probability."""
        if self.log_offset is not None:
            return format_percentages(np.expm1(differences))
        if self.loss == LOG_LOSS:
            return [f"{100 * difference:+z.1f} points" for difference in differences]
        is_negligible = np.abs(differences) <= NEGLIGIBLE_SHARE * self.convert_risks(risks)
        return [("+" if value > 0 else "") + format_cell(value) for value in np.where(is_negligible, 0, differences)]
