"""One estimator's excess risk as a function of the design, by formula or by simulation."""

import functools
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxfront.core.sampling.excess_measures import (
    split_by_noise,
    split_empirical,
    split_known_covariance,
    split_known_covariance_remainder,
    split_remainder,
)
from jaxfront.data.array_types import Floats, Integers
from jaxfront.formulas.designs import Design, DesignRates, compute_cluster_rates
from jaxfront.formulas.theory import Excess, Expansion, FourthMoments, compute_known_covariance_excess
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.clusters import ClusterFrame
from jaxfront.simulation.gaussian import GaussianPopulation
from jaxfront.simulation.monte_carlo import MonteCarlo
from jaxfront.simulation.pilot_terms import GroupFit, PilotTerms
from jaxfront.simulation.populations import Population, build_population_path
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.sample_size import compute_residual_dof, validate_estimator


class ExcessEvaluator:
    """The excess risk (L, K) of `estimator` on `population` over `grid` (L, K), for any design."""

    simulation_type = MonteCarlo

    def __init__(self, population: Population, grid: Floats, estimator: str) -> None:
        validate_estimator(estimator, population.loss)
        self.population = population
        self.grid = grid
        self.estimator = estimator
        self.is_known_covariance = estimator == "known_covariance"
        self.has_exact_formula = self.is_known_covariance and population.has_exact_formula
        self.path = build_population_path(population, grid)

    @functools.cached_property
    def expansion(self) -> Expansion:
        """The terms that the closed forms share."""
        moments = self.population.working_moments
        point_count = len(self.grid)
        require_memory(5 * point_count * moments.xx.size, f"The formulas on {point_count:,} points", "Use fewer.")
        return Expansion.from_population(moments, self.grid, self.population.compute_risks)

    @property
    def ranks(self) -> Integers:
        """(K,) the coefficients that each group determines alone."""
        return self.path.ranks

    @functools.cached_property
    def population_risks(self) -> Floats:
        """(L, K) the risks with unlimited rows."""
        return self.population.compute_risks(self.path.coef)

    @functools.cached_property
    def rates(self) -> tuple[DesignRates, DesignRates, DesignRates]:
        """The result of `compute_expansion_rates`."""
        population = self.population
        return compute_expansion_rates(
            self.expansion, population.fourth_moments, population.clusters, self.is_known_covariance
        )

    def compute_feature_scales(self) -> Floats:
        """Return each group's root mean squared norm (K,) of its features, in the metric of the pooled fit."""
        mean_inverse = self.expansion.influences.sum(axis=0).mean(axis=0)
        return np.sqrt(np.sum(mean_inverse * self.population.working_moments.xx, axis=(1, 2)))

    def compute_pilot_terms(self, coefficients: Floats) -> PilotTerms:
        """Return the pilot's contributions to the sum of `coefficients` (L, K) times the squared distances."""
        population: Any = self.population
        expansion, xx = self.expansion, population.working_moments.xx
        inverses = expansion.influences.sum(axis=0)
        terms = []
        for index, coef in enumerate(expansion.coef):
            group_coef, fit_influences = [coef] * len(xx), expansion.influences[:, index]
            if self.is_known_covariance:
                group_coef, fit_influences = expansion.group_coef, np.linalg.pinv(xx, rtol=1e-10, hermitian=True)
            fits = [
                GroupFit(rows[:, :-1], rows[:, -1] - rows[:, :-1] @ model, 1.0, probabilities, influence)
                for (rows, probabilities), model, influence in zip(
                    population.weighted_rows, group_coef, fit_influences, strict=True
                )
            ]
            metric = np.tensordot(coefficients[index], xx, 1)
            terms.append(PilotTerms.from_fits(fits, self.grid[index], inverses[index], metric, population.clusters))
        return jax.tree.map(lambda *fields: sum(fields), *terms)

    def compute_residual_dof(self, sizes: Any) -> Floats:
        """Return (L, 1) rows minus coefficients."""
        return compute_residual_dof(self.path, sizes, self.estimator)

    def compute_first_order(self, design: Design) -> Excess:
        """Return the excess risk to first order in the inverse counts."""
        return Excess(*(rates.evaluate(design).reshape(self.grid.shape) for rates in self.rates))

    def compute_exact(self, design: Design) -> Excess:
        """Return eq 13's excess risk, which is all variance. It requires `has_exact_formula`."""
        population = self.population
        assert isinstance(population, GaussianPopulation)
        noise_variances = self.expansion.noise_variances.ravel()
        inverses = self.expansion.influences.sum(axis=0)
        means = population.working_means[:, :-1]
        variance = compute_known_covariance_excess(
            population.working_moments, noise_variances, means, inverses, self.grid, design.sizes
        )
        return Excess(variance, np.zeros_like(variance), np.zeros_like(variance))

    def simulate_components(
        self, design: Design, replicates: int, seed: int, separate_variance: bool = False
    ) -> ReplicateMoments:
        """Return the moments of the variance, bias and cross term.

        The bias includes the variance, unless `separate_variance` is set and the estimator is eq 12.
        """
        return self._simulate(self._build_measure(separate_variance, False), design, replicates, seed)

    def estimate_excess(self, design: Design, replicates: int, seed: int) -> tuple[Floats, Floats, Floats]:
        """Return the simulated excess risk (L, K), its standard error, and that without the cross term.

        For independent rows, the first-order error's squared norm is a control variate, since the formula is its
        exact mean. The relative standard error then falls with the sizes as it does with `replicates`.
        """
        if design.n_clusters is None:
            moments = self._simulate(self._build_measure(False, True), design, replicates, seed)
            first_order = self.compute_first_order(design)
            excess = moments.mean.sum(axis=0) + first_order.variance + first_order.bias
        else:
            moments = self.simulate_components(design, replicates, seed)
            excess = moments.mean.sum(axis=0)
        return excess, moments.compute_stderr([1, 1, 1]), moments.compute_stderr([1, 1, 0])

    def _build_measure(self, separate_variance: bool, is_remainder: bool) -> Partial:
        """Return the measure of the components. With `is_remainder`, the bias is net of its first-order part."""
        if self.is_known_covariance:
            return Partial(split_known_covariance_remainder if is_remainder else split_known_covariance)
        if is_remainder:
            return Partial(split_remainder)
        return Partial(split_by_noise if separate_variance else split_empirical)

    def _simulate(self, measure: Partial, design: Design, replicates: int, seed: int) -> ReplicateMoments:
        if design.n_clusters is None:
            design = Design(np.maximum(design.sizes, 1))
        return self.simulation_type(self.population, self.path, measure, Excess._fields, design, seed).run(replicates)


