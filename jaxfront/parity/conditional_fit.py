"""Fitting a repair in each stratum."""

import dataclasses

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError
from jaxfront.data.labels import Labels
from jaxfront.parity.conditional import ConditionalRepair
from jaxfront.parity.fit import MIN_GROUP_SIZE, RepairSettings, fit_repair, resolve_group_weights
from jaxfront.parity.result import Repair
from jaxfront.parity.samples import Scores
from jaxfront.parity.strata import encode_cells, locate_error, raise_no_mixed_stratum, split_strata


def fit_within_strata(
    scores: Scores,
    strata: Labels | None,
    y: Floats | None,
    settings: RepairSettings,
    refit_scores: Floats | None = None,
) -> Repair | ConditionalRepair:
    """Run `fit_repair` on the rows of each stratum or, if `strata` is None, on all rows."""
    if strata is None:
        return fit_repair(scores, y, settings, refit_scores)
    group_weights = dict(zip(scores.groups, resolve_group_weights(scores, settings.group_weights), strict=True))
    if settings.handle_unknown != "error":
        scores = _drop_small_cells(scores, strata)
    by_stratum = {}
    totals = []
    for label, rows, stratum_scores in split_strata(scores, strata):
        stratum_settings = settings
        if not isinstance(settings.group_weights, str):
            stratum_weights = {group: group_weights[group] for group in stratum_scores.groups}
            stratum_settings = dataclasses.replace(settings, group_weights=stratum_weights)
        stratum_y, stratum_refit_scores = (None if values is None else values[rows] for values in (y, refit_scores))
        try:
            by_stratum[label] = fit_repair(stratum_scores, stratum_y, stratum_settings, stratum_refit_scores)
        except InputError as error:
            raise locate_error(error, label) from None
        totals.append(np.bincount(scores.codes[rows], stratum_scores.sample_weight, len(scores.groups)))
    if all(len(repair.groups) == 1 for repair in by_stratum.values()):
        raise_no_mixed_stratum()
    return ConditionalRepair(
        groups=scores.groups,
        by_stratum=by_stratum,
        control_columns=strata.columns,
        shares=np.array(totals) / np.sum(totals),
        seed=int(settings.random_state),
        handle_missing=settings.handle_missing,
        handle_unknown=settings.handle_unknown,
    )


def _drop_small_cells(scores: Scores, strata: Labels) -> Scores:
    """Return `scores` without the (stratum, group) pairs that are too small to repair, which are then unknown."""
    _, inverse, counts = np.unique(encode_cells(scores, strata), return_inverse=True, return_counts=True)
    row_mask = (counts[inverse] >= MIN_GROUP_SIZE) & (scores.codes >= 0)
    if not row_mask.any():
        raise_no_mixed_stratum()
    return scores if row_mask.all() else scores.subset(row_mask)
