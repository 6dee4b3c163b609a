"""Reading a file's rows as the inputs of a regression."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxfront.cli.files.cells import Column
from jaxfront.cli.files.columns import ColumnReader
from jaxfront.cli.files.non_features import describe_non_feature
from jaxfront.cli.files.table import FileTable
from jaxfront.data.encoding import MODEL_INPUTS
from jaxfront.data.text import normalize_name
from jaxfront.runtime.limits import require_memory

MAX_CONVERTED_ERROR = 0.8
"""A model's mean absolute error does not fall to this share by a change of scale, unless it was on the wrong one."""


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns in each role."""

    target: str
    groups: Sequence[str]
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    cluster: str | None = None
    incumbent: str | None = None
    offset: str | None = None
    exposure: str | None = None
    base_predictions: str | None = None
    log_offset: float | None = None
    """If not None, the model predicts log(target + log_offset)."""
    allows_text_target: bool = False

    @property
    def vector_names(self) -> dict[str, str]:
        """The name of each column that is neither a feature nor a group, by its field of `Inputs`."""
        names = {"y": self.target, "sample_weight": self.weight, "clusters": self.cluster, "incumbent": self.incumbent}
        return {key: name for key, name in names.items() if name} | self.model_input_names

    @property
    def model_input_names(self) -> dict[str, str]:
        """The part of `vector_names` that predictions need too."""
        return {key: name for key in MODEL_INPUTS if (name := getattr(self, key))}

    @property
    def non_feature_names(self) -> list[str]:
        """The names of the columns that have another role than that of a feature."""
        target, *others = self.vector_names.values()
        return [target, *self.groups, *others]


class RegressionReader:
    """Reads the validated columns of `table` as dicts whose keys are the fields of `Inputs`."""

    def __init__(self, table: FileTable, roles: ColumnRoles, drop_missing: bool) -> None:
        if roles.features and roles.exclude:
            raise ValueError("Give --features or --exclude, but not both.")
        names = [table.names[table.find_column(name)] for name in roles.features] or table.list_other_columns(
            [*roles.non_feature_names, *roles.exclude]
        )
        if not roles.features:  # `predict` writes a logged model's prediction on both scales
            logged_names = {f"log_{normalize_name(name)}" for name in (roles.incumbent, roles.base_predictions) if name}
            names = [name for name in names if normalize_name(name) not in logged_names]
        if not names:
            raise ValueError(f"{table.path.name} has no column left to be a feature.")
        if normalize_name(roles.target) in map(normalize_name, [*names, *roles.groups]) or len(set(names)) < len(names):
            for name in names:
                table.find_column(name)
            raise ValueError(
                f"The target {roles.target!r} cannot be a feature or a group too, and no feature may be named twice."
            )
        if normalize_name(roles.target) in map(normalize_name, roles.model_input_names.values()):
            raise ValueError(f"The target {roles.target!r} cannot be an offset, an exposure or base predictions too.")
        categorical_names = {table.names[table.find_column(name)] for name in roles.categorical}
        self.roles = roles
        self.features = [Column(name, "label" if name in categorical_names else "feature") for name in names]
        self.groups = [Column(name, "label") for name in roles.groups]
        kinds = {"clusters": "text", "y": "outcome" if roles.allows_text_target else "number"}
        self._vector_columns = {key: Column(name, kinds.get(key, "number")) for key, name in roles.vector_names.items()}
        columns = [*self._vector_columns.values(), *self.groups, *self.features]
        self.column_reader = ColumnReader(table, columns, drop_missing, "--drop-missing", self.groups)
        frame = next(self.column_reader.read_frames())
        for position, (key, column) in enumerate(self._vector_columns.items()):
            if key in ("incumbent", "base_predictions") and not self.has_text_target:
                _require_target_scale(frame[position].rename(column.name), frame[0], roles.log_offset or 0)
        if not roles.features:
            first_chunk, target = self.column_reader.select_columns(frame, self.features), frame[0]
            for column in self.features:
                if cause := describe_non_feature(first_chunk[column.name], target):
                    raise ValueError(f"Column {column.name!r} {cause}. Pass --exclude, or name it in --features.")

    @property
    def has_text_target(self) -> bool:
        """Whether the target holds labels."""
        return self._vector_columns["y"].kind == "label"

    def _build_inputs(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the inputs in the chunk `frame`, with the logarithm applied to the target and to predictions."""
        vectors = {
            key: self.column_reader.select_columns(frame, [column]).iloc[:, 0]
            for key, column in self._vector_columns.items()
        }
        for key in ("y", "incumbent", "base_predictions"):
            if key in vectors:
                vectors[key] = apply_log_offset(vectors[key], self.roles.log_offset)
        groups = self.column_reader.select_columns(frame, self.groups)
        return {"X": self.column_reader.select_columns(frame, self.features), "sensitive_features": groups, **vectors}

    def read_chunks(self) -> Iterator[dict[str, Any]]:
        """Yield the rows in chunks. A cluster's rows need not be adjacent, so clustered rows form one chunk."""
        if self.roles.cluster:
            yield self.read_all()
        else:
            yield from map(self._build_inputs, self.column_reader.read_complete_frames())

    def read_all(self) -> dict[str, Any]:
        """Return all rows as one chunk."""
        require_memory(
            3 * self.column_reader.row_count * len(self.column_reader.columns),
            "Holding all the rows",
            "Use a sample of them.",
        )
        return self._build_inputs(pd.concat(self.column_reader.read_complete_frames(), ignore_index=True))


def _require_target_scale(predictions: pd.Series, target: pd.Series, log_offset: float) -> None:
    """Raise `ValueError` if the exponential or the logarithm of `predictions` is clearly closer to `target`."""
    with np.errstate(all="ignore"):
        conversions = {
            "exponential": np.exp(predictions) - log_offset,
            "logarithm": np.log(predictions.clip(0) + log_offset),
        }
        for name, converted in conversions.items():
            if (converted - target).abs().mean() < MAX_CONVERTED_ERROR * (predictions - target).abs().mean():
                raise ValueError(
                    f"Column {predictions.name!r} is not in the target's units: its {name} is much closer to the "
                    "target. Give predictions in those units, also with --log-target."
                )


def apply_log_offset(column: pd.Series, log_offset: float | None) -> pd.Series:
    """Return log(`column` + `log_offset`), or `column` if `log_offset` is None."""
    if log_offset is None:
        return column
    if (minimum := column.min()) + log_offset <= 0:
        raise ValueError(
            f"Column {column.name!r} holds {minimum:g}, which has no logarithm. It needs a --log-offset above "
            f"{0 - minimum:g}."
        )
    return np.log(column + log_offset)
