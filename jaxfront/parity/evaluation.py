"""The effect of a repair: of the saved one on its rows, and of cross-fitted ones on rows held out."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.data.labels import Labels, index_labels
from jaxfront.parity.conditional_fit import fit_within_strata
from jaxfront.parity.disparity import Disparity, measure_within_strata
from jaxfront.parity.fit import RepairSettings, repair_by_row_index
from jaxfront.parity.folds import assign_group_folds
from jaxfront.parity.forecast import BIN_COUNT
from jaxfront.parity.row_labels import RowLabels
from jaxfront.parity.samples import Scores
from jaxfront.parity.strata import split_strata

FOLD_COUNT = 10
LARGE_FOLD_COUNT, LARGE_ROW_COUNT = 4, 10**5
"""A fold's repair should have nearly all the rows, since a small group's is weakened. With many rows, time matters."""
SHOWN_QUANTILES = (0.002, 0.998)
"""The range of the histograms, which an outlier would otherwise compress."""


@dataclasses.dataclass(frozen=True)
class Effect:
    """The scores of all rows before and after a repair.

    Attributes:
        before: The disparity of the scores.
        after: The disparity of the repaired scores.
        bins: (B + 1,) the edges of the histograms.
        histograms: (2, K, B) each group's share of rows in each bin, before and after.
    """

    before: Disparity
    after: Disparity
    bins: Floats
    histograms: Floats


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What a report says of one repair.

    Attributes:
        saved: The effect of the repair itself.
        held_out: The effect when each row is repaired by a fit to the other folds. Pooled, the folds' errors partly
            cancel, so its distances are lower than one repair's on new rows.
        full_means: (K,) each group's mean score under the repair at strength 1.
    """

    saved: Effect
    held_out: Effect
    full_means: Floats


def evaluate_repair(repair: Any, scores: Scores, settings: RepairSettings, strata: Labels | None = None) -> Evaluation:
    """Evaluate the `repair` that `settings` gave on `scores`, within any `strata`."""
    # Ties, and small groups in a stratum, that all the rows tolerate must not raise an error in one fold.
    ties = "keep" if settings.ties == "auto" else settings.ties
    fold_settings = dataclasses.replace(settings, ties=ties, handle_unknown="passthrough")
    return _evaluate(
        repair,
        lambda training: fit_within_strata(training, strata, None, fold_settings),
        lambda fitted, test: _repair_test_rows(fitted, test, strata),
        scores,
        settings,
        strata,
    )


def evaluate_blind_repair(
    repair: Any, scores: Scores, probabilities: Floats, y: Floats, settings: RepairSettings
) -> Evaluation:
    """Evaluate the group-blind `repair` that `settings` gave on `scores` and their group `probabilities` (n, K)."""
    from jaxfront.parity.blind.fit import fit_blind_repair

    def repair_rows(fitted: Any, test: Scores) -> Floats:
        repaired, rows = test.values.copy(), test.codes >= 0
        repaired[rows] = fitted.transform(repaired[rows], group_probabilities=probabilities[rows])
        return repaired

    return _evaluate(
        repair, lambda training: fit_blind_repair(training, probabilities, y, settings), repair_rows, scores, settings
    )


def _evaluate(
    repair: Any,
    fit: Callable[[Scores], Any],
    repair_rows: Callable[[Any, Scores], Floats],
    scores: Scores,
    settings: RepairSettings,
    strata: Labels | None = None,
) -> Evaluation:
    fold_count = FOLD_COUNT if len(scores.values) < LARGE_ROW_COUNT else LARGE_FOLD_COUNT
    folds = assign_group_folds(scores, fold_count, settings.random_state, None if strata is None else strata.codes)
    cross_fitted = scores.values.copy()
    for fold in np.unique(folds[folds >= 0]):
        is_test = folds == fold
        test = dataclasses.replace(scores, codes=np.where(is_test, scores.codes, -1))
        cross_fitted[is_test] = repair_rows(fit(scores.subset(~is_test)), test)[is_test]
    repaired = repair_rows(repair, scores)
    fully_repaired = repaired if repair.strength == 1 else repair_rows(repair.with_strength(1), scores)
    bins = np.histogram_bin_edges(np.quantile(scores.values[scores.codes >= 0], SHOWN_QUANTILES), BIN_COUNT)
    before = measure_within_strata(scores, strata)

    def measure_effect(values: Floats) -> Effect:
        after = dataclasses.replace(scores, values=values)
        histograms = np.array([_compute_histograms(scores, bins), _compute_histograms(after, bins)])
        return Effect(before, measure_within_strata(after, strata), bins, histograms)

    return Evaluation(measure_effect(repaired), measure_effect(cross_fitted), scores.compute_means(fully_repaired))


def _repair_test_rows(repair: Any, scores: Scores, strata: Labels | None) -> Floats:
    """Return the repaired `scores`. A stratum and group that `repair` lacks keeps its scores."""
    if strata is None:
        return repair_by_row_index(repair, scores, repair.strength)
    repaired = scores.values.copy()
    for label, rows, stratum_scores in split_strata(scores, strata):
        if (part := repair.by_stratum.get(label)) is not None:
            groups = RowLabels("sensitive_features", Labels(stratum_scores.groups, stratum_scores.codes))
            codes = groups.encode(index_labels(part.groups), "passthrough", "passthrough")
            repaired[rows] = repair_by_row_index(part, dataclasses.replace(stratum_scores, codes=codes), part.strength)
    return repaired


def _compute_histograms(scores: Scores, bins: Floats) -> list[Floats]:
    """Return each group's share of its sample weight in each bin."""
    sample_weight = np.ones(len(scores.values)) if scores.sample_weight is None else scores.sample_weight
    return [
        np.histogram(scores.values[rows], bins, weights=sample_weight[rows] / sample_weight[rows].sum())[0]
        for _, rows in split_rows_by_code(scores.codes)
    ]
