"""What the regression commands report about the file that they read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxfront.cli.files.regression import RegressionReader
    from jaxfront.formulas.losses import Loss
    from jaxfront.report.wording import Wording


def describe_file(reader: "RegressionReader") -> list[str]:
    """Return paragraphs that name the target, the features and the weights, followed by the reader's notes."""
    roles = reader.roles
    target = roles.target
    if roles.log_offset is not None:
        target = f"log({target} + {roles.log_offset:g})" if roles.log_offset else f"log({target})"
    features = ", ".join(
        f"{column.name} (labels)" if column.kind == "label" else column.name for column in reader.features
    )
    weight_sentence = f" Rows are weighted by {roles.weight}." if roles.weight else ""
    input_sentences = "".join(
        f" {key.replace('_', ' ').capitalize()}: {name}." for key, name in roles.model_input_names.items()
    )
    return [
        f"Target: {target}. Features: {features}.{input_sentences}{weight_sentence}",
        *reader.column_reader.table.notes,
    ]


def build_wording(reader: "RegressionReader", loss: "Loss") -> "Wording":
    """Return the terms in which a report describes the file's target and groups."""
    from jaxfront.report.wording import Wording

    return Wording(reader.roles.target, reader.roles.groups, loss, reader.roles.log_offset)


def build_file_fields(reader: "RegressionReader") -> dict[str, object]:
    """Return the JSON fields that hold the features, the dropped row counts and the reader's notes."""
    return {
        "features": [column.name for column in reader.features],
        "dropped": reader.column_reader.dropped_counts,
        "file_notes": reader.column_reader.table.notes,
    }
