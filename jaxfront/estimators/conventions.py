"""What scikit-learn expects of every estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import sort_labels
from jaxfront.data.results import format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.vectors import as_array


def validate_target(estimator: Any, y: Any) -> Any:
    """Return `y` unchanged, except that a column vector is flattened with scikit-learn's warning."""
    if y is None:  # scikit-learn's estimator checks require this sentence
        target = Parameter("y")
        raise InputError(f"{type(estimator).__name__} requires ", target, " to be passed, but the target y is None.")
    return column_or_1d(y, warn=True) if isinstance(y, np.ndarray) and y.ndim == 2 else y


def set_input_features(estimator: Any, feature_count: int | None, names: Sequence[Any] | None) -> None:
    """Set `n_features_in_` and `feature_names_in_`, and remove those of an earlier fit.

    An argument of None leaves its attribute unset. As in scikit-learn, `names` count only if all are strings.
    """
    for attribute in ("n_features_in_", "feature_names_in_"):
        vars(estimator).pop(attribute, None)
    if feature_count is not None:
        estimator.n_features_in_ = feature_count
    if names is not None and len(names) and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)


def validate_classes(validator: RowValidator, y: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the labels (n,) of a binary target, and its two classes, sorted."""
    encoded = validator.validate_labels(y, "y")
    if any(isinstance(label, tuple) for label in encoded.values[:1]):
        raise InputError(Parameter("y"), " must have one column.")
    labels = as_array(y).ravel()
    if labels.dtype == object:  # scikit-learn requires the dtype of the values
        sort_labels(encoded.values, "y")  # refuses mixed types, which NumPy would convert to text
        labels = np.array(encoded.values)[encoded.codes]
    check_classification_targets(labels)
    classes = sort_labels(encoded.values, "y")
    if len(classes) != 2:  # scikit-learn's estimator checks require the second sentence
        count = "1 class" if len(classes) == 1 else f"{len(classes):,} classes"
        raise InputError(
            Parameter("y"), f" has {count}, {format_values(classes)}. Only binary classification is supported."
        )
    return labels, np.array(classes, labels.dtype)
