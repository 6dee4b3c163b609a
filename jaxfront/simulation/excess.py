"""The decomposition of each group's excess risk."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError
from jaxfront.data.grid import find_central_point, validate_point_or_grid
from jaxfront.data.results import Result, build_long_frame, describe_design, format_values
from jaxfront.data.scalars import validate_choice
from jaxfront.simulation.bounds import compute_bound_rates
from jaxfront.simulation.designs import validate_design
from jaxfront.simulation.evaluator import ExcessEvaluator, build_evaluator
from jaxfront.simulation.glm_path import describe_separation
from jaxfront.simulation.populations import Population, require_population
from jaxfront.simulation.sample_size import (
    DOF_FOR_ESTIMATE,
    DOF_FOR_FINITE_MEAN,
    DOF_FOR_FINITE_VARIANCE,
    describe_shortfalls,
    mask_undefined,
)

if TYPE_CHECKING:
    import pandas as pd

CONTRASTS = {
    "variance": (1, 0, 0),
    "bias": (0, 1, 0),
    "cross": (0, 0, 1),
    "variance_plus_bias": (1, 1, 0),
    "total": (1, 1, 1),
}
"""Each reported term as a combination of the evaluator's variance, bias and cross term."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ExcessRisk(Result):
    """Each group's expected risk above that on the population's frontier. Arrays are (K,), or (L, K) on a grid.

    Attributes:
        groups: The K labels.
        sizes: (K,) the rows in each sample. For whole clusters, their expected number, rounded.
        group_weights: The point or the grid.
        estimator: "empirical" or "known_covariance".
        method: "exact", "simulation" or "first_order".
        variance: The term due to noise. None unless the linear model is correct, since only then does it separate
            from the bias.
        bias: The term due to sampling the covariances. None whenever `variance` is.
        cross: The term due to the fit's mean moving along the frontier. It moves risk from one group to another.
        variance_plus_bias: The mean squared distance from the population's model. Under another loss, the risk's
            rise above its tangent at that model.
        total: `variance_plus_bias` + `cross`.
        stderrs: The Monte Carlo standard error of each term by name; 0 for a formula. `stderr` is the total's.
        deficient_draws: As in a `Sweep`.
        notes: Why any value is NaN or infinite.
        n_clusters: The clusters in each sample, or None if rows are independent.
        separated_draws: As in a `Sweep`, for a simulation. Otherwise None.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> excess = jf.excess_risk(population, sizes=50, method="first_order")
        >>> excess.variance.round(3).tolist(), excess.bias.round(3).tolist()
        ([0.02, 0.02], [0.015, 0.015])
    """

    groups: tuple[Any, ...]
    sizes: Integers
    group_weights: Floats
    estimator: str
    method: str
    variance: Floats | None
    bias: Floats | None
    cross: Floats
    variance_plus_bias: Floats
    total: Floats
    stderrs: dict[str, Floats]
    deficient_draws: int
    notes: tuple[str, ...]
    _population: Population
    n_clusters: int | None = None
    separated_draws: Integers | None = None

    @property
    def risk_name(self) -> str:
        """What the risks are, such as "mean log loss"."""
        return self._population.loss.risk_name

    @property
    def stderr(self) -> Floats:
        """The Monte Carlo standard error of the total."""
        return self.stderrs["total"]

    def rates(self) -> "pd.DataFrame":
        """Evaluate the paper's bounds, corrected, with every constant factor set to 1.

        Returns:
            One row per result, side of the bound, grid point and group.

        Raises:
            ValueError: Unless the population has two Gaussian groups, each with eigenvalues within a factor of 3.
        """
        return compute_bound_rates(self._population, self.sizes, np.atleast_2d(self.group_weights))

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per grid point and group."""
        terms = {name: getattr(self, name) for name in CONTRASTS}
        return build_long_frame(self.groups, np.atleast_2d(self.group_weights), **terms, stderr=self.stderr)

    def __repr__(self) -> str:
        grid = np.atleast_2d(self.group_weights)
        point = find_central_point(grid)
        names = ("cross", "variance_plus_bias") if self.variance is None else ("variance", "bias", "cross")
        lines = [
            f"ExcessRisk({self.estimator}, {self.method}, {describe_design(self.sizes, self.n_clusters)}, "
            f"at weights {format_values(grid[point])})"
        ]
        for name in (*names, "total", "stderr"):
            lines.append(f"  {name} {format_values(np.atleast_2d(getattr(self, name))[point])}")
        if len(grid) > 1:
            lines.append(f"That is one of {len(grid)} lambdas or weight vectors.")
        return "\n".join([*lines, *self.notes])


def excess_risk(
    population: Population,
    sizes: Any = None,
    lam: Any = 0.5,
    estimator: str = "empirical",
    *,
    n_clusters: int | None = None,
    method: str = "auto",
    replicates: int = 10_000,
    seed: int = 0,
) -> ExcessRisk:
    """Split each group's excess risk into variance, bias and cross term.

    Args:
        population: What the samples are drawn from.
        sizes: The rows in a sample: one count for all groups, or one for each. With clusters, they are drawn without
            replacement from the drawn clusters. By default those are kept whole.
        lam: A lambda, a weight for each group, or a grid: an array of lambdas, or (L, K) weights. With two
            groups a plain sequence is a grid. The default 0.5 means equal weights for any number of groups.
        estimator: "empirical" (eq 12) or "known_covariance" (eq 13, only for squared error).
        n_clusters: The clusters in a sample. A population with `clusters` requires it.
        method: "auto" is exact where there is a formula, and otherwise "simulation". "first_order" needs no
            simulation, and is too low when a group has only a few rows for each feature.
        replicates: The number of samples that a simulation draws.
        seed: Fixes the draws.

    Returns:
        An `ExcessRisk`, with each term and its Monte Carlo standard error.

    Raises:
        TypeError: If `population` is not a `Population`.
        ValueError: If an argument is invalid, or the estimator exists at no point with these `sizes`.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> excess = jf.excess_risk(population, sizes=23, estimator="known_covariance")
        >>> excess.method, excess.total.round(3).tolist()
        ('exact', [0.05, 0.05])
    """
    require_population(population)
    validate_choice(method, "method", ("auto", "simulation", "first_order"))
    design = validate_design(population, sizes, n_clusters)
    sizes = np.rint(design.sizes).astype(int)
    group_weights = validate_point_or_grid(lam, population.groups)
    evaluator = build_evaluator(population, np.atleast_2d(group_weights), estimator)
    residual_dof = evaluator.compute_residual_dof(sizes)
    notes = describe_shortfalls(estimator, residual_dof)
    if (residual_dof < DOF_FOR_ESTIMATE).all():
        raise InputError(notes[0], remedies=[("draw more rows",)])
    if method == "auto":
        method = "exact" if evaluator.has_exact_formula else "simulation"

    contrasts = _select_contrasts(evaluator)
    if method == "simulation":
        moments = evaluator.simulate_components(design, replicates, seed, population.is_well_specified)
        components = moments.mean
        deficient_count = moments.deficient_count
        separated_counts = moments.separated_counts
        stderrs = {
            name: mask_undefined(moments.compute_stderr(contrast), residual_dof, DOF_FOR_FINITE_VARIANCE)
            for name, contrast in contrasts.items()
        }
    else:
        compute_components = evaluator.compute_exact if method == "exact" else evaluator.compute_first_order
        components = np.array(compute_components(design))
        deficient_count = 0
        separated_counts = None
        stderrs = {name: np.zeros_like(components[0]) for name in contrasts}
        # A formula has no Monte Carlo error, so an infinite variance needs no note.
        notes = describe_shortfalls(estimator, np.where(residual_dof < DOF_FOR_FINITE_MEAN, residual_dof, np.inf))
    if population.glm_rows is not None:
        notes += describe_separation(evaluator.path.is_separated, separated_counts, replicates)
        if not np.isfinite(components).all():
            notes.append("Some replicates' risks are NaN or infinite, so their mean is too. `sweep` counts them.")

    terms: dict[str, Any] = dict.fromkeys(CONTRASTS)
    for name, contrast in contrasts.items():
        term = mask_undefined(np.tensordot(contrast, components, 1), residual_dof, DOF_FOR_FINITE_MEAN)
        terms[name] = term.reshape(group_weights.shape)
    return ExcessRisk(
        population.groups,
        sizes,
        group_weights,
        estimator,
        method,
        **terms,
        stderrs={name: stderr.reshape(group_weights.shape) for name, stderr in stderrs.items()},
        deficient_draws=deficient_count,
        notes=tuple(notes),
        _population=population,
        n_clusters=design.n_clusters,
        separated_draws=separated_counts,
    )


def _select_contrasts(evaluator: ExcessEvaluator) -> dict[str, tuple[int, int, int]]:
    """Return the contrasts of the terms that are defined for the evaluator's population and estimator."""
    if not evaluator.population.is_well_specified:
        return {name: contrast for name, contrast in CONTRASTS.items() if name not in ("variance", "bias")}
    if evaluator.is_known_covariance:  # under a correct model eq 13 is unbiased, so all of its error is variance
        return CONTRASTS | {"variance": CONTRASTS["variance_plus_bias"], "bias": (0, 0, 0)}
    return CONTRASTS
