"""`jaxfront demo`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxfront.cli.text_output import print_sections


def run_demo(out: Annotated[Path, Option(help="The folder for the pictures.")] = Path("jaxfront-demo")) -> None:
    """Tour the package on the example data, and write its pictures."""
    import jaxfront as jf
    from jaxfront.report.tables import Section

    out.mkdir(parents=True, exist_ok=True)
    X, y, black = example = jf.load_example()
    group_labels = black.map({0: "other", 1: "Black"})
    summary = f"One model predicts log medical spending from {', '.join(X)}, for {len(y):,} people in two groups."
    print_sections(Section("The data", [summary, example.credit]))
    _show_frontier(X, y, group_labels, out)
    _show_repair(X, y, group_labels, out)
    _show_sweep(out)
    print(f"The pictures are in {out}/: frontier.png, parity.png, price.png and sweep.png.")


def _show_frontier(X: Any, y: Any, group_labels: Any, output_directory: Path) -> None:
    """Print and plot the frontier and its band."""
    import jaxfront as jf
    from jaxfront.report.frontier_findings import describe_band, describe_recommendation
    from jaxfront.report.wording import Wording

    frontier = jf.fit_frontier(X, y, sensitive_features=group_labels)
    band = jf.confidence_band(X, y, sensitive_features=group_labels)
    wording = Wording("spending", ["race"], log_offset=1)
    finding = describe_recommendation(frontier, wording)._replace(title="Equal error: the frontier")
    print_sections(finding, describe_band(band, wording))
    _save_figure(output_directory / "frontier.png", frontier, band)


def _show_repair(X: Any, y: Any, group_labels: Any, output_directory: Path) -> None:
    """Fit least squares to the even rows, then print and plot a repair of its scores on the odd rows."""
    import jaxfront as jf
    from jaxfront.data.row_validator import RowValidator
    from jaxfront.parity.evaluation import evaluate_repair
    from jaxfront.parity.fit import RepairSettings, fit_repair
    from jaxfront.parity.samples import Scores
    from jaxfront.report.parity_findings import describe_repair
    from jaxfront.report.wording import Wording

    model = jf.fit_frontier(X[::2], y[::2], sensitive_features=group_labels[::2]).pooled
    validator = RowValidator()
    scores = Scores.validate(validator, model.predict(X[1::2]), "scores", group_labels[1::2], None)
    repair = fit_repair(scores, validator.validate_vector(y[1::2], "y"), RepairSettings())
    sections = describe_repair(repair, evaluate_repair(repair, scores, RepairSettings()), Wording("score", ["race"]))
    print_sections(sections["finding"]._replace(title="Equal distributions: repairing least squares"))
    _save_figure(output_directory / "parity.png", repair)
    _save_figure(output_directory / "price.png", repair, kind="tradeoff")


def _show_sweep(output_directory: Path) -> None:
    """Print and plot panel (a) of Figure 5 in Fallah, Jordan and Ulichney."""
    import numpy as np

    import jaxfront as jf
    from jaxfront.report.findings import describe_sweep

    covariances = {"r": np.eye(12), "b": 6.25 * np.eye(12)}
    coefs = {"r": np.eye(12)[0], "b": np.zeros(12)}
    sweep = jf.sweep(jf.GaussianPopulation(covariances, coefs), sizes=30, lambdas=51, replicates=10_000)
    title = "What a small sample costs: the paper's Figure 5, with 12 features"
    print_sections(describe_sweep(sweep)._replace(title=title))
    _save_figure(output_directory / "sweep.png", sweep)


def _save_figure(path: Path, *results: object, **options: Any) -> None:
    """Plot `results` on shared axes, and write the figure to `path` as a PNG file."""
    from matplotlib.figure import Figure

    from jaxfront.report.plots import FIGURE_SIZE, plot
    from jaxfront.runtime.atomic import write_atomically

    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    ax = figure.subplots()
    for result in results:
        plot(result, ax, **options)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=120)
