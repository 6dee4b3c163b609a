"""`jaxfront audit`."""

from typing import Annotated, Any

from typer import Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.flags import Cluster, DropMissing, File, Groups, Json, LossName, ReadFlags, Report, Weight
from jaxfront.cli.json_output import print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_loss, require_distinct_groups
from jaxfront.cli.text_output import print_sections


@expand_bundles
def run_audit(
    file: File,
    target: Annotated[str, Option(metavar="COL", help="The true values: numbers, or two labels.")],
    score: Annotated[str, Option(metavar="COL", help="A model's predictions for rows that it was not trained on.")],
    group: Groups,
    *,
    loss: LossName = "squared_error",
    threshold: Annotated[
        float | None, Option(metavar="T", help="Add the rates of selecting the scores of at least T.")
    ] = None,
    pos_label: Annotated[
        str | None, Option(metavar="LABEL", help="The target's label that the scores predict. By default, the last.")
    ] = None,
    weight: Weight = None,
    cluster: Cluster = None,
    level: Annotated[float, Option(metavar="P", help="The confidence level.")] = 0.95,
    bins: Annotated[int, Option(metavar="N", help="Bins of the calibration curves.")] = 10,
    drop_missing: DropMissing = False,
    report: Report = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Measure each group's error and calibration under a file's scores."""
    validate_output_paths([file], report)
    require_distinct_groups(group)
    selected_loss = parse_loss(loss)
    import pandas as pd

    from jaxfront.cli.files.cells import Column
    from jaxfront.cli.files.columns import ColumnReader
    from jaxfront.cli.files.table import open_file_table

    group_columns = [Column(name, "label") for name in group]
    vector_columns = {
        "y": Column(target, "outcome") if pos_label is None else Column(target, "label", [pos_label]),
        "scores": Column(score, "number"),
        "sample_weight": weight and Column(weight, "number"),
        "clusters": cluster and Column(cluster, "text"),
    }
    present_columns = {key: column for key, column in vector_columns.items() if isinstance(column, Column)}
    columns = [*present_columns.values(), *group_columns]
    with open_file_table(file, [column.name for column in columns], read_flags.to_options()) as table:
        reader = ColumnReader(table, columns, drop_missing, "--drop-missing", group_columns)
        frame = pd.concat(reader.read_complete_frames(), ignore_index=True)
    inputs: dict[str, Any] = {
        key: reader.select_columns(frame, [column]).iloc[:, 0] for key, column in present_columns.items()
    }

    from jaxfront.audit.predictions import audit_predictions
    from jaxfront.data.limits import require_shareable_groups
    from jaxfront.report.audit_findings import describe_audit
    from jaxfront.report.findings import describe_rows
    from jaxfront.report.wording import Wording

    audit = audit_predictions(
        **inputs,
        sensitive_features=reader.select_columns(frame, group_columns),
        loss=selected_loss,
        threshold=threshold,
        level=level,
        bins=bins,
        pos_label=pos_label,
    )
    weight_sentence = f" Rows are weighted by {weight}." if weight else ""
    cluster_sentence = f" They are clustered by {cluster}." if cluster else ""
    file_paragraphs = [f"Target: {target}. Score: {score}.{weight_sentence}{cluster_sentence}", *table.notes]
    wording = Wording(target, group, audit.loss)
    sections = describe_audit(audit, wording) | {
        "rows": describe_rows(audit.groups, audit.sizes, file_paragraphs, wording)
    }
    if report:
        from jaxfront.report.reports import write_audit_report

        require_shareable_groups(audit.groups, audit.sizes)
        write_audit_report(report, wording, sections, audit)
    if json:
        print_json(audit, loss=audit.loss.name, dropped=reader.dropped_counts, file_notes=table.notes)
    else:
        print_sections(*sections.values())
