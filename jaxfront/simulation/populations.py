"""The base class of all populations."""

import abc
import copy
import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxfront.core.glm.scoring import PopulationRows
from jaxfront.core.sampling.population_path import PopulationPath
from jaxfront.core.sampling.samplers import Sampler
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import check_grid_memory, validate_group_values
from jaxfront.data.limits import MAX_GROUPS
from jaxfront.data.results import build_long_frame, format_values
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.formulas.moments import Moments, NonGaussianMoments, compute_group_risks
from jaxfront.formulas.systems import build_systems
from jaxfront.formulas.theory import FourthMoments
from jaxfront.models.least_squares.basis import Basis
from jaxfront.models.least_squares.summary import compute_factor_risks, normalize_joint_moments
from jaxfront.runtime.parallel import limit_blas_threads
from jaxfront.simulation.clusters import ClusterFrame
from jaxfront.simulation.glm_path import build_glm_path, compute_glm_risks

if TYPE_CHECKING:
    import pandas as pd

MIN_SHARE = 1e-13
"""At this share of a direction, a replicate's coefficient in it has three correct digits."""


class Population(abc.ABC):
    """What `sweep`, `excess_risk` and `allocate` draw from.

    Create a `GaussianPopulation`, an `EmpiricalPopulation` or a `SampledPopulation`.

    Attributes:
        groups: The K labels: in the order of a mapping's keys, or sorted if they come from rows.
        feature_names: The name of each coefficient.
        shares: (K,) each group's share of the population.
        loss: What models minimise, and what risks are the mean of.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), 4 * np.eye(2)], np.eye(2), shares=(3, 1))
        >>> isinstance(population, jf.Population), population.shares.tolist()
        (True, [0.75, 0.25])
    """

    groups: tuple[Any, ...]
    feature_names: tuple[str, ...]
    shares: Floats
    loss: Loss = SQUARED_ERROR
    glm_rows: PopulationRows | None = None
    """The working rows, if `loss` is not squared error. Fits and risks then need them, and not `working_moments`."""
    offset_sampler: Sampler | None = None
    """Draws the offsets of the rows that `raw_sampler` draws, if `glm_rows` has offsets."""
    basis: Basis
    """The change from the user's columns to well-conditioned working columns."""
    working_moments: Moments
    sampler: Sampler
    """Draws the moments of samples of working rows."""
    raw_sampler: Sampler
    """Draws the same samples in the user's units, with a first column of ones if there is an intercept."""
    categories: Mapping[str, tuple[Any, ...]] = MappingProxyType({})
    """The labels of each one-hot encoded column, including any baseline label, which has no feature."""
    clusters: ClusterFrame | None = None
    """If set, samples consist of clusters, and `sampler` does not apply."""
    is_pilot = False
    """Whether the population is itself a sample, whose sampling error a plan must allow for."""
    has_known_shares = True
    """Whether `shares` are those of the real population."""
    factors: Floats | None
    """(K, m, d + 1) square roots of `working_moments.joint`, if that is too imprecise to give a small risk."""
    min_share: float
    """The smallest nonzero share that a group has of any direction."""
    moments_type: type[Moments] = NonGaussianMoments
    """The type of `moments`, which tells `jaxfront.core` whether Gaussian draws represent the population."""
    is_diagonal = False
    """Whether there are two groups, whose working second moments are diagonal and of full rank."""
    is_well_specified = False
    """Whether each group is Gaussian and follows a linear model of the kind that is fitted."""
    has_exact_formula = False
    """Whether the excess risk of the known-covariance estimator has a closed form."""

    @property
    def moments(self) -> Moments:
        """The moments in the user's units, for `jaxfront.core`. An intercept is a first column of ones."""
        to_raw = self.basis.unshifted_inverse
        return self.moments_type.from_joint(to_raw.T @ self.working_moments.joint @ to_raw, self.shares)

    @property
    @abc.abstractmethod
    def fourth_moments(self) -> FourthMoments:
        """What the first-order formulas need beyond `moments`."""

    @functools.cached_property
    def min_eigenvalue(self) -> float:
        """The smallest nonzero eigenvalue of any group's standardised joint moments."""
        eigenvalues = np.linalg.eigvalsh(normalize_joint_moments(self.working_moments.joint))
        return min(self.min_share, float(eigenvalues[eigenvalues > MIN_SHARE].min(initial=1)))

    def compute_risks(self, coef: Floats) -> Floats:
        """Compute the true risks of linear models.

        Args:
            coef: (L, d) coefficients in the population's working basis. For the squared errors of coefficients in
                the user's units, call `core.risks(population.moments, coef)`.

        Returns:
            (L, K) each group's mean loss.
        """
        if self.glm_rows is not None:
            return compute_glm_risks(self.glm_rows, coef)
        if self.factors is None:
            return compute_group_risks(self.working_moments, coef)
        return compute_factor_risks(self.factors, np.column_stack([-coef, np.ones(len(coef))]))

    def with_shares(self, shares: Any) -> Self:
        """Copy the population with other shares.

        Args:
            shares: (K,) the groups' relative sizes, or a mapping by label.

        Returns:
            A population with the same draws, and another proportional split in `allocate`.

        Raises:
            ValueError: If a share is missing or not positive.
        """
        population = copy.copy(self)
        population._set_shares(shares)
        return population

    def _set_shares(self, shares: Any) -> None:
        shares = validate_positive_values(shares, self.groups, "shares")
        self.shares = shares / shares.sum()
        self.has_known_shares = True

    def compute_fingerprint(self) -> Floats:
        """Return a checksum of each raw column and its scale (2, p), which do not depend on the working basis."""
        return compute_checksums(self._get_defining_rows() @ self.basis.unshifted_inverse)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per group, with its share and the risk of its best linear model."""
        group_coef = build_population_path(self, np.eye(len(self.groups))).coef
        return build_long_frame(self.groups, share=self.shares, best_risk=np.diagonal(self.compute_risks(group_coef)))

    def __repr__(self) -> str:
        suffix = " and an intercept" if self.basis.intercept else ""
        suffix += "" if self.glm_rows is None else f", {self.loss.name}"
        return f"{type(self).__name__}(groups {format_values(self.groups)}, {len(self.feature_names)} features{suffix})"

    @abc.abstractmethod
    def _get_defining_rows(self) -> Floats:
        """Return working rows that determine the population's draws."""

    def _require_resolvable(self, expected_ranks: Any) -> None:
        """Raise `InputError` unless the working moments resolve the ranks that the groups' data have."""
        rank_deficits = expected_ranks - build_systems(self.working_moments.xx, np.eye(len(self.groups))).ranks
        if (rank_deficits > 0).any():
            subject = f"Group {self.groups[np.argmax(rank_deficits)]!r}"
        elif self.min_share < MIN_SHARE:
            subject = "Some group"
        else:
            return
        raise InputError(
            f"{subject} varies too little in some feature, against another group's scale or offset in it, for a "
            "simulation in float64. Remove outliers, or transform the feature."
        )


