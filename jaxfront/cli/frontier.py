"""`jaxfront frontier`."""

from typing import Annotated

from typer import Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.file_summary import build_file_fields, build_wording, describe_file
from jaxfront.cli.flags import File, Json, Lambdas, ModelFlags, ReadFlags, Report, Ridge, Save, Seed
from jaxfront.cli.json_output import print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_group_values, parse_ridge
from jaxfront.cli.text_output import print_sections


@expand_bundles
def run_frontier(
    file: File,
    model_flags: ModelFlags,
    *,
    base_predictions: Annotated[
        str | None,
        Option(metavar="COL", help="A model's predictions, made OUT OF SAMPLE, to build on and to measure gains from."),
    ] = None,
    ridge: Ridge = "0",
    point: Annotated[
        str,
        Option(metavar="P", help="recommended, pooled, minimax, minimax_regret, fairest, a lambda, or group weights."),
    ] = "recommended",
    incumbent: Annotated[
        str | None,
        Option(metavar="COL", help="Predictions of the model in use, made OUT OF SAMPLE, in the target's units."),
    ] = None,
    max_risk_increase: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The most that any group's error may rise, such as 0.05. By default, as much as the worst falls.",
        ),
    ] = None,
    lambdas: Lambdas = 101,
    seed: Seed = 0,
    report: Report = None,
    save: Save = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Fit the frontier of a file, with its band, and recommend a model."""
    validate_output_paths([file], report, save)
    penalty = parse_ridge(ridge)
    with model_flags.open_model_reader(
        file, read_flags, incumbent=incumbent, base_predictions=base_predictions
    ) as reader:
        selected_loss = model_flags.select_loss(reader)
        from jaxfront.data.chunks import Inputs
        from jaxfront.data.dataset import Dataset
        from jaxfront.data.limits import require_shareable_groups
        from jaxfront.estimators.frontier import analyze_dataset
        from jaxfront.frontier.analysis import trace_weight_paths

        # The dominance test requires the rows in memory.
        inputs = Inputs(**reader.read_all()) if incumbent else Inputs(X=reader.read_chunks)
        dataset = Dataset.from_inputs(inputs, min_frequency=model_flags.min_frequency, loss=selected_loss)
        if report or save:
            require_shareable_groups(dataset.groups, dataset.sizes)
        analysis = analyze_dataset(dataset, lambdas, selected_loss, penalty, seed, max_risk_increase)
        frontier, point_name = analysis.frontier, point.replace("-", "_")
        chosen_point = frontier.at(
            point_name if point_name.isidentifier() else parse_group_values(point, "--point", frontier.groups)
        )
        coefficients = chosen_point.summarize_coefficients()  # this reads the file again, so it must still be open
        paths = trace_weight_paths(dataset, frontier, chosen_point) if report else None
    from jaxfront import storage
    from jaxfront.report.findings import describe_rows
    from jaxfront.report.frontier_findings import describe_frontier, describe_merged_categories

    wording = build_wording(reader, selected_loss)
    row_paragraphs = [*describe_file(reader), *describe_merged_categories(chosen_point)]
    sections = describe_frontier(analysis, chosen_point, wording)
    sections["rows"] = describe_rows(frontier.groups, frontier.sizes, row_paragraphs, wording)
    if report and paths:
        from jaxfront.report.reports import write_frontier_report

        write_frontier_report(report, wording, sections, analysis, paths)
    if save:
        columns = {"log_offset": reader.roles.log_offset, "format": reader.column_reader.describe_format()}
        storage.save(chosen_point, save, columns=columns | reader.roles.model_input_names)
    if json:
        print_json(
            frontier,
            loss=selected_loss.name,
            point=chosen_point,
            coefficients=coefficients.reset_index().to_dict("list"),
            band=analysis.band,
            no_band=analysis.no_band_reason or None,
            incumbent_risks=analysis.incumbent_risks,
            dominance_test=analysis.dominance_test,
            **build_file_fields(reader),
        )
    else:
        print_sections(*sections.values())
