"""`jaxfront drift`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.flags import DropMissing, File, Json, ReadFlags, Report, Weight
from jaxfront.cli.json_output import print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.repair_columns import RepairColumns
from jaxfront.cli.text_output import print_sections


@expand_bundles
def run_drift(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved repair.")],
    file: File,
    *,
    score: Annotated[
        str | None, Option(metavar="COL", help="The unrepaired scores, if not the column that it was fitted on.")
    ] = None,
    group: Annotated[list[str] | None, Option(metavar="COL", help="Likewise.")] = None,
    control: Annotated[list[str] | None, Option(metavar="COL", help="Likewise.")] = None,
    weight: Weight = None,
    level: Annotated[float, Option(help="Without drift, at most a share 1 - LEVEL of files is flagged.")] = 0.95,
    drop_missing: DropMissing = False,
    report: Report = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Test whether a file's scores have drifted from those of a saved repair."""
    validate_output_paths([model, file], report)
    import pandas as pd

    from jaxfront.cli.files.cells import Column
    from jaxfront.cli.files.columns import ColumnReader
    from jaxfront.cli.files.table import open_file_table
    from jaxfront.report.parity_findings import describe_drift
    from jaxfront.storage import load_with_columns

    fitted, saved_names = load_with_columns(model)
    repair = getattr(fitted, "repair_", fitted)
    inputs = RepairColumns.match(repair, saved_names, False, score=score, groups=group, controls=control)
    columns = [*inputs.columns, *([Column(weight, "number")] if weight else [])]
    for column in columns:
        column.is_optional = False  # a row without a group says nothing of its group's scores
    with open_file_table(
        file, [column.name for column in columns], read_flags.to_options().with_saved(saved_names)
    ) as table:
        reader = ColumnReader(table, columns, drop_missing, "--drop-missing", inputs.label_columns)
        frame = pd.concat(reader.read_complete_frames(), ignore_index=True)
    sample_weight = frame[len(columns) - 1] if weight else None
    drift = repair.check_drift(**inputs.extract_arguments(frame), sample_weight=sample_weight, level=level)
    section = describe_drift(drift, table.notes)
    if report:
        from jaxfront.report.reports import write_drift_report
        from jaxfront.report.wording import Wording

        wording = Wording(inputs.score.name, [column.name for column in inputs.label_columns])
        write_drift_report(report, wording, {"finding": section}, drift)
    if json:
        print_json(drift, dropped=reader.dropped_counts, file_notes=table.notes)
    else:
        print_sections(section)
