"""The repair as a scikit-learn transformer."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.row_validator import RowValidator
from jaxfront.estimators.conventions import set_input_features
from jaxfront.parity.conditional import ConditionalRepair
from jaxfront.parity.conditional_fit import fit_within_strata
from jaxfront.parity.drift import Drift
from jaxfront.parity.fit import RepairSettings
from jaxfront.parity.strata import LabeledRows


def _forward_to_repair(name: str) -> Any:
    return property(lambda self: getattr(self.repair_, name))


class RepairMixin:
    """The repair's options and fitted attributes, which all the parity estimators share."""

    strength: float
    random_state: int
    handle_missing: str
    handle_unknown: str
    _repair: Any

    groups_ = _forward_to_repair("groups")
    method_ = _forward_to_repair("method")
    level_ = _forward_to_repair("level")
    reason_ = _forward_to_repair("reason")
    support_ = _forward_to_repair("support")
    expected_ks_ = _forward_to_repair("expected_ks")
    price_ = _forward_to_repair("price")
    tradeoff_ = _forward_to_repair("tradeoff")

    def _validate_settings(self) -> RepairSettings:
        return RepairSettings(**{field.name: getattr(self, field.name) for field in dataclasses.fields(RepairSettings)})

    def __sklearn_is_fitted__(self) -> bool:
        return "_repair" in vars(self)

    @property
    def repair_(self) -> Any:
        """The fitted repair, under the current `strength`, `random_state`, `handle_missing` and `handle_unknown`."""
        if "_repair" not in vars(self):  # calling check_is_fitted every time would slow a one-row transform
            check_is_fitted(self)
        repair = self._repair
        options = {
            "seed": self.random_state,
            "handle_missing": self.handle_missing,
            "handle_unknown": self.handle_unknown,
        }
        changes = {name: value for name, value in options.items() if getattr(repair, name, value) != value}
        if changes or repair.strength != self.strength:
            settings = self._validate_settings()
            if "seed" in changes:
                changes["seed"] = int(settings.random_state)
            self._repair = dataclasses.replace(repair.with_strength(settings.strength), **changes)
        return self._repair

    def _name_labels(self, sensitive_features: Any, control_features: Any) -> dict[str, Any]:
        """Return the keywords of `repair_.transform` for these labels."""
        if isinstance(self._repair, ConditionalRepair):
            return {"sensitive_features": sensitive_features, "control_features": control_features}
        if control_features is not None:
            raise InputError(Parameter("control_features"), " must be None, since the fit had none.")
        return {"sensitive_features": sensitive_features}

    def to_frame(self) -> Any:
        """Return a dataframe with one row per group: its size, weight, strength, risk and price."""
        return self.repair_.to_frame()


