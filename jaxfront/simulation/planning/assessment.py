"""A plan's uncertainty, and its comparison with simpler rules."""

import dataclasses
import functools

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.arrays import divide_no_nan
from jaxfront.simulation.designs import ROUNDING_TOLERANCE
from jaxfront.simulation.planning.budget_search import find_min_budget
from jaxfront.simulation.planning.objective import Estimate, Objective, build_group_coefficients
from jaxfront.simulation.planning.pilot_error import NORMAL_QUANTILE, PilotError
from jaxfront.simulation.planning.plan import Interval
from jaxfront.simulation.planning.planner import Planner

SPLIT_RULES = ("even", "proportional")


@dataclasses.dataclass(frozen=True)
class Assessor:
    """Computes each field of an `Assessment` on first use.

    Attributes:
        planner: What found the plan.
        reported: The objective that is reported. It is the planner's, unless that has a target for each group.
        budget: What the rules may spend.
        estimate: The plan's design and excess risks, before the pilot's correction.
    """

    planner: Planner
    reported: Objective
    budget: float
    estimate: Estimate

    @functools.cached_property
    def correction(self) -> float:
        """The factor that removes the pilot's bias from the plan's excess risks."""
        return self._optimism * self._compute_correction(self.estimate)

    @functools.cached_property
    def excess(self) -> Floats:
        """(L, K) the plan's corrected excess risks."""
        return self.correction * self.estimate.excess

    @functools.cached_property
    def comparison(self) -> dict[str, tuple[Integers, float]]:
        """See `Plan.comparison`."""
        excesses = {name: self._rule_factors[name] * self._correct(rule) for name, rule in self._rules.items()}
        excesses["plan"] = self.excess
        return {
            name: (estimate.design.sizes.astype(np.int64), self.reported.compute_value(excesses[name]))
            for name, estimate in ({"plan": self.estimate} | self._rules).items()
        }

    @property
    def comparison_clusters(self) -> dict[str, int | None]:
        """See `Plan.comparison_clusters`."""
        return {name: estimate.design.n_clusters for name, estimate in ({"plan": self.estimate} | self._rules).items()}

    @functools.cached_property
    def equivalent_budgets(self) -> dict[str, float]:
        """See `Plan.equivalent_budgets`."""
        planner = self.planner
        target = planner.objective.compute_value(self.excess) if self.reported is planner.objective else 1.0

        def compute_value(name: str, budget: float) -> float:
            rule = planner.follow_ratios(budget, self._rule_ratios[name], self.estimate)
            return planner.objective.compute_value(self._rule_factors[name] * self._correct(rule))

        names = [name for name in SPLIT_RULES if name in self._rules]
        # A rule that equals the plan must match it, whatever the rounding.
        target *= 1 + ROUNDING_TOLERANCE
        return {
            name: find_min_budget(functools.partial(compute_value, name), target, planner.constraints) for name in names
        }

    @functools.cached_property
    def excess_risk_interval(self) -> Interval:
        """See `Plan.excess_risk_interval`. The largest of several losses lies between the largest of their limits."""
        if self.reported.is_minimax:
            lower, upper = self.group_excess_intervals.max(axis=0).tolist()
            return lower, upper
        return self._compute_interval(self.reported.weighted_coefficients, self.planner.pilot_error)

    @functools.cached_property
    def group_excess_intervals(self) -> Floats:
        """See `Plan.group_excess_intervals`."""
        return np.array(
            [
                self._compute_interval(coefficients, self.planner.build_pilot_error(coefficients))
                for coefficients in build_group_coefficients(self.excess.shape)
            ]
        )

    @functools.cached_property
    def gain_intervals(self) -> dict[str, Interval]:
        """See `Plan.gain_intervals`. They are computed on the logarithm of the ratio of the two excess risks."""
        pilot_error = self.planner.pilot_error
        plan_shares, plan_stderr = self._linearize(self.estimate)
        intervals = {}
        for name, rule in self._rules.items():
            ratio = self._compute_apparent_ratio(rule)
            rule_shares, rule_stderr = self._linearize(rule)
            margins = np.zeros(2) if pilot_error is None else pilot_error.compute_margins(plan_shares - rule_shares)
            is_same_simulation = rule is self.estimate or rule.method == "extrapolation"
            stderr = abs(plan_stderr - rule_stderr) if is_same_simulation else np.hypot(plan_stderr, rule_stderr)
            margins = np.hypot(margins, NORMAL_QUANTILE * stderr)
            corrected_ratio = ratio * self._optimism / self._rule_factors[name]
            intervals[name] = float(1 - corrected_ratio * np.exp(margins[1])), float(1 - ratio * np.exp(-margins[0]))
        return intervals

    @functools.cached_property
    def _optimism(self) -> float:
        if self.planner.pilot_error is None:
            return 1.0
        constraints, design = self.planner.constraints, self.estimate.design
        is_free = (constraints.min_sizes < design.sizes) & (
            design.sizes < constraints.compute_max_sizes(design.n_clusters)
        )
        return self.planner.pilot_error.compute_optimism(design, is_free)

    @functools.cached_property
    def _rule_factors(self) -> dict[str, float]:
        """A rule close to the plan shares its optimism: the correction may remove a gain, but not create a loss."""
        return {
            name: float(np.clip(self._compute_apparent_ratio(rule) * self._optimism, 1, self._optimism))
            for name, rule in self._rules.items()
        }

    @functools.cached_property
    def _rule_ratios(self) -> dict[str, Floats]:
        evaluator = self.planner.objective.evaluator
        population = evaluator.population
        return {
            "even": np.ones(len(population.groups)),
            **({"proportional": population.shares} if population.has_known_shares else {}),
            "eq 17": evaluator.grid.mean(axis=0) * evaluator.compute_feature_scales(),
        }

    @functools.cached_property
    def _rules(self) -> dict[str, Estimate]:
        return {
            name: self.planner.follow_ratios(self.budget, ratios, self.estimate)
            for name, ratios in self._rule_ratios.items()
        }

    def _compute_correction(self, estimate: Estimate) -> float:
        pilot_error = self.planner.pilot_error
        return 1.0 if pilot_error is None else pilot_error.compute_correction(estimate.design)

    def _correct(self, estimate: Estimate) -> Floats:
        return self._compute_correction(estimate) * estimate.excess

    def _compute_apparent_ratio(self, rule: Estimate) -> float:
        """Return the plan's objective over that of `rule`, without the correction for optimism."""
        plan_value, rule_value = (
            self.reported.compute_value(self._correct(estimate)) for estimate in (self.estimate, rule)
        )
        return plan_value / rule_value if rule_value > 0 else 1.0

    def _compute_interval(self, coefficients: Floats, pilot_error: PilotError | None) -> Interval:
        """Return the interval for the sum of `coefficients` (L, K) times the excess risks."""
        value = np.sum(coefficients * self.excess)
        margins = np.zeros(2)
        if pilot_error is not None:
            # A group's cross term can cancel its squared distance, but not that distance's sampling error.
            scale = max(abs(value), pilot_error.compute_loss(self.estimate.design))
            margins = scale * np.abs(
                np.expm1(pilot_error.compute_margins(pilot_error.compute_shares(self.estimate.design)) * [-1, 1])
            )
        stderr = self.correction * self.estimate.compute_stderr(coefficients)
        lower, upper = (value + np.hypot(margins, NORMAL_QUANTILE * stderr) * [-1, 1]).tolist()
        return lower, upper

    def _linearize(self, estimate: Estimate) -> tuple[Floats, float]:
        """Return the pilot units' shares of the largest loss of `estimate`, and its relative standard error."""
        coefficients = self.reported.select_largest_loss(estimate.excess)
        pilot_error = (
            self.planner.build_pilot_error(coefficients) if self.reported.is_minimax else self.planner.pilot_error
        )
        shares = np.zeros(0) if pilot_error is None else pilot_error.compute_shares(estimate.design)
        relative_stderr = divide_no_nan(estimate.compute_stderr(coefficients), np.sum(coefficients * estimate.excess))
        return shares, float(relative_stderr)
