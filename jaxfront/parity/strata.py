"""Calibration rows with their strata, which are the values of the control features."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import mask_sample_weight, split_rows_by_code
from jaxfront.data.labels import Labels, count_labels, index_labels, sort_labels
from jaxfront.data.limits import MAX_GROUPS
from jaxfront.data.row_validator import RowValidator
from jaxfront.parity.row_labels import fill_missing_labels
from jaxfront.parity.samples import Scores

if TYPE_CHECKING:
    import pandas as pd


class LabeledRows(NamedTuple):
    """The validated per-row arguments of a fit.

    Attributes:
        scores: The values and groups. A row with a missing label has sample weight 0 here.
        strata: Each row's stratum, or None without control features.
        sample_weight: (n,) the caller's sample weights, scaled to at most 1, or None.
    """

    scores: Scores
    strata: Labels | None
    sample_weight: Floats | None

    @classmethod
    def validate(
        cls,
        validator: RowValidator,
        values: Any,
        name: str,
        sensitive_features: Any,
        control_features: Any,
        sample_weight: Any,
        handle_missing: str = "error",
    ) -> Self:
        """Build from a caller's arguments. `name` is the parameter that holds `values`."""
        arguments = {"sensitive_features": sensitive_features, "control_features": control_features}
        labeled_weight = sample_weight
        if handle_missing != "error":
            validator.validate_vector(values, name)
            labeled_weight = sample_weight = validator.validate_sample_weight(sample_weight)
            for parameter, labels in arguments.items():
                arguments[parameter], is_missing = fill_missing_labels(labels)
                if is_missing is not None:
                    validator.require_aligned(labels, parameter, len(is_missing))
                    labeled_weight = mask_sample_weight(labeled_weight, ~is_missing)
                    if not labeled_weight.any():
                        raise InputError(Parameter(parameter), " is missing in every row of positive sample weight.")
        scores = Scores.validate(validator, values, name, arguments["sensitive_features"], labeled_weight)
        strata = None
        if control_features is not None:
            strata = validator.validate_labels(arguments["control_features"], "control_features")
        if labeled_weight is sample_weight:
            return cls(scores, strata, scores.sample_weight)
        return cls(scores, strata, None if sample_weight is None else sample_weight / sample_weight.max())


class Stratum(NamedTuple):
    """The rows of one stratum.

    Attributes:
        label: The value of the control features.
        rows: The indices of its rows of positive sample weight.
        scores: Those rows' scores, with only the groups that occur among them.
    """

    label: Any
    rows: Integers
    scores: Scores


def split_strata(scores: Scores, strata: Labels) -> Iterator[Stratum]:
    """Yield each stratum that has a row of positive sample weight, in the order of their labels."""
    row_mask = scores.codes >= 0
    labels = count_labels(strata, row_mask)
    if len(labels) > MAX_GROUPS:
        raise InputError(
            Parameter("control_features"),
            f" has {len(labels):,} distinct values. The limit is {MAX_GROUPS:,}. Bin a continuous column.",
        )
    sorted_labels = sort_labels(labels, "control_features")
    for code, rows in split_rows_by_code(np.where(row_mask, strata.map_codes(index_labels(sorted_labels)), -1)):
        present_codes, codes = np.unique(scores.codes[rows], return_inverse=True)
        groups = tuple(scores.groups[index] for index in present_codes)
        sample_weight = None if scores.sample_weight is None else scores.sample_weight[rows]
        stratum_scores = Scores(groups, scores.values[rows], codes, sample_weight, scores.group_columns)
        yield Stratum(sorted_labels[code], rows, stratum_scores)


def encode_cells(scores: Scores, strata: Labels) -> Integers:
    """Return a code for each row's (stratum, group) pair, or -1 if its sample weight is 0."""
    return np.where(scores.codes >= 0, strata.codes.astype(np.intp) * len(scores.groups) + scores.codes, -1)


def locate_error(error: InputError, stratum: Any) -> InputError:
    """Return `error` with a prefix that names `stratum`."""
    prefix = ("In stratum ", repr(stratum), " of ", Parameter("control_features"), ": ")
    return InputError(*prefix, *error.parts, remedies=error.remedies)


def raise_no_mixed_stratum() -> NoReturn:
    """Raise the `InputError` for control features that leave no two groups to compare."""
    raise InputError(
        "No stratum of ", Parameter("control_features"), " holds two groups of ", Parameter("sensitive_features"), "."
    )


def concatenate_strata(frames: dict[Any, "pd.DataFrame"]) -> "pd.DataFrame":
    """Return the rows of all `frames`, after a column "stratum" that holds their keys."""
    import pandas as pd

    table = pd.concat(frames.values(), ignore_index=True)
    table.insert(0, "stratum", pd.Series([label for label, frame in frames.items() for _ in range(len(frame))]))
    return table
