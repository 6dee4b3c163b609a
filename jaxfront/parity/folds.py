"""Folds for holding out calibration or test rows."""

import numpy as np

from jaxfront.data.array_types import Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.folds import assign_folds
from jaxfront.data.grouped import GroupedValues

MIN_GROUP_SIZE = 4
"""Each half of a group then has the 2 rows that a repair requires."""


def assign_group_folds(data: GroupedValues, fold_count: int, seed: int, substrata: Integers | None = None) -> Integers:
    """Return each row's fold index, stratified by group and then by `substrata` (n,). Sample weight 0 gives -1."""
    sizes = np.bincount(data.codes[data.codes >= 0])
    if sizes.min() < MIN_GROUP_SIZE:
        raise InputError(
            f"Cross-validation requires at least {MIN_GROUP_SIZE} rows per group; ",
            Parameter("sensitive_features"),
            f" group {data.groups[sizes.argmin()]!r} has {sizes.min()}.",
        )
    strata = data.codes
    if substrata is not None:
        _, ranks = np.unique(data.codes * (substrata.max() + np.intp(1)) + substrata, return_inverse=True)
        strata = np.where(data.codes >= 0, ranks, -1)
    return assign_folds(strata, fold_count, np.random.default_rng(seed))
