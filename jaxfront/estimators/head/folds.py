"""The folds of the cross-fitting. Each row is tested exactly once, and a cluster is never split."""

import numbers
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from jaxfront.data.array_types import Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.folds import assign_folds
from jaxfront.data.grouped import GroupedValues
from jaxfront.data.scalars import derive_seed_words, validate_integer
from jaxfront.data.vectors import raise_if_invalid_rows

type Fold = tuple[Integers, Integers]
"""The indices of the training rows and of the test rows."""


def build_folds(
    cv: Any, random_state: int, X: Any, targets: GroupedValues, clusters: Integers | None, has_classes: bool
) -> list[Fold]:
    """Return the folds of `cv`, without the rows of sample weight 0. A count stratifies by group and any class."""
    codes = targets.codes.astype(np.intp)
    is_used = codes >= 0
    if isinstance(cv, numbers.Real):
        strata = np.where(is_used, 2 * codes + (has_classes & (targets.values > 0)), -1)
        rng = np.random.default_rng(derive_seed_words(random_state, "random_state"))
        indices = _assign_cluster_folds(strata, clusters, validate_integer(cv, "cv", 2), rng)
        splits = [
            (np.flatnonzero(indices != fold), np.flatnonzero(indices == fold)) for fold in range(indices.max() + 1)
        ]
    else:
        splits = check_cv(cv, classifier=has_classes).split(X, targets.values, clusters)
    row_indices = np.where(is_used, np.arange(len(codes)), -1)
    folds = [(_select_used(row_indices[training]), _select_used(row_indices[test])) for training, test in splits]

    test_counts = np.zeros(len(codes), int)
    units = row_indices if clusters is None else clusters
    for training_rows, test_rows in folds:
        test_counts += np.bincount(test_rows, minlength=len(codes))
        if np.isin(units[test_rows], units[training_rows]).any():
            unit_name = "row" if clusters is None else "cluster"
            raise InputError(
                Parameter("cv"), f" puts one {unit_name} in both a training set and its test set. Pass a fold count."
            )
        if not (sizes := np.bincount(codes[training_rows], minlength=len(targets.groups))).all():
            raise InputError(
                Parameter("cv"),
                f" yields a training set without group {targets.groups[sizes.argmin()]!r}, which has "
                f"{len(np.unique(units[codes == sizes.argmin()])):,} rows or clusters. It needs them in two folds.",
            )
    remedy = "Every row needs one out-of-fold prediction."
    raise_if_invalid_rows(is_used & (test_counts != 1), "cv", "does not test the row exactly once", remedy)
    return [fold for fold in folds if len(fold[1])]


def _select_used(row_indices: Integers) -> Integers:
    return row_indices[row_indices >= 0]


def _assign_cluster_folds(
    strata: Integers, clusters: Integers | None, fold_count: int, rng: np.random.Generator
) -> Integers:
    """Return each row's fold index. A cluster counts for the rarest of its rows' `strata`, which is spread evenly."""
    if clusters is None:
        return assign_folds(strata, fold_count, rng)
    is_used = strata >= 0
    rarity_ranks = np.argsort(np.argsort(-np.bincount(strata[is_used]), kind="stable"))
    cluster_strata = np.full(int(clusters.max()) + 1, -1)
    np.maximum.at(cluster_strata, clusters[is_used], rarity_ranks[strata[is_used]])
    return assign_folds(cluster_strata, fold_count, rng)[clusters]
