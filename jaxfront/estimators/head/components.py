"""The fitted components of the closed form, and the head's features that they give."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import GroupedValues
from jaxfront.data.response import Response
from jaxfront.estimators.base_models import BaseModels, count_rows, take_rows
from jaxfront.estimators.group_models import DefaultGroupClassifier, predict_groups, train_group_classifier
from jaxfront.estimators.head.wrappers import apply_transformers, split_preprocessing
from jaxfront.estimators.routing import find_keyword
from jaxfront.formulas.losses import LOG_LOSS, Loss

MIN_TRAINING_ROWS = 20
"""The default leaf size of LightGBM and of scikit-learn's boosting. A model of fewer rows is mostly noise."""
INVALID_MEAN_SHARE = 1e-3
"""A predicted mean that the link cannot take, such as a probability of 0, becomes this share of the mean target.

A much smaller value would make that row an outlier in the head's features. Chosen empirically.
"""
GROUP_TREE_COUNT = 40
"""The head recalibrates the group's probabilities, so 100 trees gave no lower held-out risk, in over twice the time."""
RESOLUTION = 1e-6
"""A smaller probability, or relative correction, is rounding error of a float32 model. The head must not fit to it."""


@dataclasses.dataclass(frozen=True)
class MeanPredictor:
    """Calls the user's fitted models, and moves each prediction into the domain of the link of `loss`.

    Attributes:
        loss: The loss.
        is_classifier: Whether the mean is the probability of class 1.
        mean_target: The weighted mean of the targets.
        link_scale: A typical difference between linear predictors.
    """

    loss: Loss
    is_classifier: bool
    mean_target: float
    link_scale: float

    def predict_means(self, fitted: Any, X: Any) -> Floats:
        """Return the means (n,) that `fitted` predicts. Those within the link's domain are unchanged."""
        models = BaseModels([fitted], positive_class=1 if self.is_classifier else None)
        means = models.predict(X, np.zeros(count_rows(X), np.int8))
        if self.loss == LOG_LOSS:
            means[means >= 1] = 1 - INVALID_MEAN_SHARE * (1 - self.mean_target)
        if self.loss == LOG_LOSS or self.loss.has_log_link:
            means[means <= 0] = INVALID_MEAN_SHARE * self.mean_target
        return means

    def apply_link(self, means: Floats) -> Floats:
        """Return the linear predictors (n,) of the result of `predict_means`."""
        return np.asarray(Response(self.loss).apply_link(means), float)


