"""Repairs of scores."""

from typing import Any

import numpy as np

from jaxfront.data.limits import require_shareable_groups
from jaxfront.parity.drift import MIN_SIZE_DISCOUNT
from jaxfront.storage.record import Record

RECORDS = {
    "Repair": Record(
        "parity.result:Repair",
        "groups group_columns sizes group_weights method level reason strength support expected_ks price risks "
        "tradeoff bins histograms maps seed handle_missing handle_unknown row_counts ties quantiles reaches_parity "
        "drift_sizes",
    ),
    "ConditionalRepair": Record(
        "parity.conditional:ConditionalRepair",
        "groups by_stratum control_columns shares seed handle_missing handle_unknown",
    ),
    "BlindRepair": Record(
        "parity.blind.result:BlindRepair",
        "groups sizes row_counts reason penalty strength risks tradeoff recalibration map reference",
    ),
    "ParityTransformer": Record(
        "estimators.parity_transformer:ParityTransformer",
        "method strength ties random_state group_weights level shrink handle_unknown handle_missing",
        "_repair n_features_in_ feature_names_in_",
    ),
    "Map": Record("formulas.maps:Map", "inputs outputs outer_slope bounds"),
    "BlindMap": Record("formulas.blind:BlindMap", "center scale limits grid potentials shares bounds"),
    "Recalibration": Record("parity.blind.recalibration:Recalibration", "centers scales coefficients"),
    "Reference": Record("parity.drift:Reference", "quantiles size ties"),
    "Splitter": Record("parity.plug_in:Splitter", "values ranks barycenter ends"),
    "Sample": Record("formulas.distances:Sample", "values cumulative"),
    "Ties": Record("parity.ties:Ties", "scores tolerances"),
    "Tradeoff": Record("parity.tradeoff:Tradeoff", "groups strengths ks wasserstein price shares"),
}


def _prepare_repair(repair: Any, include_moments: bool) -> Any:
    for stratum, part in getattr(repair, "by_stratum", {None: repair}).items():
        labels = part.groups if part is repair else tuple((stratum, group) for group in part.groups)
        require_shareable_groups(labels, part.row_counts)
    return repair


def _prepare_transformer(transformer: Any, include_moments: bool) -> Any:
    _prepare_repair(transformer.repair_, include_moments)
    return transformer


ROOTS = {
    "Repair": _prepare_repair,
    "ConditionalRepair": _prepare_repair,
    "BlindRepair": _prepare_repair,
    "ParityTransformer": _prepare_transformer,
}


def migrate(version: int, name: str, fields: dict[str, Any], state: dict[str, Any]) -> None:
    """Rewrite a record from `version` to the next one."""
    match version, name:
        case 1, "Splitter":
            from jaxfront.formulas.maps import Map

            inputs, outputs = fields["values"][[0, -1]], fields["barycenter"].quantile(np.array([0.0, 1.0]))
            fields["ends"] = Map(inputs, outputs, 0.0, outputs)
        case 1, "Repair":
            _migrate_repair(fields)
        case 1, "ParityTransformer":
            state["_repair"] = state.pop("repair_")
            for copied in ("groups", "method", "level", "reason", "support", "expected_ks", "price", "tradeoff"):
                del state[f"{copied}_"]
        case 2, "Repair":
            fields["handle_missing"] = "error"
            # Version 2 does not say whether the scores were cross-fitted, so assume that they were.
            fields.setdefault("drift_sizes", fields["sizes"] / MIN_SIZE_DISCOUNT)
        case 2, "ParityTransformer":
            fields["handle_missing"] = "error"


def _migrate_repair(fields: dict[str, Any]) -> None:
    """Version 1 has no quantiles, so they come from its histogram. They serve only a change of strength."""
    from jaxfront.formulas.sketch import get_cells
    from jaxfront.parity.ties import Ties

    ranks = get_cells(fields["bins"]).ranks
    cumulative = np.cumulative_sum(fields["histograms"][0], axis=1, include_initial=True)
    fields["quantiles"] = np.stack([np.interp(ranks * shares[-1], shares, fields["bins"]) for shares in cumulative])
    fields["reaches_parity"] = not any(text in fields["reason"] for text in ("keeping ties", "fails the parity test"))
    fields["drift_sizes"] = None
    fields["ties"] = Ties(np.empty(0), np.empty(0))
    fields["row_counts"] = np.ceil(fields["sizes"] - 1e-9).astype(int)
