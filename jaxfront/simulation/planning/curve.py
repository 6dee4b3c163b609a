"""The result of `allocate` for several budgets."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.results import Result, describe_design, format_values
from jaxfront.simulation.planning.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

MAX_PRINTED_PLANS = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BudgetCurve(Result):
    """The best plan for each of B budgets. It can be indexed and iterated as its `plans`.

    Attributes:
        plans: Each `Plan`, in the order of the budgets.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2), noise_variances=(1, 9))
        >>> curve = jf.allocate(population, [106, 206], estimator="known_covariance")
        >>> curve.excess_risk.round(3).tolist(), curve[1].sizes.tolist()
        ([0.08, 0.04], [53, 153])
    """

    plans: tuple[Plan, ...]

    @property
    def budgets(self) -> Floats:
        """(B,) the budgets."""
        return np.array([plan.budget for plan in self])

    @property
    def excess_risk(self) -> Floats:
        """(B,) each plan's objective."""
        return np.array([plan.excess_risk for plan in self])

    def __getitem__(self, index: int) -> Plan:
        return self.plans[index]

    def __iter__(self) -> Iterator[Plan]:
        return iter(self.plans)

    def __len__(self) -> int:
        return len(self.plans)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per budget and group, with the plan's `excess_risk` and the group's `group_excess`."""
        import pandas as pd

        def collect(name: str) -> np.ndarray:
            return np.concatenate([np.broadcast_to(getattr(plan, name), len(plan.groups)) for plan in self])

        columns = {"budget": collect("budget"), "group": list(self[0].groups) * len(self), "size": collect("sizes")}
        names = ["additional", "approaches", "n_clusters", "cost", "excess_risk", "group_excess", "relative_excess"]
        return pd.DataFrame(columns | {name: collect(name) for name in names if getattr(self[0], name) is not None})

    def __repr__(self) -> str:
        lines = [
            f"  {plan.budget:,.10g}: {describe_design(plan.sizes, plan.n_clusters)}, excess risk {plan.excess_risk:.4g}"
            for plan in self.plans[:MAX_PRINTED_PLANS]
        ]
        ellipsis = ["  ..."] if len(self) > MAX_PRINTED_PLANS else []
        return "\n".join(
            [f"BudgetCurve(groups {format_values(self[0].groups)}, {len(self)} budgets)", *lines, *ellipsis]
        )
