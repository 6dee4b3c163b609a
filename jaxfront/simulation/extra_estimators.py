"""The estimators that a sweep runs beside the built-in ones: ridge, and the user's."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import Partial

from jaxfront.core.glm.measures import RidgeSettings, score_glm_estimators
from jaxfront.core.linear.ridge import ridge_path
from jaxfront.core.sampling.draws import convert_to_key
from jaxfront.core.sampling.row_estimators import RowEstimators
from jaxfront.core.sampling.sweep import fit_in_coordinates, score_estimators
from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import format_values
from jaxfront.data.scalars import validate_ridge
from jaxfront.formulas.losses import Loss
from jaxfront.formulas.moments import Moments
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.populations import Population
from jaxfront.simulation.runner.job import ReplicateCost
from jaxfront.simulation.sample_size import BUILTIN_ESTIMATORS
from jaxfront.simulation.user_functions import UserFunction, trace_functions, validate_functions

ROW_COPY_COUNT = 4
"""The arrays of the rows' size that a Gaussian draw holds: the normals, the frame, and the rows before and after the
factor."""


@dataclasses.dataclass(frozen=True)
class ExtraEstimators:
    """The validated arguments `ridge`, `estimators` and `row_estimators` of `sweep`.

    Attributes:
        population: What the samples are drawn from.
        sizes: (K,) the rows in each replicate.
        ridge: The penalty, "loo", or 0 for no ridge estimator.
        estimators: The user's functions of a sample's moments.
        row_estimators: The user's functions of its rows.
    """

    population: Population
    sizes: Integers
    ridge: float | str
    estimators: dict[str, UserFunction]
    row_estimators: dict[str, UserFunction]

    @classmethod
    def from_arguments(
        cls, population: Population, sizes: Integers, grid: Floats, ridge: Any, estimators: Any, row_estimators: Any
    ) -> Self:
        """Validate the arguments, and trace the functions in the dtype of `grid`."""
        ridge = validate_ridge(ridge)
        reserved_names = [*BUILTIN_ESTIMATORS, "ridge"] if ridge else BUILTIN_ESTIMATORS
        estimators = validate_functions(estimators, "estimators", reserved_names)
        row_estimators = validate_functions(row_estimators, "row_estimators", [*reserved_names, *estimators])
        coef_shape = (len(grid), len(population.feature_names) + population.basis.intercept)
        traced_estimators = {}
        if estimators:
            example_sample = Moments(*(field.astype(grid.dtype) for field in population.moments))
            traced_estimators = trace_functions(estimators, "estimators", (example_sample, grid), coef_shape)
        traced_row_estimators = {}
        if population.glm_rows is not None:
            _require_glm_estimators(population.loss, ridge, estimators)
        if row_estimators and population.clusters is not None:
            raise InputError(
                Parameter("row_estimators"),
                " need a fixed number of rows, which a sample of clusters does not have. For squared error, pass "
                "functions of the moments as ",
                Parameter("estimators"),
                ".",
            )
        if row_estimators:
            subject = f"With row_estimators, one replicate at sizes {format_values(sizes)}"
            remedy = "Use smaller sizes, or pass functions of the moments as estimators."
            require_memory(_count_row_floats(population, sizes), subject, remedy)
            arguments = (*_build_row_types(int(sizes.sum()), coef_shape[1], grid.dtype), grid)
            if population.offset_sampler is not None:
                arguments += (arguments[2],)  # the offsets have the type of y
            traced_row_estimators = trace_functions(row_estimators, "row_estimators", arguments, coef_shape)
        return cls(population, sizes, ridge, traced_estimators, traced_row_estimators)

    @property
    def names(self) -> tuple[str, ...]:
        """The estimators' names, in the order of their outputs."""
        return (*(["ridge"] if self.ridge else []), *self.estimators, *self.row_estimators)

    def build_measure(self, test_path: Any) -> Partial:
        """Return the measure that scores the built-in estimators and these, on `test_path` unless it is None."""
        row_estimators = self._build_row_estimators()
        if self.population.glm_rows is None:
            estimators = self._build_moment_estimators()
            return Partial(score_estimators, estimators, row_estimators=row_estimators, test_path=test_path)
        ridge = RidgeSettings(np.float64(self.ridge), self._to_shifted[:-1, :-1]) if self.ridge else None
        return Partial(score_glm_estimators, ridge, row_estimators, test_path)

    @property
    def _to_shifted(self) -> Floats:
        """The matrix from working rows to shifted ones, which give a raw ridge fit without its cancellation."""
        basis = self.population.basis
        return basis.inverse if basis.intercept else basis.inverse[:, 1:]

    def _build_moment_estimators(self) -> tuple[Partial, ...]:
        """Return ridge, if requested, and `estimators`, as functions of a sample's working moments."""
        basis = self.population.basis
        fits = [
            Partial(fit_in_coordinates, estimator.traced, basis.unshifted_inverse)
            for estimator in self.estimators.values()
        ]
        if not self.ridge:
            return tuple(fits)
        fit_ridge = _fit_ridge_with_intercept if basis.intercept else _fit_ridge_without_intercept
        penalty = None if self.ridge == "loo" else np.float64(self.ridge)
        return (Partial(fit_in_coordinates, Partial(fit_ridge, penalty), self._to_shifted), *fits)

    def _build_row_estimators(self) -> RowEstimators | None:
        """Return `row_estimators` with the sampler of their rows, or None if there are none."""
        if not self.row_estimators:
            return None
        functions = tuple(estimator.traced for estimator in self.row_estimators.values())
        population = self.population
        to_raw = population.basis.unshifted_inverse
        sizes = tuple(self.sizes.tolist())
        return RowEstimators(functions, population.raw_sampler, to_raw, sizes, population.offset_sampler)

    def add_row_cost(self, cost: ReplicateCost, point_count: int) -> ReplicateCost:
        """Return `cost` plus that of the rows, and of a weighted Gram matrix per row estimator and grid point."""
        if not self.row_estimators:
            return cost
        fit_count = len(self.row_estimators) * point_count
        row_count = float(self.sizes.sum())
        float_count = _count_row_floats(self.population, self.sizes) + fit_count * row_count
        return cost.add_work(
            float_count, 2 * (ROW_COPY_COUNT + fit_count) * row_count * len(self.population.basis.shift) ** 2
        )

    def describe_settings(self) -> dict[str, Any]:
        """Return what identifies the estimators in a checkpoint."""
        return {
            "ridge": self.ridge,
            "estimators": {name: function.compute_digests() for name, function in self.estimators.items()},
            "row_estimators": {name: function.compute_digests() for name, function in self.row_estimators.items()}
            or None,
        }


