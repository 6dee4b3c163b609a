"""The repair around any binary scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.vectors import raise_if_invalid_rows
from jaxfront.estimators.conventions import validate_classes
from jaxfront.estimators.parity_model import PREDICT_REQUESTS, ParityModel, Targets


class ParityClassifier(ClassifierMixin, ParityModel):
    """Fits a binary classifier, and repairs its probabilities so that selection rates are equal at every threshold.

    The score is the probability of `classes_[1]`, and the price is in Brier score. Repaired probabilities stay in
    [0, 1], but are no longer calibrated within each group. Every parameter but `estimator` is as in `ParityRegressor`.

    Args:
        estimator: Any scikit-learn classifier with `predict_proba`.

    Attributes:
        classes_: The two classes, sorted.
        estimators_: As in `ParityRegressor`.
        repair_: As in `ParityRegressor`.
        group_estimator_: As in `ParityRegressor`.

    Example:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> import jaxfront as jf
        >>> rng = np.random.default_rng(0)
        >>> groups = rng.integers(2, size=2000)
        >>> X = rng.normal(size=(2000, 1)) + groups[:, None]
        >>> y = X[:, 0] + rng.logistic(size=2000) > 0.5
        >>> model = jf.ParityClassifier(LogisticRegression()).fit(X, y, sensitive_features=groups)
        >>> selected = model.predict(X, sensitive_features=groups)
        >>> [round(float(selected[groups == group].mean()), 1) for group in (0, 1)]
        [0.5, 0.5]
    """

    __metadata_request__predict_proba: ClassVar = PREDICT_REQUESTS

    def predict_proba(
        self, X: Any, *, sensitive_features: Any = None, control_features: Any = None, row_ids: Any = None
    ) -> Floats:
        """Predict the probabilities, and repair them.

        Args:
            X: The features.
            sensitive_features: As in `ParityRegressor.predict`.
            control_features: As in `ParityRegressor.predict`.
            row_ids: As in `ParityRegressor.predict`.

        Returns:
            (n, 2) the repaired probabilities of `classes_`.

        Raises:
            ValueError: As in `Repair.transform`.
        """
        positive = self._predict_repaired(X, sensitive_features, control_features, row_ids)
        return np.column_stack([1 - positive, positive])

    def predict(
        self, X: Any, *, sensitive_features: Any = None, control_features: Any = None, row_ids: Any = None
    ) -> Any:
        """Predict the class whose repaired probability is above 0.5.

        Args:
            X: The features.
            sensitive_features: As in `predict_proba`.
            control_features: As in `predict_proba`.
            row_ids: As in `predict_proba`.

        Returns:
            (n,) entries of `classes_`.

        Raises:
            ValueError: As in `predict_proba`, or if the policy "nan" leaves a row without a probability.
        """
        positive = self._predict_repaired(X, sensitive_features, control_features, row_ids)
        remedy = 'Call predict_proba, or use the policy "passthrough".'
        raise_if_invalid_rows(np.isnan(positive), "sensitive_features", "is missing or unknown", remedy)
        return self.classes_[(positive > 0.5).astype(np.intp)]

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        row_ids: Any = None,
    ) -> float:
        """Score the predicted classes.

        Args:
            X: The features.
            y: The true classes.
            sample_weight: Each row's weight in the score.
            sensitive_features: As in `predict`.
            control_features: As in `predict`.
            row_ids: As in `predict`.

        Returns:
            The accuracy.

        Raises:
            ValueError: As in `predict`, or if `y` is invalid.
        """
        classes = self.predict(
            X, sensitive_features=sensitive_features, control_features=control_features, row_ids=row_ids
        )
        validator = RowValidator()
        validator.require_aligned(X, "X", len(classes))
        validator.validate_labels(y, "y")
        return float(accuracy_score(y, classes, sample_weight=sample_weight))

    def _validate_targets(self, validator: RowValidator, y: Any) -> Targets:
        estimators = self.estimator.values() if isinstance(self.estimator, Mapping) else [self.estimator]
        for estimator in estimators:
            if not hasattr(estimator, "predict_proba"):
                raise InputError(
                    Parameter("estimator"),
                    f" must have predict_proba; got {type(estimator).__name__}. Wrap it in CalibratedClassifierCV.",
                )
        labels, classes = validate_classes(validator, y)
        for estimator in estimators if self.calibration == "prefit" else ():
            if not set(fitted_classes := getattr(estimator, "classes_", ())) <= set(classes):
                raise InputError(
                    Parameter("estimator"),
                    f" has the classes {format_values(fitted_classes)}, but ",
                    Parameter("y"),
                    f" has {format_values(classes)}.",
                )
        return Targets((labels == classes[1]).astype(np.float64), labels, classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