def compute_checksums(rows: Floats) -> Floats:
    """Return a checksum of each column of `rows` (n, p) that depends on their order, and its scale (2, p)."""
    return np.array([np.cos(np.arange(len(rows))) @ rows, np.hypot.reduce(rows, axis=0)])


def require_population(population: Any, name: str = "population") -> None:
    """Raise `TypeError` unless `population`, the value of the parameter `name`, is a `Population`."""
    if not isinstance(population, Population):
        raise TypeError(
            f"{name} must be a GaussianPopulation, EmpiricalPopulation or SampledPopulation, not "
            f"{type(population).__name__}."
        )


def infer_groups(**arguments: Any) -> tuple[Any, ...]:
    """Return the keys of the first mapping among `arguments`, or else the indices of the first argument."""
    name = next((name for name, value in arguments.items() if hasattr(value, "keys")), next(iter(arguments)))
    value = arguments[name]
    groups = tuple(value.keys() if hasattr(value, "keys") else range(len(value)))
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise InputError(Parameter(name), f" must have from 2 to {MAX_GROUPS:,} groups, not {len(groups):,}.")
    return groups


def validate_positive_values(values: Any, groups: tuple[Any, ...], name: str) -> Floats:
    """Return a positive number (K,) for each group, from the parameter `name`."""
    array = validate_group_values(values, groups, name)
    if (array <= 0).any():
        raise InputError(Parameter(name), f" must be positive, not {format_values(array)}.")
    return array


def build_population_path(population: Population, grid: Floats) -> Any:
    """Return the `PopulationPath` or `GlmPopulationPath` over `grid` (L, K). Raise `ValueError` beyond the memory."""
    moments = population.working_moments
    if population.glm_rows is not None:
        return build_glm_path(population.glm_rows, moments, population.basis.intercept, grid)
    check_grid_memory(grid, moments.xy.shape[1])
    with limit_blas_threads():
        return PopulationPath.from_moments(moments, grid, population.is_diagonal, population.min_share)
