"""Calibration scores that are distributed like the final regressor's scores on new rows."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Mask
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import split_rows_by_code
from jaxfront.data.precision import FLOAT64_PRECISION
from jaxfront.estimators.base_models import BaseModels
from jaxfront.formulas.distances import MEAN_SCALED_KS, compute_ks_distance
from jaxfront.parity.samples import GroupScores, Scores
from jaxfront.parity.ties import Ties

MAX_LEVERAGE = 0.1
"""The mean leverage up to which a regressor's scores on its training rows can stand for those on new rows.

A larger value would admit more memorized targets, and a smaller one more misplaced clusters. Chosen empirically.
"""
MAX_COMPARED_ROWS = 20_000
"""The rows of a group that a KS comparison uses. Sampling noise is then below 0.01."""


class Split(NamedTuple):
    """The masks (n,) of one fold's training and test rows."""

    is_training: Mask
    is_test: Mask


class CalibratedModels(NamedTuple):
    """Trained regressors, and the scores to fit their repair to.

    Attributes:
        models: The regressors that will score new rows.
        scores: (n,) each row's calibration score.
        has_score: (n,) the rows whose entry of `scores` is valid.
        refit_scores: (n, 2) after cross-fitting, the argument of `discount_sizes`.
    """

    models: BaseModels
    scores: Floats
    has_score: Mask
    refit_scores: Floats | None = None


def cross_fit(
    train_models: Callable[[Mask], BaseModels], X: Any, targets: Scores, splits: Iterable[Split]
) -> CalibratedModels:
    """Train the final regressors on all rows, and score each test row of `splits` for calibration.

    A calibration score is out of fold. But where scores are tied or tightly clustered, as on a categorical feature or
    in a leaf, each fold's regressor puts the clusters elsewhere, and the repair must know the final one's. So:

    - A row in a heavy tie takes its final score if the tie extends to new rows, and is not a memorized target.
    - All rows take their final scores if those differ clearly in distribution, although the regressor has hardly
      memorized its targets.
    """
    codes = targets.codes
    models = train_models(np.ones(len(codes), bool))
    final_scores = models.predict(X, codes)
    nearest_ties, is_tied = Ties.from_scores(dataclasses.replace(targets, values=final_scores)).find_nearest(
        final_scores
    )
    is_tied &= codes >= 0
    scores = np.zeros(len(codes))
    is_tested = np.zeros(len(codes), bool)
    uses_final_score = np.zeros(len(codes), bool)
    refit_scores = None
    for is_training, is_test in splits:
        # The average of several predictions would have too little spread.
        if (is_repeated := is_tested & is_test).any():
            raise InputError(
                Parameter("cv"), f" must yield disjoint test sets; row {np.argmax(is_repeated)} is in more than one."
            )
        is_tested |= is_test
        is_scored = is_test | (is_training if refit_scores is None else is_training & is_tied)
        fold_scores = train_models(is_training).predict(X, np.where(is_scored, codes, -1))
        if refit_scores is None:
            refit_scores = np.where(is_training, fold_scores, final_scores)
        scores[is_test] = fold_scores[is_test]
        if (is_tied & is_test).any() and (is_tied & is_training).any():
            rows = is_tied & (is_training | is_test)
            is_genuine = _find_within_model_ties(nearest_ties[rows], fold_scores[rows], is_training[rows], final_scores)
            uses_final_score[rows] |= is_genuine & is_test[rows]
    has_score = is_tested & (codes >= 0)
    if refit_scores is None or not has_score.any():
        raise InputError(Parameter("cv"), " yields no test row with a positive sample weight.")
    if _are_final_scores_better(targets, scores, final_scores, has_score):
        uses_final_score[:] = True
    scores, refit_scores = np.where(uses_final_score, final_scores, [scores, refit_scores])
    return CalibratedModels(models, scores, has_score, np.column_stack([final_scores, refit_scores]))


def _find_within_model_ties(tied_scores: Floats, fold_scores: Floats, is_training: Mask, final_scores: Floats) -> Mask:
    """Return the mask of tied rows that one fold's regressor scores as it scores a training row of the same tie.

    Where it scatters a tie over values that the final regressor gives too, as averages of counts are, its scores
    already have the right values and the fairer frequencies. Two values are allowed, since ties can coincide.
    """
    # Complex numbers let `unique` and `isin` compare (final score, fold score) pairs.
    pairs = tied_scores + 1j * _build_exact_ties(fold_scores[is_training]).snap_values(fold_scores)
    ties, value_counts = np.unique(np.unique(pairs).real, return_counts=True)
    _, is_final_value = _build_exact_ties(final_scores).find_nearest(fold_scores)
    is_scattered = np.isin(tied_scores, ties[value_counts > 2]) & is_final_value
    return np.isin(pairs, pairs[is_training]) & ~is_scattered


def _are_final_scores_better(targets: Scores, scores: Floats, final_scores: Floats, row_mask: Mask) -> bool:
    """Return whether the leverage is low, and `scores` and `final_scores` differ in distribution in some group."""
    residuals = (targets.values - scores)[row_mask]
    # The slope of a row's effect on its own score against its residual is the regressor's mean leverage.
    if (final_scores - scores)[row_mask] @ residuals > MAX_LEVERAGE * (residuals @ residuals):
        return False
    for _, rows in split_rows_by_code(np.where(row_mask, targets.codes, -1)):
        rows = rows[:: 1 + len(rows) // MAX_COMPARED_ROWS]
        samples = (GroupScores.from_rows(values[rows], None).sample for values in (scores, final_scores))
        if compute_ks_distance(*samples) > MEAN_SCALED_KS / len(rows) ** 0.5:
            return True
    return False


def _build_exact_ties(scores: Floats) -> Ties:
    """Return the distinct `scores` as ties, with only the tolerance of a product that is rounded in another batch."""
    values = np.unique(scores)
    return Ties(values, FLOAT64_PRECISION * (np.abs(values) + np.abs(scores).mean()))
