"""What `FrontierRegressor` and `FrontierClassifier` share: fitting a frontier, and selecting a point on it."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.errors import InputError, Parameter
from jaxfront.estimators.conventions import set_input_features
from jaxfront.estimators.frontier import fit_frontier
from jaxfront.formulas.losses import Loss
from jaxfront.frontier.point import Point
from jaxfront.frontier.result import Frontier


class FrontierEstimator(BaseEstimator):
    """A base for estimators whose constructors set these parameters."""

    point: Any
    lambdas: Any
    fit_intercept: bool
    ridge: float | str
    min_frequency: int
    max_risk_increase: float | None
    estimator: Any

    def _fit(self, inputs: Inputs, loss: Loss, params: dict[str, Any]) -> Self:
        """Fit the frontier, and select the point. `params` are keywords for the fit of `estimator`."""

        def fit_linear_frontier(inputs: Inputs) -> Frontier:
            return fit_frontier(
                **{name: getattr(inputs, name) for name in inputs.list_names()} | {"X": inputs.X},
                loss=loss,
                lambdas=self.lambdas,
                fit_intercept=self.fit_intercept,
                ridge=self.ridge,
                loo=self._needs_loo or self.estimator is not None,
                min_frequency=self.min_frequency,
                max_risk_increase=self.max_risk_increase,
            )

        if isinstance(X := inputs.X, np.ndarray) and X.ndim == 2 and (len(X) == 1 or not X.shape[1]):
            check_array(X, ensure_min_samples=2, dtype=None)  # raises scikit-learn's standard message
        if self.estimator is None:
            if params:
                raise TypeError(f"fit got the unexpected keyword {next(iter(params))!r}, and has no estimator for it.")
            frontier, pooled = fit_linear_frontier(inputs), None
            encoding = frontier.pooled.encoding
            input_features = len(encoding.categories), encoding.columns
        else:
            from jaxfront.estimators.head.fit import fit_head  # it imports much of scikit-learn

            frontier = fit_head(self, inputs, loss, params, fit_linear_frontier)
            pooled = frontier._head.pooled
            input_features = getattr(pooled, "n_features_in_", None), getattr(pooled, "feature_names_in_", None)  # type: ignore[assignment]
        self._selection = self.point, frontier.at(self.point)
        self.frontier_ = frontier
        self.groups_ = frontier.groups
        set_input_features(self, *input_features)
        return self

    @property
    def _needs_loo(self) -> bool:
        return isinstance(self.point, str) and self.point == "recommended"

    @property
    def point_(self) -> Point:
        """The model at the current `point`."""
        if "frontier_" not in vars(self):
            check_is_fitted(self)
        selector, model = self._selection
        if selector is not self.point:
            if not _are_points_equal(selector, self.point):
                if self._needs_loo and self.frontier_.gain is None:
                    raise InputError(
                        Parameter("point", self.point),
                        " requires leave-one-out risks, which this fit skipped. Fit again.",
                    )
                model = self.frontier_.at(self.point)
            self._selection = self.point, model
        return model

    @property
    def _head(self) -> Any:
        """The models in front of the linear frontier, or None if the fit had no `estimator`."""
        return getattr(vars(self).get("frontier_"), "_head", None)

    @property
    def estimator_(self) -> Any:
        """`estimator`, fitted to all rows: the model at `point="base"`."""
        if self._head is None:
            raise AttributeError("estimator_ exists only after a fit with an estimator.")
        return self._head.pooled

    @property
    def _linear_point(self) -> Point:
        if self._head is not None:
            raise AttributeError("With an estimator, the model is not linear in X. point_ has the head's coefficients.")
        return self.point_

    @property
    def coef_(self) -> Floats:
        """The coefficients of `point_`, on the link's scale. Absent with `estimator`."""
        return self._linear_point.coef

    @property
    def intercept_(self) -> float:
        """The intercept of `point_`. Absent with `estimator`."""
        return self._linear_point.intercept

    def _predict_means(self, X: Any, **offsets: Any) -> Floats:
        point = self.point_
        if self._head is not None:
            return point.predict(**self.frontier_.build_inputs(X, **offsets))  # type: ignore[attr-defined]
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)  # raises scikit-learn's standard message
        return point.predict(X, **offsets)

    def to_frame(self) -> Any:
        """Return a dataframe of `point_`, with one row per group."""
        return self.point_.to_frame()

    def get_metadata_routing(self) -> Any:
        """Return this estimator's requests for metadata, with whatever the `fit` of `estimator` requests."""
        if self.estimator is None:
            return super().get_metadata_routing()
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return MetadataRouter(owner=self).add_self_request(self).add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__") and not isinstance(self.estimator, type):
            tags.input_tags = get_tags(self.estimator).input_tags
        else:
            tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _are_points_equal(first: Any, second: Any) -> bool:
    """Compare two values of `point`. A pandas Series is compared with its labels."""
    first, second = (dict(point.items()) if hasattr(point, "keys") else point for point in (first, second))
    return np.array_equal(first, second)
