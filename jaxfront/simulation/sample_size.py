"""Validation of sample sizes, and the sizes that an estimator needs.

Least squares on p coefficients needs p rows to exist, p + 2 for a finite expected risk, and p + 4 for that
risk to have a finite variance. A Monte Carlo mean below those sizes looks finite and means nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfront.core.sampling.population_path import PopulationPath
from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_group_values
from jaxfront.data.scalars import validate_choice, validate_integer
from jaxfront.formulas.losses import SQUARED_ERROR, Loss

BUILTIN_ESTIMATORS = ("empirical", "known_covariance")
MAX_SAMPLE_SIZE = 10**12
"""Sizes are held in float64, which is exact up to 2^53, so a sum of 9,000 sizes of this limit is still exact."""

# The residual degrees of freedom, n - p, that each property requires.
DOF_FOR_ESTIMATE = 0
DOF_FOR_FINITE_MEAN = 2
DOF_FOR_FINITE_VARIANCE = 4


def validate_sizes(sizes: Any, groups: Sequence[Any], name: str = "sizes", minimum: int = 1) -> Integers:
    """Return (K,) row counts from a mapping by label, a sequence in the order of `groups`, or one count for all."""
    values = validate_group_values(sizes, groups, name).tolist()
    return np.array(
        [validate_integer(int(size) if size.is_integer() else size, name, minimum, MAX_SAMPLE_SIZE) for size in values]
    )


def list_estimators(loss: Loss) -> tuple[str, ...]:
    """Return the built-in estimators under `loss`. Eq 13 is specific to squared error."""
    return BUILTIN_ESTIMATORS if loss == SQUARED_ERROR else BUILTIN_ESTIMATORS[:1]


def validate_estimator(estimator: Any, loss: Loss) -> None:
    """Raise `InputError` unless `estimator` is a built-in estimator under `loss`."""
    validate_choice(estimator, "estimator", BUILTIN_ESTIMATORS)
    if estimator not in list_estimators(loss):
        raise InputError(
            Parameter("estimator", estimator),
            f" exists only for squared error, and the population has the {loss.name}.",
        )


def compute_residual_dof(path: PopulationPath, sizes: Any, estimator: str) -> Floats:
    """Return (L, 1) rows minus coefficients. Eq 12 pools the weighted groups; eq 13 fits each alone."""
    is_weighted = path.systems.group_weights > 0
    if estimator == "known_covariance":
        return np.where(is_weighted, sizes - path.ranks, np.inf).min(axis=1, keepdims=True)
    return (is_weighted @ sizes - path.systems.ranks)[:, None].astype(float)


def mask_undefined(values: Floats, residual_dof: Floats, required_dof: int) -> Floats:
    """Return `values`, with infinity where `residual_dof` < `required_dof`, and NaN where there is no estimate."""
    return np.where(residual_dof >= required_dof, values, np.where(residual_dof >= DOF_FOR_ESTIMATE, np.inf, np.nan))


def describe_shortfalls(estimator: str, residual_dof: Floats) -> list[str]:
    """Return a note for each property that `estimator` lacks at some grid point, the most severe first."""
    problems = (
        (-np.inf, DOF_FOR_ESTIMATE, "does not exist"),
        (DOF_FOR_ESTIMATE, DOF_FOR_FINITE_MEAN, "has an infinite expected risk"),
        (
            DOF_FOR_FINITE_MEAN,
            DOF_FOR_FINITE_VARIANCE,
            "has a risk of infinite variance, so that its mean has no standard error,",
        ),
    )
    return [
        f"The {estimator} estimator {problem} at {is_affected.sum()} of {len(residual_dof)} points: "
        f"it is short of rows by {required_dof - residual_dof[is_affected].min():.0f}."
        for min_dof, required_dof, problem in problems
        if (is_affected := (min_dof <= residual_dof) & (residual_dof < required_dof)).any()
    ]