class ParityTransformer(RepairMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Moves each group's scores onto one distribution, their Wasserstein barycenter.

    Fit it on scores that the model was not trained on. It needs each row's group at prediction time.
    `strength`, `random_state`, `handle_unknown` and `handle_missing` take effect without a refit.

    Args:
        method: "sieve" for congruent wavelet potentials, which fall back on "quantile", the plug-in.
        strength: From 0, no repair, to 1, parity.
        ties: Where many rows share a score, "keep" treats them equally and leaves some disparity, "split"
            spreads them at random by `row_ids` and reaches parity, and "auto" keeps them if the disparity left
            is negligible, and otherwise raises an error.
        random_state: The seed for splitting ties.
        group_weights: The barycenter's weights: "shares" of the rows, "equal", or one for each group.
        level: A fixed wavelet level, from -1 (affine maps) to 5. By default the lowest that passes a parity test.
        shrink: With "sieve", whether a group of under about 100 rows gets only the repair that they justify.
        handle_unknown: A group not seen at fit is an "error", gives "nan", or with "passthrough" keeps its scores
            unrepaired. With control features, this applies to a pair of stratum and group, and unless it is "error",
            also to a pair that has only one calibration row.
        handle_missing: The same choices for a row whose group or stratum is None or NaN. Unless it is "error", `fit`
            leaves such rows out. A missing score is always an error.

    Attributes:
        repair_: The fitted `Repair`. Its `groups`, `method`, `level`, `reason`, `support`, `expected_ks`,
            `price` and `tradeoff` are here too, each with a trailing underscore. With control features it is a
            `ConditionalRepair`, whose strata each have their own `method`, `level` and `support`.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> scores = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)]
        >>> groups = np.repeat(["a", "b"], 200)
        >>> transformer = jf.ParityTransformer().fit(scores, sensitive_features=groups)
        >>> transformer.transform([15, 25, 11], sensitive_features=["a", "b", "a"]).round(1).tolist()
        [20.0, 20.0, 16.0]
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "control_features": True}
    __metadata_request__transform: ClassVar = {"sensitive_features": True, "control_features": True, "row_ids": True}

    def __init__(
        self,
        method: str = "sieve",
        strength: float = 1.0,
        ties: str = "auto",
        random_state: int = 0,
        *,
        group_weights: Any = "shares",
        level: int | None = None,
        shrink: bool = True,
        handle_unknown: str = "error",
        handle_missing: str = "error",
    ) -> None:
        self.method = method
        self.strength = strength
        self.ties = ties
        self.random_state = random_state
        self.group_weights = group_weights
        self.level = level
        self.shrink = shrink
        self.handle_unknown = handle_unknown
        self.handle_missing = handle_missing

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the repair to calibration scores.

        Args:
            X: The scores, as a vector or one column.
            y: The targets. If they are given, the price is measured against them.
            sensitive_features: Each row's group. Several columns mean their intersections.
            control_features: Each row's stratum, such as a region or a grade. Each stratum then gets its own repair.
            sample_weight: Non-negative sampling weights.

        Returns:
            This transformer.

        Raises:
            ValueError: If an argument is invalid, if a group has fewer than 2 rows, or if ties block parity and
                `ties` is "auto".
        """
        settings = self._validate_settings()
        validator = RowValidator()
        rows = LabeledRows.validate(
            validator, X, "scores", sensitive_features, control_features, sample_weight, self.handle_missing
        )
        targets = None if y is None else validator.validate_vector(y, "y")
        self._repair = fit_within_strata(rows.scores, rows.strata, targets, settings)
        set_input_features(self, 1, getattr(X, "columns", None))
        return self

    def transform(
        self, X: Any, *, sensitive_features: Any = None, control_features: Any = None, row_ids: Any = None
    ) -> Floats:
        """Repair scores. A row's output never depends on the other rows.

        Args:
            X: The scores, as a vector or one column.
            sensitive_features: Each row's group.
            control_features: Each row's stratum. It is required if the fit had control features.
            row_ids: A stable id for each row. It is required if the repair splits ties.

        Returns:
            The repaired scores, in the shape of `X`.

        Raises:
            ValueError: As in `Repair.transform`, or if the column of `X` has another name than at fit.
        """
        repair = self.repair_
        if hasattr(X, "columns"):
            expected_columns = list(getattr(self, "feature_names_in_", X.columns))
            if list(X.columns) != expected_columns:
                raise InputError(
                    Parameter("X"), f" has the columns {list(X.columns)}, but the fit had {expected_columns}."
                )
        repaired = repair.transform(X, **self._name_labels(sensitive_features, control_features), row_ids=row_ids)
        shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
        return repaired.reshape(shape)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        sample_weight: Any = None,
        row_ids: Any = None,
    ) -> Floats:
        """Fit, then repair the same scores.

        Args:
            X: As in `fit`.
            y: As in `fit`.
            sensitive_features: As in `fit`.
            control_features: As in `fit`.
            sample_weight: As in `fit`.
            row_ids: As in `transform`.

        Returns:
            The repaired scores, in the shape of `X`.

        Raises:
            ValueError: As in `fit` and `transform`.
        """
        labels = {"sensitive_features": sensitive_features, "control_features": control_features}
        return self.fit(X, y, **labels, sample_weight=sample_weight).transform(X, **labels, row_ids=row_ids)

    def check_drift(
        self,
        X: Any,
        *,
        sensitive_features: Any = None,
        control_features: Any = None,
        sample_weight: Any = None,
        level: float = 0.95,
    ) -> Drift:
        """Test whether each group's new scores are distributed like its calibration scores.

        Args:
            X: A window of recent scores, before the repair.
            sensitive_features: Each row's group.
            control_features: As in `transform`.
            sample_weight: Non-negative sampling weights.
            level: As in `Repair.check_drift`.

        Returns:
            A `Drift`.

        Raises:
            ValueError: As in `Repair.check_drift`.
        """
        repair = self.repair_
        labels = self._name_labels(sensitive_features, control_features)
        return repair.check_drift(X, **labels, sample_weight=sample_weight, level=level)
