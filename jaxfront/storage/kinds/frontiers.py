"""Frontiers and their points."""

import copy
import dataclasses
from typing import Any

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.limits import require_shareable_groups
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.storage.record import Record
from jaxfront.storage.saved_loss import SavedLoss

RECORDS = {
    "Frontier": Record(
        "frontier.result:Frontier",
        "groups sizes group_weights coef intercept risks mean_residuals loo_risks pooled minimax certificate fairest "
        "outcome recommended gain rank base _path _minimax_regret",
    ),
    "Point": Record(
        "frontier.point:Point",
        "name groups group_weights coef intercept risks mean_residuals loo_risks encoding sizes loss _stderr",
    ),
    "Encoding": Record(
        "data.encoding:Encoding", "columns categories baseline group_columns merged required_inputs classes"
    ),
    "Gain": Record(
        "frontier.gain:Gain",
        "groups found worst_group target estimate stderr effective_sizes baseline_risks baseline_name",
    ),
    "StoredPath": Record(
        "models.least_squares.stored_path:StoredPath",
        "groups sizes encoding ridge vertices breakpoints series levelling_down",
    ),
    "StoredGlmPath": Record(
        "models.glm.stored_path:StoredGlmPath",
        "groups sizes encoding ridge loss notes vertices pair_path levelling_down",
    ),
    "PairPath": Record("models.glm.pair_path:PairPath", "interpolant scales vertices"),
    "Interpolant": Record("models.glm.interpolant:Interpolant", "pole_distances breakpoints series"),
    "Solver": Record("models.least_squares.path:LeastSquaresPath", "groups sizes encoding ridge summary"),
    "Summary": Record("models.least_squares.summary:Summary", "basis moments means deviations unit factors precision"),
    "Basis": Record("models.least_squares.basis:Basis", "intercept shift transform inverse"),
    "Moments": Record("formulas.moments:Moments", "xx xy yy count"),
    **{name: Record(f"formulas.losses:{name}", "") for name in ("SquaredError", "LogLoss", "Poisson", "Gamma")},
    "Tweedie": Record("formulas.losses:Tweedie", "power"),
    "SavedLoss": Record("storage.saved_loss:SavedLoss", "original_name link_loss has_log_link effect_name"),
}


def _prepare_loss(loss: Loss) -> Loss:
    return loss if type(loss).__module__ in (Loss.__module__, SavedLoss.__module__) else SavedLoss.from_loss(loss)


def _prepare_point(point: Any, include_moments: bool) -> Any:
    if point.sizes is not None:
        require_shareable_groups(point.groups, point.sizes)
    return dataclasses.replace(copy.copy(point), loss=_prepare_loss(point.loss))  # a copy has no training rows


def _prepare_path(frontier: Any, include_moments: bool) -> Any:
    from jaxfront.models.least_squares.path import LeastSquaresPath
    from jaxfront.models.least_squares.stored_path import StoredPath

    path = frontier._path
    if isinstance(path, LeastSquaresPath):
        return path if include_moments else StoredPath.from_path(path, frontier.levelling_down()[1:-1])
    if include_moments:
        cause = "was loaded without them" if path.loss == SQUARED_ERROR else f"has the {path.loss.name}, which has none"
        raise InputError(Parameter("include_moments", True), f" requires moments, and this frontier {cause}.")
    return dataclasses.replace(copy.copy(path), loss=_prepare_loss(path.loss))  # a copy has no training rows


def _prepare_frontier(frontier: Any, include_moments: bool) -> Any:
    require_shareable_groups(frontier.groups, frontier.sizes)
    path = _prepare_path(frontier, include_moments)
    points = {name: _prepare_point(point, include_moments) for name, point in frontier._collect_landmarks().items()}
    return dataclasses.replace(frontier, _path=path, _minimax_regret=points.pop("minimax_regret", None), **points)


ROOTS = {"Frontier": _prepare_frontier, "Point": _prepare_point}


def migrate(version: int, name: str, fields: dict[str, Any], state: dict[str, Any]) -> None:
    """Rewrite a record from `version` to the next one."""
    match version, name:
        case 1, "Encoding":
            fields["merged"] = tuple({} for _ in fields["categories"])
        case 1, "Point" | "Solver":
            fields["sizes"] = None
        case 1, "Gain":
            fields["baseline_risks"] = None
        case 1, "Summary":
            fields |= {"unit": 1.0, "factors": None, "precision": None}
        case 1, "Frontier":
            _migrate_frontier(fields)
        case 2, "Encoding":
            fields |= {"required_inputs": (), "classes": None}
        case 2, "Point":
            fields |= {"loss": SQUARED_ERROR, "_stderr": None}
        case 2, "Gain":
            fields["baseline_name"] = "pooled"
        case 2, "Frontier":
            fields |= {"base": None, "_minimax_regret": None}


def _migrate_frontier(fields: dict[str, Any]) -> None:
    fields["_path"] = fields.pop("_solver")
    for name in ("_path", "pooled", "minimax", "fairest", "recommended"):
        if fields[name] is not None:
            fields[name] = dataclasses.replace(fields[name], sizes=fields["sizes"])
    if fields["gain"] is not None:
        fields["gain"] = dataclasses.replace(fields["gain"], baseline_risks=fields["pooled"].loo_risks)
