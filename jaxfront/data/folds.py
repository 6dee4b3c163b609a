"""Stratified random folds.

scikit-learn's `StratifiedKFold` would give other folds for a seed, and its import takes longer than a typical fit.
"""

import numpy as np

from jaxfront.data.array_types import Integers
from jaxfront.data.grouped import split_rows_by_code


def assign_folds(strata: Integers, fold_count: int, rng: np.random.Generator) -> Integers:
    """Return each row's fold index. Every stratum is spread evenly over the folds, and stratum -1 gets fold -1."""
    folds = np.full(len(strata), -1)
    assigned_count = 0
    for _, rows in split_rows_by_code(strata):
        folds[rng.permutation(rows)] = (assigned_count + np.arange(len(rows))) % fold_count
        assigned_count += len(rows)
    return folds