class FoldComponents(NamedTuple):
    """What one fold's training rows give, other than their pooled model.

    Attributes:
        transformers: The pooled model's fitted preprocessing, which knows the categories of every group.
        outcome_models: For each group, the model of its rows after `transformers`. None if it could not be fitted.
        group_classifier: The model of the group.
        is_classifier_preprocessed: Whether `group_classifier` takes the output of `transformers`, or else X itself.
        group_shares: (K,) each group's share of the training rows.
    """

    transformers: list[Any]
    outcome_models: list[Any]
    group_classifier: Any
    is_classifier_preprocessed: bool
    group_shares: Floats

    def predict(self, X: Any, predictor: MeanPredictor, pooled_links: Floats) -> Floats:
        """Return (2, n, K) the group probabilities at equal group weights, and the corrections.

        A correction is the linear predictor of a group's own model minus that of the pooled model, `pooled_links` (n,).
        """
        features = apply_transformers(self.transformers, X)
        indices = tuple(range(len(self.group_shares)))
        probabilities = predict_groups(
            self.group_classifier, features if self.is_classifier_preprocessed else X, indices
        )
        probabilities = probabilities / self.group_shares
        corrections = np.zeros_like(probabilities)
        for index, model in enumerate(self.outcome_models):
            if model is not None:
                corrections[:, index] = predictor.apply_link(predictor.predict_means(model, features)) - pooled_links
        return np.stack([probabilities / probabilities.sum(axis=1, keepdims=True), corrections])


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Fits the components to any subset of the rows.

    Attributes:
        estimator: The user's model.
        group_estimator: The user's classifier of the group, or None for the default.
        random_state: The seed of that default.
        X: The features.
        targets: The targets that `estimator` learns, with their groups and the sample weights of the risks.
        fit_params: The keywords for `estimator.fit`, for all rows.
        predictor: How the fitted models are called.
    """

    estimator: Any
    group_estimator: Any
    random_state: int
    X: Any
    targets: GroupedValues
    fit_params: Mapping[str, Any]
    predictor: MeanPredictor

    def train_pooled(self, rows: Integers) -> Any:
        """Return a clone of `estimator`, fitted to `rows`."""
        return BaseModels.train(self.estimator, self.X, self._y, [rows], self.fit_params).estimators[0]

    def train_components(self, pooled: Any, rows: Integers) -> FoldComponents:
        """Fit the other components to the `rows` that `pooled` was fitted to."""
        transformers, final = split_preprocessing(pooled)
        fit_params = self.fit_params
        if final is not pooled:  # the keywords were named for the wrapper
            keywords = {name: find_keyword(final, "fit", name.rpartition("__")[2]) for name in fit_params}
            fit_params = {keyword: fit_params[name] for name, keyword in keywords.items() if keyword}
        features = apply_transformers(transformers, self.X)
        codes, sample_weight = self.targets.codes, self.targets.sample_weight
        outcome_models = [
            self._train_outcome_model(final, features, rows[codes[rows] == code], fit_params)
            for code in range(len(self.targets.groups))
        ]

        is_default = self.group_estimator is None
        classifier = DefaultGroupClassifier(self.random_state, GROUP_TREE_COUNT) if is_default else self.group_estimator
        try:
            classifier = train_group_classifier(classifier, features if is_default else self.X, self.targets, rows)
        except (TypeError, ValueError) as error:
            if not is_default:
                raise
            raise InputError(
                f"The default classifier of the group cannot take these features ({error}).",
                remedies=[("pass a ", Parameter("group_estimator"), " that can")],
            ) from error
        totals = np.bincount(codes[rows], None if sample_weight is None else sample_weight[rows])
        return FoldComponents(transformers, outcome_models, classifier, is_default, totals / totals.sum())

    @property
    def _y(self) -> Any:
        return self.targets.values.astype(int) if self.predictor.is_classifier else self.targets.values

    def _train_outcome_model(self, final: Any, features: Any, rows: Integers, fit_params: Mapping[str, Any]) -> Any:
        """Return `final` fitted to one group's `rows`, or None if they are too few for it, or have one target value."""
        if len(rows) < MIN_TRAINING_ROWS or not np.ptp(self.targets.values[rows]):
            return None
        try:
            (model,) = BaseModels.train(final, features, self._y, [rows], fit_params).estimators
            self.predictor.predict_means(model, take_rows(features, rows[:1]))  # nearest neighbors fail only here
        except ValueError:  # the same estimator took all the rows, so the subset is the cause
            return None
        return model


def build_head_features(components: Floats, link_scale: float) -> Floats:
    """Return (n, 2 K) from the result of `FoldComponents.predict`.

    The columns are the probabilities of all groups but the first, the K corrections, and the corrections' mean under
    those probabilities. The last is the closed form at equal weights, minus the pooled model, on the link's scale.
    """
    probabilities, corrections = components
    corrections = np.column_stack([corrections, np.vecdot(probabilities, corrections)])
    corrections[np.abs(corrections) < RESOLUTION * link_scale] = 0
    return np.column_stack([probabilities[:, 1:].clip(RESOLUTION, 1 - RESOLUTION), corrections])


def name_head_features(groups: tuple[Any, ...]) -> list[str]:
    """Return the name of each column of `build_head_features`."""
    probability_names = (f"probability of group {group!r}" for group in groups[1:])
    return [*probability_names, *(f"correction of group {group!r}" for group in groups), "expected correction"]
