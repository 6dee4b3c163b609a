"""The path of a population that is fitted with a loss other than squared error."""

import numpy as np

from jaxfront.core.glm.replicates import GlmPopulationPath
from jaxfront.core.glm.scoring import PopulationRows
from jaxfront.core.glm.separation import SeparationRule
from jaxfront.core.kernels import call_compiled
from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.chunks import Inputs
from jaxfront.data.dataset import Dataset
from jaxfront.data.grid import check_grid_memory
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.systems import build_systems
from jaxfront.models.glm.design import PRIOR_STRENGTH, Design
from jaxfront.models.glm.solver import SEPARATION_WEIGHT, Solver
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.runtime.parallel import limit_blas_threads


def build_glm_path(
    population: PopulationRows, moments: Moments, has_intercept: bool, grid: Floats
) -> GlmPopulationPath:
    """Return the path over `grid` (L, K) of `population`, whose working moments are `moments`.

    It is fitted as in `fit_frontier`, which compiles nothing.

    Raises:
        ValueError: If the grid exceeds the memory, or the loss has no minimum, as when all targets are 0.
    """
    check_grid_memory(grid, moments.xy.shape[1])
    x, y, offset, groups, shares = (column[: population.row_count] for column in population.rows)
    inputs = Inputs(x[:, has_intercept:], y, groups, shares * moments.count[groups], offset=offset)
    with limit_blas_threads():
        design = Design.from_dataset(Dataset.from_inputs(inputs, has_intercept, loss=population.loss), population.loss)
        solver = Solver.from_design(design, 0.0)
        fitted_weights = solver.settle_weights(grid)
        solutions = solver.solve(fitted_weights)
        systems = build_systems(moments.xx, grid)
        ranks = build_systems(moments.xx, np.eye(population.group_count)).ranks
    return GlmPopulationPath(
        population=population,
        rule=SeparationRule(np.float64(PRIOR_STRENGTH), np.float64(SEPARATION_WEIGHT), np.bool_(has_intercept)),
        systems=systems,
        ranks=ranks,
        coef=solutions.coef @ design.parameter_matrix[not has_intercept :].T,
        is_separated=solver.prior_features.any() | (fitted_weights > grid).any(axis=1),
        risks=solutions.risks,
        risk_unit=_choose_risk_unit(solutions.risks),
    )


def _choose_risk_unit(risks: Floats) -> np.float64:
    return np.max(risks, initial=0, where=np.isfinite(risks)) or np.float64(1)


def compute_glm_risks(population: PopulationRows, coef: Floats) -> Floats:
    """Return the risks (L, K) of the working coefficients `coef` (L, d)."""
    with use_float64_scope():
        return np.asarray(call_compiled(PopulationRows.compute_risks, population, np.asarray(coef, float)))


def build_test_path(
    path: GlmPopulationPath, test_population: PopulationRows, feature_change: Floats, group_order: list[int]
) -> GlmPopulationPath:
    """Return `path` with the rows and the risks of `test_population`.

    `feature_change` maps the test features to the training basis, and `group_order` has the index among the test
    groups of each training group.
    """
    rows = test_population.rows
    rows = rows._replace(x=rows.x @ feature_change, groups=np.argsort(group_order).astype(np.int32)[rows.groups])
    test_population = PopulationRows.from_rows(rows, test_population.row_count, len(group_order), test_population.loss)
    risks = compute_glm_risks(test_population, path.coef)
    return path._replace(population=test_population, risks=risks, risk_unit=_choose_risk_unit(risks))


def describe_separation(is_population_separated: Mask, separated_draws: Integers | None, replicates: int) -> list[str]:
    """Return notes on the grid points (L,) at which the population, and any replicates, have no finite optimum."""
    point_count = len(is_population_separated)
    notes = []
    if is_population_separated.any():
        notes.append(
            f"At {is_population_separated.sum()} of {point_count} points the population's own rows are separated, as "
            "by a category with only one outcome. Its model there is the finite one of fit_frontier, and the "
            "first-order formulas do not hold."
        )
    if separated_draws is not None and separated_draws.any():
        notes.append(
            f"At {np.count_nonzero(separated_draws)} of {point_count} points, up to {separated_draws.max():,} of "
            f"{replicates:,} replicates had separated rows, and so no finite optimum. They get the finite model "
            "of fit_frontier, and are included in every figure: see separated_draws."
        )
    return notes
