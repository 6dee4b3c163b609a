"""The excess risk under a loss other than squared error, by the first-order formula or by simulation."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxfront.core.glm.measures import QuadraticTerms, split_glm_excess
from jaxfront.core.glm.scoring import PopulationRows
from jaxfront.core.kernels import call_compiled
from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.designs import DesignRates
from jaxfront.runtime.jax_scope import use_host_scope
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.evaluator import ExcessEvaluator
from jaxfront.simulation.glm_expansion import LocalModel
from jaxfront.simulation.glm_monte_carlo import GlmMonteCarlo
from jaxfront.simulation.pilot_terms import GroupFit, PilotTerms


class GlmExcessEvaluator(ExcessEvaluator):
    """An `ExcessEvaluator` for a population with `glm_rows`. The loss's Bregman divergence is the squared distance."""

    simulation_type = GlmMonteCarlo

    @property
    def population_risks(self) -> Floats:
        return self.path.risks

    @functools.cached_property
    def rates(self) -> tuple[DesignRates, DesignRates, DesignRates]:
        """The rates of the variance, which are 0, of the bias, which holds the divergence, and of the cross term."""
        point_rates = [model.compute_rates(self.population.clusters) for model in self._iterate_local_models()]
        bias, cross = jax.tree.map(lambda *fields: np.concatenate(fields, axis=-1), *point_rates)
        return jax.tree.map(np.zeros_like, bias), bias, cross

    def compute_feature_scales(self) -> Floats:
        terms = self._quadratic_terms
        return np.sqrt(np.einsum("lij,lkij->k", terms.influences.sum(axis=1), terms.half_hessians) / len(self.grid))

    def compute_pilot_terms(self, coefficients: Floats) -> PilotTerms:
        terms = []
        for model, group_weights, point_coefficients in zip(
            self._iterate_local_models(), self.grid, coefficients, strict=True
        ):
            influences = model.expansion.influences[:, 0]
            fits = [
                GroupFit(rows[:, :-1], rows[:, -1], 1.0, probabilities, influence)
                for (rows, probabilities), influence in zip(model.weighted_rows, influences, strict=True)
            ]
            metric = np.tensordot(point_coefficients, model.expansion.population.xx, 1)
            clusters = self.population.clusters
            terms.append(PilotTerms.from_fits(fits, group_weights, influences.sum(axis=0), metric, clusters))
        return jax.tree.map(lambda *fields: sum(fields), *terms)

    def _build_measure(self, separate_variance: bool, is_remainder: bool) -> Partial:
        return Partial(split_glm_excess, self._quadratic_terms, np.float64(is_remainder))

    @functools.cached_property
    def _quadratic_terms(self) -> QuadraticTerms:
        float_count = 4 * len(self.grid) * self.population.working_moments.xx.size
        require_memory(float_count, f"The formulas on {len(self.grid):,} points", "Use fewer.")
        expansions = [model.expansion for model in self._iterate_local_models()]
        return QuadraticTerms(
            np.array([-2 * expansion.population.xy for expansion in expansions]),
            np.array([expansion.population.xx for expansion in expansions]),
            np.array([expansion.influences[:, 0] for expansion in expansions]),
        )

    def _iterate_local_models(self) -> Iterator[LocalModel]:
        """Yield each grid point's model in turn, since each holds a copy of the rows."""
        population: Any = self.population
        for coef, group_weights in zip(self.path.coef, self.grid, strict=True):
            with use_host_scope():
                derivatives = np.asarray(call_compiled(_compute_three_derivatives, population.glm_rows, coef))
            row_count = population.glm_rows.row_count
            yield LocalModel.from_derivatives(population.weighted_rows, derivatives[:, :row_count], group_weights)


def _compute_three_derivatives(population: PopulationRows, coef: Array) -> Array:
    """Return the first three derivatives (3, N) of each row's loss under the model `coef`."""
    rows = population.rows
    eta = rows.x @ coef + rows.offset
    derivatives, (_, third_derivatives) = jax.jvp(
        functools.partial(population.loss.compute_derivatives, rows.y), (eta,), (jax.numpy.ones_like(eta),)
    )
    return jax.numpy.stack([*derivatives, third_derivatives])
