"""The classifier that infers each row's group from its features, for a group-blind repair."""

from collections.abc import Iterable
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OrdinalEncoder

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import GroupedValues
from jaxfront.data.results import format_values
from jaxfront.estimators.base_models import BaseModels, take_rows
from jaxfront.estimators.cross_fitting import Split
from jaxfront.estimators.routing import find_keyword
from jaxfront.parity.blind.result import validate_probabilities
from jaxfront.parity.samples import Scores

MAX_CATEGORIES = 255
"""The most categories that `HistGradientBoostingClassifier` takes in one column."""
BOOSTING_OPTIONS = {"max_depth": 3, "l2_regularization": 5.0, "early_stopping": False}
"""Shallow and regularized, since noise in the probabilities becomes noise in the scores. Chosen empirically."""


class DefaultGroupClassifier(ClassifierMixin, BaseEstimator):
    """Boosted trees, which take a dataframe's text columns and NaN. For sparse features, a logistic regression."""

    def __init__(self, random_state: int = 0, tree_count: int = 100) -> None:
        self.random_state = random_state
        self.tree_count = tree_count

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the encoder and the classifier for the type of `X`, and fit them."""
        if hasattr(X, "tocsr"):
            self.encoder_ = MaxAbsScaler()
            self.classifier_ = LogisticRegression(max_iter=1000)
        else:
            text_columns = _find_text_columns(X)
            encoder = OrdinalEncoder(
                handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=MAX_CATEGORIES
            )
            table_encoder = make_column_transformer((encoder, text_columns), remainder="passthrough")
            self.encoder_ = table_encoder if text_columns else FunctionTransformer()
            self.classifier_ = HistGradientBoostingClassifier(
                categorical_features=list(range(len(text_columns))) or None,
                random_state=self.random_state % 2**32,
                max_iter=self.tree_count,
                learning_rate=10 / self.tree_count,  # scikit-learn's default at 100 trees, and the same total step
                **BOOSTING_OPTIONS,
            )
        self.classes_ = self.classifier_.fit(self.encoder_.fit_transform(X), y, sample_weight=sample_weight).classes_
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probability (n, K) of each of `classes_`."""
        return self.classifier_.predict_proba(self.encoder_.transform(X))


def _find_text_columns(X: Any) -> list[int]:
    """Return the indices of a dataframe's columns that hold no numbers."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    dtypes = frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
    return [index for index, dtype in enumerate(dtypes) if not (dtype.is_numeric() or dtype == nw.Boolean)]


def build_default_classifier(estimator: Any, random_state: int) -> Any:
    """Return the default group classifier, behind the preprocessing steps of `estimator` if that is a `Pipeline`."""
    classifier = DefaultGroupClassifier(random_state)
    estimator = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    if not isinstance(estimator, Pipeline):
        return classifier
    return Pipeline([*estimator.steps[:-1], (estimator.steps[-1][0], classifier)])


def validate_group_classifier(classifier: Any, groups: tuple[Any, ...]) -> None:
    """Raise `InputError` if `classifier` has no probabilities, or is frozen with other classes than `groups`."""
    if not hasattr(classifier, "predict_proba"):
        raise InputError(Parameter("group_estimator"), f" must have predict_proba; got {type(classifier).__name__}.")
    if isinstance(classifier, FrozenEstimator):
        classes = list(classifier.classes_)
        if classes not in (list(groups), list(range(len(groups)))):
            raise InputError(
                Parameter("group_estimator"),
                f" has the classes {format_values(classes)}, but the groups are {format_values(groups)}.",
            )


def train_group_classifier(classifier: Any, X: Any, targets: GroupedValues, rows: Integers) -> Any:
    """Return a clone of `classifier`, fitted to the group indices of `rows` with their sample weights."""
    fit_params = {}
    if targets.sample_weight is not None and np.ptp(targets.sample_weight[rows]) > 0:
        if not (keyword := find_keyword(classifier, "fit", "sample_weight")):
            raise InputError(Parameter("group_estimator"), " takes no ", Parameter("sample_weight"), ".")
        fit_params[keyword] = targets.sample_weight
    with config_context(enable_metadata_routing=False):  # the weights are its only metadata, and need no request
        return BaseModels.train(classifier, X, targets.codes.astype(np.intp), [rows], fit_params).estimators[0]


def cross_fit_groups(
    classifier: Any, X: Any, targets: Scores, splits: Iterable[Split], final_rows: Mask
) -> tuple[Any, Floats]:
    """Return `classifier` trained on `final_rows`, and the out-of-fold probabilities (n, K) of the test rows.

    The classifier learns the indices of the groups. A frozen one is taken as fitted to their labels, on other rows.
    """
    groups = targets.groups
    codes = targets.codes
    validate_group_classifier(classifier, groups)
    if isinstance(classifier, FrozenEstimator):
        return classifier, predict_groups(classifier, X, groups)

    def train_classifier(row_mask: Mask) -> Any:
        rows = np.flatnonzero(row_mask & (codes >= 0))
        if not (row_counts := np.bincount(codes[rows], minlength=len(groups))).all():
            raise InputError(Parameter("cv"), f" yields a training set without group {groups[row_counts.argmin()]!r}.")
        return train_group_classifier(classifier, X, targets, rows)

    probabilities = np.full((len(codes), len(groups)), np.nan)
    final_classifier = None
    for is_training, is_test in splits:
        fitted = train_classifier(is_training)
        probabilities[is_test] = predict_groups(fitted, take_rows(X, np.flatnonzero(is_test)), groups)
        if np.array_equal(is_training, final_rows):
            final_classifier = fitted
    return train_classifier(final_rows) if final_classifier is None else final_classifier, probabilities


def predict_groups(classifier: Any, X: Any, groups: tuple[Any, ...]) -> Floats:
    """Return the validated probabilities (n, K) that the fitted `classifier` gives the rows of `X`."""
    return validate_probabilities(classifier.predict_proba(X), "group_estimator.predict_proba(X)", groups)
