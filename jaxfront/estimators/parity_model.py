"""What the parity regressor and classifier share: training a model, and calibrating a repair of its scores."""

import dataclasses
import numbers
import warnings
from collections.abc import Sized
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import get_row_mask, require_squarable
from jaxfront.data.labels import index_labels
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import validate_choice, validate_integer
from jaxfront.estimators.base_models import PREDICTIONS_NAME, BaseModels, count_rows, validate_features
from jaxfront.estimators.conventions import set_input_features, validate_target
from jaxfront.estimators.cross_fitting import CalibratedModels, Split, cross_fit
from jaxfront.estimators.group_models import build_default_classifier, cross_fit_groups, predict_groups
from jaxfront.estimators.parity_transformer import RepairMixin
from jaxfront.estimators.routing import route_fit_params
from jaxfront.parity.blind.fit import check_blind_group_count, fit_blind_repair
from jaxfront.parity.blind.result import BlindRepair
from jaxfront.parity.conditional_fit import fit_within_strata
from jaxfront.parity.drift import Drift
from jaxfront.parity.fit import RepairSettings
from jaxfront.parity.folds import assign_group_folds
from jaxfront.parity.row_labels import RowLabels
from jaxfront.parity.strata import LabeledRows

LABEL_REQUESTS = {"sensitive_features": True, "control_features": True}
PREDICT_REQUESTS = LABEL_REQUESTS | {"row_ids": True}


class Targets(NamedTuple):
    """The validated `y`.

    Attributes:
        values: (n,) the numbers that the scores predict. For a classifier they indicate the positive class.
        labels: (n,) what the model is trained on.
        classes: (2,) a classifier's sorted classes, or None for a regressor.
    """

    values: Floats
    labels: Any
    classes: Any = None


