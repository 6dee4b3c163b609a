"""The search for the best design within one budget."""

import dataclasses
import functools

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.designs import Design, DesignRates
from jaxfront.simulation.planning.constraints import Constraints
from jaxfront.simulation.planning.formula_search import FormulaSearch
from jaxfront.simulation.planning.objective import Estimate, Objective
from jaxfront.simulation.planning.pilot_error import PilotError
from jaxfront.simulation.planning.simulation_search import SimulationSearch


@dataclasses.dataclass(frozen=True)
class Planner:
    """Finds and evaluates designs for one objective under one set of constraints."""

    objective: Objective
    constraints: Constraints

    @functools.cached_property
    def pilot_error(self) -> PilotError | None:
        """The sampling error of the weighted excess risk, if the population is a pilot sample."""
        return self.build_pilot_error(self.objective.weighted_coefficients)

    @functools.cached_property
    def _rates(self) -> DesignRates:
        return self.objective.build_loss_rates()

    def build_pilot_error(self, coefficients: Floats) -> PilotError | None:
        """Return the sampling error of the loss with `coefficients` (L, K), if the population is a pilot sample."""
        evaluator = self.objective.evaluator
        if not evaluator.population.is_pilot:
            return None
        return PilotError(evaluator.compute_pilot_terms(coefficients), evaluator.population)

    def find_best(self, budget: float, anchor: Estimate | None = None) -> Estimate:
        """Return the best design with its estimate: the formula's optimum, refined if a simulation contradicts it.

        `anchor` is the result for a smaller budget, from which the estimate may be extrapolated.
        """
        objective = self.objective
        search = FormulaSearch(objective, self.constraints, budget, self._rates)
        estimate = self._estimate(search.find_best_design(), anchor)
        if estimate.method in ("exact", "first_order"):
            return estimate
        if objective.is_minimax:  # an error in one loss moves the corner at which the largest losses meet
            search = dataclasses.replace(search, rates=objective.build_loss_rates(estimate))
            estimate = self._estimate(search.find_best_design(), estimate)
        if objective.is_formula_accurate(estimate):
            return estimate
        return self._estimate(SimulationSearch(search, estimate.design).find_best_design(), estimate)

    def follow_ratios(self, budget: float, ratios: Floats, anchor: Estimate) -> Estimate:
        """Return the design whose sizes are in `ratios` (K,), with its estimate.

        A design near `anchor` is extrapolated from it, since the noise of another simulation would pass for a gain.
        """
        design = FormulaSearch(self.objective, self.constraints, budget, self._rates).follow_ratios(ratios)
        return self._estimate(design, anchor)

    def _estimate(self, design: Design, anchor: Estimate | None) -> Estimate:
        if anchor is None:
            return self.objective.estimate(design)
        if design.n_clusters == anchor.design.n_clusters and np.array_equal(design.sizes, anchor.design.sizes):
            return anchor
        return self.objective.extrapolate(anchor, design) or self.objective.estimate(design)
