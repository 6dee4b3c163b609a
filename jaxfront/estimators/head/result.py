"""The frontier of a head, which takes the features of the user's model."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.chunks import Inputs
from jaxfront.data.response import Response
from jaxfront.data.results import format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.tables import Table
from jaxfront.estimators.base_models import count_rows, validate_features
from jaxfront.estimators.head.components import FoldComponents, MeanPredictor, build_head_features
from jaxfront.formulas.losses import Loss
from jaxfront.frontier.result import Frontier
from jaxfront.frontier.score import Score

PROXY_NOTICE = (
    "Every point but the base model uses an estimate of each row's group, inferred from its features. "
    "In law that may count as a proxy for the group."
)


class Head(NamedTuple):
    """The models between the user's features and the head's.

    Attributes:
        pooled: The user's model, fitted to all rows.
        folds: Each fold's other components. Their average has less variance than a refit to all rows, and costs no fit.
        predictor: How the fitted models are called.
        correction_limits: (2, K) the range of the out-of-fold corrections. A model of a small group can extrapolate
            wildly on other groups' rows, and the head has no evidence beyond this range.
    """

    pooled: Any
    folds: list[FoldComponents]
    predictor: MeanPredictor
    correction_limits: Floats


def validate_offset(validator: RowValidator, loss: Loss, row_count: int, offset: Any, exposure: Any) -> Floats | None:
    """Return `offset` + log(`exposure`), or None, as `fit_frontier` validates them."""
    return Response(loss).extend_table(validator, Table(row_count, None, None, []), offset, exposure, None).offset


def apply_offset(loss: Loss, means: Floats, offset: Floats | None) -> Floats:
    """Return `means` with `offset` added on the scale of the link, which is the logarithm or the identity."""
    if offset is None:
        return means
    return means * np.exp(offset) if loss.has_log_link else means + offset


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HeadFrontier(Frontier):
    """The `Frontier` around a scikit-learn model: `frontier_` of an estimator that was given `estimator=`.

    Its `base` is that model, and its `pooled` is the head that ignores the groups. `predict` and `score` take the
    model's own features. The coefficients, and so each `Point`, are those of the features from `build_inputs`.

    Example:
        >>> import jaxfront as jf
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y, group = jf.load_example()
        >>> model = jf.FrontierRegressor(estimator=LinearRegression())
        >>> frontier = model.fit(X[::2], y[::2], sensitive_features=group[::2]).frontier_
        >>> score = frontier.score(X[1::2], y[1::2], sensitive_features=group[1::2])
        >>> bool(score.recommended.max() < score.base.max())
        True
    """

    _head: Head = dataclasses.field(kw_only=True)

    @property
    def finding(self) -> str:
        """The recommendation, the groups that have no model of their own, and the use of an inferred group."""
        has_model = np.all([[model is not None for model in fold.outcome_models] for fold in self._head.folds], axis=0)
        sentences = [super().finding]
        if not has_model.all():
            groups = [group for group, is_fitted in zip(self.groups, has_model, strict=True) if not is_fitted]
            sentences.append(
                f"In some folds the estimator could not be fitted to groups {format_values(groups)} alone, so the "
                "base model stands in for theirs."
            )
        return " ".join([*sentences, PROXY_NOTICE])

    def build_inputs(self, X: Any, *, offset: Any = None, exposure: Any = None) -> dict[str, Any]:
        """Compute the head's inputs for new rows.

        Args:
            X: The features, in any form that the model takes.
            offset: Each row's offset, if the fit had one.
            exposure: Each row's exposure, if the fit had one.

        Returns:
            The keywords `X`, `base_predictions`, `offset` and `exposure` for `Point.predict`, `confidence_band` and
            `dominance_test`. `X` is (n, 2 K): the inferred probabilities of all groups but the first, each group's own
            model minus the base model on the link's scale, and the mean of those differences under the probabilities.

        Raises:
            ValueError: If the model rejects `X`, or if the other arguments are not those of the fit.
        """
        head, features = self._head, validate_features(X)
        self.pooled.encoding.require_inputs(
            Inputs(None, offset=offset, exposure=exposure, base_predictions=()).list_names()
        )
        validator, row_count = RowValidator(), count_rows(features)
        validator.require_aligned(X, "X", row_count)
        total_offset = validate_offset(validator, self.loss, row_count, offset, exposure)
        means = head.predictor.predict_means(head.pooled, features)
        links = head.predictor.apply_link(means)
        components = np.zeros((2, row_count, len(self.groups)))
        for fold in head.folds:
            components += fold.predict(features, head.predictor, links) / len(head.folds)
        components[1] = components[1].clip(*head.correction_limits)
        return {
            "X": build_head_features(components, head.predictor.link_scale),
            "base_predictions": apply_offset(self.loss, means, total_offset),
            "offset": offset,
            "exposure": exposure,
        }

    def predict(self, X: Any, lam: Any = "recommended", *, offset: Any = None, exposure: Any = None) -> Floats:  # type: ignore[override]
        """Predict the target's mean with one model.

        Args:
            X: The features, in any form that the model takes.
            lam: The model, in any form that `at` takes.
            offset: As in `build_inputs`.
            exposure: As in `build_inputs`.

        Returns:
            (n,) predicted means.

        Raises:
            ValueError: As `at` and `build_inputs` do.
        """
        return self.at(lam).predict(**self.build_inputs(X, offset=offset, exposure=exposure))

    def score(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Score:
        """Measure each group's risk on test rows, along the grid and at the landmarks.

        Args:
            X: The test features, in any form that the model takes.
            y: The test targets.
            sensitive_features: Each row's group.
            sample_weight: Sampling weights.
            offset: As in `build_inputs`.
            exposure: As in `build_inputs`.

        Returns:
            A `Score`.

        Raises:
            ValueError: If the rows are invalid, or hold a group that the fit did not see.
        """
        inputs = self.build_inputs(X, offset=offset, exposure=exposure)
        arguments = {"y": y, "sensitive_features": sensitive_features, "sample_weight": sample_weight}
        validator = RowValidator()
        for name, argument in {"X": X, **arguments}.items():  # the head's features no longer have the index of X
            if argument is not None:
                validator.require_aligned(argument, name, count_rows(argument))
        return super().score(**inputs, **arguments)
