"""The paper's Algorithm 1 around any scikit-learn regressor."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from jaxfront.data.array_types import Floats
from jaxfront.data.row_validator import RowValidator
from jaxfront.estimators.parity_model import ParityModel


class ParityRegressor(RegressorMixin, ParityModel):
    """Fits a regressor, and repairs its predictions with maps calibrated on rows that it was not trained on.

    Args:
        estimator: Any scikit-learn regressor. With "prefit" and `per_group`, a mapping from label to regressor.
        calibration: "cross_fit" calibrates on out-of-fold predictions and then trains on all rows. "split" is
            the paper's: half of the rows train and half calibrate. "prefit" takes `estimator` as fitted already,
            on other rows than these. To keep it fitted through `clone`, wrap it in `FrozenEstimator`.
        cv: The folds for "cross_fit". A count spreads each group evenly over them. For repeated rows of one
            person, pass (train, test) pairs such as `list(GroupKFold(5).split(X, groups=person))`.
        per_group: Whether each group gets its own copy of the regressor.
        method: As in `ParityTransformer`.
        strength: From 0, no repair, to 1, parity. It takes effect without a refit.
        ties: As in `ParityTransformer`.
        random_state: The seed for assigning folds and for splitting ties.
        group_weights: As in `ParityTransformer`.
        level: As in `ParityTransformer`.
        shrink: As in `ParityTransformer`.
        handle_unknown: As in `ParityTransformer`. "passthrough" needs a regressor that all groups share.
        handle_missing: Likewise. Rows with a missing label still train a shared regressor.
        group_aware: If false, `predict` needs no group. **The repair then acts on a group that it infers from X**,
            which can be unlawful proxy use. A guard leaves the scores unchanged, with a warning, if there is no clear
            disparity or X says too little about the group. `method`, `ties`, `group_weights`, `level`, `shrink` and
            `handle_unknown` do not apply, and `per_group` and control features are refused.
        group_estimator: With `group_aware=False`, the classifier of the groups, which is cross-fitted. By default,
            shallow boosted trees behind the preprocessing of `estimator`, if that is a `Pipeline`.

    Attributes:
        estimators_: A list of the fitted regressor, or with `per_group` of one for each group.
        repair_: The fitted `Repair`. Its `groups`, `method`, `level`, `reason`, `support`, `expected_ks`,
            `price` and `tradeoff` are here too, each with a trailing underscore. It is a `ConditionalRepair` with
            control features, and a `BlindRepair` with `group_aware=False`. Those lack `method`, `level`
            and `support`.
        group_estimator_: With `group_aware=False`, the fitted classifier. Its classes are indices in `groups_`.

    Example:
        >>> import numpy as np
        >>> from sklearn.linear_model import LinearRegression
        >>> import jaxfront as jf
        >>> X = np.r_[np.linspace(10, 20, 200), np.linspace(20, 30, 200)][:, None]
        >>> groups = np.repeat(["a", "b"], 200)
        >>> model = jf.ParityRegressor(LinearRegression()).fit(X, 2 * X[:, 0], sensitive_features=groups)
        >>> model.predict([[15], [25]], sensitive_features=["a", "b"]).round().tolist()
        [40.0, 40.0]
    """

    def predict(
        self, X: Any, *, sensitive_features: Any = None, control_features: Any = None, row_ids: Any = None
    ) -> Floats:
        """Predict, and repair the predictions.

        Args:
            X: The features.
            sensitive_features: Each row's group. With `group_aware=False` it is never read.
            control_features: Each row's stratum. It is required if the fit had control features.
            row_ids: A stable id for each row. It is required if the repair splits ties.

        Returns:
            (n,) the repaired predictions.

        Raises:
            ValueError: As in `Repair.transform`.
        """
        return self._predict_repaired(X, sensitive_features, control_features, row_ids)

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
        """Score the repaired predictions.

        Args:
            X: The features.
            y: The targets.
            sample_weight: Each row's weight in the score.
            sensitive_features: As in `predict`.
            control_features: As in `predict`.
            row_ids: As in `predict`.

        Returns:
            The coefficient of determination, R².

        Raises:
            ValueError: As in `predict`, or if `y` is invalid.
        """
        predictions = self.predict(
            X, sensitive_features=sensitive_features, control_features=control_features, row_ids=row_ids
        )
        validator = RowValidator()
        validator.require_aligned(X, "X", len(predictions))
        return float(r2_score(validator.validate_vector(y, "y"), predictions, sample_weight=sample_weight))
