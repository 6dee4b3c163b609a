"""`jaxfront parity`."""

from typing import Annotated, Any

from typer import Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.flags import DropMissing, File, Groups, Json, ReadFlags, Report, Save, Seed, Weight
from jaxfront.cli.json_output import print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_assignments, require_distinct_groups
from jaxfront.cli.repair_columns import stack_probabilities
from jaxfront.cli.text_output import print_sections

POLICY_METAVAR = "error|nan|passthrough"


@expand_bundles
def run_parity(
    file: File,
    score: Annotated[str, Option(metavar="COL", help="A model's scores on rows that it was not trained on.")],
    group: Groups,
    *,
    control: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Give parity within each value of this column. Repeat it for more."),
    ] = None,
    probability: Annotated[
        list[str] | None,
        Option(
            metavar="LABEL=COL",
            help="Repair without the group, by a model's OUT-OF-SAMPLE probability of it. Give one for each group, "
            "or all but one.",
        ),
    ] = None,
    strength: Annotated[float, Option(metavar="S", help="From 0, no repair, to 1, parity.")] = 1.0,
    ties: Annotated[
        str, Option(metavar="keep|split", help="Treat equal scores equally, or spread them by --id.")
    ] = "auto",
    id: Annotated[str | None, Option(metavar="COL", help="A stable id for each row.")] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The true values, to measure each group's cost.")] = None,
    weight: Weight = None,
    drop_missing: DropMissing = False,
    handle_missing: Annotated[
        str, Option(metavar=POLICY_METAVAR, help="What the saved repair does with a row that has no group.")
    ] = "error",
    handle_unknown: Annotated[
        str, Option(metavar=POLICY_METAVAR, help="Likewise, for a group not seen here.")
    ] = "error",
    metadata: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Text to save with the repair, such as the model's version.")
    ] = None,
    seed: Seed = 0,
    report: Report = None,
    save: Save = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Fit a repair of a file's scores to demographic parity."""
    validate_output_paths([file], report, save)
    require_distinct_groups(group)
    control = control or []
    if metadata and not save:
        raise ValueError("--metadata needs --save.")
    saved_metadata = parse_assignments(metadata or [], "--metadata", "KEY=VALUE")
    if ties == "split" and not id:
        raise ValueError("--ties split needs --id, so that a row always gets the same score.")
    probability_names = parse_assignments(probability or [], "--probability", "LABEL=COL")
    if probability_names and (control or not target or ties != "auto"):
        raise ValueError("--probability needs --target, and takes neither --control nor --ties.")
    import pandas as pd

    from jaxfront.cli.files.cells import Column
    from jaxfront.cli.files.columns import ColumnReader
    from jaxfront.cli.files.table import open_file_table

    group_columns = [Column(name, "label") for name in group]
    numeric_columns = {
        name: Column(name, "number") for name in (score, target, weight, *probability_names.values()) if name
    }
    id_columns = [Column(id, "text")] if id else []
    control_columns = [Column(name, "label") for name in control]
    columns = [*numeric_columns.values(), *group_columns, *control_columns, *id_columns]
    with open_file_table(file, [column.name for column in columns], read_flags.to_options()) as table:
        reader = ColumnReader(table, columns, drop_missing, "--drop-missing", group_columns)
        frame = pd.concat(reader.read_complete_frames(), ignore_index=True)
    vectors = {name: reader.select_columns(frame, [column]).iloc[:, 0] for name, column in numeric_columns.items()}

    from jaxfront import storage
    from jaxfront.data.row_validator import RowValidator
    from jaxfront.parity.conditional_fit import fit_within_strata
    from jaxfront.parity.evaluation import evaluate_blind_repair, evaluate_repair
    from jaxfront.parity.fit import RepairSettings
    from jaxfront.parity.strata import LabeledRows
    from jaxfront.report.findings import describe_rows
    from jaxfront.report.parity_findings import describe_repair
    from jaxfront.report.wording import Wording
    from jaxfront.storage.schema import prepare_for_sharing

    settings = RepairSettings(
        strength=strength, ties=ties, random_state=seed, handle_missing=handle_missing, handle_unknown=handle_unknown
    )
    validator = RowValidator()
    sensitive_features = reader.select_columns(frame, group_columns)
    sample_weight = vectors[weight] if weight else None
    control_features = reader.select_columns(frame, control_columns) if control else None
    scores, strata, _ = LabeledRows.validate(
        validator, vectors.get(score), "scores", sensitive_features, control_features, sample_weight
    )
    y = validator.validate_vector(vectors[target], "y") if target else None
    repair: Any
    if probability_names and y is not None:
        from jaxfront.parity.blind.fit import fit_blind_repair

        probabilities = stack_probabilities(
            scores.groups, {label: vectors[name] for label, name in probability_names.items()}
        )
        repair = fit_blind_repair(scores, probabilities, y, settings)
        evaluation = evaluate_blind_repair(repair, scores, probabilities, y, settings)
    else:
        repair = fit_within_strata(scores, strata, y, settings)
        evaluation = evaluate_repair(repair, scores, settings, strata)
    if report or save:
        prepare_for_sharing(repair, include_moments=False)  # refuses a group that is too small to share

    wording = Wording(score, group)
    weight_sentence = f" Sizes are effective rows, weighted by {weight}." if weight else ""
    file_paragraphs = [f"Score: {score}.{weight_sentence}", *table.notes]
    sections = describe_repair(repair, evaluation, wording)
    sections["rows"] = describe_rows(scores.groups, scores.sizes.round().astype(int), file_paragraphs, wording)
    if report:
        from jaxfront.report.reports import write_parity_report

        write_parity_report(report, wording, sections, repair, evaluation)
    if save:
        column_names = {
            "score": score,
            "groups": group,
            "controls": control,
            "id": id,
            "probabilities": list(probability_names.items()),
            "format": reader.describe_format(),
        }
        storage.save(repair, save, columns=column_names, metadata=saved_metadata)
    if json:
        print_json(
            repair,
            held_out=evaluation.held_out,
            effect=evaluation.saved,
            dropped=reader.dropped_counts,
            file_notes=table.notes,
        )
    else:
        print_sections(*sections.values())
