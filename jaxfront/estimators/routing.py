"""Passing metadata through scikit-learn's meta-estimators."""

import inspect
from typing import Any

from sklearn import get_config
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object, process_routing
from sklearn.utils.validation import has_fit_parameter

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter


def route_fit_params(
    meta_estimator: Any, sensitive_features: Any, sample_weight: Floats | None, params: dict[str, Any]
) -> dict[str, Any]:
    """Return the keywords for `meta_estimator.estimator.fit`. `sample_weight` is dropped only if it is declined."""
    estimator = meta_estimator.estimator
    metadata = {"sensitive_features": sensitive_features}
    if sample_weight is not None:
        metadata["sample_weight"] = sample_weight
    if get_config()["enable_metadata_routing"]:
        try:
            routed = process_routing(meta_estimator, "fit", **metadata, **params).estimator.fit
        except UnsetMetadataPassedError:  # a plain regressor that has not declined sample_weight gets it
            if not has_fit_parameter(estimator, "sample_weight"):
                raise
        else:
            is_weight_dropped = sample_weight is not None and "sample_weight" not in routed
            if not is_weight_dropped or _declines_metadata(estimator, "fit", "sample_weight"):
                return routed
    keywords = {name: find_keyword(estimator, "fit", name) for name in metadata}
    if sample_weight is not None and not keywords["sample_weight"]:
        raise InputError(
            f"{type(estimator).__name__} takes no ",
            Parameter("sample_weight"),
            ".",
            remedies=[("fit it yourself, and pass ", Parameter("calibration", "prefit"))],
        )
    return {keyword: metadata[name] for name, keyword in keywords.items() if keyword} | params


def _declines_metadata(estimator: Any, method: str, name: str) -> bool:
    """Return whether `estimator`, or one inside it, has asked for no metadata `name`, or for another in its place."""
    routing = get_routing_for_object(estimator)
    if isinstance(routing, MetadataRouter):
        return any(_declines_metadata(route.router, method, name) for _, route in routing)
    return getattr(routing, method).requests.get(name) not in (None, True)


def find_keyword(estimator: Any, method: str, name: str) -> str | None:
    """Return the keyword under which `method` of `estimator` takes the metadata `name` without routing, or None."""
    if isinstance(estimator, Pipeline):
        step_name, final_step = estimator.steps[-1]
        keyword = find_keyword(final_step, method, name)
        return f"{step_name}__{keyword}" if keyword and method == "fit" else keyword
    parameters = inspect.signature(getattr(estimator, method)).parameters
    if name in parameters:
        return name
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    for attribute in ("regressor", "estimator"):
        if (inner := getattr(estimator, attribute, None)) is not None:
            return find_keyword(inner, method, name)
    # Ensembles and wrappers that take any keyword understand sample_weight, and no other metadata.
    return name if name == "sample_weight" else None