def _require_glm_estimators(loss: Loss, ridge: float | str, estimators: Mapping[str, Any]) -> None:
    """Raise `InputError` for the estimators that exist only for squared error."""
    if ridge == "loo":
        raise InputError(
            Parameter("ridge", "loo"), f" exists only for squared error. With the {loss.name}, pass a number."
        )
    if estimators:
        raise InputError(
            Parameter("estimators"),
            f" are functions of a sample's moments, which do not determine a fit under the {loss.name}. Pass "
            "functions of the rows as ",
            Parameter("row_estimators"),
            ".",
        )


def _count_row_floats(population: Population, sizes: Integers) -> float:
    return ROW_COPY_COUNT * float(sizes.sum()) * len(population.basis.shift)


def _build_row_types(row_count: int, column_count: int, dtype: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Return the types of a row estimator's arguments key, x, y and groups."""
    key = jax.eval_shape(convert_to_key, np.zeros(2, np.uint32))
    x = jax.ShapeDtypeStruct((row_count, column_count), dtype)
    return key, x, jax.ShapeDtypeStruct((row_count,), dtype), jax.ShapeDtypeStruct((row_count,), np.int64)


# Two module-level functions, since `intercept` must be static and a closure would compile again on every call.
def _fit_ridge_with_intercept(ridge: Any, sample: Moments, grid: Any) -> Any:
    return ridge_path(sample, grid, ridge, intercept=True)


def _fit_ridge_without_intercept(ridge: Any, sample: Moments, grid: Any) -> Any:
    return ridge_path(sample, grid, ridge, intercept=False)
