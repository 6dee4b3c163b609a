"""The columns of a file that a saved repair reads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from jaxfront.data.text import normalize_name

if TYPE_CHECKING:
    from jaxfront.cli.files.cells import Column


class LabelColumns(NamedTuple):
    """The file's columns behind one argument of labels, and the names that the repair knows them by."""

    columns: list["Column"]
    fitted_names: Sequence[Any]

    @classmethod
    def match(cls, labels: Sequence[Any], fitted_names: Sequence[Any] | None, names: list[str] | None) -> Self:
        """Match the file's column `names` to the fit's. `columns` is empty unless there is one for each."""
        from jaxfront.cli.files.cells import Column

        labels_by_column = list(zip(*labels, strict=True)) if isinstance(labels[0], tuple) else [labels]
        if fitted_names and (not names or set(map(normalize_name, names)) == set(map(normalize_name, fitted_names))):
            names = list(map(str, fitted_names))  # in the order of the fit
        if not names or len(names) != len(labels_by_column):
            return cls([], range(len(labels_by_column)))
        pairs = zip(names, labels_by_column, strict=True)
        return cls(
            [Column(name, "label", list(set(known))) for name, known in pairs], fitted_names or range(len(names))
        )


class RepairColumns(NamedTuple):
    """A repair's columns, in the order of `columns`.

    Attributes:
        score: The score's column.
        labels: The columns of `sensitive_features` and of any `control_features`.
        row_id: The id's column, if it is read.
    """

    score: "Column"
    labels: dict[str, LabelColumns]
    row_id: "Column | None"

    @classmethod
    def match(cls, repair: Any, saved_names: dict[str, Any], needs_id: bool, **flags: Any) -> Self:
        """Find the columns of `repair`. `flags` override the `saved_names` "score", "groups", "controls" and "id"."""
        from jaxfront.cli.files.cells import Column

        if not hasattr(repair, "handle_missing"):
            raise ValueError("MODEL must be a repair that reads each row's group.")
        names = saved_names | {key: value for key, value in flags.items() if value}
        labels = {"sensitive_features": LabelColumns.match(repair.groups, repair.group_columns, names.get("groups"))}
        required_flags = f"--score, {len(labels['sensitive_features'].fitted_names)} --group"
        if strata := list(getattr(repair, "by_stratum", ())):
            labels["control_features"] = LabelColumns.match(strata, repair.control_columns, names.get("controls"))
            required_flags += f", {len(labels['control_features'].fitted_names)} --control"
        elif flags.get("controls"):
            raise ValueError("--control does not apply, since this repair was fitted without it.")
        has_labels = all(argument.columns for argument in labels.values())
        if not names.get("score") or not has_labels or (needs_id and not names.get("id")):
            raise ValueError(f"Name the columns for this repair: {required_flags}{' and --id' if needs_id else ''}.")
        row_id = Column(str(names["id"]), "text") if needs_id else None
        columns = cls(Column(names["score"], "number"), labels, row_id)
        for column in columns.label_columns:
            column.is_optional = repair.handle_missing != "error"
            column.is_accepted = lambda _: repair.handle_unknown != "error"
        return columns

    @property
    def label_columns(self) -> list["Column"]:
        """The columns of the groups, and then of the strata."""
        return [column for argument in self.labels.values() for column in argument.columns]

    @property
    def columns(self) -> list["Column"]:
        """The score, the labels and any id."""
        return [self.score, *self.label_columns, *([self.row_id] if self.row_id else [])]

    def extract_arguments(self, frame: Any) -> dict[str, Any]:
        """Return the repair's keyword arguments, from a dataframe whose column i is `columns[i]`."""
        arguments = {"scores": frame[0]}
        start = 1
        for name, (columns, fitted_names) in self.labels.items():
            arguments[name] = frame.iloc[:, start : start + len(columns)].set_axis(fitted_names, axis=1)
            start += len(columns)
        return arguments | ({"row_ids": frame[start]} if self.row_id else {})


def stack_probabilities(groups: Sequence[Any], columns_by_label: dict[str, Any]) -> Any:
    """Return each row's probabilities (n, K) of `groups`. The column of one group may be omitted."""
    import numpy as np

    from jaxfront.data.labels import spell_label
    from jaxfront.parity.blind.result import validate_probabilities

    columns = {normalize_name(label): np.asarray(column) for label, column in columns_by_label.items()}
    keys = [normalize_name(spell_label(group)) for group in groups]
    if set(columns) - set(keys) or len(columns) < len(keys) - 1:
        raise ValueError(
            f"--probability must name each of the groups {list(map(spell_label, groups))}, or all but one; got "
            f"{list(columns_by_label)}."
        )
    remainder = np.maximum(1 - sum(columns.values()), 0)
    return validate_probabilities(
        np.column_stack([columns.get(key, remainder) for key in keys]), "probability", tuple(groups)
    )
