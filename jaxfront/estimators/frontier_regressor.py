"""A point of the frontier as a scikit-learn regressor."""

from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.loss_option import resolve_loss
from jaxfront.estimators.conventions import validate_target
from jaxfront.estimators.frontier_base import FrontierEstimator
from jaxfront.formulas.losses import LOSSES_BY_NAME, Loss

OFFSET_REQUESTS = {"offset": True, "exposure": True}


class FrontierRegressor(RegressorMixin, FrontierEstimator):
    """One model for all groups, selected on the fairness-accuracy frontier. It needs groups only to fit.

    The model is linear on the link's scale, or else a cross-fitted head on `estimator`. **The head uses an estimate of
    each row's group**, inferred from its features, which in law may count as a proxy for the group.

    Args:
        point: "recommended", "pooled", "minimax", "minimax_regret", "fairest", a lambda, or a weight for each group.
            With `estimator`, also "base" for that model itself. It can be changed without a refit.
        lambdas: The grid, as in `fit_frontier`.
        fit_intercept: Whether the model, or the head, has an intercept.
        ridge: Its penalty, or "loo", as in `fit_frontier`.
        min_frequency: Categories with fewer rows are merged.
        max_risk_increase: The largest share by which the recommended model may raise any group's risk, as in
            `fit_frontier`.
        loss: "squared_error", "poisson", "gamma", or a `jaxfront.losses.Loss`.
        estimator: Any scikit-learn regressor of the target's mean, or None for a linear model. It becomes the baseline
            of every gain. It is fitted cv (K + 1) + 1 times for K groups, whatever the grid.
        group_estimator: The classifier that infers the group from X, with `estimator`. By default, boosted trees on
            the features that reach the last step of `estimator`.
        cv: The folds for `estimator`: a count, or a splitter or (train, test) pairs that test each row once. A count
            spreads each group evenly, and keeps each of `clusters` together.
        random_state: The seed of those folds.

    Attributes:
        frontier_: The whole `Frontier`, which with `estimator` is a `HeadFrontier`. Without one, it has leave-one-out
            risks only if `point` was "recommended" at fit.
        point_: The `Point` at `point`. Without `estimator`, `coef_` and `intercept_` are its coefficients.
        estimator_: `estimator`, fitted to all rows.
        groups_: The group labels, sorted.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> model = jf.FrontierRegressor().fit(X, y, sensitive_features=group)
        >>> model.predict(X[:2]).round(2)
        array([2.97, 2.23])
        >>> model.set_params(point="pooled").predict(X[:2]).round(2)
        array([3.12, 2.6 ])
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True, "clusters": True, **OFFSET_REQUESTS}
    __metadata_request__predict: ClassVar = OFFSET_REQUESTS
    __metadata_request__score: ClassVar = OFFSET_REQUESTS

    def __init__(
        self,
        point: Any = "recommended",
        *,
        lambdas: Any = 101,
        fit_intercept: bool = True,
        ridge: float | str = 0.0,
        min_frequency: int = MIN_SHARED_ROWS,
        max_risk_increase: float | None = None,
        loss: str | Loss = "squared_error",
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
        self.loss = loss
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
        offset: Any = None,
        exposure: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the frontier, and select the point.

        Args:
            X: An array, a sparse matrix or a dataframe, or whatever `estimator` takes.
            y: The target.
            sensitive_features: Each row's group.
            sample_weight: Sampling weights.
            clusters: Each row's person or household, where rows are not independent.
            offset: What each row adds to the linear predictor. `predict` then needs it too.
            exposure: Each row's time or amount at risk, under a log link. `predict` then needs it too. An `estimator`
                learns the rate y / exposure, with the matching sample weights.
            **params: Keywords for the `fit` of `estimator`. With metadata routing, it must request them.

        Returns:
            The estimator.

        Raises:
            ValueError: As `fit_frontier` and `Frontier.at` do. With `estimator`, also if it cannot take
                `sample_weight`, or if `cv` splits a cluster or leaves a group out of a training set.
        """
        y = validate_target(self, y)
        inputs = Inputs(X, y, sensitive_features, sample_weight, clusters, offset=offset, exposure=exposure)
        return self._fit(inputs, resolve_loss(self.loss), params)

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Floats:
        """Predict the target's mean with `point_`.

        Args:
            X: The features. Without `estimator`, a dataframe's columns are matched by name.
            offset: Each row's offset, or one for all. Required if, and only if, the fit had one.
            exposure: Likewise. An exposure of 1 gives a rate.

        Returns:
            (n,) predictions.

        Raises:
            ValueError: As `Point.predict` does, or if the estimator is not fitted.
        """
        return self._predict_means(X, offset=offset, exposure=exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None) -> float:
        """Score the predictions. `jaxfront.scorers` has scorers by group, and for each loss.

        Args:
            X: The features.
            y: The targets.
            sample_weight: Each row's weight in the score.
            offset: As in `predict`.
            exposure: As in `predict`.

        Returns:
            The coefficient of determination, R², whatever the loss.

        Raises:
            ValueError: As in `predict`, or if `y` is invalid.
        """
        return float(r2_score(y, self.predict(X, offset=offset, exposure=exposure), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        loss = LOSSES_BY_NAME.get(self.loss) if isinstance(self.loss, str) else self.loss
        tags.target_tags.positive_only = getattr(loss, "has_log_link", False)
        return tags
