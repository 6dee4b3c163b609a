"""The sentences that name a separation, and say how it was settled."""

import numpy as np

from jaxfront.data.array_types import Mask
from jaxfront.data.dataset import Dataset
from jaxfront.data.labels import format_label
from jaxfront.models.glm.design import PRIOR_STRENGTH
from jaxfront.models.glm.solver import SEPARATION_WEIGHT, Solver

MAX_LISTED_NAMES = 5


def describe_separation(solver: Solver, dataset: Dataset) -> tuple[str, ...]:
    """Return a note for the prior, if there is one, and for each group whose own rows are separated."""
    names = np.array(dataset.encoding.feature_names, object)

    def list_features(features: Mask) -> str:
        remainder = features.sum() - MAX_LISTED_NAMES
        listed = ", ".join(repr(format_label(name)) for name in names[features][:MAX_LISTED_NAMES])
        return f"{listed} and {remainder} more features" if remainder > 0 else listed

    notes = []
    if solver.prior_features.any():
        notes.append(
            f"Separation: some rows are predicted perfectly by {list_features(solver.prior_features)}, so no finite "
            f"coefficient is best. A weak Gaussian prior, with {PRIOR_STRENGTH:g} of the data's precision, settles "
            "these coefficients; their sizes and standard errors are not estimates."
        )
    for group, features in sorted(solver.separated_features.items()):
        cause = f"some are predicted perfectly by {list_features(features)}"
        notes.append(
            f"Separation in the rows of group {format_label(dataset.groups[group])}: "
            f"{cause if features.any() else 'they have one class or value only'}, so it has no finite best model. "
            f"Where it would be fitted alone, the other groups keep a weight of {SEPARATION_WEIGHT:g}."
        )
    return tuple(notes)
