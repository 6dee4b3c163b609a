"""Scorers for scikit-learn's model selection, with `sensitive_features` routed to them as metadata.

- `neg_worst_group_risk`: the highest of the groups' mean squared errors.
- `neg_risk_gap`: the highest of them minus the lowest.
- `neg_parity_distance`: the largest Kolmogorov-Smirnov distance between two groups' predictions.

For another loss, use `neg_worst_group_risk.with_loss("log_loss")` and the like.

Each is called as `scorer(estimator, X, y, *, sensitive_features, sample_weight=None, **metadata)`. Inside a search or
`cross_validate`, that requires `sklearn.set_config(enable_metadata_routing=True)`.

Args:
    estimator: A fitted estimator. Its `predict` gets `sensitive_features` and the metadata below if it takes them.
    X: The test rows' features.
    y: Their targets. `neg_parity_distance` does not require them.
    sensitive_features: Each row's group. Several columns mean their intersections.
    sample_weight: Non-negative sampling weights.
    control_features: For an estimator that repairs within strata. The score is over all rows.
    row_ids: A stable id for each row, for a repair that splits ties.
    offset: Each row's offset, for a model that was fitted with one.
    exposure: Likewise.
    base_predictions: Likewise.

Returns:
    The negative of the measure, as a float, since scikit-learn maximizes a score.

Raises:
    ValueError: If `sensitive_features` is None, or an argument or a prediction is invalid.

Example:
    >>> from sklearn.dummy import DummyRegressor
    >>> from jaxfront import scorers
    >>> X, y, groups = [[0], [1], [2], [3]], [1, 3, 0, 4], ["a", "a", "b", "b"]
    >>> model = DummyRegressor().fit(X, y)
    >>> scorers.neg_worst_group_risk(model, X, y, sensitive_features=groups)
    -4.0
    >>> scorers.neg_risk_gap(model, X, y, sensitive_features=groups)
    -3.0
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from jaxfront.data.array_types import Floats
from jaxfront.data.encoding import MODEL_INPUTS
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import GroupedValues
from jaxfront.data.host_loss import to_host_loss
from jaxfront.data.loss_option import resolve_loss
from jaxfront.data.response import Response
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.vectors import as_array
from jaxfront.estimators.base_models import PREDICTIONS_NAME
from jaxfront.estimators.routing import find_keyword
from jaxfront.formulas.losses import LOG_LOSS, SQUARED_ERROR, Loss
from jaxfront.parity.disparity import measure_disparity
from jaxfront.parity.samples import Scores

PREDICT_METADATA = ("sensitive_features", "control_features", "row_ids", *MODEL_INPUTS)


class _TestRows(NamedTuple):
    """A scorer's per-row inputs. Each measure validates them, since it decides which one is grouped."""

    predictions: Any
    y: Any
    sensitive_features: Any
    sample_weight: Any
    response: Response


@dataclasses.dataclass(frozen=True)
class GroupScorer:
    """A scorer that calls `predict` itself, since scikit-learn passes no metadata to it while scoring."""

    measure: Callable[[RowValidator, _TestRows], float]
    loss: Loss = SQUARED_ERROR

    def with_loss(self, loss: str | Loss) -> "GroupScorer":
        """Return this scorer for `loss`, as in `fit_frontier`. For the log loss it calls any `predict_proba`."""
        return dataclasses.replace(self, loss=to_host_loss(resolve_loss(loss)))

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        control_features: Any = None,
        row_ids: Any = None,
        offset: Any = None,
        exposure: Any = None,
        base_predictions: Any = None,
    ) -> float:
        """Return the negative of `measure` for a fitted `estimator`. The module's docstring has the arguments."""
        if sensitive_features is None:
            raise InputError(
                "This scorer needs ",
                Parameter("sensitive_features"),
                "; got None. Call sklearn.set_config(enable_metadata_routing=True).",
            )
        estimator = getattr(estimator, "best_estimator_", estimator)  # a search's `predict` takes no metadata
        method = "predict_proba" if self.loss == LOG_LOSS and hasattr(estimator, "predict_proba") else "predict"
        values = sensitive_features, control_features, row_ids, offset, exposure, base_predictions
        metadata = {
            name: value
            for name, value in zip(PREDICT_METADATA, values, strict=True)
            if value is not None and _method_accepts(estimator, method, name)
        }
        predictions, classes = np.atleast_1d(as_array(getattr(estimator, method)(X, **metadata))), None
        if method == "predict_proba":
            if len(classes := tuple(estimator.classes_.tolist())) != 2:
                raise InputError(
                    "The log loss needs two classes, and ", Parameter("estimator"), f" has {len(classes)}."
                )
            predictions = predictions[:, 1]
        validator = RowValidator()
        validator.require_aligned(X, "X", len(predictions))
        rows = _TestRows(predictions, y, sensitive_features, sample_weight, Response(self.loss, classes))
        return -self.measure(validator, rows)

    def get_metadata_routing(self) -> MetadataRequest:
        """Return a request for `sample_weight` and `PREDICT_METADATA`."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_weight", *PREDICT_METADATA):
            request.score.add_request(param=name, alias=True)
        return request


def _method_accepts(estimator: Any, method: str, name: str) -> bool:
    if get_config()["enable_metadata_routing"] and get_routing_for_object(estimator).consumes(method, [name]):
        return True
    return find_keyword(estimator, method, name) is not None


def _compute_risks(validator: RowValidator, rows: _TestRows) -> Floats:
    predictions = rows.response.validate_predictions(validator, rows.predictions, PREDICTIONS_NAME)
    y = rows.response.validate_target(validator, rows.y)
    targets = GroupedValues.validate(validator, y, "y", rows.sensitive_features, rows.sample_weight)
    assert rows.response.loss is not None
    return targets.compute_risks(rows.response.loss, predictions)


def _compute_worst_group_risk(validator: RowValidator, rows: _TestRows) -> float:
    return float(_compute_risks(validator, rows).max())


def _compute_risk_gap(validator: RowValidator, rows: _TestRows) -> float:
    return float(np.ptp(_compute_risks(validator, rows)))


def _compute_parity_distance(validator: RowValidator, rows: _TestRows) -> float:
    if rows.y is not None:  # unused, but a misaligned y is a sign of misaligned groups
        rows.response.validate_target(validator, rows.y)
    scores = Scores.validate(validator, rows.predictions, PREDICTIONS_NAME, rows.sensitive_features, rows.sample_weight)
    return measure_disparity(scores).ks


neg_worst_group_risk = GroupScorer(_compute_worst_group_risk)
"""The negative of the highest of the groups' mean squared errors."""
neg_risk_gap = GroupScorer(_compute_risk_gap)
"""The negative of the difference between the highest and the lowest of the groups' mean squared errors."""
neg_parity_distance = GroupScorer(_compute_parity_distance)
"""The negative of the largest KS distance between two groups' predictions."""
