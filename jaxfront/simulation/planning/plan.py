"""The result of `allocate` for one budget or target."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.results import Result, build_long_frame, describe_design, format_values
from jaxfront.formulas.arrays import divide_no_nan

if TYPE_CHECKING:
    import pandas as pd

    from jaxfront.simulation.planning.assessment import Assessor

type Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Assessment:
    """The figures of a `Plan` that are computed on first use, as a saved plan holds them."""

    comparison: dict[str, tuple[Integers, float]]
    comparison_clusters: dict[str, int | None]
    equivalent_budgets: dict[str, float]
    excess_risk_interval: Interval
    group_excess_intervals: Floats
    gain_intervals: dict[str, Interval]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """A survey plan, from `allocate`. Its properties that compare it with other plans are computed on first use.

    Attributes:
        groups: The K labels.
        sizes: (K,) the total rows, including those already collected.
        additional: (K,) the rows still to collect.
        approaches: (K,) the rows to approach, for `additional` expected responses.
        n_clusters: The total clusters, or None if rows are independent.
        additional_clusters: The clusters still to visit, or None.
        cost: The cost of `approaches` and `additional_clusters`. It is never above `budget`.
        budget: As given, or the smallest that reaches `target`.
        objective: "weighted", "average" or "worst".
        targets: (K,) each group's target, which is infinite if it has none. None unless `target` was by group.
        excess_risk: The objective at these sizes.
        stderr: Its Monte Carlo standard error. `excess_risk_interval` adds a pilot's sampling error.
        group_excess: (K,) each group's excess risk, averaged over the grid if there is one.
        population_risks: (K,) each group's risk with unlimited rows, averaged likewise.
        risk_name: What a risk is, such as "mean squared error".
        pilot_correction: The factor by which the excess risks were raised, to remove a pilot's low bias. Otherwise 1.
        method: How they were computed: "exact", "simulation", "first_order" for large samples, or "extrapolation",
            which is the first-order formula plus the remainder from a simulation of a smaller or nearby plan.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2), noise_variances=(1, 9))
        >>> plan = jf.allocate(population, 96, estimator="known_covariance", collected=(10, 0))
        >>> plan.sizes.tolist(), plan.additional.tolist(), plan.comparison["even"][0].tolist()
        ([28, 78], [18, 78], [53, 53])
    """

    groups: tuple[Any, ...]
    sizes: Integers
    additional: Integers
    approaches: Integers
    n_clusters: int | None
    additional_clusters: int | None
    cost: float
    budget: float
    objective: str
    targets: Floats | None
    excess_risk: float
    stderr: float
    group_excess: Floats
    population_risks: Floats
    risk_name: str
    pilot_correction: float
    method: str
    _assessment: "Assessment | Assessor"

    @property
    def relative_excess(self) -> Floats:
        """(K,) each group's excess risk, as a share of its risk with unlimited rows."""
        return divide_no_nan(self.group_excess, self.population_risks)

    @property
    def excess_risk_interval(self) -> Interval:
        """The 95% interval for `excess_risk`, with the Monte Carlo error and a pilot's own sampling error."""
        return self._assessment.excess_risk_interval

    @property
    def group_excess_intervals(self) -> Floats:
        """(K, 2) the same interval for each group's excess risk."""
        return self._assessment.group_excess_intervals

    @property
    def comparison(self) -> dict[str, tuple[Integers, float]]:
        """The sizes and the excess risk of this plan and of simpler rules, under the same budget and limits.

        "even" gives equal sizes, "proportional" follows the population's shares, and "eq 17" is the paper's rule: sizes
        in proportion to a group's weight times the scale of its features. A pilot with equal groups and no `shares`
        has no "proportional" rule.
        """
        return self._assessment.comparison

    @property
    def comparison_clusters(self) -> dict[str, int | None]:
        """The clusters of each entry of `comparison`. A rule gets the count that suits it best."""
        return self._assessment.comparison_clusters

    @property
    def gains(self) -> dict[str, float]:
        """By rule, the share of its excess risk that this plan removes."""
        rules = {name: value for name, (_, value) in self.comparison.items() if name != "plan"}
        return {name: 1 - self.excess_risk / value if value else 0.0 for name, value in rules.items()}

    @property
    def gain_intervals(self) -> dict[str, Interval]:
        """By rule, the 95% interval for its entry of `gains`."""
        return self._assessment.gain_intervals

    @property
    def equivalent_budgets(self) -> dict[str, float]:
        """The budget that the even and the proportional split need to match this plan, or to meet its `targets`.

        It is infinite if the limits on the sizes allow no match.
        """
        return self._assessment.equivalent_budgets

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per group, with each rule's sizes beside the plan's."""
        rules: dict[str, Any] = {name: sizes for name, (sizes, _) in self.comparison.items() if name != "plan"}
        return build_long_frame(
            self.groups,
            size=self.sizes,
            additional=self.additional,
            excess_risk=self.group_excess,
            **rules,
            approaches=self.approaches,
            relative_excess=self.relative_excess,
            target=self.targets,
            n_clusters=self.n_clusters,
        )

    def __repr__(self) -> str:
        lower, upper = self.excess_risk_interval
        lines = [
            f"Plan(groups {format_values(self.groups)}: collect "
            f"{describe_design(self.additional, self.additional_clusters)} for {self.cost:,.10g})"
        ]
        if (self.approaches != self.additional).any():
            lines.append(f"  approach {format_values(self.approaches)} rows")
        for name, (sizes, value) in self.comparison.items():
            interval = f" (95%: {lower:.4g} to {upper:.4g})" if name == "plan" and lower < upper else ""
            lines.append(
                f"  {name}: {describe_design(sizes, self.comparison_clusters[name])}, excess risk {value:.4g}{interval}"
            )
        return "\n".join(lines)