class ParityModel(RepairMixin, MetaEstimatorMixin, BaseEstimator):
    """The base of `ParityRegressor`, which documents the parameters, and of `ParityClassifier`."""

    __metadata_request__fit: ClassVar = LABEL_REQUESTS
    __metadata_request__predict: ClassVar = PREDICT_REQUESTS
    __metadata_request__score: ClassVar = PREDICT_REQUESTS | {"sample_weight": True}

    def __init__(
        self,
        estimator: Any,
        *,
        calibration: str = "cross_fit",
        cv: Any = 5,
        per_group: bool = False,
        method: str = "sieve",
        strength: float = 1.0,
        ties: str = "auto",
        random_state: int = 0,
        group_weights: Any = "shares",
        level: int | None = None,
        shrink: bool = True,
        handle_unknown: str = "error",
        handle_missing: str = "error",
        group_aware: bool = True,
        group_estimator: Any = None,
    ) -> None:
        self.estimator = estimator
        self.calibration = calibration
        self.cv = cv
        self.per_group = per_group
        self.method = method
        self.strength = strength
        self.ties = ties
        self.random_state = random_state
        self.group_weights = group_weights
        self.level = level
        self.shrink = shrink
        self.handle_unknown = handle_unknown
        self.handle_missing = handle_missing
        self.group_aware = group_aware
        self.group_estimator = group_estimator

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        sample_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Train the model, and fit the repair to its calibration scores.

        Args:
            X: The features, in any form that the model takes.
            y: The targets.
            sensitive_features: Each row's group. Several columns mean their intersections. The model gets them
                too, if its `fit` takes them.
            control_features: Each row's stratum, such as a region or a grade. Each stratum then gets its own repair.
            sample_weight: Non-negative sampling weights, for both the model and the repair.
            **params: Keywords for the model's `fit`. With metadata routing, it must request them.

        Returns:
            This estimator.

        Raises:
            ValueError: If an argument is invalid, if a group is too small to hold rows out, if the test sets of `cv`
                overlap, if the model cannot take `sample_weight`, or if ties block parity and `ties` is "auto".
        """
        validate_choice(self.calibration, "calibration", ("cross_fit", "split", "prefit"))
        y = validate_target(self, y)
        settings = self._validate_settings()
        self._check_blind_options(control_features)
        features = validate_features(X)
        validator = RowValidator()
        validator.require_aligned(X, "X", count_rows(features))
        targets = self._validate_targets(validator, y)
        rows = LabeledRows.validate(
            validator, targets.values, "y", sensitive_features, control_features, sample_weight, self.handle_missing
        )
        if not self.group_aware:
            check_blind_group_count(len(rows.scores.groups))
        needs_splits = self.calibration != "prefit" or not self.group_aware
        splits = self._build_splits(features, targets, rows) if needs_splits else []

        if self.calibration == "prefit":
            models = BaseModels(self._get_prefit_estimators(rows.scores.groups), None, _get_positive_class(targets))
            calibrated = CalibratedModels(models, models.predict(features, rows.scores.codes), rows.scores.codes >= 0)
        else:
            fit_params = route_fit_params(self, sensitive_features, rows.sample_weight, params)
            calibrated = self._train_and_score(features, targets, rows, splits, fit_params)
        require_squarable(calibrated.scores, PREDICTIONS_NAME)
        scores = dataclasses.replace(rows.scores, values=calibrated.scores).subset(calibrated.has_score)
        if self.group_aware:
            self._repair = fit_within_strata(scores, rows.strata, targets.values, settings, calibrated.refit_scores)
            self.__dict__.pop("group_estimator_", None)
        else:
            classifier, probabilities = self._fit_group_classifier(features, rows, splits)
            scores = scores.subset(~np.isnan(probabilities[:, 0]))
            self._repair = fit_blind_repair(scores, probabilities, targets.values, settings, calibrated.refit_scores)
            self.group_estimator_ = classifier
            if not self._repair.is_applied:
                warnings.warn(f"group_aware=False: {self._repair.reason}", stacklevel=2)
        self._model_groups = rows.scores.groups
        self._store_models(calibrated.models, targets)
        return self

    def check_drift(
        self,
        X: Any,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        sample_weight: Any = None,
        level: float = 0.95,
    ) -> Drift:
        """Test whether the model's scores of new rows are distributed like its calibration scores.

        Args:
            X: The features of a window of recent rows.
            sensitive_features: As in `predict`.
            control_features: As in `predict`.
            sample_weight: Non-negative sampling weights.
            level: As in `Repair.check_drift`.

        Returns:
            A `Drift`.

        Raises:
            ValueError: As in `Repair.check_drift`.
        """
        repair = self.repair_
        labels = self._name_labels(sensitive_features, control_features)
        scores = self._predict_unrepaired(X, labels | {"sample_weight": sample_weight})
        return repair.check_drift(scores, **labels, sample_weight=sample_weight, level=level)

    def _predict_repaired(self, X: Any, sensitive_features: Any, control_features: Any, row_ids: Any) -> Floats:
        repair = self.repair_
        arguments = self._name_labels(sensitive_features, control_features)
        if not isinstance(repair, BlindRepair):
            arguments["row_ids"] = row_ids
            return repair.transform(self._predict_unrepaired(X, arguments), **arguments)
        scores = self._predict_unrepaired(X, arguments)
        if not repair.is_applied or not len(scores):
            return scores
        probabilities = predict_groups(self.group_estimator_, validate_features(X), repair.groups)
        return repair.transform(scores, group_probabilities=probabilities)

    def _predict_unrepaired(self, X: Any, arguments: dict[str, Any]) -> Floats:
        """Return the model's scores, after checking that the per-row `arguments` are aligned with `X`."""
        features = validate_features(X)
        validator = RowValidator()
        validator.require_aligned(X, "X", count_rows(features))
        for name, argument in arguments.items():
            if isinstance(argument, Sized) and np.iterable(argument) and not isinstance(argument, str):
                validator.require_aligned(argument, name, len(argument))
        codes: Integers = np.zeros(count_rows(features), np.int8)
        if len(self.estimators_) > 1:
            repair = self._repair
            name = "sensitive_features"
            groups = RowLabels.validate(validator, arguments[name], name, repair.handle_missing, repair.group_columns)
            codes = groups.labels.map_codes(index_labels(self._model_groups))
        return BaseModels(self.estimators_, self._training_rows, self._positive_class).predict(features, codes)

    def _name_labels(self, sensitive_features: Any, control_features: Any) -> dict[str, Any]:
        labels = super()._name_labels(sensitive_features, control_features)
        return {} if isinstance(self._repair, BlindRepair) else labels

    def _validate_targets(self, validator: RowValidator, y: Any) -> Targets:
        values = validator.validate_vector(y, "y")
        return Targets(values, values)

    def _validate_settings(self) -> RepairSettings:
        settings = super()._validate_settings()
        for name in ("handle_missing", "handle_unknown"):
            if self.per_group and getattr(self, name) == "passthrough":
                raise InputError(
                    Parameter(name, "passthrough"),
                    " requires a score for a row without a known group, which ",
                    Parameter("per_group", True),
                    " cannot give.",
                )
        return settings

    def _check_blind_options(self, control_features: Any) -> None:
        blind = Parameter("group_aware", False)
        if not isinstance(self.group_aware, bool | np.bool_):
            raise InputError(Parameter("group_aware"), f" must be True or False, not {self.group_aware!r}.")
        if not self.group_aware and self.per_group:
            raise InputError(Parameter("per_group", True), " needs each row's group to predict, unlike ", blind, ".")
        if not self.group_aware and control_features is not None:
            raise InputError(blind, " takes no ", Parameter("control_features"), ". Fit one model to each stratum.")

    def _build_splits(self, X: Any, targets: Targets, rows: LabeledRows) -> list[Split]:
        """Return the folds of `calibration` and `cv` as masks. Our own balance the classes and strata too."""
        substrata = None if targets.classes is None else targets.values.astype(np.intp)
        if rows.strata is not None:
            substrata = 2 * rows.strata.codes.astype(np.intp) + (0 if substrata is None else substrata)
        if self.calibration == "split":
            is_held_out = assign_group_folds(rows.scores, 2, self.random_state, substrata) == 1
            return [Split(~is_held_out, is_held_out)]
        if isinstance(self.cv, numbers.Real):
            folds = assign_group_folds(rows.scores, validate_integer(self.cv, "cv", 2), self.random_state, substrata)
            return [Split(folds != fold, folds == fold) for fold in range(folds.max() + 1)]
        splits = []
        for training_rows, test_rows in check_cv(self.cv).split(X, targets.labels):
            split = Split(*np.zeros((2, len(targets.values)), bool))
            split.is_training[training_rows] = True
            split.is_test[test_rows] = True
            splits.append(split)
        return splits

    def _train_and_score(
        self, X: Any, targets: Targets, rows: LabeledRows, splits: list[Split], fit_params: dict[str, Any]
    ) -> CalibratedModels:
        """Train the models, and score rows that they were not trained on, as `calibration` specifies."""
        codes = rows.scores.codes
        if self.per_group:
            model_masks = [codes == code for code in range(len(rows.scores.groups))]
        else:
            model_masks = [get_row_mask(rows.sample_weight)]

        def train_models(row_mask: Mask) -> BaseModels:
            row_sets = [np.flatnonzero(row_mask & model_mask) for model_mask in model_masks]
            models = BaseModels.train(self.estimator, X, targets.labels, row_sets, fit_params)
            return models._replace(positive_class=_get_positive_class(targets))

        if self.calibration == "cross_fit":
            return cross_fit(train_models, X, rows.scores, splits)
        ((is_training, is_held_out),) = splits
        models = train_models(is_training)
        return CalibratedModels(models, models.predict(X, np.where(is_held_out, codes, -1)), is_held_out)

    def _fit_group_classifier(self, X: Any, rows: LabeledRows, splits: list[Split]) -> tuple[Any, Floats]:
        classifier = self.group_estimator
        if classifier is None:
            classifier = build_default_classifier(self.estimator, int(self.random_state))
        final_rows = splits[0].is_training if self.calibration == "split" else rows.scores.codes >= 0
        tested_codes: Any = rows.scores.codes[np.any([split.is_test for split in splits], axis=0)] if splits else []
        if len(untested_codes := np.setdiff1d(range(len(rows.scores.groups)), tested_codes)):
            raise InputError(
                Parameter("cv"), f" yields no test row of group {rows.scores.groups[untested_codes[0]]!r}."
            )
        return cross_fit_groups(classifier, X, rows.scores, splits, final_rows)

    def _store_models(self, models: BaseModels, targets: Targets) -> None:
        self.estimators_, self._training_rows, self._positive_class = models
        if targets.classes is not None:
            self.classes_ = targets.classes
        fitted = self.estimators_[0]
        # A precomputed kernel has a column for each row, although a model may have been trained on fewer.
        feature_count = getattr(fitted, "n_features_in_", None) if self._training_rows is None else len(targets.values)
        set_input_features(self, feature_count, getattr(fitted, "feature_names_in_", None))

    def get_metadata_routing(self) -> MetadataRouter:
        """Return a router for this estimator's metadata, and for whatever the model's `fit` requests."""
        router = MetadataRouter(owner=self).add_self_request(self)
        if self.calibration == "prefit":
            return router
        return router.add(estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))

    def _get_prefit_estimators(self, groups: tuple[Any, ...]) -> list[Any]:
        if not self.per_group:
            return [self.estimator]
        if not hasattr(self.estimator, "keys") or not set(groups) <= set(self.estimator):
            actual = list(self.estimator) if hasattr(self.estimator, "keys") else type(self.estimator).__name__
            raise InputError(
                "With ",
                Parameter("calibration", "prefit"),
                " and ",
                Parameter("per_group", True),
                ", ",
                Parameter("estimator"),
                f" must be a mapping with the labels {list(groups)}; got {actual}.",
            )
        return [self.estimator[group] for group in groups]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _get_positive_class(targets: Targets) -> Any:
    return None if targets.classes is None else targets.classes[1]
