"""Cross-fitting the components, and fitting the head to their out-of-fold values."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import GroupedValues
from jaxfront.data.response import Response, find_classes
from jaxfront.data.row_validator import RowValidator
from jaxfront.estimators.base_models import count_rows, take_rows, validate_features
from jaxfront.estimators.group_models import validate_group_classifier
from jaxfront.estimators.head.components import MeanPredictor, Trainer, build_head_features, name_head_features
from jaxfront.estimators.head.folds import build_folds
from jaxfront.estimators.head.result import Head, HeadFrontier, apply_offset, validate_offset
from jaxfront.estimators.head.wrappers import add_probabilities
from jaxfront.estimators.routing import find_keyword, route_fit_params
from jaxfront.formulas.losses import Loss
from jaxfront.frontier.result import Frontier


def fit_head(
    owner: Any, inputs: Inputs, loss: Loss, params: dict[str, Any], fit_frontier: Callable[[Inputs], Frontier]
) -> HeadFrontier:
    """Return the frontier around `owner.estimator`, after cv (K + 2) + 1 fits, whatever the grid.

    Args:
        owner: The `FrontierEstimator`, for its `estimator`, `group_estimator`, `cv` and `random_state`.
        inputs: The arguments of its `fit`.
        loss: The loss.
        params: Keywords for the fit of `owner.estimator`.
        fit_frontier: Fits the linear frontier, with the other options of `owner`.
    """
    has_classes = is_classifier(owner)
    estimator = _validate_estimator(owner.estimator, has_classes)
    X, validator = validate_features(inputs.X), RowValidator()
    validator.require_aligned(inputs.X, "X", row_count := count_rows(X))
    y = Response(loss, find_classes([inputs.y]) if has_classes else None).validate_target(validator, inputs.y)
    targets = GroupedValues.validate(validator, y, "y", inputs.sensitive_features, inputs.sample_weight)
    if owner.group_estimator is not None:
        validate_group_classifier(owner.group_estimator, targets.groups)
    clusters = None if inputs.clusters is None else validator.validate_labels(inputs.clusters, "clusters").codes
    offset = validate_offset(validator, loss, row_count, inputs.offset, inputs.exposure)
    folds = build_folds(owner.cv, owner.random_state, X, targets, clusters, has_classes)

    takes_weights = find_keyword(estimator, "fit", "sample_weight") is not None
    if targets.sample_weight is not None and not takes_weights:
        raise InputError(f"{type(owner.estimator).__name__} takes no ", Parameter("sample_weight"), ".")
    y, sample_weight = _remove_offset(loss, targets, offset)
    fit_params = route_fit_params(owner, inputs.sensitive_features, sample_weight if takes_weights else None, params)
    used_rows = np.flatnonzero(targets.codes >= 0)
    link_scale = float(y[used_rows].std()) if _has_identity_link(loss) else 1.0
    predictor = MeanPredictor(loss, has_classes, float(np.average(y, weights=sample_weight)), link_scale)
    targets = dataclasses.replace(targets, values=y)
    trainer = Trainer(estimator, owner.group_estimator, owner.random_state, X, targets, fit_params, predictor)

    # A row of sample weight 0 is in no fold, and keeps these valid placeholders.
    means, components = np.full(row_count, predictor.mean_target), np.zeros((2, row_count, len(targets.groups)))
    fold_components = []
    for training_rows, test_rows in folds:
        pooled, test_features = trainer.train_pooled(training_rows), take_rows(X, test_rows)
        means[test_rows] = predictor.predict_means(pooled, test_features)
        fold_components.append(fold := trainer.train_components(pooled, training_rows))
        components[:, test_rows] = fold.predict(test_features, predictor, predictor.apply_link(means[test_rows]))
    # Any pandas arguments share one index, which the features must have too.
    index = next((value.index for value in inputs if isinstance(value, pd.Series | pd.DataFrame)), None)
    features = pd.DataFrame(build_head_features(components, link_scale), index, name_head_features(targets.groups))
    frontier = fit_frontier(inputs._replace(X=features, base_predictions=apply_offset(loss, means, offset)))
    corrections = components[1, used_rows]
    correction_limits = np.array([corrections.min(axis=0), corrections.max(axis=0)])
    head = Head(trainer.train_pooled(used_rows), fold_components, predictor, correction_limits)
    return HeadFrontier(**vars(frontier), _head=head)


def _validate_estimator(estimator: Any, has_classes: bool) -> Any:
    """Return the estimator to fit. Raise `InputError` if it is of the wrong kind."""
    parameter, kind = Parameter("estimator"), "classifier" if has_classes else "regressor"
    has_tags = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    if not has_tags or (is_regressor if has_classes else is_classifier)(estimator):
        raise InputError(parameter, f" must be an instance of a scikit-learn {kind}; got {estimator!r:.60}.")
    if get_tags(estimator).input_tags.pairwise:
        raise InputError(parameter, " takes a precomputed kernel, but inferring the group requires features.")
    return add_probabilities(estimator) if has_classes else estimator


def _has_identity_link(loss: Loss) -> bool:
    return type(loss).apply_link is Loss.apply_link


def _remove_offset(loss: Loss, targets: GroupedValues, offset: Floats | None) -> tuple[Floats, Floats | None]:
    """Return the targets and the sample weights that give a model without an offset the same objective."""
    if offset is None:
        return targets.values, targets.sample_weight
    if not (loss.has_log_link or _has_identity_link(loss)):
        raise InputError(
            "With ", Parameter("estimator"), ", ", Parameter("offset"), " requires a log link or the identity link."
        )
    y = apply_offset(loss, targets.values, -offset)
    if not loss.has_log_link:
        return y, targets.sample_weight
    # For a Tweedie deviance of power p, the curvature is proportional to exposure^(2 - p).
    offset = offset - offset.max()
    curvatures = np.asarray(loss.compute_derivatives(np.exp(offset), offset)[1], float)
    return y, curvatures if targets.sample_weight is None else curvatures * targets.sample_weight
