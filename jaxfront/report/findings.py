"""The sections that several commands share, and that of a sweep."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxfront.data.grid import find_central_point
from jaxfront.data.results import describe_design, format_values
from jaxfront.formulas.losses import SQUARED_ERROR
from jaxfront.report.tables import Section, build_table, format_cell
from jaxfront.report.wording import Wording

if TYPE_CHECKING:
    from jaxfront.simulation.sweep_result import Sweep


def describe_rows(groups: Sequence[Any], sizes: Any, paragraphs: Sequence[str], wording: Wording) -> Section:
    """Return a section with `paragraphs` about the input, and each group's row count."""
    return Section("Rows used", paragraphs, wording.build_table(groups, {"rows": sizes}))


def describe_sweep(sweep: "Sweep", group_heading: str = "group") -> Section:
    """Return a section with each estimator's expected risks at the grid point nearest to equal group weights."""
    index = find_central_point(sweep.group_weights)
    quantity = "error" if sweep.risk_name == SQUARED_ERROR.risk_name else sweep.risk_name
    paragraph = (
        f"Expected {quantity} at weights {format_values(sweep.group_weights[index])}, over {sweep.replicates:,} "
        f"simulated samples of {describe_design(sweep.sizes, sweep.n_clusters)}."
    )
    columns: dict[str, Any] = {"rows": sweep.sizes, "with unlimited rows": sweep.population[index]}
    for name, risks in sweep.estimators.items():
        columns[name.replace("_", " ")] = [
            f"{format_cell(mean)} ± {format_cell(float(f'{stderr:.1g}'))}"
            for mean, stderr in zip(risks.mean[index], risks.stderr[index], strict=True)
        ]
    return Section(
        "What a small sample costs", [paragraph, *sweep.notes], build_table(sweep.groups, columns, group_heading)
    )
