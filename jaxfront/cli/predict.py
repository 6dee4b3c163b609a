"""`jaxfront predict`."""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.flags import File, ReadFlags
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_list
from jaxfront.cli.repair_columns import RepairColumns, stack_probabilities
from jaxfront.data.text import hash_label, normalize_name

if TYPE_CHECKING:
    from jaxfront.cli.files.cells import Column
    from jaxfront.cli.files.columns import ColumnReader


class _Predictor(NamedTuple):
    """A saved model, adapted to a file.

    Attributes:
        columns: The columns to read.
        predict: A function from a dataframe of those columns, labelled 0, 1, ..., to a prediction for each row.
    """

    columns: list["Column"]
    predict: Callable[[Any], Any]


@expand_bundles
def run_predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    file: File,
    out: Annotated[
        Path,
        Option(metavar="OUT.csv", help="The rows as they were, with the prediction: .csv, .csv.gz, .parquet or .xlsx."),
    ],
    *,
    allow_missing: Annotated[
        bool,
        Option("--allow-missing", help="Leave the prediction empty where a value is missing, or a label is unknown."),
    ] = False,
    features: Annotated[str, Option(metavar="A,B", help="The columns, in order, for a model that has no names.")] = "",
    score: Annotated[
        str | None, Option(metavar="COL", help="For a repair, if not the column that it was fitted on.")
    ] = None,
    group: Annotated[list[str] | None, Option(metavar="COL", help="Likewise.")] = None,
    control: Annotated[list[str] | None, Option(metavar="COL", help="Likewise.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="Likewise.")] = None,
    offset: Annotated[
        str | None, Option(metavar="COL", help="For a model with an offset, if not the column that it was fitted on.")
    ] = None,
    exposure: Annotated[str | None, Option(metavar="COL", help="Likewise.")] = None,
    base_predictions: Annotated[str | None, Option(metavar="COL", help="Likewise.")] = None,
    read_flags: ReadFlags,
) -> None:
    """Score every row of a file with a saved model."""
    validate_output_paths([model, file], out)
    from jaxfront.cli.files.columns import ColumnReader
    from jaxfront.cli.files.table import open_file_table
    from jaxfront.cli.files.writers import require_output_format, write_batches
    from jaxfront.storage import load_with_columns

    require_output_format(out)
    fitted, metadata = load_with_columns(model)
    for attribute in ("repair_", "point_", "recommended"):  # unwrap an estimator or a frontier
        fitted = getattr(fitted, attribute, fitted)
    if not hasattr(fitted, "transform") and not hasattr(fitted, "predict"):
        raise ValueError(
            f"{model} holds a {type(fitted).__name__}, which predicts nothing. Read it with jaxfront.load."
        )
    if hasattr(fitted, "transform"):
        predictor = _build_repair_predictor(fitted, metadata, score=score, groups=group, controls=control, id=id)
    else:
        flags = {"offset": offset, "exposure": exposure, "base_predictions": base_predictions}
        input_names = {key: name for key, flag in flags.items() if (name := flag or metadata.get(key))}
        predictor = _build_point_predictor(fitted, parse_list(features), input_names, metadata.get("log_offset"))
    options = read_flags.to_options().with_saved(metadata)
    with open_file_table(file, [column.name for column in predictor.columns], options) as table:
        reader = ColumnReader(table, predictor.columns, allow_missing, "--allow-missing")
        unscored_counts: list[int] = []
        batches = _score_batches(reader, predictor, metadata.get("log_offset"), unscored_counts)
        separator = table.source.separator
        write_batches(out, batches, separator or ",", reader.decimal_mark if separator and reader.decimal_mark else ".")
    unscored_clause = f", {sum(unscored_counts):,} of them with no prediction" if any(unscored_counts) else ""
    print(*table.notes, f"Wrote {reader.row_count:,} rows to {out}{unscored_clause}.", sep="\n", file=sys.stderr)


def _score_batches(
    reader: "ColumnReader", predictor: _Predictor, log_offset: float | None, unscored_counts: list[int]
) -> Iterator[Any]:
    """Yield the file's batches with their predictions, and append each one's count of rows that have none."""
    import numpy as np
    import pyarrow as pa

    table = reader.table
    names = list(table.source.header)
    for name in ["prediction"] if log_offset is None else ["log_prediction", "prediction"]:
        while normalize_name(name) in map(normalize_name, names):
            name = f"new_{name}"
        names.append(name)
    for cells in table.read_batches(range(len(table.names))):
        frame = reader.convert_batch([cells[column.index] for column in reader.columns])
        is_complete = frame.pop(len(reader.columns)).to_numpy()
        predictions = np.full(len(frame), np.nan)
        if is_complete.any():
            predictions[is_complete] = predictor.predict(frame if is_complete.all() else frame[is_complete])
        unscored_counts.append(int(np.isnan(predictions).sum()))
        added = [predictions] if log_offset is None else [predictions, np.exp(predictions) - log_offset]
        yield pa.record_batch([*cells, *(pa.array(values, from_pandas=True) for values in added)], names)


def _build_point_predictor(
    point: Any, feature_names: list[str], input_names: dict[str, str], log_offset: float | None
) -> _Predictor:
    """Return the predictor of a `Point`. If `feature_names` is empty, it reads the columns that the fit used.

    `input_names` has the column of each further argument of `predict`.
    """
    from jaxfront.cli.files.cells import Column
    from jaxfront.cli.files.regression import apply_log_offset

    encoding = point.encoding
    encoding.require_inputs(input_names)
    names = feature_names or [str(name) for name in encoding.columns or ()]
    if len(names) != len(encoding.categories):
        raise ValueError(f"Name the model's {len(encoding.categories)} columns, in order, with --features.")

    def is_merged(digests: dict[str, int], label: str) -> bool:
        return hash_label(label) in digests

    columns = [
        Column(name, "number" if labels is None else "label", labels, functools.partial(is_merged, digests))
        for name, labels, digests in zip(names, encoding.categories, encoding.merged, strict=True)
    ]

    def predict(frame: Any) -> Any:
        inputs = {key: frame[index].rename(input_names[key]) for index, key in enumerate(input_names, len(names))}
        if encoding.has_base:
            inputs["base_predictions"] = apply_log_offset(inputs["base_predictions"], log_offset)
        return point.predict(frame.iloc[:, : len(names)].set_axis(encoding.column_names, axis=1), **inputs)

    return _Predictor([*columns, *(Column(name, "number") for name in input_names.values())], predict)


def _build_repair_predictor(repair: Any, saved_names: dict[str, Any], **flags: Any) -> _Predictor:
    """Return the predictor of a repair, which reads the score, the labels and, to split ties, the id."""
    if hasattr(repair, "is_applied"):
        return _build_blind_predictor(
            repair, flags["score"] or saved_names.get("score"), dict(saved_names.get("probabilities", ()))
        )
    inputs = RepairColumns.match(repair, saved_names, getattr(repair, "splits_ties", False), **flags)
    return _Predictor(inputs.columns, lambda frame: repair.transform(**inputs.extract_arguments(frame)))


def _build_blind_predictor(repair: Any, score_name: str | None, probability_names: dict[str, str]) -> _Predictor:
    """Return the predictor of a group-blind repair, which reads the score and the groups' probabilities."""
    from jaxfront.cli.files.cells import Column

    if not score_name or not probability_names:
        raise ValueError("This group-blind repair was saved from Python, so it names no columns. Call its transform.")

    def repair_scores(frame: Any) -> Any:
        columns = {label: frame[index] for index, label in enumerate(probability_names, 1)}
        return repair.transform(frame[0], group_probabilities=stack_probabilities(repair.groups, columns))

    return _Predictor([Column(name, "number") for name in (score_name, *probability_names.values())], repair_scores)
