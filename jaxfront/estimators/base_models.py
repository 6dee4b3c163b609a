"""Training and calling the user's model on some of the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags, indexable

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.data.labels import require_distinct_columns
from jaxfront.data.precision import FLOAT32_PRECISION
from jaxfront.data.vectors import as_array, raise_if_invalid_rows, validate_vector

PREDICTIONS_NAME = "estimator.predict(X)"
"""What errors call the predictions of the user's regressor."""


class BaseModels(NamedTuple):
    """The user's fitted regressors or binary classifiers.

    Attributes:
        estimators: One for all groups, or one for each.
        training_rows: For regressors that take a precomputed kernel, the columns of X that each was trained on.
        positive_class: For classifiers, the class whose probability is the score.
    """

    estimators: list[Any]
    training_rows: Sequence[Integers] | None = None
    positive_class: Any = None

    @classmethod
    def train(cls, estimator: Any, X: Any, y: Any, row_sets: Sequence[Integers], fit_params: Mapping[str, Any]) -> Self:
        """Fit a clone of `estimator` to each set of rows. A fit parameter with one entry per row is subset too."""
        is_pairwise = hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise
        estimators = []
        for rows in row_sets:
            params = {name: _take_parameter(name, value, rows, len(y)) for name, value in fit_params.items()}
            features = _take_columns(take_rows(X, rows), rows) if is_pairwise else take_rows(X, rows)
            estimators.append(clone(estimator).fit(features, y[rows], **params))
        return cls(estimators, row_sets if is_pairwise else None)

    def predict(self, X: Any, codes: Integers) -> Floats:
        """Return each row's prediction by the shared regressor or its group's. A row of code -1 gets 0."""
        scores = np.zeros(len(codes))
        for index, rows in split_rows_by_code(np.minimum(codes, len(self.estimators) - 1)):
            features = X if len(rows) == len(codes) else take_rows(X, rows)
            if self.training_rows is not None:
                features = _take_columns(features, self.training_rows[index])
            scores[rows] = self._call_estimator(self.estimators[index], features)
        return scores

    def _call_estimator(self, estimator: Any, X: Any) -> Floats:
        if self.positive_class is None:
            return validate_vector(estimator.predict(X), PREDICTIONS_NAME)
        probabilities = as_array(estimator.predict_proba(X))
        # A classifier that was trained on one class has no column for the other.
        is_positive = [label == self.positive_class for label in estimator.classes_]
        name = "estimator.predict_proba(X)"
        scores = validate_vector(probabilities[:, : len(is_positive)][:, is_positive].sum(axis=1), name)
        is_invalid = np.abs(scores - 0.5) > 0.5 + FLOAT32_PRECISION
        raise_if_invalid_rows(is_invalid, name, "is outside [0, 1]", "It must return probabilities.")
        return np.clip(scores, 0, 1)


def validate_features(X: Any) -> Any:
    """Return X in a form whose rows can be selected, and otherwise unchanged: the regressor validates it."""
    if np.isscalar(X) or getattr(X, "ndim", None) == 0:
        raise InputError(Parameter("X"), f" must have a row for each prediction; got the scalar {X!r}.")
    require_distinct_columns(X, "X")
    return indexable(X)[0]


def count_rows(X: Any) -> int:
    """Return the length of an array, a sparse matrix, a dataframe or a list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Integers) -> Any:
    """Return the `rows` of an array, a sparse matrix, a dataframe or a list."""
    if hasattr(X, "iloc") or hasattr(X, "num_rows"):  # pandas or Arrow
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


def _take_columns(kernel: Any, columns: Integers) -> Any:
    return (kernel if hasattr(kernel, "tocsr") else np.asarray(kernel))[:, columns]


def _take_parameter(name: str, value: Any, rows: Integers, row_count: int) -> Any:
    if name.endswith("sample_weight"):  # a mean of 1, so that their scale cannot change how much a penalty counts
        sample_weight = np.asarray(value)[rows]
        return sample_weight / sample_weight.mean()
    # A list such as a booster's `eval_set` is ragged, and has no `ndim`.
    is_per_row = (isinstance(value, list | tuple) or np.ndim(value) > 0) and count_rows(value) == row_count
    return take_rows(value, rows) if is_per_row else value
