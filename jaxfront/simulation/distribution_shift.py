"""Scoring the fits of one population on another."""

from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.precision import FLOAT64_PRECISION
from jaxfront.data.results import format_values
from jaxfront.models.least_squares.basis import Basis
from jaxfront.simulation.glm_path import build_test_path
from jaxfront.simulation.populations import Population, require_population

MAX_ROUND_TRIP_ERROR = 1e-6
"""The relative change allowed in the test features on a round trip through the training basis. Populations are
refused at about the same ratio between two groups' scales."""


class DistributionShift(NamedTuple):
    """A training population's path, scored on a test population.

    Attributes:
        path: The training path with the test population's `xx`, `slopes` and `risk_unit`, in the training working
            basis. Its `compute_excess_risks` gives a model's test risks minus those of the training path. Under a
            loss other than squared error, it has the test population's rows and risks instead.
        risks: (L, K) the test risks of the training path.
        group_order: The index among the test groups of each training group.
        feature_scale: The largest second moment of the test features, in the training working basis.
    """

    path: Any
    risks: Floats
    group_order: list[int]
    feature_scale: float


def build_distribution_shift(population: Population, path: Any, test_population: Any) -> DistributionShift:
    """Score `path`, which belongs to `population`, on `test_population`.

    Raises:
        TypeError: If `test_population` is not a `Population`.
        InputError: If its groups, loss, intercept or features differ from those of `population`.
    """
    require_population(test_population, "test_population")
    _require_same_model(population, test_population)
    group_order = [test_population.groups.index(group) for group in population.groups]
    xx, xy = (field[group_order] for field in test_population.working_moments[:2])
    basis = population.basis
    test_basis = test_population.basis
    # The shifts are subtracted first, so that a common offset does not cancel.
    to_shifted = test_basis.inverse + np.outer(test_basis.inverse[:, 0], test_basis.shift - basis.shift)
    _require_same_span(basis, to_shifted, xx.mean(axis=0))
    to_training = to_shifted @ basis.transform
    feature_change = to_training[:-1, :-1]
    test_xx = feature_change.T @ xx @ feature_change
    if test_population.glm_rows is not None:
        test_path = build_test_path(path, test_population.glm_rows, feature_change, group_order)
        return DistributionShift(test_path, test_path.risks, group_order, test_xx.max())

    # Risks and gradients are computed in the test basis, in which they do not cancel.
    test_coef = path.coef @ feature_change.T - to_training[:-1, -1]
    risks = test_population.compute_risks(test_coef)[:, group_order]
    slopes = 2 * feature_change.T @ (xx @ test_coef.T - xy[..., None])
    risk_unit = max(risks.max(), path.risk_unit)
    test_path = path._replace(xx=test_xx, slopes=slopes, risk_unit=risk_unit)
    return DistributionShift(test_path, risks, group_order, test_xx.max())


def _require_same_model(population: Population, test_population: Population) -> None:
    """Raise `InputError` unless the loss, intercept, features, categories and groups (in any order) agree."""

    def build_error(subject: str, expected: str, actual: str) -> InputError:
        return InputError(
            Parameter("test_population"),
            f" must have the {subject} of ",
            Parameter("population"),
            f", {expected}, not {actual}.",
        )

    if set(population.groups) != set(test_population.groups):
        raise build_error("groups", format_values(population.groups), format_values(test_population.groups))
    if population.loss != test_population.loss:
        raise build_error("loss", population.loss.name, test_population.loss.name)
    if population.basis.intercept != test_population.basis.intercept:
        raise build_error("fit_intercept", str(population.basis.intercept), str(test_population.basis.intercept))
    for column, labels in population.categories.items():
        test_labels = test_population.categories.get(column, labels)
        if test_labels != labels:
            raise build_error(f"categories in column {column!r}", format_values(labels), format_values(test_labels))
    names = population.feature_names
    test_names = test_population.feature_names
    if len(names) != len(test_names):
        raise build_error("number of features", str(len(names)), str(len(test_names)))
    default_names = tuple(f"x{index}" for index in range(len(names)))  # these are matched by position
    for index, (name, test_name) in enumerate(zip(names, test_names, strict=True)):
        if name != test_name and default_names not in (names, test_names):
            raise build_error(f"feature at index {index}", repr(name), repr(test_name))


def _require_same_span(basis: Basis, to_shifted: Floats, test_xx: Floats) -> None:
    """Raise `InputError` unless the test features survive a round trip through the training `basis`.

    `to_shifted` maps the test working rows, whose second moments are `test_xx`, to raw rows minus `basis.shift`.
    """
    features = to_shifted[:-1, 1:-1]
    errors = (to_shifted @ basis.transform @ basis.inverse)[:-1, 1:-1] - features
    eigenvalues, eigenvectors = np.linalg.eigh(test_xx)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T
    feature_norms, error_norms = (np.hypot.reduce(root @ columns, axis=0) for columns in (features, errors))
    if (error_norms > MAX_ROUND_TRIP_ERROR * feature_norms + FLOAT64_PRECISION * np.abs(basis.shift[1:-1])).any():
        raise InputError(
            Parameter("test_population"),
            " has other values in a feature that is constant or collinear in ",
            Parameter("population"),
            ", so no sample determines its coefficient. Drop that feature from both.",
        )
