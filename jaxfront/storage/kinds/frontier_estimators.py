"""The scikit-learn estimators that select a point of the frontier."""

import copy
import dataclasses
from typing import Any

from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.storage.kinds import frontiers
from jaxfront.storage.record import Record

PARAMETERS = (
    "point lambdas fit_intercept ridge min_frequency max_risk_increase estimator group_estimator cv random_state"
)
LINEAR_PARAMETERS = {"estimator": None, "group_estimator": None, "cv": 3}
"""The defaults of the parameters that a linear model ignores, and that can hold other libraries' objects."""
STATE = "frontier_ _selection groups_ n_features_in_ feature_names_in_"

RECORDS = {
    "FrontierRegressor": Record("estimators.frontier_regressor:FrontierRegressor", f"{PARAMETERS} loss", STATE),
    "FrontierClassifier": Record("estimators.frontier_classifier:FrontierClassifier", PARAMETERS, f"{STATE} classes_"),
}


def _prepare_estimator(model: Any, include_moments: bool) -> Any:
    if hasattr(model, "estimator_"):
        raise TypeError(
            f"This {type(model).__name__} holds another library's estimator, which this format cannot. Use pickle or "
            "skops for all of it, or save fit_frontier(..., base_predictions=), which holds no other model."
        )
    model = copy.copy(model).set_params(**LINEAR_PARAMETERS)
    point = frontiers.ROOTS["Point"](model.point_, include_moments)
    model._selection = model.point, point
    model.frontier_ = frontiers.ROOTS["Frontier"](model.frontier_, include_moments)
    if not isinstance(getattr(model, "loss", ""), str):
        model.loss = point.loss  # a user's own loss is saved without its code
    return model


ROOTS = dict.fromkeys(RECORDS, _prepare_estimator)


def migrate(version: int, name: str, fields: dict[str, Any], state: dict[str, Any]) -> None:
    """Rewrite a record from `version` to the next one."""
    match version, name:
        case 1, "FrontierRegressor":
            fields |= {"min_frequency": MIN_SHARED_ROWS, "max_risk_increase": None}
            point = dataclasses.replace(state.pop("point_"), sizes=state["frontier_"].sizes)
            state["_selection"] = fields["point"], point
            del state["coef_"], state["intercept_"]
        case 2, "FrontierRegressor":
            fields |= {"loss": "squared_error", "random_state": 0, **LINEAR_PARAMETERS}
