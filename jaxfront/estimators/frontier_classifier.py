"""A point of the log loss's frontier as a scikit-learn classifier."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import format_label
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.response import find_classes
from jaxfront.data.row_validator import RowValidator
from jaxfront.estimators.conventions import validate_classes, validate_target
from jaxfront.estimators.frontier_base import FrontierEstimator
from jaxfront.formulas.losses import LOG_LOSS


class FrontierClassifier(ClassifierMixin, FrontierEstimator):
    """One binary classifier for all groups, selected on the frontier of their log losses. It needs groups only to fit.

    The model is a logistic regression, or else a cross-fitted head on `estimator`. **The head uses an estimate of each
    row's group**, inferred from its features, which in law may count as a proxy for the group.

    Args:
        point: As in `FrontierRegressor`. It can be changed without a refit.
        lambdas: The grid, as in `fit_frontier`.
        fit_intercept: Whether the model, or the head, has an intercept.
        ridge: Its penalty, or "loo", as in `fit_frontier`.
        min_frequency: Categories with fewer rows are merged.
        max_risk_increase: The largest share by which the recommended model may raise any group's risk, as in
            `fit_frontier`.
        estimator: Any scikit-learn classifier, or None for a logistic regression. It becomes the baseline of every
            gain, and learns the classes as 0 and 1. One without `predict_proba` is calibrated first.
        group_estimator: As in `FrontierRegressor`.
        cv: As in `FrontierRegressor`. A count spreads each class of each group evenly.
        random_state: The seed of those folds.

    Attributes:
        classes_: The two labels, sorted.
        frontier_: The whole `Frontier`, as in `FrontierRegressor`. It predicts the probability of `classes_[1]`.
        point_: The `Point` at `point`. Without `estimator`, `coef_` (d,) and `intercept_` give its log odds.
        estimator_: `estimator`, fitted to all rows.
        groups_: The group labels, sorted.

    Example:
        >>> import numpy as np, jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> model = jf.FrontierClassifier().fit(X, np.where(y > 0, "some", "none"), sensitive_features=group)
        >>> model.predict(X[:2]).tolist(), model.predict_proba(X[:2]).shape
        (['some', 'some'], (2, 2))
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "clusters": True}

    def __init__(
        self,
        point: Any = "recommended",
        *,
        lambdas: Any = 101,
        fit_intercept: bool = True,
        ridge: float | str = 0.0,
        min_frequency: int = MIN_SHARED_ROWS,
        max_risk_increase: float | None = None,
        estimator: Any = None,
        group_estimator: Any = None,
        cv: Any = 3,
        random_state: int = 0,
    ) -> None:
        self.point = point
        self.lambdas = lambdas
        self.fit_intercept = fit_intercept
        self.ridge = ridge
        self.min_frequency = min_frequency
        self.max_risk_increase = max_risk_increase
        self.estimator = estimator
        self.group_estimator = group_estimator
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the frontier, and select the point.

        Args:
            X: An array, a sparse matrix or a dataframe, or whatever `estimator` takes.
            y: Two classes: booleans, whole numbers or text.
            sensitive_features: Each row's group.
            sample_weight: Sampling weights.
            clusters: Each row's person or household, where rows are not independent.
            **params: Keywords for the `fit` of `estimator`. With metadata routing, it must request them.

        Returns:
            The estimator.

        Raises:
            ValueError: If `y` does not have two classes, or as in `FrontierRegressor.fit`.
        """
        y = validate_target(self, y)
        labels, classes = validate_classes(validator := RowValidator(), y)
        weights = validator.validate_sample_weight(sample_weight)
        if weights is not None and len(weighted_classes := np.unique(labels[weights > 0])) == 1:
            raise InputError(
                Parameter("sample_weight"), f" is positive for only one class, {format_label(weighted_classes[0])}."
            )
        y = y if hasattr(y, "iloc") else labels  # a pandas index is still to be compared with the other arguments'
        # Text stays text, so that `frontier_` knows the labels, unless it would order them otherwise.
        target = y if find_classes([labels]) == tuple(classes) else y == classes[1]
        self._fit(Inputs(X, target, sensitive_features, sample_weight, clusters), LOG_LOSS, params)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Predict each class's probability with `point_`.

        Args:
            X: The features. Without `estimator`, a dataframe's columns are matched by name.

        Returns:
            (n, 2) probabilities, in the order of `classes_`.

        Raises:
            ValueError: As `Point.predict` does, or if the estimator is not fitted.
        """
        probabilities = self._predict_means(X)
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> Any:
        """Predict the more probable class. For another threshold, use scikit-learn's `FixedThresholdClassifier`.

        Args:
            X: The features.

        Returns:
            (n,) labels from `classes_`.

        Raises:
            ValueError: As in `predict_proba`.
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