def compute_expansion_rates(
    expansion: Expansion, fourth_moments: FourthMoments, clusters: ClusterFrame | None, known_covariance: bool
) -> tuple[DesignRates, DesignRates, DesignRates]:
    """Return the rates of the variance, the bias and the cross term, for the flattened (L, K) excess risks.

    With clusters, the bias holds the sum of the first two.
    """
    rates = expansion.compute_first_order_rates(fourth_moments, known_covariance)
    if clusters is None:
        variance, bias, cross = (DesignRates(term.reshape(len(term), -1)) for term in rates)
        return variance, bias, cross
    require_memory(8 * rates.cross.size * len(rates.cross), "The formulas for clusters", "Use fewer groups.")
    row_rates = np.array([rates.variance + rates.bias, rates.cross])
    bias, cross = compute_cluster_rates(clusters.moments, expansion, row_rates, known_covariance)
    return jax.tree.map(np.zeros_like, bias), bias, cross


def build_evaluator(population: Population, grid: Floats, estimator: str) -> ExcessEvaluator:
    """Return the evaluator for the kind of model that `population` is fitted with."""
    if population.glm_rows is None:
        return ExcessEvaluator(population, grid, estimator)
    from jaxfront.simulation.glm_evaluator import GlmExcessEvaluator  # a subclass, so its module imports this one

    return GlmExcessEvaluator(population, grid, estimator)
