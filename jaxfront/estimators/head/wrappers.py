"""Looking inside the pipelines and other wrappers around a user's model."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def split_preprocessing(fitted: Any) -> tuple[list[Any], Any]:
    """Return the fitted transformers that `fitted` applies to X, and an estimator like the one that takes their output.

    A search is replaced by its best estimator, so that it is not repeated.
    """
    if isinstance(fitted, FrozenEstimator):
        return split_preprocessing(fitted.estimator)
    if isinstance(fitted, Pipeline):
        transformers, final = split_preprocessing(fitted[-1])
        return [*(step for _, step in fitted.steps[:-1] if hasattr(step, "transform")), *transformers], final
    if isinstance(fitted, TransformedTargetRegressor):
        transformers, final = split_preprocessing(fitted.regressor_)
        return transformers, clone(fitted).set_params(regressor=final)
    return split_preprocessing(fitted.best_estimator_) if hasattr(fitted, "best_estimator_") else ([], fitted)


def apply_transformers(transformers: Sequence[Any], X: Any) -> Any:
    """Return `X` after each of the fitted `transformers`."""
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def add_probabilities(classifier: Any) -> Any:
    """Return `classifier`, with its last step calibrated if it has no `predict_proba`."""
    if hasattr(classifier, "predict_proba"):
        return classifier
    if isinstance(classifier, Pipeline):
        name, final = classifier.steps[-1]
        return clone(classifier).set_params(**{name: add_probabilities(final)})
    return CalibratedClassifierCV(classifier, ensemble=False)
