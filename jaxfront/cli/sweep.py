"""`jaxfront sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.file_summary import build_file_fields, build_wording, describe_file
from jaxfront.cli.flags import (
    GROUP_VALUES_METAVAR,
    File,
    Json,
    Lambdas,
    ModelFlags,
    ReadFlags,
    Report,
    Ridge,
    Save,
    Seed,
)
from jaxfront.cli.json_output import print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_group_values, parse_ridge
from jaxfront.cli.text_output import print_sections


@expand_bundles
def run_sweep(
    file: File,
    model_flags: ModelFlags,
    *,
    sizes: Annotated[str | None, Option(metavar=GROUP_VALUES_METAVAR, help="Rows for each group in a sample.")] = None,
    n_clusters: Annotated[int | None, Option(help="Clusters in a sample. Without --sizes they are whole.")] = None,
    lambdas: Lambdas = 51,
    replicates: Annotated[int, Option(help="Samples to draw.")] = 10_000,
    ridge: Ridge = "0",
    seed: Seed = 0,
    checkpoint: Annotated[Path | None, Option(metavar="PATH", help="Save progress here, and resume from it.")] = None,
    report: Report = None,
    save: Save = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Simulate samples from a file's rows, and find what each group loses to a sample's size."""
    validate_output_paths([file], checkpoint, report, save)
    import jaxfront as jf
    from jaxfront.report import findings

    population, reader = model_flags.read_population(file, read_flags)
    group_sizes = None if sizes is None else parse_group_values(sizes, "--sizes", population.groups)
    sweep = jf.sweep(
        population,
        group_sizes,
        lambdas,
        replicates,
        seed,
        n_clusters=n_clusters,
        ridge=parse_ridge(ridge),
        checkpoint=checkpoint,
    )
    if save:
        jf.save(sweep, save)
    wording = build_wording(reader, population.loss)
    sections = {
        "finding": findings.describe_sweep(sweep, wording.group_heading),
        "rows": findings.describe_rows(population.groups, population.sizes, describe_file(reader), wording),
    }
    if report:
        from jaxfront.report.reports import write_sweep_report

        write_sweep_report(report, wording, sections, sweep)
    if json:
        print_json(sweep, **build_file_fields(reader))
    else:
        print_sections(*sections.values())
